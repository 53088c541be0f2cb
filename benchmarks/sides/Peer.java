import com.fasterxml.jackson.databind.ObjectMapper;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.*;
import org.apache.iceberg.expressions.Expression;
import org.apache.iceberg.expressions.ExpressionParser;
import org.apache.iceberg.hadoop.HadoopFileIO;
import org.apache.iceberg.io.CloseableIterable;
import org.apache.iceberg.spark.source.SparkTable;
import org.apache.iceberg.util.TableScanUtil;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.connector.read.InputPartition;
import org.apache.spark.sql.connector.read.streaming.*;
import org.apache.spark.sql.util.CaseInsensitiveStringMap;

/**
 * Usage: Peer WORK METADATA_FILE LOOKBACK, with a filter in JSON on standard input.
 *
 * <p>Repeats the work, each time on a freshly loaded table, and prints [the best seconds, the answer].
 */
public class Peer {
  static final long SPLIT_SIZE = 128 << 20;
  static final long OPEN_FILE_COST = 4 << 20;
  static final double WARM_UP_SECONDS = 6;

  public static void main(String[] args) throws Exception {
    Expression where = ExpressionParser.fromJson(new String(System.in.readAllBytes()));
    int lookback = Integer.parseInt(args[2]);
    HadoopFileIO io = new HadoopFileIO(new Configuration());
    double best = Double.MAX_VALUE;
    Answer answer = null;
    long began = System.nanoTime();
    for (int run = 0; run < 3 || secondsSince(began) < WARM_UP_SECONDS; run++) {
      Table table = new BaseTable(new StaticTableOperations(args[1], io), "bench");
      TableScan scan = table.newScan().filter(where).option(TableProperties.SPLIT_LOOKBACK, args[2]);
      Callable<Answer> work =
          switch (args[0]) {
            case "plan" -> () -> new Answer().add(scan.planTasks());
            case "split_and_pack" -> splitAndPack(scan, lookback);
            case "stream" -> stream(table);
            default -> throw new IllegalArgumentException("Unknown work: " + args[0]);
          };
      long start = System.nanoTime();
      answer = work.call();
      best = Math.min(best, secondsSince(start));
    }
    System.out.println(new ObjectMapper().writeValueAsString(List.of(best, answer.toMap())));
    System.exit(0);
  }

  static Callable<Answer> splitAndPack(TableScan scan, int lookback) {
    List<FileScanTask> files = new ArrayList<>();
    scan.planFiles().forEach(files::add);
    return () -> {
      var splits = TableScanUtil.splitFiles(CloseableIterable.withNoopClose(files), SPLIT_SIZE);
      return new Answer().add(TableScanUtil.planTasks(splits, SPLIT_SIZE, lookback, OPEN_FILE_COST));
    };
  }

  /** The two calls that Spark makes to plan a micro-batch, with no query and no checkpoint around them. */
  static Callable<Answer> stream(Table table) throws Exception {
    SparkSession.builder()
        .master("local[1]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.log.level", "ERROR")
        .config("spark.ui.enabled", false)
        .getOrCreate();
    MicroBatchStream stream =
        new SparkTable(table, false)
            .newScanBuilder(CaseInsensitiveStringMap.empty())
            .build()
            .toMicroBatchStream(Files.createTempDirectory("checkpoint").toString());
    Method taskGroup = Class.forName("org.apache.iceberg.spark.source.SparkInputPartition").getMethod("taskGroup");
    taskGroup.setAccessible(true);
    return () -> {
      Answer answer = new Answer();
      Offset start = stream.initialOffset();
      Offset end;
      while ((end = ((SupportsAdmissionControl) stream).latestOffset(start, ReadLimit.maxFiles(10))) != null) {
        for (InputPartition partition : stream.planInputPartitions(start, end)) {
          answer.add(List.of((CombinedScanTask) taskGroup.invoke(partition)));
        }
        answer.batches++;
        start = end;
      }
      return answer;
    };
  }

  static double secondsSince(long start) {
    return (System.nanoTime() - start) / 1e9;
  }

  /** As `of_tasks` in answers.py. */
  static class Answer {
    long files, bytes, batches;

    Answer add(Iterable<CombinedScanTask> tasks) {
      for (CombinedScanTask task : tasks) {
        for (FileScanTask split : task.files()) {
          String path = split.file().location();
          bytes += split.length();
          if (split.start() <= 4) {
            files += path.endsWith(".parquet") ? 1 : 0;
            bytes += split.start();
          }
        }
      }
      return this;
    }

    Map<String, Long> toMap() {
      return batches == 0
          ? Map.of("files", files, "bytes", bytes)
          : Map.of("files", files, "bytes", bytes, "batches", batches);
    }
  }
}

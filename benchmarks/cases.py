"""Every case, in the groups that README.md shows."""

from dataclasses import replace
from functools import partial

from benchmarks.model import Case, Target
from benchmarks.tables.rows import NEEDLE, NEEDLE_ID


def faster(times: float, peer: str, side: str = "ours", *, metric: str = "seconds", goal: bool = False) -> Target:
    return Target(metric, 1 / times, peer, side=side, goal=goal)


def within(times: float, case: str, metric: str = "seconds") -> Target:
    """At most `times` our own figure in another case."""
    return Target(metric, times, "ours", case)


def near_polars(share: float) -> tuple[Target, Target]:
    """At least a share of Polars' speed, with all of it as the goal."""
    return faster(share, "polars"), faster(1, "polars", goal=True)


def key_in(step: int) -> dict[str, str]:
    return {"where": f"key IN ({', '.join(str(number * step) for number in range(10_000))})"}


def balance(name: str, title: str, table: str, **scan: object) -> Case:
    metrics = tuple(f"{metric}_{count}" for count in WORKERS for metric in ("idle", "work", "misjudged"))
    targets = tuple(
        Target(metric, 1.15, "ray-rule", side="ours-rule")
        if metric.startswith("work")
        else Target(metric, 0.1, side="ours-rule")
        for metric in metrics
    )
    sides = "ours-rule", "java-rule", "ray-rule"
    return Case(name, title, table, "balance", sides, targets, {"workers": WORKERS, **scan}, metrics)


def by_key(name: str, title: str, *key: str, keys: int = 10_000) -> Case:
    options = {"keys": keys, "key": key, "shape": "accounts"}
    return Case(name, title, "unordered-accounts", "merge", ("ours-rest", "duckdb"), AS_DUCKDB, options)


def twice(name: str, title: str, keys: int, *targets: Target) -> Case:
    case = Case(name, title, "warm-up", "merge_twice", ("ours",), (Target("peak_mb", 1000), *targets), {"keys": keys})
    return replace(case, expected={"rows": 2 * keys, "deleted": keys}, time_limit=400)


plan = partial(Case, work="plan", sides=("ours", "pyiceberg", "java", "polars"))
replan = partial(plan, table="200k-files", sides=("ours", "java"))
pure = partial(Case, table="50k-files", work="split_and_pack", sides=("ours", "java"), metrics=("seconds",))
pack = partial(Case, table="warm-up", work="pack", sides=("ours", "pyiceberg"), metrics=("seconds",))
read = partial(Case, work="read", sides=("ours", "pyiceberg", "polars", "pyarrow"))
deletes = partial(read, sides=("ours", "pyiceberg", "polars"))
look_up = partial(read, table="1gb-file", metrics=("seconds", "read_mb"))
epoch = partial(Case, table="8-files", work="epoch", sides=("ours",))
stream = partial(Case, work="stream", sides=("ours", "pyiceberg", "spark"), metrics=("per_batch",))
changes = partial(Case, work="changes", sides=("ours",))
copied = partial(changes, sides=("ours", "spark-sql"), time_limit=180)
all_changes = partial(Case, work="all_changes", sides=("ours",))
small_commit = partial(Case, work="plan_changes", sides=("ours",), metrics=("seconds",))
appends = partial(Case, work="read_appends", sides=("ours-stream", "ours-changes"), metrics=("seconds",))
compact = partial(Case, work="compact", sides=("ours", "spark-sql"))
append = partial(Case, table="warm-up", work="append", sides=("ours", "pyiceberg"), metrics=("per_batch",))
merge = partial(Case, table="spark-10m", work="merge", options={"keys": 10_000})
merges = partial(
    merge,
    sides=("ours",),
    options={"keys": 10_000, "batches": 3, "served": True},
    metrics=("per_batch",),
    expected={"rows": 1_002_800, "merged": 29_744},
)
on_ray = partial(plan, sides=("ours-ray",), metrics=("seconds", "cpu_seconds", "peak_mb"), time_limit=300)
engines = partial(Case, work="read", sides=("ours-ray", "ray", "ours-daft", "daft"), metrics=("seconds", "worker_mb"))

AS_JAVA = (faster(1, "java"), faster(2, "java", goal=True))
TWICE_BOTH = (faster(2, "java", goal=True), faster(2, "polars", goal=True))
ONE_PERCENT = {"where": "key < 10000000"}
LONG_LOOKBACK = {"lookback": 10_000}
TEN_MILLION = {"rows": 10_000_000}
LESS_A_TENTH = {"rows": 9_001_210}
UPDATED = {"rows": 199_746}
MERGED = {"rows": 181_819}
BY_KEY = {"sort_by": ["key"]}
BY_DEVICE = {"sort_by": ["device", "id"]}
SORTS_FASTER = (faster(1.2, "polars"), faster(2, "polars", goal=True), Target("peak_mb", 1000))
AS_DUCKDB = (faster(1, "duckdb", "ours-rest"), faster(2, "duckdb", "ours-rest", goal=True))
WORKERS = (8, 32)

# fmt: off
PLANNING = [
    plan("plan-200k", "200,000 files in 40 manifests", "200k-files",
         targets=(faster(1.3, "java"), faster(1.2, "polars"), *TWICE_BOTH)),
    plan("plan-visit", "200,000 files, and a visit to every split", "200k-files", options={"visit": True},
         sides=("ours", "java"), targets=(faster(1, "java"), faster(1.5, "java", goal=True),
                                          Target("peak_mb", 1 / 5, "pyiceberg", "plan-200k"))),
    plan("plan-filter", "200,000 files, a filter keeps 1%", "200k-files", options=ONE_PERCENT,
         targets=(faster(1.6, "java"), faster(1, "polars"), *TWICE_BOTH)),
    replan("replan-append", "200,000 files again, after an append of 5,000", options={"before_last_append": True},
           targets=(faster(3, "java"), faster(5, "java", goal=True))),
    replan("replan-filter", "200,000 files again, with another 1% filter",
           options={"before_where": "key >= 990000000", **ONE_PERCENT}, targets=(faster(2, "java"),)),
    plan("plan-manifests", "10,000 files in 1,000 manifests", "1k-snapshots", targets=(faster(4, "pyiceberg"),)),
    plan("plan-2m", "2 million files", "2m-files", sides=("ours", "java", "polars"),
         targets=(*AS_JAVA, Target("peak_mb", 1000))),
    plan("plan-2m-filter", "2 million files, a filter keeps 1%", "2m-files", options=ONE_PERCENT,
         sides=("ours", "java"), targets=(faster(1, "java"),)),
    plan("plan-tiny-blocks", "200,000 files, one Avro block an entry, as pyiceberg writes", "200k-files-tiny-blocks",
         sides=("ours", "java", "polars"), targets=AS_JAVA),
    plan("plan-partitions", "100,000 partitions, a filter keeps half", "100k-partitions",
         options={"where": "day >= 50000"}, targets=AS_JAVA),
    plan("plan-group-by", "100,000 partitions, `group_by`", "100k-partitions", options={"group_by": ["day"]},
         sides=("ours",), expected={"files": 100_000}),
    plan("plan-in", "10,000 files, `IN` with 10,000 values", "1k-snapshots", options=key_in(100_000),
         sides=("ours", "pyiceberg", "java"), hopeless=("pyiceberg",)),
    plan("plan-deletes", "3,000 files, each with a delete file", "3k-files-position", targets=AS_JAVA),
    plan("plan-lookback", "50,000 files, `lookback=10_000`", "50k-files", options=LONG_LOOKBACK,
         sides=("ours", "java")),
]

EXECUTORS = [
    plan("executor-200k", "200,000 files", "200k-files", sides=("ours", "ours-processes", "ours-ray"),
         metrics=("seconds", "cpu_seconds"),
         targets=tuple(faster(times, "ours", side, metric="cpu_seconds", goal=times == 5)
                       for side in ("ours-processes", "ours-ray") for times in (3, 5))),
    on_ray("executor-2m", "2 million files", "2m-files", expected={"files": 2_000_000}),
    on_ray("executor-10m", "10 million files", "10m-files", expected={"files": 10_000_000},
           targets=(Target("seconds", 6, "ours-ray", "executor-2m", side="ours-ray"),
                    Target("peak_mb", 4000, side="ours-ray"))),
    read("gil-3k", "Reading 3,000 files of 2,000 rows", "3k-files", work="read_sampled", sides=("ours",),
         metrics=("gil_share",), expected={"rows": 6_000_000}, targets=(Target("gil_share", 0.12, goal=True),)),
]

PURE = [
    pure("pure-plan", "`plan_scan_tasks` on 50,000 files"),
    pure("pure-lookback", "`plan_scan_tasks` on 50,000 files, `lookback=10_000`", options=LONG_LOOKBACK),
    pack("pack", "`PackingIterator` on a million items", options={"items": 1_000_000}),
    pack("pack-lookback", "`PackingIterator` on 20,000 items, `lookback=10_000`",
         options={"items": 20_000, **LONG_LOOKBACK}),
]

READING = [
    read("read-1gb", "One 1 GB file, 40 row groups", "1gb-file",
         metrics=("seconds", "peak_mb", "first_batch", "read_mb"),
         targets=(faster(1, "pyiceberg"), *near_polars(0.7), Target("peak_mb", 1, "polars"),
                  Target("peak_mb", 1 / 12, "pyiceberg"), Target("peak_mb", 1 / 16, "pyiceberg", goal=True),
                  faster(15, "pyiceberg", metric="first_batch"))),
    read("read-3k", "3,000 files of 2,000 rows", "3k-files",
         targets=(faster(3, "pyiceberg"), *near_polars(0.75))),
    read("read-filter", "1 GB file, a filter keeps 0.1% and statistics prune nothing", "1gb-file",
         options={"where": "key < 1000000"}, targets=(faster(1, "pyiceberg"), faster(2, "pyiceberg", goal=True))),
    look_up("read-sorted-key", "1 GB file, one row by its sorted `id`", options={"where": f"id = {NEEDLE_ID}"},
            targets=(faster(2, "polars"), within(1 / 350, "read-1gb", "read_mb"))),
    look_up("read-sorted-index", "One row by its sorted `id` among 10 million, with a page index", table="spark-10m",
            options={"where": "id = 5525000"}, targets=(faster(2, "polars"),)),
    look_up("read-sorted-s3", "One row by its sorted `id` among 4 million, on S3", table="s3-page-index",
            options={"where": "id = 2625000"}, sides=("ours", "pyiceberg", "polars"), metrics=("seconds", "fetched_mb"),
            targets=(faster(10, "pyiceberg", metric="fetched_mb"),)),
    look_up("read-needle", "1 GB file, one row by its unsorted `key`", options={"where": f"key = {NEEDLE}"},
            targets=(within(1 / 4, "read-1gb", "read_mb"),)),
    look_up("read-bloom", "One unsorted `key` among 22 million, with bloom filters", table="bloom-filters",
            options={"where": f"key = {NEEDLE}"}, targets=(faster(8, "polars"), faster(10, "polars", goal=True))),
    read("read-s3", "200 files in 20 manifests on S3, 20 ms a request", "s3-200-files",
         sides=("ours", "pyiceberg", "polars", "daft"), targets=(faster(3, "pyiceberg"),)),
    read("read-3-files", "3 files", "3-files", targets=(faster(1, "pyiceberg"),)),
    read("cold-start", "3 files, from the start of Python to its exit", "3-files", work="cold_start",
         sides=("ours", "pyiceberg"), targets=(faster(1, "pyiceberg"),)),
    read("read-in", "3,000 files, `IN` with 10,000 values", "3k-files", options=key_in(100_000),
         hopeless=("pyiceberg",)),
]

DELETES = [
    read("deletes-none", "10 million rows, no deletes", "spark-10m"),
    deletes("deletes-position", "10 million rows, position deletes of 10%", "spark-delete-position",
            expected=LESS_A_TENTH, targets=(faster(10, "pyiceberg"), *near_polars(0.75))),
    deletes("deletes-vector", "10 million rows, deletion vectors of 10%", "spark-delete-vector", expected=LESS_A_TENTH,
            targets=(Target("seconds", 1 / 10, "pyiceberg", "deletes-position"), within(1, "deletes-position"))),
    deletes("deletes-merged", "10 million rows in 10 partitions, after a `MERGE` of 1%", "spark-merge-position-parts"),
    deletes("deletes-equality", "10 million rows, equality deletes in each of 30 commits", "10m-upserts",
            expected=TEN_MILLION, targets=(within(3, "deletes-none"),)),
]

SHAPES = [
    read("300-files", "300 files of 20,000 rows", "300-files"),
    read("30-files", "30 files of 200,000 rows", "30-files"),
    read("columns", "1,000 columns, 20 files", "1k-columns", targets=near_polars(0.6)),
    read("nested", "Structs, lists and maps, 4 million rows", "nested"),
    read("strings", "800 strings of 1 MB", "1mb-strings"),
    read("row-groups", "One file, 10,000 row groups", "10k-row-groups"),
    read("orc", "ORC, 4 million rows", "orc", sides=("ours", "pyiceberg", "pyarrow")),
    read("avro", "Avro, a million rows", "avro", sides=("ours", "pyiceberg"), expected={"rows": 1_000_000}),
    deletes("position-each", "3,000 files, each with a delete file", "3k-files-position", expected={"rows": 5_400_000},
            targets=near_polars(0.75)),
    deletes("vector-each", "3,000 files, each with a vector in one Puffin file", "3k-files-vector",
            expected={"rows": 5_400_000}, hopeless=("pyiceberg",)),
]

STREAMING = [
    stream("stream-1k", "1,000 snapshots", "1k-snapshots",
           targets=(faster(2, "spark", metric="per_batch"), faster(3, "pyiceberg", metric="per_batch"))),
    stream("stream-10k", "10,000 snapshots", "10k-snapshots", metrics=("per_batch", "memory_growth"),
           expected={"files": 100_000, "batches": 10_000}, hopeless=("pyiceberg", "spark"),
           targets=(within(1.5, "stream-1k", "per_batch"), Target("memory_growth", 1.1))),
    stream("stream-prefetch", "The first 60 of 1,000 snapshots on S3, 20 ms a request, 100 ms of work a batch",
           "s3-1k-snapshots", sides=("ours-sync", "ours-prefetch"), options={"batches": 60, "work_seconds": 0.1},
           metrics=("wait",), expected={"files": 600},
           targets=(faster(10, "ours-sync", "ours-prefetch", metric="wait"),)),
]

ONE_MANIFEST = {"files": 10, "manifests": 1}
AS_APPENDS = (Target("seconds", 1.2, "ours-stream", side="ours-changes"),)
EIGHT_TIMES_SPARK = (faster(8, "spark-sql"), faster(15, "spark-sql", goal=True))
FOUR_TIMES_SPARK = (faster(4, "spark-sql"), faster(10, "spark-sql", goal=True))
CHANGES = [
    copied("changes-update", "`UPDATE`, copy-on-write", "spark-update", expected=UPDATED, targets=EIGHT_TIMES_SPARK),
    copied("changes-delete", "`DELETE`, copy-on-write", "spark-delete", targets=FOUR_TIMES_SPARK),
    copied("changes-merge", "`MERGE`, copy-on-write", "spark-merge", expected=MERGED, targets=FOUR_TIMES_SPARK),
    copied("changes-update-parts", "`UPDATE`, copy-on-write, 10 partitions", "spark-update-parts", expected=UPDATED,
           targets=EIGHT_TIMES_SPARK),
    copied("changes-merge-parts", "`MERGE`, copy-on-write, 10 partitions", "spark-merge-parts", expected=MERGED,
           targets=FOUR_TIMES_SPARK),
    changes("changes-position", "`UPDATE`, position deletes", "spark-update-position", expected=UPDATED),
    changes("changes-position-parts", "`MERGE`, position deletes, 10 partitions", "spark-merge-position-parts",
            expected=MERGED),
    changes("changes-vector", "`UPDATE`, deletion vectors", "spark-update-vector", expected=UPDATED,
            targets=(within(1, "changes-scan"),)),
    changes("changes-equality", "An upsert of 10,000 keys, equality deletes", "10m-upserts", expected={"rows": 20_000}),
    changes("changes-scan", "One scan of the 10 million rows", "spark-update-vector", work="scan_parent",
            expected=TEN_MILLION),
    changes("changes-1gb", "One row updated in a 1 GB file", "1gb-updated", expected={"rows": 2},
            targets=(Target("peak_mb", 1000),)),
    all_changes("changes-100-upserts", "All of 100 upserts of 20 keys into 10,000 rows", "100-upserts",
                expected={"rows": 14_000}),
    all_changes("changes-300-upserts", "All of 300 such upserts", "300-upserts", expected={"rows": 21_988},
                targets=(within(5, "changes-100-upserts"), within(5, "changes-100-upserts", "peak_mb"))),
    all_changes("changes-plan-rewrites", "Planning 2,000 small copy-on-write commits", "2k-rewrites",
                work="plan_all_changes", metrics=("per_commit",), expected={"files": 4020},
                targets=(Target("per_commit", 0.003),)),
    small_commit("changes-plan-2k", "Planning an append of 10 files to 2,000", "2k-files-append",
                 expected=ONE_MANIFEST),
    small_commit("changes-plan-200k", "Planning an append of 10 files to 200,000", "200k-files-append",
                 expected=ONE_MANIFEST, targets=(within(2, "changes-plan-2k"),)),
    appends("changes-appends", "Reading appends: 300 files of 20,000 rows", "300-files", targets=AS_APPENDS),
    appends("changes-small-appends", "Reading appends: 3,000 files of 2,000 rows", "3k-files", targets=AS_APPENDS),
    appends("changes-stream", "Planning 1,000 appends, a batch for each", "1k-snapshots", work="stream",
            targets=AS_APPENDS),
]

ENGINES = [
    engines("engines-1gb", "One 1 GB file, 40 row groups", "1gb-file",
            targets=(faster(2, "ray", "ours-ray"), Target("worker_mb", 1 / 8, "ray", side="ours-ray"),
                     faster(1, "daft", "ours-daft"))),
    engines("engines-driver", "The same, with `iter_batches` in the driver", "1gb-file", options={"in_driver": True},
            sides=("ours-ray", "ray"), metrics=("seconds",),
            targets=(faster(2, "ray", "ours-ray"), faster(3, "ray", "ours-ray", goal=True))),
    engines("engines-3k", "3,000 files of 2,000 rows", "3k-files",
            targets=(faster(3, "ray", "ours-ray"), faster(2, "daft", "ours-daft"))),
]

ENGINE_SHAPES = [
    engines(f"engines-{case.name}", case.title, case.table, expected=case.expected)
    for case in SHAPES if case.name not in ("orc", "avro", "vector-each")
]

CONSUMED = {"3-files": ("3 files", 1000), "30-files": ("30 files of 200,000 rows", 200_000),
            "3k-files": ("3,000 files of 2,000 rows", 200_000)}
CONSUMERS = [
    *(Case(f"{method}-{table}", f"`to_{method}()`, {title}", table, "convert", ("ours-consumer", "pyiceberg-consumer"),
           options={"method": f"to_{method}"}, metrics=("seconds",))
      for method in ("pandas", "polars") for table, (title, _) in CONSUMED.items()),
    *(Case(f"{engine.lower()}-filter-{table}", f"{engine} sums the `id`s of {rows:,} rows, {title}", table,
           f"query_{engine.lower()}", ("ours-consumer", "ours-by-hand", peer), options={"where": f"id < {rows}"},
           metrics=("seconds",), targets=(faster(1 / 1.5, "ours-by-hand", "ours-consumer"),))
      for engine, peer in {"DuckDB": "pyiceberg-consumer", "Polars": "polars-consumer"}.items()
      for table, (title, rows) in CONSUMED.items()),
    Case("polars-source-1gb", "`scan_iceberg` streams one 1 GB file", "1gb-file", "stream_polars",
         ("ours-consumer", "polars-consumer"), metrics=("seconds", "cpu_seconds"),
         targets=(faster(0.85, "polars-consumer", "ours-consumer"),)),
    Case("arrow-plain-1gb", "`to_arrow_batch_reader()`, one 1 GB file", "1gb-file", "stream_arrow", ("ours-consumer",),
         metrics=("seconds", "cpu_seconds"), expected={"rows": 42_000_000}),
    Case("arrow-dictionary-1gb", "The same, with a text of 10 values in `dictionary_columns`", "1gb-file",
         "stream_arrow", ("ours-consumer",), options={"dictionary_columns": "kind"}, metrics=("seconds", "cpu_seconds"),
         expected={"rows": 42_000_000},
         targets=(Target("seconds", 1, "ours-consumer", "arrow-plain-1gb", side="ours-consumer"),)),
    *(Case(f"shard-{table}", f"One of 4 equal shards with a seed, {title}", table, "equal_shard", ("ours-consumer",),
           metrics=("seconds",)) for table, (title, _) in CONSUMED.items()),
]

TRAINING = [
    epoch("epoch-unmixed", "4 million rows in 8 files of one row group, unmixed", expected={"rows": 4_000_000}),
    epoch("epoch-mixed", "The same, mixed", options={"mixed": True}, expected={"rows": 3_999_744},
          targets=(within(3.6, "epoch-unmixed"),)),
    epoch("epoch-mixed-4", "The same, mixed, as one of 4 workers", options={"mixed": True, "workers": 4},
          expected={"rows": 999_424}),
    epoch("epoch-mixed-3k", "3,000 files of 2,000 rows, mixed", table="3k-files", options={"mixed": True},
          expected={"rows": 5_999_616}),
]

COMPACTION = [
    compact("compact-3k", "3,000 files of 2,000 rows", "spark-3k-files", sides=("ours", "spark-sql", "polars"),
            expected={"rows": 6_000_000},
            targets=(faster(6, "spark-sql"), Target("seconds", 1, "polars"), faster(2, "polars", goal=True))),
    compact("compact-sorted", "3,000 files of 2,000 rows, into a sort order", "spark-3k-files",
            sides=("ours", "polars"), options=BY_KEY, expected={"rows": 6_000_000}, targets=SORTS_FASTER),
    compact("compact-readings", "10 million rows of device, time and value, sorted by the first two", "spark-readings",
            sides=("ours", "polars"), options=BY_DEVICE, expected=TEN_MILLION, targets=SORTS_FASTER),
    compact("compact-two-longs", "20 million rows of two longs, sorted by both", "spark-two-longs",
            sides=("ours", "polars"), options=BY_DEVICE, expected={"rows": 20_000_000}, targets=SORTS_FASTER),
    compact("compact-position", "10 million rows in 10 partitions, after a `MERGE` of 1%",
            "spark-merge-position-parts", sides=("ours", "spark-sql", "polars")),
    compact("compact-vector", "10 million rows, deletion vectors of 10%", "spark-delete-vector",
            sides=("ours-rest", "spark-v3"), expected=LESS_A_TENTH, targets=(faster(5, "spark-v3", "ours-rest"),)),
    compact("compact-equality", "10 million rows, equality deletes in each of 30 commits", "10m-upserts",
            expected=TEN_MILLION, time_limit=180, targets=(faster(3, "spark-sql"), faster(5, "spark-sql", goal=True))),
    compact("compact-5gb", "One group of 5 GB, in 50 files", "5gb-group", sides=("ours",),
            expected={"rows": 200_000_000}, targets=(Target("peak_mb", 1000),)),
    compact("compact-5gb-sorted", "The same group, into a sort order", "5gb-group", sides=("ours",), options=BY_KEY,
            expected={"rows": 200_000_000}, time_limit=600, targets=(Target("peak_mb", 1000),)),
    compact("compact-8-sorted", "Eight groups of 200 MB into a sort order, as if on 32 cores", "16-large-files",
            sides=("ours",), options=BY_KEY | {"cores": 32, "group_size": "250MB"}, expected={"rows": 64_000_000},
            time_limit=300, targets=(Target("peak_mb", 1500),)),
    Case("compact-live", "Ten sorts of 400,000 rows on S3, beside a merge every second", "s3-20-files", "compact_live",
         ("ours",), metrics=("per_batch",), expected={"commits": 10, "failed_merges": 0}, time_limit=300),
]

SINKS = [
    append("append-1k", "Appending 1,000 rows", options={"rows": 1000, "partitions": 1, "batches": 20},
           sides=("ours", "ours-in-table", "pyiceberg"), targets=(faster(1, "pyiceberg", metric="per_batch"),)),
    append("append-partitions", "Appending a million rows in 100 partitions",
           options={"rows": 1_000_000, "partitions": 100, "batches": 3},
           targets=(faster(2, "pyiceberg", metric="per_batch"),)),
    append("append-1000th", "Batch 1,000 against batch 50, with snapshots expired", sides=("ours", "ours-in-table"),
           options={"partitions": 1, "batches": 1000, "expire": True}, metrics=("per_batch", "batch_growth"),
           expected={"rows": 100_000}, time_limit=300,
           targets=(Target("batch_growth", 1.5), Target("batch_growth", 1.5, side="ours-in-table"))),
    merge("merge-10k", "Merging 10,000 keys into 10 million rows", sides=("ours", "ours-rest", "duckdb", "spark-sql"),
          targets=AS_DUCKDB),
    merge("merge-1m", "Merging a million keys into them", sides=("ours-rest", "duckdb"), options={"keys": 1_000_000},
          targets=(faster(1.5, "duckdb", "ours-rest"), faster(2, "duckdb", "ours-rest", goal=True))),
    by_key("merge-unordered", "Merging 10,000 keys into 10 million rows in no order", "id"),
    by_key("merge-text", "Merging 10,000 keys by a text of 36 characters", "code"),
    by_key("merge-uuid", "Merging 10,000 keys by a UUID", "uuid"),
    by_key("merge-composite", "Merging 10,000 keys by a text and a long", "shop", "number"),
    by_key("merge-text-1m", "Merging a million keys by a text of 36 characters", "code", keys=1_000_000),
    merge("merge-3k-files", "Merging 10,000 keys into 3,000 files", table="spark-3k-files",
          sides=("ours-rest", "duckdb"), targets=AS_DUCKDB),
    twice("merge-10m-keys", "Merging 10 million keys into an empty table, and again", 10**7),
    twice("merge-100m-keys", "The same with 100 million", 10**8, within(12, "merge-10m-keys")),
    merge("merge-v3", "Merging 10,000 keys in format v3", table="spark-10m-v3", sides=("ours-rest", "spark-v3"),
          targets=(Target("seconds", 1.1, "ours-rest", "merge-10k", side="ours-rest"),)),
    merges("merge-files", "Three merges of 10,000 keys into 50 files", table="50-files"),
    merges("merge-files-v3", "The same in format v3", table="50-files-v3",
           targets=(within(1, "merge-files", "per_batch"),)),
    merges("merge-s3", "The same in v2 on S3, 20 ms a request", table="s3-50-files"),
    merges("merge-s3-v3", "The same in v3 on S3", table="s3-50-files-v3",
           targets=(within(1, "merge-s3", "per_batch"),)),
    merge("merge-200th", "Merge 200 of 1,000 keys against the first", sides=("ours",),
          options={"keys": 1000, "batches": 200}, metrics=("per_batch", "batch_growth"), time_limit=400,
          targets=(Target("batch_growth", 3),)),
]

BALANCE = [
    balance("balance-ordered", "pyiceberg: 2 ordered files of 100 row groups, a range of 15%", "ordered",
            where="id >= 4200000 AND id < 5700000"),
    balance("balance-one-row-group", "pyiceberg: a row group of a million rows, and 30 small files", "one-row-group"),
    balance("balance-large-row-groups", "pyiceberg: 16 row groups of a million rows, and 300 small files",
            "large-row-groups"),
    balance("balance-compression", "pyiceberg: half the files have ten times the rows in fewer bytes",
            "skewed-compression"),
    balance("balance-large-and-small", "pyiceberg: 4 large files and 1,500 small ones", "large-and-small"),
    balance("balance-columns", "The same, 2 of 6 columns", "large-and-small", columns=("id", "price")),
    balance("balance-s3", "pyiceberg: 2 large files and 200 small ones on S3, 20 ms a request", "s3-large-and-small"),
    balance("balance-spark", "Spark: 10 files of one row group", "spark-10m"),
    balance("balance-deletes", "Spark: 10 partitions after a `MERGE` of 1%, with position deletes",
            "spark-merge-position-parts"),
    balance("balance-1gb", "One 1 GB file, 40 row groups", "1gb-file"),
]
# fmt: on

GROUPS = {
    "planning": PLANNING,
    "executors": EXECUTORS,
    "pure": PURE,
    "reading": READING,
    "deletes": DELETES,
    "shapes": [replace(case, sides=("ours", "ours-stream", *case.sides[1:])) for case in SHAPES],
    "streaming": STREAMING,
    "changes": CHANGES,
    "engines": ENGINES,
    "engine-shapes": ENGINE_SHAPES,
    "consumers": CONSUMERS,
    "training": TRAINING,
    "compaction": COMPACTION,
    "sinks": SINKS,
    "balance": BALANCE,
}
CASES = {case.name: case for group in GROUPS.values() for case in group}

ACTIVITIES = {  # What comes before a case's title where its group is not shown.
    "planning": "Planning: ",
    **dict.fromkeys(["reading", "deletes", "shapes", "engines", "engine-shapes"], "Reading: "),
    "streaming": "Streaming: ",
    "changes": "Changes: ",
    "compaction": "Compacting: ",
}

HEADLINE = {  # By the case and our side in it.
    ("plan-200k", "ours"): "Plan 200,000 files",
    ("replan-append", "ours"): "Plan them again after an append",
    ("stream-1k", "ours"): "Plan a micro-batch",
    ("read-1gb", "ours"): "Read a 1 GB file",
    ("read-3k", "ours"): "Read 3,000 small files",
    ("read-s3", "ours"): "Read 200 files on S3",
    ("deletes-position", "ours"): "Read 10 million rows with deletes",
    ("read-bloom", "ours"): "Find one key by bloom filters",
    ("engines-1gb", "ours-ray"): "Read a 1 GB file on Ray",
    ("engines-3k", "ours-daft"): "Read 3,000 small files on Daft",
    ("changes-update", "ours"): "Read the changes of Spark's `UPDATE`",
    ("changes-merge", "ours"): "Read the changes of Spark's `MERGE`",
    ("append-partitions", "ours"): "Append a million rows in 100 partitions",
    ("merge-10k", "ours-rest"): "Merge 10,000 keys into 10 million rows",
    ("compact-3k", "ours"): "Compact 3,000 small files",
}

"""Run Spark Structured Streaming over a table and keep what each micro-batch held."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from pyspark.errors import StreamingQueryException
from pyspark.sql import DataFrame

from conformance.java.answers import to_arrow
from conformance.java.table import SparkTable
from conformance.rows import Rows, rows_of

_CRASH = "the sink crashed on purpose"


@dataclass
class SparkStream:
    """One query and its checkpoint. `batches` holds the rows that its sink took, by batch id."""

    table: SparkTable
    checkpoint: Path
    options: dict[str, object]
    batches: dict[int, Rows] = field(default_factory=dict)

    def catch_up(self, crash_at: int | None = None) -> None:
        """Take all that is there. Batch `crash_at` is planned and logged, but never taken or committed."""

        def sink(frame: DataFrame, batch_id: int) -> None:
            if batch_id == crash_at:
                raise RuntimeError(_CRASH)
            self.batches[batch_id] = rows_of([to_arrow(frame)])

        source = self.table.spark.readStream.options(**self.options).table(self.table.name)
        query = source.writeStream.foreachBatch(sink).start(checkpointLocation=str(self.checkpoint))
        try:
            query.processAllAvailable()
        except StreamingQueryException as error:
            if _CRASH not in str(error):
                raise
        finally:
            query.stop()

    def rows(self) -> Rows:
        return sum(self.batches.values(), Counter())

    def offsets(self) -> list[str]:
        """Give Spark's JSON for where it began, then for the end of each batch taken."""
        logs = ["sources/0/offsets/0", *(f"offsets/{batch_id}" for batch_id in self.batches)]
        return [(self.checkpoint / log).read_text().splitlines()[-1] for log in logs]

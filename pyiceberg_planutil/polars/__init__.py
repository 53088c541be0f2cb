"""Read Iceberg tables with Polars."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from pyiceberg_planutil.errors import needing_extra
from pyiceberg_planutil.pushdown.source import Pushdown, Readable, ReadOptions, Source
from pyiceberg_planutil.reader.batches import empty_batch, joined

if TYPE_CHECKING:
    from typing_extensions import Unpack

with needing_extra("polars"):
    import polars as pl
    from polars.io.plugins import register_io_source

    from pyiceberg_planutil.polars.filters import translate

__all__ = ["scan_iceberg"]


def scan_iceberg(source: Readable, **options: "Unpack[ReadOptions]") -> pl.LazyFrame:
    """Return a lazy frame of the rows that a table, a scan or a `ScanPlan` has now.

    Planning waits until a query runs, so that it can use the query's filter, columns and limit.

    Args:
        source: A pyiceberg table or scan, or a plan, such as a micro-batch's.
        options: Which rows to read, as for `table.scan()`, and the settings of `plan_scan`.
    """
    rows = Source(source, options)
    return register_io_source(partial(_frames, rows), schema=pl.DataFrame(empty_batch(rows.schema)).schema)


def _frames(
    source: Source, columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
) -> Iterator[pl.DataFrame]:
    """Polars' limit comes before its predicate."""
    needed = columns if columns is None or predicate is None else [*columns, *predicate.meta.root_names()]
    pushdown = Pushdown(columns=needed, limit=limit)
    if predicate is not None and limit is None:
        pushdown = Pushdown(translate(predicate, source.fields).may_be_true, needed)
    for batch in joined(source.plan(pushdown, workers=None).to_arrow_batch_reader()):
        frame = pl.DataFrame(batch)
        frame = frame if predicate is None else frame.filter(predicate)
        yield frame if columns is None else frame.select(frame.get_column(name) for name in columns)

"""Read Iceberg tables with Polars."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from pyiceberg_planutil.errors import needing_extra
from pyiceberg_planutil.pushdown.placeholder import PLACEHOLDER, batches_with_placeholder, schema_with_placeholder
from pyiceberg_planutil.pushdown.source import Pushdown, Readable, ReadOptions, Source
from pyiceberg_planutil.reader.batches import empty_batch, joined
from pyiceberg_planutil.reader.dictionaries import as_views, text_columns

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
    schema = pl.DataFrame(empty_batch(schema_with_placeholder(rows))).schema
    return register_io_source(partial(_frames, rows), schema=schema).drop(PLACEHOLDER.name)


def _frames(
    source: Source, columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
) -> Iterator[pl.DataFrame]:
    pushdown = _pushdown(source, columns, predicate, limit)
    for batch in joined(batches_with_placeholder(source, pushdown, text_columns(source.schema))):
        frame = pl.DataFrame(as_views(batch))
        if predicate is not None:
            frame = frame.filter(predicate)
        if columns is not None:
            frame = frame.select(map(frame.get_column, columns))  # `select` would take some names for patterns
        yield frame


def _pushdown(source: Source, columns: list[str] | None, predicate: pl.Expr | None, limit: int | None) -> Pushdown:
    if predicate is None:
        return Pushdown(columns=columns, limit=limit)
    needed = None if columns is None else [*columns, *predicate.meta.root_names()]
    if limit is not None:  # Polars' limit comes before its predicate, which therefore must not prune
        return Pushdown(columns=needed, limit=limit)
    return Pushdown(translate(predicate, source.fields).may_be_true, needed)

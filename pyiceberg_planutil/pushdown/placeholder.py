"""A column of nulls, hidden from users, for an engine to ask for when its query needs only the number of rows.

Polars and DuckDB never ask a source for no columns: to count, they take its first or its cheapest. This one is both.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from pyiceberg_planutil.pushdown.source import Pushdown, Source
from pyiceberg_planutil.reader.batches import BATCH_ROWS, without_columns

PLACEHOLDER = pa.field("__planutil_placeholder", pa.null())


def schema_with_placeholder(source: Source) -> pa.Schema:
    return source.schema.insert(0, PLACEHOLDER)


def batches_with_placeholder(
    source: Source, pushdown: Pushdown, dictionaries: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """Read what a query needs. If that is only the placeholder, and metadata can count the rows, open no file.

    The columns in `dictionaries` may come dictionary-encoded in some batches.
    """
    if pushdown.columns is not None:
        pushdown = replace(pushdown, columns=[name for name in pushdown.columns if name != PLACEHOLDER.name])
    plan = source.plan(pushdown, workers=None)
    batches: Iterator[pa.RecordBatch]
    if not plan.request.selected.fields and (rows := plan.known_count()) is not None:
        batches = (without_columns(min(BATCH_ROWS, rows - start)) for start in range(0, rows, BATCH_ROWS))
    else:
        batches = plan.batches_keeping_dictionaries(dictionaries)
    for batch in batches:
        yield batch.add_column(0, PLACEHOLDER, pa.nulls(len(batch)))

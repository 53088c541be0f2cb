"""A file that is encoded on several threads has the bytes that PyArrow gives it alone."""

from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from pyiceberg.types import ListType, MapType, NestedField, StructType

from pyiceberg_planutil import FileWriter
from pyiceberg_planutil.writing import parquet
from testbed.tables import schema_of
from tests.support.compaction import local

ROWS = 3000
SMALL = {"write.parquet.row-group-limit": "170", "write.parquet.page-row-limit": "10"}
PROPERTIES = {
    "defaults": {},
    "many row groups and pages": SMALL,
    "bloom filters": SMALL | {f"write.parquet.bloom-filter-enabled.column.{name}": "true" for name in ("id", "s.t")},
    "other pages": {"write.parquet.page-version": "v2", "write.parquet.compression-codec": "uncompressed"},
    "no statistics": {"write.parquet.stats-enabled.column.text": "false", "parquet.enable.dictionary": "false"},
}


@pytest.mark.parametrize("name", PROPERTIES)
def test_the_bytes_and_the_metrics_are_the_same(create, name):
    rng = np.random.default_rng(0)
    schema = schema_of(
        id="long",
        text="string",
        x="double",
        token="uuid",
        nothing="decimal(20, 2)",
        s=StructType(NestedField(100, "n", "int"), NestedField(101, "t", "string")),
        items=ListType(102, "long", False),
        scores=MapType(103, "string", 104, "double", False),
        **{f"flag{number}": "boolean" for number in range(10)},
    )
    table = create(schema, properties=PROPERTIES[name]).table
    columns = {
        "id": range(ROWS),
        "text": [None if n % 7 == 0 else "word" * (n % 50) for n in range(ROWS)],
        "x": rng.choice([np.nan, -0.0, 1.5], ROWS),
        "token": pa.array([rng.bytes(16) for _ in range(ROWS)], pa.uuid()),
        "s": [{"n": -n, "t": str(n)} if n % 3 else None for n in range(ROWS)],
        "items": [list(range(n % 4)) for n in range(ROWS)],
        "scores": pa.array([{"a": 1.0}] * ROWS, pa.map_(pa.string(), pa.float64())),
    }
    rows = pa.table(columns | {f"flag{number}": rng.random(ROWS) < 0.5 for number in range(10)})

    [alone] = FileWriter(table).write(rows)
    with (
        patch.multiple(parquet, _THREADED_GROUP_BYTES=1, _THREADED_CHUNK_BYTES=1, PlainEncoder=None),
        patch.object(pa, "cpu_count", return_value=4),
    ):
        [threaded] = FileWriter(table).write(rows)

    assert local(threaded.file_path).read_bytes() == local(alone.file_path).read_bytes()
    facts = "split_offsets", "column_sizes", "null_value_counts", "lower_bounds", "upper_bounds", "file_size_in_bytes"
    assert [getattr(threaded, fact) for fact in facts] == [getattr(alone, fact) for fact in facts]

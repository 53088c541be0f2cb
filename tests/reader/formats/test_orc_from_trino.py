"""Times before 1970 in ORC files that Trino wrote."""

from datetime import datetime, timezone
from pathlib import Path

import pyarrow as pa

from pyiceberg_planutil.reader.formats.orc_trino import with_trinos_times_mended
from testbed.tables import ContentFile, Layout, schema_of
from tests.support.reading import column, ids

TIMES = [
    datetime(1960, 1, 1, microsecond=500),
    datetime(1960, 1, 1, microsecond=1000),
    datetime(1960, 1, 1),
    datetime(1970, 1, 1, microsecond=500_000),
]


def test_a_fraction_under_a_millisecond_keeps_its_second(create):
    writer = create(schema_of(id="int", x="timestamp"))
    content = (Path(__file__).parent / "samples" / "trino_1960.orc").read_bytes()
    writer.append(ContentFile(writer.put(content, "orc"), len(TIMES), len(content), "ORC"))
    writer.append(writer.data_file({"id": range(5, 9), "x": TIMES}, Layout("orc")))  # by another writer
    assert column(writer.table.scan(), "x") == TIMES * 2
    assert ids(writer.table.scan("x = '1960-01-01 00:00:00.0005'")) == [1, 5]


def test_times_are_mended_at_any_depth_unless_they_have_a_zone():
    naive = pa.timestamp("ns")
    types = {
        "s": pa.struct({"t": naive}),
        "l": pa.list_(naive),
        "m": pa.map_(naive, naive),
        "z": pa.timestamp("ns", "UTC"),
    }
    late = TIMES[0].replace(second=1)

    def batch(time):
        row = {"s": {"t": time}, "l": [None, time], "m": [(time, time)], "z": late.replace(tzinfo=timezone.utc)}
        return pa.RecordBatch.from_pylist([{}, row], pa.schema(types))

    assert with_trinos_times_mended(batch(late)) == batch(TIMES[0])

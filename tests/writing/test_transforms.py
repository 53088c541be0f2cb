"""Partition values are exactly Iceberg's."""

from datetime import date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyiceberg.partitioning import PartitionField

from pyiceberg_planutil import FileWriter, RewriteError
from pyiceberg_planutil.compaction import plan_compaction
from pyiceberg_planutil.writing.transforms import transformed
from testbed.tables import schema_of
from tests.support.compaction import ids, stored_files

MOST = 2**31 - 1


def signed(bits, margin=0):
    return st.integers(-(2 ** (bits - 1)) + margin, 2 ** (bits - 1) - 1)


def decimals(digits, scale):
    numbers = st.integers(1 - 10**digits, 10**digits - 1) | st.integers(-(2**16), 2**16)
    return numbers.map(lambda unscaled: Decimal(f"{unscaled}e-{scale}"))


TRUNCATED = {
    "int": signed(32, margin=1000),
    "long": signed(64, margin=1000),
    "decimal(9, 2)": decimals(9, 2),
    "decimal(38, 10)": decimals(38, 10),
    "string": st.text(),
    "binary": st.binary(),
}
BUCKETED = TRUNCATED | {
    "int": signed(32),
    "long": signed(64),
    "date": signed(32),
    "time": st.integers(0, 86_400 * 10**6 - 1),
    "timestamp": signed(64),
    "timestamptz": signed(64),
    "uuid": st.binary(min_size=16, max_size=16),
    "fixed[3]": st.binary(min_size=3, max_size=3),
}


def field_of(transform):
    return PartitionField(source_id=1, field_id=1000, transform=transform, name="p")


def ours(transform, kind, values):
    """The values are a slice of an array, as a batch's may be."""
    schema = schema_of(x=kind)
    batch = pa.record_batch({"x": pa.array([None, *values], schema.as_arrow()[0].type)})[1:]
    return transformed(batch, schema, 1, field_of(transform).transform).to_pylist()


@pytest.mark.parametrize(
    ("kind", "value", "hashed"),
    [
        ("int", 34, 2017239379),
        ("long", 34, 2017239379),
        ("decimal(9, 2)", Decimal("14.20"), -500754589),
        ("date", date(2017, 11, 16), -653330422),
        ("time", time(22, 31, 8), -662762989),
        ("timestamp", datetime(2017, 11, 16, 22, 31, 8), -2047944441),
        ("timestamp", datetime(2017, 11, 16, 22, 31, 8, 1), -1207196810),
        ("timestamptz", datetime.fromisoformat("2017-11-16T14:31:08-08:00"), -2047944441),
        ("string", "iceberg", 1210000089),
        ("uuid", UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7").bytes, 1488055340),
        ("fixed[4]", bytes(range(4)), -188683207),
        ("binary", bytes(range(4)), -188683207),
    ],
)
def test_the_specs_hashes(kind, value, hashed):
    assert ours(f"bucket[{MOST}]", kind, [value]) == [hashed & MOST]


@pytest.mark.parametrize(
    ("kind", "width", "values", "truncated"),
    [
        ("int", 10, [1, -1], [0, -10]),
        ("long", 10, [1, -1], [0, -10]),
        ("decimal(9, 2)", 50, [Decimal("10.65")], [Decimal("10.50")]),
        ("string", 3, ["iceberg"], ["ice"]),
        ("binary", 3, [bytes(range(1, 6))], [bytes(range(1, 4))]),
    ],
)
def test_the_specs_truncations(kind, width, values, truncated):
    assert ours(f"truncate[{width}]", kind, values) == truncated


@pytest.mark.parametrize(
    ("name", "kind"), [*(("bucket", kind) for kind in BUCKETED), *(("truncate", kind) for kind in TRUNCATED)]
)
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_values_are_those_of_pyicebergs_python_transforms(name, kind, data):
    of_kind, largest = (BUCKETED[kind], MOST) if name == "bucket" else (TRUNCATED[kind], 1000)
    transform = f"{name}[{data.draw(st.integers(1, 8) | st.integers(1, largest))}]"
    values = data.draw(st.lists(st.none() | of_kind, min_size=1))
    theirs = field_of(transform).transform.transform(schema_of(x=kind).find_type(1))
    assert ours(transform, kind, values) == list(map(theirs, values))


def test_a_truncation_that_leaves_the_types_range_is_refused(writer):
    writer.append({"id": [-(2**63), 0]})
    writer.table.update_spec().add_field("id", "truncate[10]").commit()
    before = stored_files(writer.table)
    with pytest.raises(RewriteError, match="below the range of its type"):
        plan_compaction(writer.table, rewrite_all=True).run()
    assert (stored_files(writer.table), ids(writer.table)) == (before, [-(2**63), 0])


@pytest.mark.parametrize(
    ("kind", "transform", "value"),
    [
        ("timestamp", "hour", 2**63 - 1),
        ("timestamptz", "hour", -(2**63)),
        ("decimal(3, 1)", "truncate[50]", Decimal("-99.9")),
        ("decimal(38, 0)", "truncate[10]", Decimal(1 - 10**38)),
    ],
)
def test_a_partition_value_beyond_its_type_names_the_column(create, kind, transform, value):
    table = create(schema_of(at=kind), partition_by=[("at", transform)]).table
    with pytest.raises(RewriteError, match="of the column at gives a value beyond the range"):
        FileWriter(table).write(pa.table({"at": [value]}, table.schema().as_arrow()))
    assert not stored_files(table)


@pytest.mark.parametrize("transform", ["bucket[4]", "truncate[10]"])
def test_decimals_may_lie_at_any_address(create, transform):
    """Arrow's IPC format, and so a sort's temporary file, aligns them to only 8 bytes."""
    table = create(schema_of(price="decimal(9, 2)")).table
    table.update_spec().add_field("price", transform).commit()
    prices = pa.array([Decimal("14.20"), Decimal("-0.05")], pa.decimal128(9, 2))
    shifted = pa.concat_arrays([pa.array([0]), pa.Array.from_buffers(pa.int64(), 4, prices.buffers())]).buffers()[1][8:]
    writer = FileWriter(table)

    def partitions(values):
        return [file.partition[0] for file in writer.write(pa.table({"price": values}))]

    assert shifted.address % 16 == 8
    assert partitions(pa.Array.from_buffers(prices.type, 2, [None, shifted])) == partitions(prices)

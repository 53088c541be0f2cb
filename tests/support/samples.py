"""Values of every primitive type, far apart."""

from datetime import date, datetime, time, timezone
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow

from testbed.tables import schema_of

# Each type, with a lower and a higher value.
VALUES = {
    "boolean": (False, True),
    "int": (-(2**31), 2**31 - 1),
    "long": (-(2**63), 2**63 - 1),
    "float": (-1.5, 2.25),
    "double": (-1e300, 5e-324),
    "decimal(9, 2)": (Decimal("-9999999.99"), Decimal("0.01")),
    "decimal(18, 0)": (Decimal(-1), Decimal(10**18 - 1)),
    "decimal(38, 10)": (Decimal("-1234567890123456789012345678.0123456789"), Decimal("1.0000000000")),
    "date": (date(1, 1, 1), date(9999, 12, 31)),
    "time": (time(0), time(23, 59, 59, 999999)),
    "timestamp": (datetime(1700, 1, 1, 0, 0, 0, 1), datetime(2200, 12, 31, 23, 59, 59, 999999)),
    "timestamptz": (datetime(1969, 12, 31, 23, 0, 0, 1, timezone.utc), datetime(2262, 1, 1, tzinfo=timezone.utc)),
    "string": ("", "\U0001f9ca ice"),
    "uuid": (UUID(int=1), UUID(int=2**126)),
    "fixed[3]": (b"\x00\x00\x01", b"\xff\x00\x00"),
    "binary": (b"", b"\xff\x00"),
}
NANOSECONDS = dict.fromkeys(("timestamp_ns", "timestamptz_ns"), (-(10**18) - 1, 1_700_000_000_123_456_789))
ALL = VALUES | NANOSECONDS
NAMES = {kind: f"c{number}" for number, kind in enumerate(ALL)}
WIDE = schema_of(id="long", **{name: kind for kind, name in NAMES.items()})


def arrow_values(kind, values):
    return pa.array(values, schema_to_pyarrow(WIDE.find_type(NAMES[kind])))


def append_as_partitions(writer, values):
    """Append a row for each value of identity partition column `a`, in files that hold only `id`."""
    partitions = [file.partition for file in writer.data_files({"a": values})]
    writer.append(*(writer.data_file({"id": [n]}, partition=partition) for n, partition in enumerate(partitions)))

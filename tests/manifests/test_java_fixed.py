"""Java declares a partition value as Avro's `fixed`, and writes it as `bytes`."""

import json
from io import BytesIO

import pyarrow as pa
import pytest
from fastavro import schemaless_reader, schemaless_writer

from pyiceberg_planutil import append_once
from testbed.manifests import read_manifest_list
from testbed.tables import schema_of
from tests.support.compaction import local
from tests.support.writing import read

HEADER = {"type": "map", "values": "bytes"}
VALUES = [b"\xff\xff\xff", b"\x06ab"]


def declare_as_java_does(path):
    """Change the schema in the header of a manifest, and leave its records as they are."""
    old, new = BytesIO(path.read_bytes()), BytesIO()
    new.write(old.read(4))
    header = schemaless_reader(old, HEADER)
    schema = json.loads(header["avro.schema"])
    data_file = next(field["type"] for field in schema["fields"] if field["name"] == "data_file")
    [member] = next(field["type"]["fields"] for field in data_file["fields"] if field["name"] == "partition")
    member["type"] = ["null", {"type": "fixed", "name": "fixed_3", "size": 3}]
    header |= {"avro.schema": json.dumps(schema, separators=(",", ":")).encode(), "iceberg.schema": b"{}"}
    schemaless_writer(new, HEADER, header)
    path.write_bytes(new.getvalue() + old.read())


@pytest.mark.parametrize("written_as", ["bytes", "fixed"])
def test_the_values_are_read_as_they_were_written(create, made_up, written_as):
    writer = create(schema_of(id="long", code="fixed[3]"), partition_by=["code"])
    rows = pa.table({"id": [0, 1], "code": pa.array(VALUES, pa.binary(3))})
    if written_as == "bytes":
        append_once(writer.table, next(made_up), rows)
    else:
        writer.append(rows)
    [manifest] = read_manifest_list(writer.table, writer.table.current_snapshot())

    declare_as_java_does(local(manifest["manifest_path"]))

    assert read(writer.table) == list(enumerate(VALUES))

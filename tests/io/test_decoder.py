"""Avro that DataFusion 53 cannot decode, or decodes wrongly. These tests guard its floor in `pyproject.toml`."""

import json
from decimal import Decimal
from io import BytesIO

import fastavro
import pytest

from pyiceberg_planutil.io.decoder import decode

RECORD = {"type": "record", "name": "item", "fields": [{"name": "n", "type": "long"}]}
DECIMAL = {"type": "fixed", "name": "price", "size": 4, "logicalType": "decimal", "precision": 8, "scale": 2}


@pytest.mark.parametrize(
    ("avro_type", "values"),
    [
        (["null", {"type": "array", "items": RECORD}], [[{"n": 1}], None, [{"n": 2}, {"n": 3}]]),
        (["null", {"type": "array", "items": ["null", RECORD]}], [[{"n": 1}], None, [None, {"n": 2}]]),
        (DECIMAL, [Decimal("-1.25")]),
    ],
    ids=["a manifest's metrics", "a list with a null record", "a decimal"],
)
def test_values_come_back(avro_type, values):
    schema, block = {"type": "record", "name": "row", "fields": [{"name": "x", "type": avro_type}]}, BytesIO()
    for value in values:
        fastavro.schemaless_writer(block, schema, {"x": value})
    assert decode(json.dumps(schema).encode(), [block.getvalue()], len(values), ["x"])["x"].to_pylist() == values

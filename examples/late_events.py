"""Keep a keyed table from events like Debezium's, which come late and more than once."""

import pyarrow as pa
from shop import shop

from pyiceberg_planutil import SourceBatch, merge_once, plan_scan

SCHEMA = pa.schema({"id": pa.int64(), "name": pa.string(), "lsn": pa.int64(), "deleted": pa.bool_()})
EVENTS = [
    {"op": "c", "before": None, "after": {"id": 1, "name": "Ada"}, "source": {"lsn": 10}},
    {"op": "c", "before": None, "after": {"id": 2, "name": "Alan"}, "source": {"lsn": 11}},
    {"op": "u", "before": {"id": 1}, "after": {"id": 1, "name": "Ada Lovelace"}, "source": {"lsn": 12}},
    {"op": "d", "before": {"id": 2}, "after": None, "source": {"lsn": 13}},
    {"op": "c", "before": None, "after": {"id": 3, "name": "Grace"}, "source": {"lsn": 14}},
]


def as_row(event: dict) -> dict:
    """A deleted row stays, with a mark, so that a late insert of its key is known to be older."""
    return (event["after"] or event["before"]) | {"lsn": event["source"]["lsn"], "deleted": event["op"] == "d"}


with shop() as catalog:
    people = catalog.create_table("shop.people", SCHEMA)
    for batch_id, delivered in enumerate([[2, 0, 3, 4, 4], [1, 0, 2]]):
        rows = pa.Table.from_pylist([as_row(EVENTS[number]) for number in delivered], SCHEMA)
        merge_once(people, SourceBatch("people", batch_id), rows, key="id", version="lsn")
        live = plan_scan(people.scan("deleted = false")).to_arrow().sort_by("id")
        print({row["id"]: row["name"] for row in live.to_pylist()})

"""Sample tables for the examples. Writing bucketed tables needs `pyiceberg[sql-sqlite,pyiceberg-core]`."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.transforms import BucketTransform

ORDERS = pa.table(
    {
        "order": range(10_000),
        "customer": [number % 100 for number in range(10_000)],
        "amount": [number % 7 * 10 for number in range(10_000)],
    }
)
CUSTOMERS = pa.table({"customer": range(100), "country": ["DE", "FR", "JP", "US"] * 25})


@contextmanager
def shop() -> Iterator[Catalog]:
    """Give a temporary catalog with `shop.orders` and `shop.customers`, both in 4 buckets by customer."""
    with TemporaryDirectory() as folder:
        catalog = load_catalog("example", type="sql", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder)
        catalog.create_namespace("shop")
        for name, rows in {"orders": ORDERS, "customers": CUSTOMERS}.items():
            table = catalog.create_table(f"shop.{name}", rows.schema)
            table.update_spec().add_field("customer", BucketTransform(4), "customer_bucket").commit()
            table.append(rows)
        yield catalog
        catalog.close()

"""Join two tables on Ray with no shuffle.

Both are bucketed alike by customer, so a customer's rows lie in the same bucket of each. One Ray task reads one bucket
of both tables and joins them; only its totals travel.
"""

import pyarrow as pa
import ray
from more_itertools import map_reduce
from pyiceberg.table import Table
from shop import shop

from pyiceberg_planutil import CombinedFileScanTask, TaskReader, plan_scan

Bucket = tuple[TaskReader, list[CombinedFileScanTask]]


def buckets(table: Table) -> dict[object, Bucket]:
    plan = plan_scan(table.scan(), group_by="customer_bucket")
    return {key: (plan.reader, tasks) for key, tasks in map_reduce(plan.tasks, lambda task: task.grouping_key).items()}


def read(reader: TaskReader, tasks: list[CombinedFileScanTask]) -> pa.Table:
    return pa.concat_tables(reader.read(task).read_all() for task in tasks)


def by_country(rows: pa.Table) -> pa.Table:
    return rows.group_by("country").aggregate([("amount", "sum")]).rename_columns({"amount_sum": "amount"})


@ray.remote
def join(orders: Bucket, customers: Bucket) -> pa.Table:
    return by_country(read(*orders).join(read(*customers), "customer", join_type="inner"))


with shop() as catalog:
    orders, customers = (buckets(catalog.load_table(name)) for name in ("shop.orders", "shop.customers"))
    totals = ray.get([join.remote(orders[key], customers[key]) for key in orders if key in customers])
    for row in by_country(pa.concat_tables(totals)).sort_by("country").to_pylist():
        print(row["country"], row["amount"])

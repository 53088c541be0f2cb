"""Read a table with Daft. The filter and the columns reach the planner, which skips three files of four."""

from daft import col
from shop import shop

from pyiceberg_planutil.daft import read_iceberg

with shop() as catalog:
    orders = read_iceberg(catalog.load_table("shop.orders"))
    amounts = orders.where(col("customer") == 42).select("amount").to_pydict()["amount"]
    print(f"Customer 42 spent {sum(amounts)} in {len(amounts)} of {orders.count_rows()} orders")

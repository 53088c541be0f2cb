"""Read a table with Ray Data. The filter and the columns reach the planner, which skips three files of four."""

from ray.data.expressions import col
from shop import shop

from pyiceberg_planutil.ray import read_iceberg

with shop() as catalog:
    orders = read_iceberg(catalog.load_table("shop.orders"))
    amounts = orders.filter(expr=col("customer") == 42).select_columns(["amount"]).to_pandas()
    print(f"Customer 42 spent {amounts['amount'].sum()} in {len(amounts)} of {orders.count()} orders")

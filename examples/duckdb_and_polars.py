"""DuckDB and Polars read a plan as an Arrow stream. Neither can push a filter into a stream, so give it to the scan."""

import duckdb
import polars as pl
from shop import shop

from pyiceberg_planutil import plan_scan

with shop() as catalog:
    plan = plan_scan(catalog.load_table("shop.orders").scan(row_filter="customer = 42", selected_fields=("amount",)))
    print("DuckDB:", duckdb.sql("SELECT sum(amount), count(*) FROM plan").fetchall()[0])
    print("Polars:", pl.DataFrame(plan).select(pl.sum("amount"), pl.len()).row(0))

"""A plan as a view in DuckDB, for `ScanPlan.to_duckdb`."""

"""The contestants. Each module has a function for each kind of work that it can do, from a `Job` to an answer."""

from benchmarks.model import Side

SIDES = {
    "ours": Side("Ours", "ours", ours=True),
    "ours-sync": Side("Ours without prefetch", "ours", ours=True),
    "ours-prefetch": Side("Ours with prefetch", "ours", {"prefetch": True}, ours=True),
    "ours-stream": Side("Ours as a stream", "ours", {"as_stream": True}, ours=True),
    "ours-changes": Side("Ours as a stream of changes", "ours", {"as_stream": True, "changes": True}, ours=True),
    "ours-rest": Side("Ours through REST", "ours", {"rest": True}, ours=True),
    "ours-in-table": Side("Ours with a TableCheckpoint", "ours", {"in_table": True}, ours=True),
    "ours-processes": Side("Ours on 2 processes", "ours", {"processes": 2}, ours=True),
    "ours-ray": Side("Ours on Ray", "ray", {"ours": True}, ours=True),
    "ours-daft": Side("Ours on Daft", "daft", {"ours": True}, ours=True),
    "pyiceberg": Side("pyiceberg", "pyiceberg"),
    "java": Side("Java", "java"),
    "spark": Side("Spark", "java"),
    "spark-sql": Side("Spark", "spark"),
    "spark-v3": Side("Spark in v3", "spark", rival="ours-rest"),
    "duckdb": Side("DuckDB", "duckdb", {"rest": True}, rival="ours-rest"),
    "polars": Side("Polars", "polars"),
    "pyarrow": Side("Bare PyArrow", "pyarrow"),
    "ray": Side("Ray", "ray", rival="ours-ray"),
    "daft": Side("Daft", "daft", rival="ours-daft"),
    "ours-consumer": Side("Ours", "consumers", ours=True),
    "ours-by-hand": Side("Ours, copied into the scan by hand", "consumers", {"by_hand": True}, ours=True),
    "pyiceberg-consumer": Side("pyiceberg", "consumers", {"theirs": True}, rival="ours-consumer"),
    "polars-consumer": Side("Polars", "consumers", {"theirs": True}, rival="ours-consumer"),
    "ours-rule": Side("Ours", "balance", {"rule": "ours"}, ours=True),
    "java-rule": Side("Java's rule", "balance", {"rule": "java"}),
    "ray-rule": Side("Whole files", "balance", {"rule": "whole_files"}),
}

"""Score this library, pyiceberg, Daft and Polars on the suite's reads: `python -m conformance.peers`."""

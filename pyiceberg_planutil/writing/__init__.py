"""Data files, delete files, manifests and the commit. No other code changes a table."""

"""Following a growing table in micro-batches."""

"""Writing each micro-batch to an Iceberg table exactly once."""

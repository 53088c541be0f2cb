"""Proof against Java: Spark and Java Iceberg write the tables and give the right answers."""

import testbed  # noqa: F401

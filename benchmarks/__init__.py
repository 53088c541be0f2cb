"""The benchmarks: this library beside its peers, on seeded tables. See README.md here."""

import testbed  # noqa: F401 - keeps Ray, Daft, Spark and the S3 clients on loopback

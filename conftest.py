"""Settings for every test run: loopback only, and the same Hypothesis examples each time."""

import sys

from hypothesis import HealthCheck, settings

import testbed  # noqa: F401

if sys.version_info < (3, 11):  # Ray has no wheels for it.
    collect_ignore_glob = ["*/ray/*", "*/pushdown/cluster.py", "*/pushdown/test_filters.py"]

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

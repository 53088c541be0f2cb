"""Settings for every test run: loopback only, and the same Hypothesis examples each time."""

import signal
import sys

from hypothesis import HealthCheck, settings

import testbed  # noqa: F401

if sys.version_info < (3, 11):  # The newest Ray has no wheels for it.
    collect_ignore_glob = ["*/ray/*", "*/pushdown/cluster.py", "*/pushdown/test_filters.py"]

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

"""Settings for every test run: loopback only, and the same Hypothesis examples each time."""

from hypothesis import HealthCheck, settings

import testbed  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

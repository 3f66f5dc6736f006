import gc

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# Compilers leave millions of live objects, and the collector would spend a tenth of the run looking them over.
gc.set_threshold(200_000, 20, 20)

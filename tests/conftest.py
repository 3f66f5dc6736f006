import gc
import signal

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# Compilers leave millions of live objects, and the collector would spend a tenth of the run looking them over.
gc.set_threshold(200_000, 20, 20)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored


def pytest_collection_modifyitems(items):
    """Two long files start. One compiles only for CUDA, so the other fills the CPU's cache with no work done twice."""
    items.sort(key=lambda item: item.path.name not in ("test_compile.py", "test_docs.py"))

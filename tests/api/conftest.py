import pytest

from tests.models import varied_density


@pytest.fixture(scope="session")
def varied():
    """Every kind of features and activation, with a ceiling, bounds and names."""
    return varied_density(ceiling=2.0, bounds={"b": (-3.0, None)}, columns=["a", "b", "c"])

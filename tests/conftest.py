import hypothesis
import pytest

from tests.support.backends import Backend

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cpu():
    return Backend("cpu")


@pytest.fixture(scope="session")
def emulated():
    backend = Backend("emulated")
    yield backend
    backend.device.close()


@pytest.fixture(scope="session")
def cuda():
    return Backend("cuda")


@pytest.fixture(params=["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    """Each device in turn."""
    return request.getfixturevalue(request.param)

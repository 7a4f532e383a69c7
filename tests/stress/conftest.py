import pytest

import ferrule
from tests.support import require, slow


@pytest.fixture(scope="session")
def opencl():
    info = next(info for info in ferrule.backends() if info.name == "opencl")
    require(info.available, f"opencl is unavailable: {info.reason}")
    return "opencl"


@pytest.fixture(params=["cpu", "opencl"])
def backend(request):
    return request.getfixturevalue("opencl") if request.param == "opencl" else "cpu"


@pytest.fixture(params=["cpu", slow("opencl")])
def busy_backend(request):
    """For tests that keep PoCL busy for seconds."""
    return request.getfixturevalue("opencl") if request.param == "opencl" else "cpu"

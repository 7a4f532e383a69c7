import pytest

import ferrule
from tests.support import require


@pytest.fixture(scope="session")
def opencl():
    info = next(info for info in ferrule.backends() if info.name == "opencl")
    require(info.available, f"opencl is unavailable: {info.reason}")
    return "opencl"


@pytest.fixture(params=["cpu", "opencl"])
def backend(request):
    return request.getfixturevalue("opencl") if request.param == "opencl" else "cpu"

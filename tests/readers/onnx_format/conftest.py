import pytest

from tests.models.support import require_backend


@pytest.fixture(params=["reference", "cpu", "opencl"])
def backend(request):
    require_backend(request.param)
    return request.param

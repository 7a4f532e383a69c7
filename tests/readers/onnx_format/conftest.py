import pytest

from tests.models.support import require_backend
from tests.support import slow


@pytest.fixture(params=["reference", "cpu", slow("opencl")])
def backend(request):
    """PoCL takes a second for each model. A few tests name their backends, as the sample for `make test`."""
    require_backend(request.param)
    return request.param

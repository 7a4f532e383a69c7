"""The conformance suite on the default device. PoCL builds a program for each case, so `make test` runs a sample."""

from contextlib import closing

import pytest

from ferrule.registry.devices import Devices
from ferrule.settings import load_settings
from ferrule.testing.harness import check_case
from ferrule.testing.test_conformance import CASES
from tests.models.support import require_backend
from tests.opencl.test_oclgrind import SUITE, run_pytest
from tests.support import sample_of


@pytest.fixture(scope="module")
def devices():
    require_backend("opencl")
    with closing(Devices(load_settings(backend=["opencl", "reference"], fallback=False))) as opened:
        yield opened


@pytest.fixture(scope="module")
def oracle():
    return Devices(load_settings(backend="reference"))


@pytest.mark.parametrize("case", sample_of(CASES, every=37), ids=lambda case: case.name)
def test_agrees_with_the_reference(case, devices, oracle):
    check_case(case, devices, oracle)


@pytest.mark.slow
def test_the_rest_of_the_suite_passes():
    require_backend("opencl")
    run_pytest([*SUITE, "-k", "not test_agrees_with_the_reference"])

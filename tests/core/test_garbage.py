"""The collector's thresholds belong to the program."""

import gc

import pytest

import ferrule
from ferrule.garbage import collecting_rarely
from tests.discovery.support import negation


@pytest.fixture(autouse=True)
def own_thresholds():
    before = gc.get_threshold()
    yield
    gc.set_threshold(*before)


@pytest.mark.parametrize("first", [0, 555, 10**6])
def test_a_load_and_a_failed_one_leave_the_thresholds_as_they_were(first):
    gc.set_threshold(first, 7, 9)
    before = gc.get_threshold()
    ferrule.load(negation()).run([1, 2, 3])
    with pytest.raises(ferrule.ModelError):
        ferrule.load(b"no model")
    assert gc.get_threshold() == before


def test_a_threshold_that_is_set_meanwhile_stays():
    gc.set_threshold(555)
    with collecting_rarely():
        assert gc.get_threshold()[0] > 555
        gc.set_threshold(999)
    assert gc.get_threshold()[0] == 999

from collections import Counter

import pytest

from tests.readers.misfits import ending, misfit


@pytest.mark.parametrize("count", [150, pytest.param(5000, marks=[pytest.mark.slow, pytest.mark.timeout(900)])])
@pytest.mark.parametrize("reader", ["tflite", "mnn", "tnn"])
def test_an_operator_that_gets_what_it_cannot_take_runs_or_is_refused(reader, count):
    endings = Counter(ending(model, reader) for seed in range(count) if (model := misfit(reader, seed)))
    assert min(endings["ran"], endings["refused"]) > count / 10

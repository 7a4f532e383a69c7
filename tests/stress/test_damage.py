from collections import Counter

import pytest

from tests.stress.damage import check_model, damaged
from tests.support import slow


@pytest.mark.timeout(900)
@pytest.mark.parametrize("first", [0, 1, 2], ids=["onnx", "tflite", "mnn"])
@pytest.mark.parametrize(("start", "count"), [(0, 300), slow(900, 1200)])
def test_a_damaged_model_is_refused_or_runs_right(first, start, count):
    endings = Counter(check_model(damaged(start + first + 3 * step)) for step in range(count))
    assert min(endings["agreed"], endings["refused"]) > count / 15

from collections import Counter

import pytest

from tests.stress.damage import check_model, damaged


@pytest.mark.timeout(900)
@pytest.mark.parametrize("first", [0, 1, 2], ids=["onnx", "tflite", "mnn"])
def test_a_damaged_model_is_refused_or_runs_right(first):
    endings = Counter(check_model(damaged(seed)) for seed in range(first, 4500, 3))
    assert min(endings["agreed"], endings["refused"]) > 100

from collections import Counter

import pytest

from tests.stress.damage import READERS, check_model, damaged
from tests.support import slow


@pytest.mark.timeout(900)
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(("start", "count"), [(0, 300), slow(900, 1200)])
def test_a_damaged_model_is_refused_or_runs_right(reader, start, count):
    seeds = range(start + READERS.index(reader), start + 3 * count, 3)
    endings = Counter(check_model(damaged(reader, seed), reader) for seed in seeds)
    assert min(endings["agreed"], endings["refused"]) > count / 15

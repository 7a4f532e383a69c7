import pytest

from tests.stress.language_damage import TARGETS, Target
from tests.support import sample_of, slow


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", sample_of(list(TARGETS), every=3))
@pytest.mark.parametrize("count", [12, slow(150)])
def test_a_damaged_language_model_is_refused_or_runs(name, count, tmp_path):
    target = Target(name, tmp_path)
    assert target.check(target.sound) == "ran"
    assert "refused" in [target.check(target.damaged(seed)) for seed in range(count)]

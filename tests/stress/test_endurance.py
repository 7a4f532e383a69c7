from tests.stress.endurance import growth_over_loads, growth_over_runs


def test_memory_is_flat_over_runs(backend):
    assert growth_over_runs(backend, 10_000) < 2**20


def test_memory_is_flat_over_loads(backend):
    assert growth_over_loads(backend, 100) < 4 * 2**20

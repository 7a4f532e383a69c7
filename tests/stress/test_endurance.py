from tests.stress.endurance import growth, growth_over_loads, growth_over_runs, in_new_process


def test_memory_is_flat_over_runs(busy_backend):
    assert in_new_process(growth_over_runs, busy_backend, 10_000) < 2**20


def test_memory_is_flat_over_loads(busy_backend):
    assert in_new_process(growth_over_loads, busy_backend, 100) < 4 * 2**20


def growth_over_leaks():
    kept = []
    return growth(lambda: kept.append(bytearray(b"x") * 2**16), 100)


def test_a_leak_is_seen():
    assert in_new_process(growth_over_leaks) > 4 * 2**20

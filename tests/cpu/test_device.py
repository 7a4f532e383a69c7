"""The CPU backend's settings, threads and memory, through a session."""

import time

import numpy as np
import pytest

import ferrule
from ferrule_cpu import native
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats

WEIGHT_BYTES = 4 * 512 * 512


def two_layers(rows="rows"):
    model = OnnxBuilder()
    hidden = model.Relu(model.Gemm(model.input("x", (rows, 512)), random_floats(512, 512), transB=1))
    return model.finish(model.MatMul(hidden, random_floats(512, 512, seed=1)))


@pytest.mark.parametrize("memory", ["low", "normal"])
@pytest.mark.parametrize("power", ["low", "normal", "high"])
@pytest.mark.parametrize("threads", [1, 2, 7])
def test_settings_do_not_change_results(memory, power, threads):
    data, inputs = two_layers(), {"x": random_floats(200, 512)}
    with ferrule.load(data, threads=threads, memory=memory, power=power, fallback=False) as session:
        assert_same(session.run(inputs), oracle(data)(inputs), 1e-5)


def test_plans_share_their_packed_weights():
    with ferrule.load(two_layers(), threads=1) as session:
        for rows in range(2, 30):
            session.run(random_floats(rows, 512))
        arena = session._devices.opened["cpu"].arenas.nbytes
        assert 2 * WEIGHT_BYTES <= session.stats()["memory_bytes"] - arena < 2.05 * WEIGHT_BYTES
        assert arena < 0.1 * WEIGHT_BYTES


def test_low_memory_packs_one_matrix_at_a_time():
    with ferrule.load(two_layers(4), threads=1, memory="low") as session:
        session.run(random_floats(4, 512))
        as_read = 2 * WEIGHT_BYTES
        assert 0 < session.stats()["memory_bytes"] - as_read < 1.1 * WEIGHT_BYTES


def test_a_profile_names_each_step_by_its_nodes():
    with ferrule.load(two_layers(4)) as session:
        steps = session.profile(random_floats(4, 512))
    assert [(step.nodes, step.op, step.kernel) for step in steps] == [
        (("Gemm0", "Relu1"), "matmul", "matmul"),
        (("MatMul2",), "matmul", "matmul"),
    ]
    assert all(step.seconds > 0 for step in steps)


def test_idle_threads_sleep():
    def used_while_waiting():
        before = time.process_time()
        time.sleep(0.1)
        return time.process_time() - before

    with ferrule.load(two_layers(), threads=4) as session:
        session.run(random_floats(200, 512))
        assert any(used_while_waiting() < 0.002 for _ in range(50))


def test_many_short_runs_on_more_threads_than_cores_agree():
    x = random_floats(64, 512)
    with ferrule.load(two_layers(), threads=9, power="low") as session:
        (first,) = session.run(x).values()
        assert all(np.array_equal(*session.run(x).values(), first) for _ in range(500))


def test_missing_kernels_say_how_to_build_them(monkeypatch, tmp_path):
    monkeypatch.setenv("_FERRULE_CPU_LIBRARIES", str(tmp_path))
    monkeypatch.setattr(native, "open_library", native.open_library.__wrapped__)
    with pytest.raises(ferrule.BackendUnavailable, match=r"(?s)no such file.*csrc/build\.py"):
        ferrule.load(two_layers())

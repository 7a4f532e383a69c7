import warnings

import numpy as np
import pytest

import ferrule
from tests.core.support import ChoosyDevice, label, use_device
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats

pytestmark = pytest.mark.filterwarnings("ignore::ferrule.FallbackWarning")


def layers(rows=3):
    m = OnnxBuilder()
    hidden = m.Relu(m.MatMul(m.input("x", [rows, 4]), random_floats(4, 4)))
    return m.finish(m.Softmax(m.MatMul(hidden, random_floats(4, 5))))


def backends_of(session, rows=3, model=None):
    inputs = {"x": random_floats(rows, 4)}
    assert_same(session.run(inputs), oracle(model or layers(rows))(inputs))
    return [record.backend for record in session.placement()]


def test_declined_nodes_fall_back_with_one_warning_and_a_reason_each(monkeypatch):
    use_device(monkeypatch, ChoosyDevice(lambda node: node.kind == "matmul"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session = ferrule.load(layers("rows"))
        for rows in (3, 1, 7):
            assert backends_of(session, rows) == ["choosy", "cpu", "choosy", "cpu"]
    (warning,) = caught
    assert warning.category is ferrule.FallbackWarning
    assert "2 of 4 nodes run on cpu" in str(warning.message)
    assert session.placement()[:2] == [
        ferrule.Placement("MatMul0", "matmul", "choosy", "fp32", None),
        ferrule.Placement("Relu1", "map", "cpu", "fp32", "choosy: no clip here, and for its part max: no max here"),
    ]


def test_without_fallback_one_error_lists_every_declined_node(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice(lambda node: node.kind == "matmul"))
    with pytest.raises(ferrule.UnsupportedOperator, match=r"(?s)'Relu1'.*no clip here.*'Softmax3'.*fallback=True"):
        ferrule.load(layers(), fallback=False)
    assert device.closed


def test_a_declined_composite_is_offered_as_its_parts(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice(lambda node: label(node) not in ("softmax", "clip")))
    assert backends_of(ferrule.load(layers(), fallback=False)) == ["choosy"] * 4
    assert {"reduce", "exp", "max"} <= {label(node) for node in device.graphs[0].nodes}


def test_an_expansion_reads_tensors_that_follow_from_free_sizes(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice(lambda node: node.kind != "cached_attention"))
    m = OnnxBuilder()
    x = m.input("x", [1, 2, "tokens", 4])
    model = m.finish(m.Attention(x, x, x, is_causal=1), opset=23)
    with ferrule.load(model, fallback=False) as session:
        for tokens in (5, 9, 3, 5):
            inputs = {"x": random_floats(1, 2, tokens, 4)}
            assert_same(session.run(inputs), oracle(model)(inputs), 1e-5)
    assert np.int64 in [value.dtype for value in device.graphs[-1].inputs], "the positions of the keys are derived"


def test_a_composite_is_never_split_between_backends(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice(lambda node: label(node) not in ("softmax", "exp")))
    assert backends_of(ferrule.load(layers())) == ["choosy", "choosy", "choosy", "cpu"]
    assert [label(node) for node in device.graphs[0].nodes] == ["matmul", "clip", "matmul"]


def test_a_declined_composite_gives_the_reason_of_the_declined_part(monkeypatch):
    use_device(monkeypatch, ChoosyDevice(lambda node: label(node) not in ("softmax", "exp")))
    reason = ferrule.load(layers()).placement()[-1].reason
    assert reason == "choosy: no softmax here, and for its part exp: no exp here"


@pytest.mark.parametrize(("fails", "last"), [(["softmax"], "choosy"), (["softmax", "exp"], "cpu")])
def test_what_fails_to_compile_is_partitioned_again(monkeypatch, fails, last):
    device = use_device(monkeypatch, ChoosyDevice(compiles=lambda node: label(node) not in fails))
    with ferrule.load(layers()) as session:
        assert backends_of(session) == ["choosy", "choosy", "choosy", last]
        assert session.placement()[-1].reason == (None if last == "choosy" else "choosy: the compiler gave up")
    assert (device.open_programs, device.closed) == (0, True)


def test_a_backend_is_asked_again_for_new_sizes(monkeypatch):
    use_device(monkeypatch, ChoosyDevice(lambda node: node.output.size < 45))
    session = ferrule.load(layers("rows"))
    assert backends_of(session, 3) == ["choosy"] * 4
    assert backends_of(session, 10) == ["choosy", "choosy", "cpu", "cpu"]
    assert backends_of(session, 4) == ["choosy"] * 4
    assert {record.backend for record in session.placement({"x": (20, 4)})} == {"cpu"}


def test_a_tiny_island_joins_its_neighbours(monkeypatch):
    use_device(monkeypatch, ChoosyDevice(lambda node: label(node) == "clip"))
    session = ferrule.load(layers())
    assert backends_of(session) == ["cpu"] * 4
    assert "too little work" in session.placement()[1].reason


def test_a_transpose_at_either_end_stays_with_its_neighbour(monkeypatch):
    use_device(monkeypatch, ChoosyDevice(lambda node: node.kind == "view"))
    m = OnnxBuilder()
    model = m.finish(m.Transpose(m.MatMul(m.Transpose(m.input("x", [3, 4])), random_floats(3, 5))))
    session = ferrule.load(model)
    assert backends_of(session, model=model) == ["cpu"] * 3
    assert ["too little work" in record.reason for record in session.placement()] == [True, False, True]


def test_a_view_beside_a_host_operator_opens_no_other_backend(monkeypatch):
    use_device(monkeypatch, ChoosyDevice(lambda node: True))
    m = OnnxBuilder()
    session = ferrule.load(m.finish(m.Det(m.Transpose(m.input("x", [3, 3, 2]), perm=[2, 0, 1]))))
    session.run(random_floats(3, 3, 2))
    assert [record.backend for record in session.placement()] == ["choosy", "host"]


def test_alternating_nodes_of_separate_branches_make_few_parts(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice(lambda node: node.kind == "matmul"))
    m = OnnxBuilder()
    x = m.input("x", [3, 4])
    model = m.finish(*(m.Tanh(m.MatMul(x, random_floats(4, 4, seed=seed))) for seed in range(10)))
    assert backends_of(ferrule.load(model), model=model) == ["choosy"] * 10 + ["cpu"] * 10
    assert len(device.graphs) == 1


def test_host_nodes_are_not_fallback(monkeypatch):
    use_device(monkeypatch, ChoosyDevice())
    m = OnnxBuilder()
    model = m.finish(m.Neg(m.NonZero(m.Relu(m.input("x", [3, 4])))))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert set(backends_of(ferrule.load(model, fallback=False), model=model)) == {"choosy", "host"}


def test_plans_share_ids_and_constants(monkeypatch):
    device = use_device(monkeypatch, ChoosyDevice())
    m = OnnxBuilder()
    session = ferrule.load(m.finish(m.Mul(m.MatMul(m.input("x", ["rows", 40]), random_floats(40, 40)), 2.0)))
    for rows in (1, 3, 5):
        session.run(np.zeros((rows, 40), np.float32))
    other_trace, first, second = device.graphs
    assert first.family == second.family != other_trace.family
    assert first.nodes[0].id == second.nodes[0].id
    assert first.free[first.outputs[0].id] == (0,)
    assert first.nodes[0].inputs[1] is second.nodes[0].inputs[1] is other_trace.nodes[0].inputs[1]


def test_the_size_limit_holds_in_a_plan_with_a_partition_of_its_own(monkeypatch):
    use_device(monkeypatch, ChoosyDevice(lambda node: node.attrs.get("op") == "exp" and node.output.size < 35))
    m = OnnxBuilder()
    x = m.Exp(m.input("x", ["n"]))
    with pytest.warns(ferrule.FallbackWarning):
        session = ferrule.load(m.finish(m.Mul(m.Unsqueeze(x, [1]), x)), config={"limits": {"tensor_bytes": 4000}})
        session.run(random_floats(30))
    with pytest.raises(ferrule.ModelError, match="tensor_bytes"):
        session.run(random_floats(40))

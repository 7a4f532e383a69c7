"""Loops that generate, with the cache passed as arrays, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from ferrule.runtime.runner import Runner
from tests.readers.onnx_format.graphs import MICROSOFT, Draw, assert_agrees, load, model, oracle

HEADS, DEPTH = 4, 16
LENGTHS = [6, 1, 1, 1, 25, 1, 20, 1, 2, 1]


def declared(name, *shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def decoder(nodes, groups, more=(), weights=None):
    inputs = [declared("q", 1, "new", HEADS * DEPTH), *(declared(name, 1, "new", groups * DEPTH) for name in "kv")]
    inputs += [declared(name, 1, groups, "held", DEPTH) for name in ("past_k", "past_v")]
    return model(nodes, [*inputs, *more], ["y", "present_k", "present_v"], weights, opset=23)


def group_query(groups, **attributes):
    inputs = ["q", "k", "v", "past_k", "past_v", "last", "total", "cos", "sin"]
    attributes |= {"num_heads": HEADS, "kv_num_heads": groups, "do_rotary": 1}
    node = helper.make_node(
        "GroupQueryAttention", inputs, ["y", "present_k", "present_v"], domain=MICROSOFT, **attributes
    )
    lengths = declared("last", 1, dtype=TensorProto.INT32), declared("total", dtype=TensorProto.INT32)
    angles = Draw(0).uniform(0, 6, 80, DEPTH // 2)
    return decoder([node], groups, lengths, {"cos": np.cos(angles), "sin": np.sin(angles)})


def standard(groups, **attributes):
    attributes |= {"q_num_heads": HEADS, "kv_num_heads": groups}
    inputs = ["q", "k", "v", "", "past_k", "past_v"]
    return decoder([helper.make_node("Attention", inputs, ["y", "present_k", "present_v"], **attributes)], groups)


def spelled(groups, chooses=False):
    """As PyTorch exports it: concats, repeated heads, and a mask."""
    nodes = []

    def add(operator, *inputs, output=None, **attributes):
        nodes.append(helper.make_node(operator, inputs, [output or f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def heads_of(name):
        return add("Transpose", add("Reshape", name, "split"), perm=[0, 2, 1, 3])

    def cached(name):
        present = add("Concat", f"past_{name}", heads_of(name), output=f"present_{name}", axis=2)
        return add("Reshape", add("Expand", add("Unsqueeze", present, "two"), "repeats"), "all")

    scores = add("MatMul", heads_of("q"), add("Transpose", cached("k"), perm=[0, 1, 3, 2]))
    scores = add("Mul", scores, "scale")
    masked = add("Where", add("Less", "mask", "below"), "mask", scores) if chooses else add("Add", scores, "mask")
    weights = add("Softmax", masked)
    add("Reshape", add("Transpose", add("MatMul", weights, cached("v")), perm=[0, 2, 1, 3]), "merged", output="y")
    constants = {"split": [0, 0, -1, DEPTH], "two": [2], "repeats": [1, 1, HEADS // groups, 1, 1]}
    constants |= {"all": [1, HEADS, -1, DEPTH], "merged": [0, 0, -1], "scale": np.float32(0.25)}
    constants["below"] = np.float32(-1)
    return decoder(nodes, groups, [declared("mask", 1, 1, "new", "total")], constants)


def feeds_for(built, draw, new, held, past):
    groups = past[0].shape[1]
    feeds = {name: draw.floats(1, new, heads * DEPTH) for name, heads in zip("qkv", (HEADS, groups, groups))}
    feeds |= {"past_k": past[0], "past_v": past[1], "last": np.int32([held + new - 1])}
    feeds["total"] = np.array(held + new, np.int32)
    feeds["mask"] = np.triu(np.full((1, 1, new, held + new), np.finfo(np.float32).min), held + 1)
    return {info.name: feeds[info.name] for info in built.graph.input}


DECODERS = {
    "group-query": (group_query, {}),
    "group-query-window": (group_query, {"local_window_size": 5, "softcap": 3.0, "rotary_interleaved": 1}),
    "standard": (standard, {"is_causal": 1}),
    "standard-softcap": (standard, {"is_causal": 1, "softcap": 3.0}),
    "standard-not-causal": (standard, {}),
    "standard-not-causal-softcap": (standard, {"softcap": 3.0}),
    "spelled": (spelled, {}),
}


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("name", DECODERS)
def test_each_token_copies_the_cache_once_and_no_length_is_traced_again(name, groups, monkeypatch):
    make, attributes = DECODERS[name]
    built, draw = make(groups, **attributes), Draw(1)
    expect, past = oracle(built), [np.zeros((1, groups, 0, DEPTH), np.float32)] * 2
    with load(built) as session:
        for step, new in enumerate(LENGTHS):
            if step == 5:  # by now it has met a first prompt, one token, and a later prompt
                monkeypatch.delattr(Runner, "_trace")
            feeds = feeds_for(built, draw, new, past[0].shape[2], past)
            actual = session.run(feeds)
            for output, expected in expect(feeds).items():
                assert_agrees(actual[output], expected, f"{output} of step {step}")
            past = [actual["present_k"], actual["present_v"]]
        steps = [step.op for step in session.profile(feeds) if step.kernel != "join_key_spans"]
    assert steps.count("view") <= 2, "only the new keys and values are transposed"
    moving = [op for op in steps if op not in ("map", "gather", "rotary", "view")]
    assert moving == [*(["cache_write"] * 2 if make is group_query else ["concat"] * 4), "cached_attention"]


def test_a_mask_that_is_chosen_costs_one_token_no_second_copy():
    built, draw = spelled(HEADS, chooses=True), Draw(4)
    feeds = feeds_for(built, draw, 1, 30, [draw.floats(1, HEADS, 30, DEPTH) for _ in range(2)])
    with load(built) as session:
        assert_agrees(session.run(feeds)["y"], oracle(built)(feeds)["y"])
        kernels = [step.kernel for step in session.profile(feeds) if step.op not in ("map", "concat", "softmax")]
    assert [kernel for kernel in kernels if kernel != "pointwise"] == ["thin_matmul"] * 2


def test_a_shared_buffer_keeps_its_length_and_hides_what_is_not_written():
    built, draw = group_query(2), Draw(2)
    expect, past = oracle(built), [np.full((1, 2, 70, DEPTH), np.nan, np.float32)] * 2
    with load(built) as session:
        for new, held in zip(LENGTHS, np.cumsum([0, *LENGTHS])):
            feeds = feeds_for(built, draw, new, held, past)
            actual, expected = session.run(feeds), expect(feeds)
            past = [actual["present_k"], actual["present_v"]]
            assert_agrees(actual["y"], expected["y"])
            assert past[0].shape == expected["present_k"].shape
            assert_agrees(past[0][:, :, : held + new], expected["present_k"][:, :, : held + new])


@pytest.mark.parametrize("held", [0, 3])
@pytest.mark.parametrize("name", ["group-query", "standard"])
def test_no_new_tokens_leave_the_cache_as_it_was(name, held):
    make, attributes = DECODERS[name]
    built, draw = make(2, **attributes), Draw(3)
    past = [draw.floats(1, 2, held, DEPTH) for _ in range(2)]
    with load(built) as session:
        actual = session.run(feeds_for(built, draw, 0, held, past))
    assert actual["y"].shape == (1, 0, HEADS * DEPTH)
    assert_agrees(actual["present_v"], past[1])

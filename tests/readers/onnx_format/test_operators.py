"""Single cases that engines are known to get wrong, and corners that the seeded draws do not reach."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node as node

from ferrule import FerruleError, InputError, ModelError, UnsupportedOperator
from tests.readers.onnx_format.graphs import (
    MICROSOFT,
    Case,
    Draw,
    Fed,
    assert_agrees,
    assert_cases_agree,
    assert_model_agrees,
    load,
    model,
    oracle,
)


def counting(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "expected"),
    [
        ("MaxPool", [counting(1, 1, 3, 3)], {"kernel_shape": [2, 2]}, [5, 6, 8, 9]),
        ("MaxPool", [counting(1, 1, 4, 4)], {"kernel_shape": [2, 2], "dilations": [2, 2]}, [11, 12, 15, 16]),
        ("Conv", [counting(1, 1, 4), np.ones((1, 1, 2), np.float32)], {"auto_pad": "SAME_LOWER"}, [1, 3, 5, 7]),
        ("Round", [np.float32([0.5, 1.5, 2.5, -2.5])], {}, [0, 2, 2, -2]),
        (
            "AveragePool",
            [np.ones((1, 1, 9), np.float32)],
            {"kernel_shape": [7], "strides": [3], "pads": [3, 3], "ceil_mode": 1, "count_include_pad": 1},
            [4 / 7, 1, 6 / 7, 0.5],
        ),
        ("MatMul", [counting(3), counting(3)], {}, [14]),
        ("Pad", [counting(3), np.array([-4, 2]), np.float32(-1)], {}, [-1]),
        ("Pad", [counting(3), np.array([2, -4]), np.float32(-1)], {}, [-1]),
    ],
)
def test_known_values(operator, inputs, attributes, expected, backend):
    feeds, weights = {"x": inputs[0]}, {f"w{at}": array for at, array in enumerate(inputs[1:])}
    built = model([node(operator, [*feeds, *weights], ["y"], **attributes)], feeds, ["y"], weights)
    np.testing.assert_allclose(load(built, backend).run(feeds)["y"].ravel(), expected, rtol=1e-6)


def test_resize_corners():
    x = Fed(Draw(0).floats(1, 2, 7, 9))
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0, "mode": "linear"}
    cases = [
        Case("Resize", [x, np.float32([0, 0, -0.2, 0.1, 1, 1, 0.8, 1.3]), None, np.array([1, 2, 5, 6])], crop),
        Case("Resize", [x, None, None, np.array([1, 2, 3, 4])], {"mode": "linear", "antialias": 1}),
        Case("Resize", [x, None, None, np.array([5, 5])], {"axes": [2, 3], "keep_aspect_ratio_policy": "not_smaller"}),
    ]
    assert_cases_agree(cases, "cpu")


def test_text_and_numbers():
    numbers, texts = np.float32([1.5, -0.001, 1e20, np.inf, np.nan]), np.array(["1.5", "-INF", "2e3"], object)
    cases = [
        Case("Cast", [Fed(numbers)], {"to": TensorProto.STRING}),
        Case("Cast", [Fed(texts)], {"to": TensorProto.FLOAT}),
    ]
    assert_cases_agree(cases, "cpu")


def free(name, *shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def test_a_slice_at_a_computed_position_is_planned_once(backend):
    nodes = [
        node("Add", ["at", "width"], ["end"]),
        node("Slice", ["x", "at", "end", "axes", "steps"], ["y"]),
        node("Squeeze", ["at"], ["first"]),
        node("Squeeze", ["end"], ["last"]),
        node("Range", ["first", "last", "one"], ["positions"]),
    ]
    x, weights = counting(2, 20), {"width": [3], "axes": [1], "steps": [2], "one": 1}
    built = model(nodes, {"x": x, "at": np.array([0])}, ["y", "positions"], weights)
    with load(built, backend) as session:
        for at in (2, 5, 11, -6):
            assert_agrees(session.run({"x": x, "at": np.array([at])})["y"], x[:, at : at + 3 : 2])
        assert session.stats()["plans"] == 1
    assert_model_agrees(built, *({"x": x, "at": np.array([at])} for at in (4, 19, 25, -2, -30)), backend=backend)


@pytest.mark.parametrize(("cell", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_sequences_of_different_lengths_share_one_recurrent_node(cell, gates, backend):
    draw, outputs = Draw(0), ["y", "h", "c"][: gates - 1]
    layer = node(cell, ["x", "w", "r", "", "lengths"], outputs, hidden_size=5, direction="bidirectional")
    inputs = [free("x", "steps", 3, 4), free("lengths", 3, dtype=TensorProto.INT32)]
    built = model([layer], inputs, outputs, {"w": draw.floats(2, gates * 5, 4), "r": draw.floats(2, gates * 5, 5) / 3})
    runs = [{"x": draw.floats(9, 3, 4), "lengths": np.int32(lengths)} for lengths in ([9, 4, 1], [0, 9, 7])]
    assert_model_agrees(built, *runs, backend=backend)
    with load(built, backend) as session:
        for feeds in runs:
            session.run(feeds)
        assert session.stats()["plans"] == 1
        assert [place.op for place in session.placement()].count("rnn") == 2


def test_categories_map_both_ways():
    categories = {"cats_strings": ["a", "b"], "cats_int64s": [7, 3]}
    cases = [
        Case("CategoryMapper", [Fed(x)], categories | default, domain="ai.onnx.ml")
        for x, default in (
            (np.array([["b", "?"]], object), {"default_int64": -5}),
            (np.array([7, 0]), {"default_string": "other"}),
        )
    ]
    assert_cases_agree(cases, "cpu")


def test_float_ranges_and_odd_scales_keep_a_size_free():
    nodes = [
        node("Resize", ["x", "", "scales"], ["y"], mode="linear"),
        node("Size", ["x"], ["size"]),
        node("Cast", ["size"], ["limit"], to=TensorProto.FLOAT),
        node("Range", ["start", "limit", "step"], ["steps"]),
    ]
    weights = {"scales": np.float32([1, 1, 1 / 3]), "start": np.float32(0.5), "step": np.float32(0.75)}
    built = model(nodes, [free("x", 1, 1, "n")], ["y", "steps"], weights)
    session, expect = load(built), oracle(built)
    for length in (9, 10, 14, 30):
        feeds = {"x": counting(1, 1, length)}
        for name, actual in session.run(feeds).items():
            assert_agrees(actual, expect(feeds)[name])
    assert len(session._runner._traces) == 1


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("integer_bias", [False, True])
def test_a_dynamically_quantised_convolution_is_one_node(rank, integer_bias, backend):
    draw = Draw(0)
    feeds = {"x": draw.floats(1, 5, *[7] * rank)}
    weights = {"w": draw.integers(np.uint8, 6, 5, *[3] * rank), "w_zero": np.uint8(120), "w_scale": np.float32(0.01)}
    weights["bias"] = draw.floats(6, *[1] * rank)
    nodes = [
        node("DynamicQuantizeLinear", ["x"], ["q", "x_scale", "x_zero"]),
        node("Mul", ["x_scale", "w_scale"], ["scale"]),
        node("ConvInteger", ["q", "w", "x_zero", "w_zero"], ["product"]),
        node("Div", ["bias", "scale"], ["steps"]),
        node("Cast", ["steps"], ["whole"], to=TensorProto.INT32),
        node("Add", ["product", "whole"], ["biased"]),
        node("Cast", ["biased" if integer_bias else "product"], ["real"], to=TensorProto.FLOAT),
        node("Mul", ["real", "scale"], ["y"]),
    ]
    built = model(nodes, feeds, ["y"], weights)
    assert_model_agrees(built, feeds, backend=backend)
    kinds = [step.kind for graph in load(built)._graphs() for step in graph.nodes]
    assert "quantized" in kinds
    assert "conv" not in kinds


def test_random_numbers_change_with_each_run_and_follow_their_seed():
    nodes = [
        node("RandomNormal", [], ["normal"], shape=[4000], mean=3.0, scale=2.0, seed=1.0),
        node("RandomUniformLike", ["p"], ["uniform"], low=-1.0, high=0.0, seed=2.0),
        node("Bernoulli", ["p"], ["coins"], seed=3.0),
        node("Multinomial", ["logits"], ["classes"], sample_size=4000, seed=4.0),
    ]
    feeds = {"p": np.full(4000, 0.25, np.float32), "logits": np.log(np.float32([[0.2, 0.7, 0.1]]))}
    built = model(nodes, feeds, ["normal", "uniform", "coins", "classes"])
    session = load(built)
    first, second, again = session.run(feeds), session.run(feeds), load(built).run(feeds)
    assert all((first[name] != second[name]).any() and (first[name] == again[name]).all() for name in first)
    figures = [first["normal"].mean() / 4, first["normal"].std() / 4, first["uniform"].mean(), first["coins"].mean()]
    np.testing.assert_allclose(figures, [0.75, 0.5, -0.5, 0.25], atol=0.03)
    np.testing.assert_allclose(np.bincount(first["classes"][0]) / 4000, [0.2, 0.7, 0.1], atol=0.03)


def test_a_pattern_that_backtracks_still_ends():
    feeds = {"x": np.array(["a" * 200 + "!", "aaa"], object)}
    built = model([node("RegexFullMatch", ["x"], ["y"], pattern="(a+)+")], feeds, ["y"])
    assert load(built).run(feeds)["y"].tolist() == [False, True]


@pytest.mark.parametrize("operator", ["Gather", "GatherElements", "ScatterElements"])
@pytest.mark.parametrize("backend", ["reference", "cpu", "opencl"], indirect=True)
def test_an_index_out_of_range_is_an_input_error(operator, backend):
    feeds = {"x": counting(2, 3), "at": np.array([[0, 3], [1, 1]])}
    inputs = ["x", "at", "new"][: 3 if operator.startswith("Scatter") else 2]
    session = load(model([node(operator, inputs, ["y"], axis=1)], feeds, ["y"], {"new": counting(2, 2)}), backend)
    with pytest.raises(InputError, match="out of range"):
        session.run(feeds)


@pytest.mark.parametrize(
    "made", [node("Pad", ["x", "pads"], ["y"], mode="edge"), node("Resize", ["x", "", "", "sizes"], ["y"])]
)
def test_an_empty_axis_has_nothing_to_repeat(made):
    with pytest.raises(ModelError, match="empty"):
        load(model([made], {"x": counting(0)}, ["y"], {"pads": [1, 1], "sizes": [3]}))


def test_a_model_in_onnxruntimes_blocked_layout_is_told_how_to_save_it():
    reorder = node("ReorderInput", ["x"], ["y"], domain="com.microsoft.nchwc")
    with pytest.raises(UnsupportedOperator, match="ORT_ENABLE_EXTENDED"):
        load(model([reorder], {"x": counting(1, 16, 2, 2)}, ["y"]))


def test_an_option_that_is_lacking_is_named():
    feeds = {"x": counting(1, 2, 4)}
    attention = node("Attention", ["x", "w"], ["y"], "layer", domain=MICROSOFT, num_heads=1, do_rotary=1)
    with pytest.raises(UnsupportedOperator, match=r"'layer'.*do_rotary"):
        load(model([attention], feeds, ["y"], {"w": counting(4, 12)}))


@pytest.mark.parametrize(
    ("operator", "weights", "attributes"),
    [
        ("Conv", [counting(2, 3, 3, 3)], {"strides": [0, 1]}),
        ("Conv", [counting(2, 3, 3, 3)], {"pads": [1, 1, 1]}),
        ("Conv", [counting(2, 3, 3, 3)], {"group": 0}),
        ("Conv", [counting(2, 3, 3, 3)], {"kernel_shape": [1, 1]}),
        ("Conv", [counting(2, 3, 3, 3)], {"auto_pad": "ROUGHLY"}),
        ("Conv", [], {}),
        ("MaxPool", [], {}),
        ("MaxPool", [], {"kernel_shape": [-1, 2]}),
        ("MaxPool", [], {"kernel_shape": "wide"}),
        ("Transpose", [], {"perm": [0, 0, 1, 2]}),
        ("Softmax", [], {"axis": 9}),
        ("Reshape", [np.array([5, -1])], {}),
        ("Expand", [np.array([2**40, 2**40, 1, 1, 1, 1])], {}),
        ("Tile", [np.array([-1, 1, 1, 1])], {}),
        ("Cast", [], {"to": 99}),
        ("Gather", [np.array([7, 0])], {}),
        ("Einsum", [], {"equation": "ab->c"}),
        ("Add", [np.array([1])], {}),
    ],
)
def test_attributes_that_do_not_fit_name_their_node(operator, weights, attributes):
    named = {f"w{at}": array for at, array in enumerate(weights)}
    feeds = {"x": counting(1, 3, 4, 4)}
    built = model([node(operator, ["x", *named], ["y"], "culprit", **attributes)], feeds, ["y"], named)
    with pytest.raises(FerruleError, match="culprit"):
        load(built).run(feeds)

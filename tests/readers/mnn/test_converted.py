"""Files from today's converter and quantiser: weight encodings, weight files, loops and sequences."""

from collections import Counter

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node
from PIL import Image

import ferrule
from benchmarks import peers
from tests.models.support import require_backend
from tests.readers.mnn.building import (
    Fed,
    Graph,
    agree,
    agree_on_file,
    assert_close,
    calibrate,
    convert,
    normal,
    onnx_file,
    random,
    single,
)
from tests.readers.onnx_format import graphs


def network(folder, weights=normal, **more):
    """Every kind of layer that has weights."""
    nodes = [
        make_node("Conv", ["x", "w1", "b1"], ["a"], pads=[1] * 4),
        make_node("Clip", ["a", "zero", "six"], ["b"]),
        make_node("Conv", ["b", "w2"], ["c"], group=32, pads=[1] * 4),
        make_node("Add", ["b", "c"], ["d"]),
        make_node("Conv", ["d", "w3"], ["e"], group=2),
        make_node("ConvTranspose", ["e", "w4"], ["f"], strides=[2, 2]),
        make_node("Mul", ["f", "factors"], ["g"]),
        make_node("LayerNormalization", ["g", "scale", "shift"], ["h"]),
        make_node("MatMul", ["h", "w5"], ["y"]),
    ]
    shapes = {"w1": (32, 3, 3, 3), "w2": (32, 1, 3, 3), "w3": (64, 16, 1, 1), "w4": (64, 4, 2, 2), "w5": (64, 24)}
    constants = {name: weights(*shape) * 0.3 for name, shape in shapes.items()}
    constants |= {"b1": normal(32), "factors": normal(4, 16, 64), "scale": normal(64), "shift": normal(64)}
    feeds = {"x": normal(1, 3, 8, 32)}
    return onnx_file(folder, nodes, feeds, {**constants, "zero": np.float32(0), "six": np.float32(6)}, **more), feeds


ENCODINGS = [
    "",
    "--fp16",
    *(f"--weightQuantBits {bits}" for bits in range(2, 9)),
    "--weightQuantBits 8 --weightQuantAsymmetric=0",
    "--weightQuantBits 4 --weightQuantBlock 32",
    "--weightQuantBits 4 --weightQuantBlock 32 --fp16",
]


@pytest.mark.parametrize("external", ["", "--saveExternalData"])
@pytest.mark.parametrize("flags", ENCODINGS)
def test_weight_encodings(flags, external, tmp_path):
    source, feeds = network(tmp_path)
    path = convert(source, *flags.split(), *external.split())
    assert path.with_suffix(".mnn.weight").exists() == bool(external)
    agree_on_file(path, feeds)


@pytest.mark.parametrize("flags", ["", "--weightQuantBits 8", "--weightQuantBits 8 --weightQuantAsymmetric=0"])
def test_pruned_weights(flags, tmp_path):
    source, feeds = network(tmp_path, lambda *shape: normal(*shape) * (random.random(shape) < 0.1))
    agree_on_file(convert(source, *flags.split(), "--detectSparseSpeedUp"), feeds)


SHAPE = [2, 2, 0, 4, 0]  # two axes, of 2 and 4, in 16 bits each
OLD_ENCODINGS = {
    "palette": {"type": 1, "buffer": [*SHAPE, 3, 9, -7, 0, 0b00_01_10_00, 0b01_10_10_01], "alpha": [0.5, 2]},
    "sparse": {"type": 2, "buffer": [*SHAPE, 3, 0, 0, 0, 2, 0b01_11_10_00, 2, 5, -3, 0b01000000], "alpha": [0.5, 2]},
    "bytes and offsets": {"type": 4, "buffer": [-128, -5, 0, 127, 3, 4, 5, 6], "alpha": [-1, 0.01, -3, 0.02]},
}


@pytest.mark.parametrize("name", OLD_ENCODINGS)
def test_encodings_of_old_converters(name):
    packed = {**OLD_ENCODINGS[name], "quantScale": 0 if "offsets" in name else 0.25}
    layer = {"common": {"inputCount": 4, "outputCount": 2}, "bias": normal(2), "quanParameter": packed}
    agree(single("Convolution", [Fed(normal(1, 4, 3, 3), "NC4HW4")], Convolution2D=layer))


def test_a_static_plan_is_refused(tmp_path):
    with pytest.raises(ferrule.ModelError, match="saveStaticModel"):
        ferrule.load(convert(network(tmp_path)[0], "--saveStaticModel"))


def test_free_dimensions(tmp_path):
    path = convert(network(tmp_path, free=[0, 2])[0])
    session = ferrule.load(path, backend="reference")
    assert [(info.name, info.dtype) for info in session.outputs] == [("y", np.float32)]
    assert session.inputs[0].shape == (None, 3, None, 32)
    for batch in (2, 1, 3):
        feeds = {"x": normal(batch, 3, 8, 32)}
        assert_close(session.run(feeds), peers.oracle(path)(feeds))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_batch_of_one_can_be_resized(backend, tmp_path):
    path = convert(network(tmp_path, free=[0])[0])
    session = ferrule.load(path, backend=backend)
    assert session.inputs[0].shape == (1, 3, 8, 32)
    for batch in (3, 1, 2):
        feeds = {"x": normal(batch, 3, 8, 32)}
        assert_close(session.run(feeds), peers.oracle(path)(feeds))
    assert session.placement({"x": (5, 3, 8, 32)})
    with pytest.raises(ferrule.InputError, match="axis 2"):
        session.run(normal(1, 3, 9, 32))


@pytest.mark.parametrize("shape", [[1, -1], [1, 6]], ids=["mixes the items", "fails"])
def test_a_model_that_is_tied_to_a_batch_of_one_refuses_others(shape, tmp_path):
    session = ferrule.load(single("Reshape", [Fed(normal(1, 2, 3)), np.int32(shape)], Reshape={}).save(tmp_path))
    with pytest.raises(ferrule.InputError, match="only a batch of 1"):
        session.run(normal(4, 2, 3))
    assert session.run(normal(1, 2, 3))["t2"].shape == (1, 6)


def test_a_fixed_model_describes_its_outputs(tmp_path):
    assert ferrule.load(convert(network(tmp_path)[0]), backend="reference").outputs[0].shape == (1, 4, 16, 24)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_calibrated_model_runs_on_integers(backend, tmp_path):
    nodes = [
        make_node("Conv", ["x", "w1", "b"], ["a"], pads=[1] * 4),
        make_node("Clip", ["a", "zero", "six"], ["c"]),
        make_node("Conv", ["c", "w2", "b"], ["d"], group=8, pads=[1] * 4),
        make_node("Add", ["c", "d"], ["e"]),
        make_node("Conv", ["e", "w3", "b"], ["y"]),
    ]
    constants = {"w1": normal(8, 3, 3, 3), "w2": normal(8, 1, 3, 3), "w3": normal(8, 8, 1, 1), "b": normal(8)}
    feeds = {"x": random.uniform(-1, 1, (1, 3, 32, 32)).astype(np.float32)}
    floats = convert(onnx_file(tmp_path, nodes, feeds, {**constants, "zero": np.float32(0), "six": np.float32(6)}))
    pictures = tmp_path / "pictures"
    pictures.mkdir()
    for index in range(4):
        Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8)).save(pictures / f"{index}.png")
    session = agree_on_file(calibrate(floats, pictures, 32), feeds, of_range=0.04, backend=backend)
    assert Counter(place.op for place in session.placement() if place.op != "view") == {
        "quantized": 4,
        "quantize": 1,
        "dequantize": 1,
        "map": 1,  # keeps the input above -128
    }


def agrees_with_source(source, feeds, *flags):
    session = ferrule.load(convert(source, *flags), backend="reference")
    narrowed = {info.name: feeds[info.name].astype(info.dtype) for info in session.inputs}
    actual, expected = session.run(narrowed), peers.oracle(source)(feeds)
    assert_close({name: actual[name] for name in expected}, expected)
    return session


def recurrent_layer(folder, cell, shape, free=(), **attributes):
    ways, gates = 1 + (attributes.get("direction") == "bidirectional"), {"LSTM": 4, "GRU": 3}[cell]
    constants = {"w": normal(ways, gates * 4, 3), "r": normal(ways, gates * 4, 4) / 2, "b": normal(ways, gates * 8)}
    outputs, feeds = ["y", "h", "c"][: gates - 1], {"x": normal(*shape)}
    node = make_node(cell, ["x", "w", "r", "b"], outputs, hidden_size=4, **attributes)
    return onnx_file(folder, [node], feeds, constants, outputs, free), feeds


def kinds(session):
    return Counter(place.op for place in session.placement())


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
@pytest.mark.parametrize(("cell", "more"), [("LSTM", {}), ("GRU", {"linear_before_reset": 1})])
def test_recurrent_layers_are_recognised(cell, more, direction, batch, tmp_path):
    session = agrees_with_source(*recurrent_layer(tmp_path, cell, (5, batch, 3), direction=direction, **more))
    assert kinds(session)["rnn"] == 1 + (direction == "bidirectional")


@pytest.mark.parametrize("flags", ["", "--weightQuantBits 8"])
def test_a_recurrent_layer_takes_any_length(flags, tmp_path):
    source, _ = recurrent_layer(tmp_path, "LSTM", (5, 2, 3), free=[0, 1], direction="bidirectional")
    path = convert(source, *flags.split())
    session = ferrule.load(path, fallback=False)
    for steps, batch in ((7, 2), (300, 3), (1, 1)):
        feeds = {"x": normal(steps, batch, 3)}
        assert_close(session.run(feeds), peers.oracle(path)(feeds))
        assert (kinds(session)["rnn"], kinds(session)["host"]) == (2, 0)


@pytest.mark.parametrize("steps", [5, 257], ids=["written out", "looped"])
def test_other_cells_stay_loops(steps, tmp_path):
    source, feeds = recurrent_layer(tmp_path, "GRU", (steps, 1, 3), linear_before_reset=0)
    found = kinds(agree_on_file(convert(source), feeds))
    assert (found["rnn"], found["host"]) == (0, steps > 5)


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(
    "geometry",
    [{"pads": [1] * 6}, {"strides": [2, 1, 2], "pads": [1, 0, 1, 0, 1, 0]}, {"dilations": [2, 1, 1]}],
    ids=str,
)
@pytest.mark.parametrize("free", [[], [0, 3]], ids=["fixed", "free"])
def test_convolutions_of_three_axes(operator, geometry, free, tmp_path):
    feeds, constants = {"x": normal(2, 4, 6, 5, 7)}, {"w": normal(4, 4, 3, 2, 3), "b": normal(4)}
    constants["b"] *= operator == "Conv"  # the converter adds a transposed one's bias once for each tap of the depth
    node = make_node(operator, ["x", "w", "b"], ["y"], kernel_shape=[3, 2, 3], **geometry)
    agrees_with_source(onnx_file(tmp_path, [node], feeds, constants, free=free), feeds)


def test_a_batch_of_lengths_can_be_resized(tmp_path):
    graph = single("BinaryOp", [Fed(normal(1)), normal(1)], BinaryOp={})
    path, feeds = graph.save(tmp_path), {"t0": normal(3)}
    agree_on_file(path, feeds)


def test_attention_is_recognised(tmp_path):
    nodes = [
        make_node("MatMul", ["q", "k"], ["scores"]),
        make_node("Softmax", ["scores"], ["weights"], axis=3),
        make_node("MatMul", ["weights", "v"], ["y"]),
    ]
    feeds = {"q": normal(1, 2, 5, 4), "k": normal(1, 2, 4, 5), "v": normal(1, 2, 5, 4)}
    session = agrees_with_source(onnx_file(tmp_path, nodes, feeds, {}, opset=11), feeds)
    assert "attention" in {place.op for place in session.placement()}


def test_dynamic_quantisation(tmp_path):
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]),
        make_node("MatMulInteger", ["q", "w", "zero", "w_zero"], ["sums"]),
        make_node("Cast", ["sums"], ["floats"], to=TensorProto.FLOAT),
        make_node("Mul", ["scale", "w_scale"], ["both"]),
        make_node("Mul", ["floats", "both"], ["product"]),
        make_node("Gather", ["table", "ids"], ["rows"]),
        make_node("DequantizeLinear", ["rows", "w_scale", "table_zero"], ["embedded"]),
        make_node("Add", ["product", "embedded"], ["y"]),
    ]
    constants = {"w": random.integers(-64, 64, (16, 8), np.int8), "w_zero": np.int8(0), "w_scale": np.float32(0.01)}
    constants |= {"table": random.integers(0, 256, (9, 8), np.uint8), "table_zero": np.uint8(120)}
    feeds = {"x": normal(1, 4, 16), "ids": np.array([[3, 0, 8, 3]])}
    assert "DynamicQuant" in agrees_with_source(onnx_file(tmp_path, nodes, feeds, constants), feeds)._model.operators()


def tensor(name, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, None)


@pytest.mark.parametrize("flag", [False, True])
def test_branches(flag, tmp_path):
    then, otherwise = (
        helper.make_graph([make_node(op, ["x"], [op])], op, [], [tensor(op)]) for op in ("Tanh", "Sigmoid")
    )
    feeds = {"x": normal(2, 3), "flag": np.array([flag])}
    node = make_node("If", ["flag"], ["y"], then_branch=then, else_branch=otherwise)
    agrees_with_source(onnx_file(tmp_path, [node], feeds, {}), feeds)


def test_sequences(tmp_path):
    nodes = [
        make_node("SplitToSequence", ["x", "lengths"], ["pieces"], axis=1),
        make_node("SequenceInsert", ["pieces", "extra", "one"], ["more"]),
        make_node("SequenceErase", ["more", "zero"], ["fewer"]),
        make_node("ConcatFromSequence", ["fewer"], ["y"], axis=1),
    ]
    feeds, constants = {"x": normal(2, 6), "extra": normal(2, 4)}, {"lengths": [1, 2, 3], "one": 1, "zero": 0}
    agrees_with_source(onnx_file(tmp_path, nodes, feeds, constants), feeds)


def doubling_loop(limit):
    """TensorFlow's form: it doubles x while a counter is below a limit."""
    test, step, graph = Graph("test"), Graph("step"), Graph()
    counter, most = test.add(Fed(np.int32(0))), test.add(Fed(np.int32(0)))
    (holds,) = test.apply("BinaryOp", [most, counter], BinaryOp={"opType": "GREATER"})
    count, x = step.add(Fed(np.int32(0))), step.add(Fed(normal(3)))
    results = [*step.apply("BinaryOp", [count, np.int32(1)], BinaryOp={}), *step.apply("BinaryOp", [x, x], BinaryOp={})]
    graph.subgraphs = [test.subgraph([counter, most], [holds]), step.subgraph([count, x], results)]
    next_count, next_x = (step.tensors[index] for index in results)
    aliases = [["test0", "step0"], ["test1"], ["step1"]]
    updates = [[next_count, "test0"], [next_count, "step0"], [next_x, "step1"]]
    given = {"cond_graph": "test", "body_graph": "step", "aliases_outputs": [next_x]}
    given |= {"aliases_inputs": [{"data": a} for a in aliases], "aliases_updates": [{"data": u} for u in updates]}
    graph.apply("While", [Fed(np.int32(0)), Fed(np.int32(limit)), Fed(normal(3))], WhileParam=given)
    return graph


def test_tensorflow_loops():
    agree(doubling_loop(4))


def test_a_loop_stops_at_the_limit(tmp_path):
    graph = doubling_loop(10**9)
    session = ferrule.load(graph.save(tmp_path), backend="reference", config={"limits": {"loop_trips": 20}})
    with pytest.raises(ferrule.FerruleError, match="loop_trips"):
        session.run(graph.feeds)


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_suppression_over_images_and_classes_with_free_sizes(backend, tmp_path):
    require_backend(backend)

    def drawn(images, count):
        boxes = np.abs(normal(images, count, 4)) + np.float32([0, 0, 3, 3])
        return {"boxes": boxes, "scores": np.abs(normal(images, 3, count))}

    limits = {"most": np.int64([4]), "overlap": np.float32([0.5]), "lowest": np.float32([0.3])}
    declared = {"boxes": ["images", "n", 4], "scores": ["images", 3, "n"]}
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in declared.items()]
    built = graphs.model([make_node("NonMaxSuppression", [*declared, *limits], ["y"])], inputs, ["y"], limits, opset=13)
    (tmp_path / "m.onnx").write_bytes(built.SerializeToString())
    session = ferrule.load(convert(tmp_path / "m.onnx"), shapes=declared, backend=backend, fallback=False)
    oracle = graphs.oracle(built)
    for feeds in (drawn(1, 5), drawn(2, 30), {**drawn(1, 2), "scores": np.zeros((1, 3, 2), np.float32)}):
        np.testing.assert_array_equal(session.run(feeds)["y"], np.int32(oracle(feeds)["y"]), strict=True)


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_suppression_after_layers_agrees_with_mnn(backend, tmp_path):
    """The boxes and scores are computed on the backend, and so is what is made of the chosen ones."""
    require_backend(backend)
    nodes = [
        make_node("Add", ["offsets", "anchor"], ["boxes"]),
        make_node("Sigmoid", ["logits"], ["scores"]),
        make_node("NonMaxSuppression", ["boxes", "scores", "most", "overlap", "lowest"], ["chosen"]),
        make_node("Gather", ["chosen", "last"], ["numbers"], axis=1),
        make_node("Gather", ["boxes", "numbers"], ["y"], axis=1),
    ]
    weights = {"most": np.int64([4]), "overlap": np.float32([0.5]), "lowest": np.float32([0.6])}
    weights |= {"anchor": np.float32([0, 0, 3, 3]), "last": np.int64(2)}
    declared = {"offsets": [1, "n", 4], "logits": [1, 3, "n"]}
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in declared.items()]
    (tmp_path / "m.onnx").write_bytes(graphs.model(nodes, inputs, ["y"], weights, opset=13).SerializeToString())
    file = convert(tmp_path / "m.onnx")
    with ferrule.load(file, backend=backend, fallback=False) as session:
        for count in (30, 9):
            feeds = {"offsets": np.abs(normal(1, count, 4)), "logits": normal(1, 3, count)}
            assert_close(session.run(feeds), peers.oracle(file)(feeds))

"""Small models with seeded weights, for packages whose own models are on hosts that a test may not reach."""

import numpy as np
import onnx

from tests.onnx_builder import OnnxBuilder, random_floats


def _weights(model, *shape):
    return random_floats(*shape, seed=len(model.nodes)) / np.float32(np.prod(shape[1:]) ** 0.5)


def _halved(model, x, channels, times=1):
    """With 16 channels."""
    for _ in range(times):
        x = model.Conv(x, 1.5 * _weights(model, 16, channels, 3, 3), strides=[2, 2], pads=[1] * 4)
        x, channels = model.PRelu(x, np.full((16, 1, 1), 0.25, np.float32)), 16
    return x


def face_detector():
    """SCRFD's outputs: scores, boxes and five points, for two anchors at each of three strides."""
    model = OnnxBuilder()
    levels = [_halved(model, model.input("input.1", [1, 3, "?", "?"]), 3, 3)]
    levels += [middle := _halved(model, levels[0], 16), _halved(model, middle, 16)]
    shapes = {}
    for width, finish in [(1, model.Sigmoid), (4, model.Exp), (10, model.Identity)]:
        for level in levels:
            head = model.Transpose(model.Conv(level, _weights(model, 2 * width, 16, 1, 1)), perm=[2, 3, 0, 1])
            shapes[finish(model.Reshape(head, [-1, width]))] = (np.float32, [None, width])
    return model.finish(*shapes, shapes=shapes)


def face_reader(side, width):
    """insightface tells the task by these two sizes."""
    model = OnnxBuilder()
    features = model.GlobalAveragePool(_halved(model, model.input("data", ["None", 3, side, side]), 3, 4))
    y = model.Gemm(model.Flatten(features), _weights(model, width, 16), transB=1)
    return model.finish(y, shapes={y: (np.float32, [1, width])})


def matte():
    """U2-Net's signature."""
    model = OnnxBuilder()
    small = _halved(model, model.input("input.1", [1, 3, 320, 320]), 3, 2)
    logits = model.Conv(small, _weights(model, 1, 16, 3, 3), pads=[1] * 4)
    return model.finish(model.Sigmoid(model.Resize(logits, "", "", [1, 1, 320, 320], mode="linear")))


def speech_recogniser(letters):
    """NeMo's CTC signature, with a frame for each four."""
    model = OnnxBuilder()
    features, _ = model.input("audio_signal", ["batch", 80, "time"]), model.input("length", ["batch"], np.int64)
    logits = model.Conv(features, _weights(model, letters, 80, 5), strides=[4], pads=[2, 2])
    model.LogSoftmax(model.Transpose(logits, perm=[0, 2, 1]))
    model.nodes[-1].output[0] = "logprobs"
    return model.finish("logprobs")


def without_phase(vocoder_path):
    """Kokoro, deaf to the phases of its own source signal. Those of bins near 0 are rounding, on any engine."""
    model = onnx.load(vocoder_path)
    for node in model.graph.node:
        if node.output[0].endswith("generator/Where_1_output_0"):
            size = node.output[0].replace("Where_1", "Sqrt")
            node.CopyFrom(onnx.helper.make_node("Sub", [size, size], node.output))
    return model.SerializeToString()


def cross_encoder(encoder_path):
    """A trained encoder, with a seeded score of its first token."""
    encoder, head = onnx.load(encoder_path), OnnxBuilder("head")
    score = head.MatMul(head.Gather(encoder.graph.output.pop().name, 0, axis=1), random_floats(384, 1) / 10)
    encoder.graph.node.extend(head.nodes)
    encoder.graph.initializer.extend(head.constants)
    encoder.graph.output.append(onnx.helper.make_tensor_value_info(score, onnx.TensorProto.FLOAT, ["batch", 1]))
    return encoder.SerializeToString()

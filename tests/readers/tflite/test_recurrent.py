"""Recurrent layers against LiteRT, over several runs so that their state counts."""

import numpy as np
import pytest

import ferrule
from tests.readers.tflite.building import RELU, TANH, T, agree, fed, options, single, variable

BATCH, STEPS, DEPTH, CELLS = 2, 5, 3, 4
random = np.random.default_rng(0)


def normal(*shape):
    return (random.standard_normal(shape) * 0.7).astype(np.float32)


def sequence(time_major):
    return fed(normal(*(STEPS, BATCH)[:: 1 if time_major else -1], DEPTH))


def per_gate(coupled, *shape, count=4):
    return [None if coupled and gate == 0 else normal(*shape) for gate in range(count)]


def lstm_inputs(coupled=False, peepholes=False, projected=False, normalised=False):
    """The weights, the state and the coefficients of layer normalisation."""
    width = 2 if projected else CELLS
    weights = [*per_gate(coupled, CELLS, DEPTH), *per_gate(coupled, CELLS, width)]
    weights += per_gate(coupled, CELLS, count=3) if peepholes else [None] * 3
    weights += [*per_gate(coupled, CELLS), *([normal(width, CELLS), normal(width)] if projected else [None] * 2)]
    return weights, [variable((BATCH, width)), variable((BATCH, CELLS))], per_gate(coupled, CELLS) if normalised else []


FEATURES = [{}, *({name: True} for name in ("coupled", "peepholes", "projected", "normalised"))]
FEATURES.append(dict.fromkeys(("coupled", "peepholes", "projected", "normalised"), True))


@pytest.mark.parametrize("features", FEATURES, ids=lambda features: "-".join(features))
@pytest.mark.parametrize(("clip", "activation"), [(0, TANH), (0.5, TANH), (0, RELU)])
def test_lstm(features, clip, activation):
    tensors = [tensor for part in lstm_inputs(**features) for tensor in part]
    fields = {"fusedActivationFunction": activation, "cellClip": clip, "projClip": clip}
    agree(single("LSTM", [fed(normal(BATCH, DEPTH)), *tensors], given=options("LSTM", **fields)), runs=3, of_range=1e-4)
    for time_major in (False, True):
        given = options("UnidirectionalSequenceLSTM", timeMajor=time_major, **fields)
        model = single("UNIDIRECTIONAL_SEQUENCE_LSTM", [sequence(time_major), *tensors], given=given)
        agree(model, runs=2, of_range=1e-4)


def test_basic_lstm():
    tensors = [fed(normal(BATCH, DEPTH)), fed(normal(BATCH, CELLS)), normal(4 * CELLS, DEPTH + CELLS)]
    tensors += [normal(4 * CELLS), fed(normal(BATCH, CELLS))]
    agree(single("LSTM", tensors, [np.float32] * 4, options("LSTM", fusedActivationFunction=TANH, kernelType=1)))


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("auxiliary", ["none", "weighted", "backward"])
def test_bidirectional_layers(merge, auxiliary):
    x, other = sequence(merge), None if auxiliary == "none" else sequence(merge)
    other_weights = [normal(CELLS, DEPTH) if auxiliary == "weighted" else None for _ in range(8)]
    fields = {"fusedActivationFunction": TANH, "mergeOutputs": merge, "timeMajor": merge}
    outputs = [np.float32] * (1 if merge else 2)
    (forward, forward_state, _), (backward, backward_state, _) = lstm_inputs(), lstm_inputs(peepholes=True)
    tensors = [x, *forward, *backward, *forward_state, *backward_state, other, *other_weights]
    agree(
        single("BIDIRECTIONAL_SEQUENCE_LSTM", tensors, outputs, options("BidirectionalSequenceLSTM", **fields)), runs=2
    )
    if auxiliary == "backward" and not merge:
        return  # with the batch first, LiteRT's RNN gives the backward direction the forward input
    tensors = [x, *rnn_inputs(), *rnn_inputs(), other, *other_weights[:2]]
    agree(single("BIDIRECTIONAL_SEQUENCE_RNN", tensors, outputs, options("BidirectionalSequenceRNN", **fields)), runs=2)


def rnn_inputs():
    return [normal(CELLS, DEPTH), normal(CELLS, CELLS), normal(CELLS), variable((BATCH, CELLS))]


@pytest.mark.parametrize("activation", [TANH, RELU])
def test_rnn(activation):
    given = options("RNN", fusedActivationFunction=activation)
    agree(single("RNN", [fed(normal(BATCH, DEPTH)), *rnn_inputs()], given=given), runs=3)
    given = options("SequenceRNN", fusedActivationFunction=activation)
    agree(single("UNIDIRECTIONAL_SEQUENCE_RNN", [sequence(False), *rnn_inputs()], given=given), runs=2)


def test_svdf():
    tensors = [fed(normal(BATCH, DEPTH)), normal(6, DEPTH), normal(6, 4), normal(3), variable((BATCH, 6 * 4))]
    agree(single("SVDF", tensors, given=options("SVDF", rank=2, fusedActivationFunction=RELU)), runs=6)


def steps(dtype, *shape, reach=127):
    return random.integers(-reach, reach, shape).astype(dtype)


def test_integer_svdf():
    tensors = [fed(steps(np.int8, BATCH, DEPTH), scale=0.01, zero=3), T(steps(np.int8, 6, DEPTH), scale=0.01)]
    tensors += [T(steps(np.int16, 6, 4, reach=9000), scale=1e-4), T(steps(np.int32, 3, reach=10**7), scale=2e-8)]
    tensors.append(variable((BATCH, 6 * 4), np.int16, scale=2e-4))
    given = options("SVDF", rank=2, fusedActivationFunction=RELU)
    agree(single("SVDF", tensors, [T(None, np.int8, scale=0.04, zero=-128)], given), runs=6, steps=1)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("coupled", [False, True])
@pytest.mark.parametrize("cell_scale", [2**-12, 2**-11])
def test_integer_lstm(coupled, cell_scale, backend):
    def gates(dtype, *shape, scale, reach=127):
        return [T(steps(dtype, *shape, reach=reach), scale=scale) if gate or not coupled else None for gate in range(4)]

    hidden = {"scale": 0.0075, "zero": -2}
    tensors = [fed(steps(np.int8, BATCH, 30, DEPTH), scale=0.01, zero=5), *gates(np.int8, 16, DEPTH, scale=0.008)]
    tensors += [*gates(np.int8, 16, 16, scale=0.006), *[None] * 3, *gates(np.int32, 16, scale=8e-5, reach=9000)]
    tensors += [None, None, variable((BATCH, 16), np.int8, **hidden), variable((BATCH, 16), np.int16, scale=cell_scale)]
    intermediates = [*[T(None, np.float32, (0,))] * 4, T(None, np.int8, (0,), **hidden)]
    given = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, cellClip=10)
    outputs = [T(None, np.int8, **hidden)]
    model = single("UNIDIRECTIONAL_SEQUENCE_LSTM", tensors, outputs, given, intermediates=intermediates)
    agree(model, runs=2, steps=1, backend=backend)


def test_integer_lstm_saturates_before_normalising_and_projecting():
    def gates(dtype, *shape, scale, reach=127):
        return [T(steps(dtype, *shape, reach=reach), scale=scale) for _ in range(4)]

    state = {"scale": 0.01, "zero": -2}
    tensors = [fed(steps(np.int8, BATCH, DEPTH), scale=0.01, zero=5), *gates(np.int8, 16, DEPTH, scale=0.008)]
    tensors += [*gates(np.int8, 16, 4, scale=0.006), *[None] * 3, *gates(np.int32, 16, scale=2**-24, reach=10**7)]
    tensors += [T(steps(np.int8, 4, 16), scale=0.008), None, variable((BATCH, 4), np.int8, **state)]
    tensors += [variable((BATCH, 16), np.int16, scale=2**-12), *gates(np.int16, 16, scale=2**-14, reach=30000)]
    intermediates = [*[T(None, np.int16, (0,), scale=2**-16)] * 4, T(None, np.int8, (0,), scale=0.001, zero=-40)]
    given = options("LSTM", fusedActivationFunction=TANH)
    agree(single("LSTM", tensors, [T(None, np.int8, **state)], given, intermediates=intermediates), steps=1)


def test_reset_clears_the_state():
    model = single("RNN", [fed(normal(BATCH, DEPTH)), *rnn_inputs()], given=options("RNN"))
    session = ferrule.load(model.bytes(), backend="reference")
    (first,), (second,) = (session.run(model.main.feeds).values() for _ in range(2))
    session.reset()
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(*session.run(model.main.feeds).values(), first)

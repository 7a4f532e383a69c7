"""The kinds that would be slow if they were spelled out, and layers with few channels."""

import itertools
import math

import numpy as np
import pytest

import ferrule
from ferrule.kinds.forest import ordered_keys
from tests.cpu.general.nodes import check, draw, make_node, run_node

SIGMOID, TANH = ("sigmoid", 0, 0), ("tanh", 0, 0)
FUNCTIONS = [
    ("softplus", 0, 0),
    ("softsign", 0, 0),
    ("clip", 0, math.inf),
    ("leaky_relu", 0.1, 0),
    ("elu", 0.7, 0),
    ("thresholded_relu", 0.1, 0),
    ("hard_sigmoid", 0.2, 0.5),
    ("affine", 0.5, 0.1),
    ("scaled_tanh", 0.8, 1.2),
]


@pytest.fixture(autouse=True)
def in_rounds(request):
    if "device" in request.fixturenames:
        request.getfixturevalue("device").processor.sharing.round_work = 1


def check_rnn(device, rng, cell, batch, hidden, size=None, constants=(1,), **attrs):
    width, state = {"lstm": 4, "gru": 3, "tanh": 1}[cell] * hidden, size or hidden
    shapes = [(3, batch, width), (state, width), (batch, state)]
    shapes += {"lstm": [(batch, hidden)], "gru": [(hidden,)], "tanh": []}[cell]
    shapes += [(3, hidden)] * attrs.get("peepholes", 0) + [(hidden, size), (size,)] * bool(size)
    shapes += [(4, hidden)] * 2 * attrs.get("normalizes", 0)
    arrays = [draw(rng, shape, "float32") / 4 for shape in shapes]
    arrays += [rng.integers(0, 4, batch)] * attrs.get("lengths", 0)
    check(device, "custom_rnn", arrays, 1e-5, constants, cell=cell, projects=bool(size), **attrs)


@pytest.mark.parametrize(("batch", "hidden"), [(1, 1), (2, 7), (7, 16), (19, 35)])
def test_recurrent_options(device, rng, batch, hidden):
    lstm, sizes = [SIGMOID, TANH, TANH], (batch, hidden)
    check_rnn(device, rng, "lstm", *sizes, functions=lstm, gate_bound=0.2, peepholes=True, lengths=True, reverse=True)
    check_rnn(device, rng, "lstm", *sizes, functions=lstm, memory_bound=0.1, coupled=True, constants=())
    for size in (3, 5 * hidden):
        check_rnn(device, rng, "lstm", *sizes, size, functions=lstm, projection_bound=0.2, lengths=True)
    for linear in (False, True):
        options = {"functions": FUNCTIONS[6:8], "linear_before_reset": linear, "lengths": linear, "gate_bound": 0.3}
        check_rnn(device, rng, "gru", *sizes, **options)


@pytest.mark.parametrize(("batch", "hidden"), [(1, 1), (2, 7), (19, 35)])
def test_normalised_gates(device, rng, batch, hidden):
    options = {"functions": [SIGMOID, TANH, TANH], "normalizes": True, "norm_epsilon": 1e-3}
    check_rnn(device, rng, "lstm", batch, hidden, peepholes=True, lengths=True, gate_bound=0.3, **options)
    check_rnn(device, rng, "lstm", batch, hidden, 3, coupled=True, memory_bound=0.1, **options)


def test_recurrent_grids(device, rng):
    """They are coarse, so that hardly a value is near a tie, and narrow, so that many are past an end."""
    options = {"functions": [SIGMOID, TANH, TANH], "state_grid": (0.05, -3, 4)}
    check_rnn(device, rng, "lstm", 2, 17, lengths=True, **options)
    options |= {"normalizes": True, "norm_epsilon": 1e-3, "hidden_grid": (0.04, -1, 2)}
    check_rnn(device, rng, "lstm", 2, 17, 5, gate_grids=((0.1, -2, 3), None, (0.2, -2, 1), (0.3, 0, 1)), **options)


def test_recurrent_functions(device, rng):
    for function in FUNCTIONS:
        check_rnn(device, rng, "tanh", 2, 9, functions=[function])
    check_rnn(device, rng, "lstm", 2, 9, functions=[TANH, SIGMOID, FUNCTIONS[1]])


@pytest.mark.parametrize("length", [1, 2, 3, 8, 37, 60, 74, 7 * 11 * 31, 1031, 4096])
def test_fourier(device, rng, length):
    for parts, inverse, onesided in itertools.product((1, 2), (False, True), (False, True)):
        taken = length // 2 + 1 if inverse and onesided else length
        signals, frames = (1, 1) if parts == 2 and onesided else (2, 10)
        x = draw(rng, (signals, taken + 3 * frames - 1, parts), "float32") * np.float32(length ** (inverse - 0.5))
        arrays = [x, draw(rng, taken, "float32")][: 3 - parts]
        check(device, "fourier", arrays, 5e-6, length=length, hop=3, inverse=inverse, onesided=onesided)


def test_a_frame_is_not_touched_by_those_beside_it(device, rng):
    x = draw(rng, (3, 74, 1), "float32")
    x[0], x[1] = np.nan, 0
    node = make_node("fourier", [x], {"length": 74, "hop": 1, "inverse": False, "onesided": True})
    (y,) = run_node(device, node, [x])
    assert not y[1].any() and np.isfinite(y[2]).all()


@pytest.mark.parametrize(("rank", "channels"), [(2, 1), (2, 11), (3, 1), (3, 2)])
def test_indexed_pool(device, rng, rank, channels):
    def numbers(low, high, shape=rank):
        return rng.integers(low, high + 1, shape).tolist()

    for trial in range(8):
        x = rng.choice(np.float32([-np.inf, -1, 0, 1, np.nan]), (2, *numbers(5, 6, rank - 1), 37, channels))
        attrs = {"strides": numbers(1, 3), "dilations": numbers(1, 2), "pads": numbers(0, 2, (rank, 2))}
        check(device, "indexed_pool", [x], window=numbers(1, 3), column_major=trial % 2 == 1, **attrs)


@pytest.mark.parametrize("op", ["sum", "min", "max"])
@pytest.mark.parametrize(("dtype", "weight"), [("float32", "float32"), ("float32", "float64"), ("float64", "float32")])
def test_forest(device, rng, op, dtype, weight):
    leaves, count = 9, 40
    values = np.array([-np.inf, -1, -0.0, 0, 0.5, np.inf, np.nan], dtype)
    below, above = rng.integers(0, np.maximum(np.arange(count), 1), (2, count))
    limits = ordered_keys(rng.choice(values, count))
    steps = np.stack([rng.integers(0, 5, count), limits, below, above], 1).astype(limits.dtype)
    steps[:leaves, 2:] = np.arange(leaves)[:, None]
    for rows, trees, targets in [(1, 1, 1), (1, 21, 3), (7, 9, 1), (131, 3, 11)]:
        given = [rng.choice(values, (rows, 4)), np.int64([0, 1, 3, 6, 7]), steps, rng.integers(0, count, trees)]
        starts = np.append(0, rng.integers(0, 3, leaves).cumsum())
        listed = [draw(rng, starts[-1], weight), starts, rng.integers(0, targets, starts[-1])]
        for votes in ([draw(rng, (leaves, targets), weight)], listed):
            check(device, "forest", given + votes, constants=range(1, 7), op=op, targets=targets)


@pytest.mark.parametrize(
    ("window", "strides"), [((9, 9), (3, 3)), ((3, 5), (2, 3)), ((1, 32), (1, 8)), ((3, 3), (1, 1)), ((2, 2), (2, 2))]
)
def test_transposed_convolution_to_few_channels(device, rng, window, strides):
    for outputs, pads in [(1, ((0, 0), (0, 0))), (3, ((0, -1), (2, 1))), (2, ((-4, 1), (-1, -5)))]:
        arrays = [draw(rng, shape, "float32") / 3 for shape in [(2, 4, 7, 17), (*window, 17, outputs), (outputs,)]]
        arrays[0][0, 1, 3, 2] = np.nan
        check(device, "conv_transpose", arrays, 1e-4, (1, 2), strides=strides, dilations=(1, 1), pads=pads, groups=1)


@pytest.mark.parametrize(("width", "inputs"), [(8, 1), (17, 5), (64, 16), (83, 19)])
def test_overlapping_windows_along_wide_rows(device, rng, width, inputs):
    for trial in range(8):
        window, strides, outputs = rng.integers(1, 6, 2).tolist(), rng.integers(1, 5, 2).tolist(), 1 + trial % 4
        shapes = [(2, 5, width, inputs), (*window, inputs, outputs), (outputs,)][: 3 - trial % 2]
        arrays = [draw(rng, shape, "float32") / 3 for shape in shapes]
        arrays[0][0, 1, -1, 0] = np.nan
        geometry = {"strides": strides, "dilations": (1, 1), "pads": rng.integers(-5, 3, (2, 2)).tolist()}
        check(device, "conv_transpose", arrays, 1e-5, (1, 2) if trial % 3 else (), groups=1, **geometry)


def test_depthwise_layers_and_pools_of_few_channels(device, rng):
    for channels, width, stride in [(1, 700, 2), (1, 3, 1), (2, 70, 1), (3, 67, 1), (4, 5, 1), (3, 9, 2)]:
        x = draw(rng, (2, 5, width, channels), "float32")
        geometry = {"strides": (2, stride), "dilations": (1, 2), "pads": ((1, 0), (3, 1))}
        for op in ("max", "average"):
            check(device, "pool", [x], 1e-5, op=op, window=(2, 3), counted=geometry["pads"], **geometry)
        for outputs, constants in [(channels, (1, 2)), (channels, ()), (2 * channels, (1, 2))]:
            arrays = [x, draw(rng, (2, 3, 1, outputs), "float32"), draw(rng, outputs, "float32")]
            check(device, "conv", arrays, 1e-5, constants, groups=channels, **geometry)


@pytest.mark.parametrize("op", ["log", "sin", "cos", "atan", "asin", "acos"])
def test_vector_functions_are_good_to_four_units_in_the_last_place(device, rng, op):
    every_size = rng.integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    edges = [0, -0.0, 1, -1, np.inf, -np.inf, *(np.arange(1, 60_000, 7) * np.pi / 2), *(1 - 2.0 ** -np.arange(25))]
    x = np.concatenate([every_size, np.float32(edges), np.float32(rng.uniform(-1.5, 1.5, 20_001))])
    (y,) = run_node(device, make_node("map", [x], {"op": op}), [x])
    with np.errstate(all="ignore"):
        wanted = getattr(np, op.replace("a", "arc", op.startswith("a")))(x.astype(np.float64))
    np.testing.assert_allclose(y, wanted, 4 * 2.0**-23, 1e-44)
    np.testing.assert_array_equal(np.signbit(y[wanted == 0]), np.signbit(wanted[wanted == 0]))


def test_remainders_are_exact(device, rng):
    a, b = (draw(rng, 9000, "float32") * np.float32(2) ** rng.integers(-16, 16, 9000).astype("f4") for _ in "ab")
    a[:3000] = np.nextafter(b[:3000] * rng.integers(0, 99, 3000).astype("f4"), np.float32(0))
    check(device, "map", [a, b], op="rem")


@pytest.mark.parametrize("size", [1, 4, 7, 8, 15, 16, 31, 32, 33, 64, 201])
def test_places_of_extremes_and_running_totals(device, rng, size):
    x = rng.integers(-40, 40, (40, size)).astype(np.float32)
    for reverse in (False, True):
        check(
            device, "scan", [x.reshape(2, -1, 20).repeat(15, 2)], op="sum", axis=1, exclusive=reverse, reverse=reverse
        )
    x[0], x[1, -1], x[2, -1], x[3, size // 2 :] = -np.inf, np.inf, np.nan, np.nan
    for op in ("max", "min"):
        check(device, "argreduce", [x], op=op, axis=1, last=False)


@pytest.mark.parametrize(("dtype", "wide"), [("float32", "int64"), ("uint8", "int32"), ("int64", "int64")])
def test_elements(device, rng, dtype, wide):
    x = draw(rng, (3, 5, 4), dtype)
    for axis, size in enumerate(x.shape):
        indices = rng.integers(-size, size, (*x.shape[:axis], 7, *x.shape[axis + 1 :]), wide)
        arrays = [x, indices, draw(rng, indices.shape, dtype)]
        check(device, "gather_elements", arrays[:2], axis=axis)
        for op in ("set", "add", "max"):
            check(device, "scatter_elements", arrays, op=op, axis=axis)
        indices[-1, -1, -1] = size
        for kind, count, more in (("gather_elements", 2, {}), ("scatter_elements", 3, {"op": "set"})):
            with pytest.raises(ferrule.InputError):
                run_node(device, make_node(kind, arrays[:count], {"axis": axis, **more}), arrays[:count])


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 5, 4, 3), (3, 2, 6, 19)])
def test_bilinear(device, rng, shape):
    rows, columns = rng.uniform(-2, 7, (2, shape[0], 50)).astype(np.float32)
    rows[0, :7] = columns[0, 4:11] = [np.nan, np.inf, -1e30, 1e30, -1, 0, shape[1] - 1]
    for padding in ("zeros", "border"):
        check(device, "bilinear", [draw(rng, shape, "float32"), rows, columns], 1e-5, padding=padding)


@pytest.mark.parametrize(("count", "most"), [(1, 1), (9, 9), (150, 3), (150, 150)])
def test_suppress(device, rng, count, most):
    boxes = rng.integers(0, 12, (2, count, 4)).astype(np.float32) / np.float32(3)
    scores = rng.choice(np.float32([np.nan, 0, 0.25, 0.5, 1]), (2, 3, count))
    boxes[0, 0, 0] = np.nan
    for overlap, lowest in [(0.5, 0), (0, -np.inf), (1, 0.25), (0.25, 9)]:
        check(device, "suppress", [boxes, scores, np.array(overlap, "f4"), np.array(lowest, "f4")], most=most)

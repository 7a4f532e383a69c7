"""Arithmetic that is exact in a model gives onnxruntime's very values, on each backend and with little memory."""

import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats
from tests.support import slow

WIDTH = 32
SAME = {"pads": [1] * 4}
MASK = np.ones((1, WIDTH, 24, 24), np.float32)
MASK[..., 5:18, 3:14] = 0
HOLED = MASK * random_floats(*MASK.shape)
ONES = np.ones((WIDTH, WIDTH, 3, 3), np.float32)
TRAINED = random_floats(*ONES.shape) / 17
BIAS = random_floats(WIDTH)
BLUR = ONES * np.outer(*[np.float32([0.27, 0.46, 0.27])] * 2)
SOBEL = ONES * np.float32([[1, 0, -1], [2, 0, -2], [1, 0, -1]])

#: For the sample that `make test` runs on `opencl` too.
quick_everywhere = pytest.mark.parametrize("check", ["cpu", "cpu-low", "opencl"], indirect=True)


@pytest.fixture(params=["cpu", "cpu-low", slow("opencl")])
def check(request):
    backend, _, memory = request.param.partition("-")
    if backend == "opencl":
        request.getfixturevalue("opencl")

    def check(build, *arrays, tolerance=0.0):
        m, inputs = OnnxBuilder(), {f"x{index}": array for index, array in enumerate(arrays)}
        outputs = build(m, *(m.input(name, array.shape, array.dtype) for name, array in inputs.items()))
        model = m.finish(*([outputs] if isinstance(outputs, str) else outputs))
        with ferrule.load(model, backend=backend, memory=memory or "normal", threads=1, fallback=False) as session:
            assert_same(session.run(inputs), oracle(model)(inputs), tolerance)

    return check


def with_a_counting_channel():
    weights = TRAINED.copy()
    weights[7] = 1
    return weights


@pytest.mark.parametrize("weights", [ONES, -ONES, SOBEL, SOBEL / 8, np.rint(TRAINED * 40)], ids=range(5))
def test_round_weights_give_exact_sums(check, weights):
    check(lambda m, x: m.Conv(x, weights, **SAME), np.rint(HOLED * 9))


TAPS = random_floats(WIDTH, WIDTH, 5) / 13
HEARD = np.ones((1, 1, 400), np.float32)
HEARD[..., 101:207] = 0
SOUND = random_floats(1, WIDTH, 400)


@pytest.mark.parametrize("is_gated", [False, True])
def test_a_filler_in_a_signal_stays_in_its_windows(check, is_gated):
    def build(m, x, mask):
        filled = m.Where(m.Greater(mask, 0.5), x, np.float32(-1e9))
        y = m.Conv(m.Mul(filled, m.Sigmoid(x)) if is_gated else filled, TAPS, BIAS, pads=[2, 2])
        return m.Slice(y, np.int64([0]), np.int64([99]), np.int64([2]))

    check(build, SOUND, HEARD, tolerance=1e-5)


def test_silence_stays_silent_through_a_norm_over_channels(check):
    def build(m, x):
        y = m.Transpose(m.Conv(x, TAPS, pads=[2, 2]), perm=[0, 2, 1])
        return m.LayerNormalization(y, np.ones(WIDTH, np.float32), epsilon=1e-12)

    check(build, SOUND * HEARD, tolerance=1e-5)


def test_one_channel_that_counts(check):
    check(lambda m, x: m.Gather(m.Conv(x, with_a_counting_channel(), BIAS, **SAME), 7, axis=1), MASK)


@pytest.mark.parametrize("weights", [ONES, BLUR, np.abs(TRAINED)], ids=["ones", "blur", "positive"])
def test_a_sum_of_squares_is_not_negative(check, weights):
    check(lambda m, x: m.Sqrt(m.Conv(m.Mul(x, x), weights, **SAME)), HOLED, tolerance=1e-5)


@pytest.mark.parametrize("side", [3, 5, 7])
@quick_everywhere
def test_erosion_by_a_mean(check, side):
    def build(m, x):
        counts = m.Conv(x, np.ones((1, 1, side, side), np.float32))
        return m.Equal(m.Div(counts, float(side * side)), 1.0)

    check(build, MASK[:, :1])


def test_a_pool_that_counts(check):
    check(lambda m, x: m.LpPool(x, p=1, kernel_shape=[7, 7]), (HOLED > 0).astype(np.float32))


def test_a_share_of_a_long_row(check):
    """With this many weights, some processors would pair the products."""
    rows = np.tri(41, 205, 164, np.float32)
    check(lambda m, x: m.Floor(m.Div(m.MatMul(x, np.ones((205, 64), np.float32)), 41.0)), rows)


@pytest.mark.parametrize("groups", [1, WIDTH])
def test_a_count_is_whole_before_its_bias_is_added(check, groups):
    check(lambda m, x: m.Add(m.Conv(x, ONES[:, : WIDTH // groups], group=groups), BIAS[:, None, None]), MASK)
    check(lambda m, x: m.Conv(x, ONES[:, : WIDTH // groups], BIAS, group=groups), MASK)


def test_a_count_is_whole_before_a_residual_is_added(check):
    ones = np.ones((3000, 32), np.float32)
    check(lambda m, x, y: m.Add(m.MatMul(x, ones), y), np.ones((30, 3000), np.float32), random_floats(30, 32))


READERS = {
    "equal": lambda m, y: m.Equal(y, 0.0),
    "greater": lambda m, y: m.Greater(m.Abs(y), 0.0),
    "sign": lambda m, y: m.Sign(m.Abs(y)),
    "bool": lambda m, y: m.Cast(y, to=TensorProto.BOOL),
    "ceil": lambda m, y: m.Ceil(m.Min(m.Abs(y), 0.5)),
    "integer": lambda m, y: m.Cast(m.Sub(1.0, m.Min(m.Abs(y), 0.5)), to=TensorProto.INT32),
    "half": lambda m, y: m.Greater(m.Sigmoid(m.ReduceMax(m.Abs(y), [1])), 0.5),
    "argmax": lambda m, y: m.ArgMax(y, axis=1),
    "log": lambda m, y: m.Log(m.Add(m.ReduceSum(m.Abs(y), [1]), 1e-12)),
    "root": lambda m, y: m.Pow(m.ReduceSum(m.Abs(y), [1]), 0.25),
    "divisor": lambda m, y: m.Reciprocal(m.Add(m.ReduceSum(m.Abs(y), [1]), 1e-6)),
    "unit length": lambda m, y: m.Div(y, m.Max(m.ReduceL2(y, [1]), 1e-12)),
    "norm": lambda m, y: m.LayerNormalization(m.Transpose(y, perm=[0, 2, 3, 1]), BIAS),
    "pixel norm": lambda m, y: m.Div(y, m.Sqrt(m.Add(m.ReduceMean(m.Mul(y, y), [1]), 1e-8))),
    "moved": lambda m, y: m.Equal(m.MaxPool(m.Transpose(m.Concat(y, m.Abs(y), axis=1)), kernel_shape=[2, 1]), 0.0),
    "nonzero": lambda m, y: m.NonZero(m.ReduceMax(y, [1])),
    "next product": lambda m, y: m.Less(m.Abs(m.MatMul(m.Transpose(y, perm=[0, 2, 3, 1]), BIAS)), 1e-12),
    "next layer": lambda m, y: m.Equal(m.Conv(m.Relu(y), TRAINED, **SAME), 0.0),
}


@pytest.mark.parametrize("reader", READERS)
def test_trained_weights_keep_a_window_of_zeros(check, reader):
    check(lambda m, x: READERS[reader](m, m.Conv(x, TRAINED, **SAME)), HOLED, tolerance=1e-5)


def test_a_window_of_zeros_gives_the_bias(check):
    check(lambda m, x: m.Equal(m.Conv(x, TRAINED, BIAS, **SAME), BIAS[:, None, None]), HOLED)


@pytest.mark.parametrize("by_ratio", [False, True])
@quick_everywhere
def test_partial_convolutions(check, by_ratio):
    def build(m, x, mask):
        for _ in range(2):
            counts = m.Conv(mask, ONES, **SAME)
            sums = m.Sub(m.Conv(m.Mul(x, mask), TRAINED, BIAS, **SAME), BIAS[:, None, None])
            divisor = m.Add(counts, 1e-8)
            x = m.Mul(sums, m.Div(288.0, divisor)) if by_ratio else m.Div(m.Mul(sums, 288.0), divisor)
            mask = m.Clip(counts, 0.0, 1.0)
        return x, mask

    check(build, HOLED, MASK, tolerance=1e-5)


def test_a_huge_quotient_reaches_only_the_windows_that_hold_it(check):
    def build(m, x, mask):
        y = m.Div(x, m.Add(m.Conv(mask, ONES, **SAME), 1e-8))
        return m.Slice(m.Conv(m.Relu(m.Conv(y, TRAINED[..., :1, :1], BIAS)), TRAINED, BIAS, **SAME), [14], [24], [3])

    check(build, random_floats(*MASK.shape), MASK, tolerance=1e-5)


@pytest.mark.parametrize("filler", [-1e9, np.inf, np.nan])
def test_a_filler_reaches_only_the_windows_that_hold_it(check, filler):
    def build(m, x, seen):
        return m.Slice(m.Conv(m.Where(seen, x, filler), TRAINED, BIAS, **SAME), [15], [24], [3])

    check(build, HOLED, MASK > 0, tolerance=1e-5)


@pytest.mark.parametrize("special", [np.inf, np.nan])
@pytest.mark.parametrize("shape", [(WIDTH, WIDTH), (2, WIDTH), (WIDTH, 1)], ids=["dense", "narrow", "depthwise"])
def test_a_special_input_reaches_only_the_windows_that_hold_it(check, shape, special):
    x, weights = HOLED.copy(), TRAINED[: shape[0], : shape[1]]
    x[0, 0, 9, 14] = special
    check(lambda m, x: m.Conv(x, weights, group=WIDTH // shape[1], **SAME), x, tolerance=1e-4)


def loop_of_one_trip(m, start, step):
    """The count is computed, so that the loop is not unrolled."""
    body = OnnxBuilder("body.")
    body.input("trip", [], np.int64)
    more, carried = body.Identity(body.input("more", [], bool)), body.input("carried", None)
    trips = m.Cast(m.ReduceMax(m.Sign(m.Abs("x0")), keepdims=0), to=TensorProto.INT64)
    return m.Loop(trips, True, start, body=body.graph(more, step(body, carried)))


def test_zeros_that_leave_a_loop(check):
    check(lambda m, x: m.Equal(loop_of_one_trip(m, x, lambda b, y: b.Conv(y, TRAINED, **SAME)), 0.0), HOLED)


def test_zeros_that_enter_a_loop(check):
    check(lambda m, x: loop_of_one_trip(m, m.Conv(x, TRAINED, **SAME), lambda b, y: b.Sign(b.Abs(y))), HOLED)


def test_zeros_that_are_read_after_a_branch(check):
    def build(m, x):
        y, yes, no = m.Conv(x, TRAINED, **SAME), OnnxBuilder("yes."), OnnxBuilder("no.")
        branches = {"then_branch": yes.graph(yes.Sign(yes.Abs(y))), "else_branch": no.graph(no.Neg(y))}
        return m.If(m.Greater(m.ReduceMax(m.Conv(y, TRAINED, BIAS), keepdims=0), 0.1), **branches)

    check(build, HOLED)


NUMBERS = np.arange(-64, 192, dtype=np.float32).reshape(-1, 1).repeat(16, 1)


def test_a_spelled_out_norm_divides(check):
    check(lambda m, x: m.Equal(m.Div(x, m.Sqrt(m.ReduceMean(m.Mul(x, x), [1]))), 1.0), NUMBERS)


def test_a_spelled_out_hard_swish_keeps_whole_numbers(check):
    check(lambda m, x: m.Floor(m.Mul(x, m.Clip(m.Add(x, 3.0), 0.0, 6.0))), NUMBERS / 4)
    check(lambda m, x: m.Equal(m.Mul(x, m.Clip(m.Add(x, 3.0), 0.0, 6.0)), m.Mul(x, m.Add(x, 3.0))), NUMBERS / 4)


def test_a_product_is_rounded_before_it_is_added(check):
    check(lambda m, x, y: m.Sqrt(m.Sub(m.Mul(x, x), m.Mul(y, y))), HOLED, HOLED)
    check(lambda m, x: m.Floor(m.Sub(m.Mul(x, 0.7), 7.0)), NUMBERS)


def test_a_count_of_quantised_numbers(check):
    def build(m, steps):
        ones = m.DequantizeLinear(np.full((4, 4, 3, 3), 127, np.int8), np.float32(1 / 127))
        return m.Conv(m.DequantizeLinear(steps, np.float32(1 / 255)), ones)

    check(build, (MASK[:, :4] * 255).astype(np.uint8))

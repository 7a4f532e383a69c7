"""Each pass must give onnxruntime's values, and leave the nodes that it promises and no others."""

import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from tests.core.support import node_counts
from tests.onnx_builder import OnnxBuilder, assert_same, oracle, random_floats

ROOT_2_OVER_PI = 0.7978845608
CAUSAL = np.tri(5, dtype=bool)


def check(build, shape, counts, tolerance=1e-4):
    model = OnnxBuilder()
    outputs = build(model, model.input("x", shape))
    data = model.finish(*([outputs] if isinstance(outputs, str) else outputs))
    session, inputs = ferrule.load(data, backend="reference"), {"x": random_floats(*shape)}
    assert_same(session.run(inputs), oracle(data)(inputs), tolerance)
    assert node_counts(session) == counts


def gelu_tanh(m, x, argument):
    return m.Mul(m.Mul(x, 0.5), m.Add(m.Tanh(argument), 1.0))


@pytest.mark.parametrize(
    ("build", "counts"),
    [
        (lambda m, x: m.Mul(m.Mul(x, m.Add(m.Erf(m.Div(x, 2**0.5)), 1.0)), 0.5), {"gelu": 1}),
        (lambda m, x: m.Mul(m.Mul(0.5, x), m.Add(1.0, m.Erf(m.Mul(x, 0.5**0.5)))), {"gelu": 1}),
        (lambda m, x: m.Mul(x, m.Mul(m.Add(m.Erf(m.Div(x, 2**0.5)), 1.0), 0.5)), {"gelu": 1}),
        (lambda m, x: m.Mul(x, m.Add(m.Erf(m.Div(x, 1.5)), 1.0)), {"div": 1, "erf": 1, "add": 1, "mul": 1}),
        (
            lambda m, x: gelu_tanh(m, x, m.Mul(m.Add(x, m.Mul(m.Pow(x, 3.0), 0.044715)), ROOT_2_OVER_PI)),
            {"gelu_tanh": 1},
        ),
        (
            lambda m, x: gelu_tanh(m, x, m.Mul(m.Mul(x, ROOT_2_OVER_PI), m.Add(m.Mul(m.Mul(x, 0.044715), x), 1.0))),
            {"gelu_tanh": 1},
        ),
        (lambda m, x: m.Mul(m.Sigmoid(x), x), {"silu": 1}),
        (lambda m, x: m.Div(m.Mul(x, m.Clip(m.Add(x, 3.0), 0.0, 6.0)), 6.0), {"hard_swish": 1}),
        (lambda m, x: m.Mul(x, m.HardSigmoid(x, alpha=1 / 6)), {"hard_swish": 1}),
        (lambda m, x: m.Mul(x, m.HardSigmoid(x)), {"hard_sigmoid": 1, "mul": 1}),
        (lambda m, x: m.Min(m.Relu(x), 0.5), {"clip": 1}),
        (lambda m, x: m.Min(m.Relu(x), -1.0), {"clip": 1}),
    ],
)
def test_activations(build, counts):
    check(build, [4, 9], counts)


def conv(m, x, channels=4, **attributes):
    return m.Conv(x, random_floats(channels, 4, 3, 3), **attributes)


def test_transposes_cancel_through_everything_between_two_convolutions():
    def build(m, x):
        y = conv(m, x, pads=[1] * 4)
        y = m.Concat(m.Mul(y, m.GlobalAveragePool(y)), m.Softmax(y, axis=1), axis=1)
        y = m.Resize(m.Slice(y, [2], [6], [1]), "", np.float32([1, 1, 2, 2]))
        return m.Transpose(conv(m, m.PRelu(y, random_floats(4, 1, 1))), perm=[0, 2, 3, 1])

    once = dict.fromkeys(["transpose", "reduce", "mul", "softmax", "concat", "slice", "resize", "prelu"], 1)
    check(build, [2, 4, 5, 6], {"conv": 2, **once})


def test_a_channel_shuffle_is_one_copy():
    def build(m, x):
        grouped = m.Transpose(m.Reshape(conv(m, x), [1, 2, 2, 3, 4]), perm=[0, 2, 1, 3, 4])
        return m.Transpose(conv(m, m.Reshape(grouped, [1, 4, 3, 4]), pads=[1] * 4), perm=[0, 2, 3, 1])

    check(build, [1, 4, 5, 6], {"conv": 2, "transpose": 2})


def test_pads_batch_norm_and_scales_fold_into_a_convolution():
    def build(m, x):
        y = conv(m, m.Pad(x, [0, 0, 1, 2, 0, 0, 0, 1]), pads=[1, 0, 0, 1])
        y = m.BatchNormalization(y, *random_floats(3, 4), np.abs(random_floats(4)))
        return m.Sub(m.Div(y, 3.0), random_floats(4, 1, 1))

    check(build, [1, 4, 5, 6], {"conv": 1, "transpose": 2})


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda m, x: m.Mul(conv(m, x), random_floats(4)), {"mul": 1}),  # along the width, which is also 4
        (lambda m, x: m.Mul(conv(m, x), np.inf), {"mul": 1}),
        (lambda m, x: m.Sub(1.0, conv(m, x)), {"sub": 1}),
        (lambda m, x: m.Add(m.Mul(y := conv(m, x), 2.0), y), {"mul": 1, "add": 1}),
        (lambda m, x: conv(m, m.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], 1.0)), {"pad": 1}),
    ],
)
def test_what_must_not_fold_into_a_convolution(build, left):
    check(build, [1, 4, 5, 6], {"conv": 1, "transpose": 2, **left})


def test_layer_norm_and_rms_norm():
    def root(m, x):
        return m.Sqrt(m.Add(m.ReduceMean(m.Pow(x, 2.0), [-1]), 1e-5))

    def build(m, x):
        deviation = m.Sub(x, m.ReduceMean(x, [-1]))
        y = m.Add(m.Mul(m.Div(deviation, root(m, deviation)), random_floats(9)), random_floats(9, seed=1))
        return m.Mul(random_floats(9), m.Mul(y, m.Div(1.0, root(m, y))))

    check(build, [2, 3, 9], {"norm": 2})


@pytest.mark.parametrize(
    ("masked", "kind"),
    [
        (lambda m, scores: scores, "attention"),
        (lambda m, scores: m.Add(random_floats(2, 1, 1, 5), scores), "attention"),
        (lambda m, scores: m.Where(CAUSAL, scores, -np.inf), "masked_attention"),
        (lambda m, scores: m.Add(m.Where(~CAUSAL, -1e4, scores), random_floats(2, 1, 1, 5)), "masked_attention"),
        (lambda m, scores: m.Where(random_floats(5) > 0, 0.5, m.Where(CAUSAL, scores, -1.0)), "masked_attention"),
    ],
)
def test_attention_leaves_no_transpose(masked, kind):
    def build(m, x):
        q, k, v = (m.Reshape(m.MatMul(x, random_floats(12, 12, seed=seed) / 4), [2, 5, 3, 4]) for seed in range(3))
        scores = m.Div(m.MatMul(m.Transpose(q, perm=[0, 2, 1, 3]), m.Transpose(k, perm=[0, 2, 3, 1])), 2.0)
        seen = m.MatMul(m.Softmax(masked(m, scores), axis=-1), m.Transpose(v, perm=[0, 2, 1, 3]))
        return m.Reshape(m.Transpose(seen, perm=[0, 2, 1, 3]), [2, 5, 12])

    check(build, [2, 5, 12], {"matmul": 3, kind: 1})


@pytest.mark.parametrize("spoiled", [None, "q", "k", "v"])
@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_attention_whose_nan_weights_become_zeros(backend, spoiled):
    """As PyTorch exports it. The first query sees no key, and a NaN among the values must still come out."""
    m, shapes = OnnxBuilder(), {"q": (2, 6, 5, 4), "k": (2, 2, 5, 4), "v": (2, 2, 5, 4)}
    q, *caches = (m.input(name, shape) for name, shape in shapes.items())
    k, v = (m.Reshape(m.Expand(m.Unsqueeze(x, [2]), [3, 1, 1]), [2, 6, 5, 4]) for x in caches)
    mask = np.triu(np.full((5, 5), -np.inf, np.float32))
    weights = m.Softmax(m.Add(m.MatMul(q, m.Transpose(k, perm=[0, 1, 3, 2])), mask), axis=-1)
    model = m.finish(m.MatMul(m.Where(m.IsNaN(weights), np.float32(0), weights), v))
    inputs = {name: random_floats(*shape, seed=ord(name)) for name, shape in shapes.items()}
    if spoiled:
        inputs[spoiled][1, 1, 2, 3] = np.nan
    session = ferrule.load(model, backend=backend)
    ((actual,), (expected,)) = session.run(inputs).values(), oracle(model)(inputs).values()
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert np.isnan(expected).any() == (spoiled == "v")
    counts = node_counts(session)
    assert (counts["cached_attention"], counts["softmax"]) == (1, 0)


def test_attention_replaces_an_added_mask_where_a_later_one_is_chosen():
    """Left padding under a causal mask hides every key from the first queries."""
    lowest = np.finfo(np.float32).min

    def build(m, x):
        scores = m.Add(m.MatMul(x, m.Transpose(x, perm=[0, 2, 1])), np.float32([lowest, lowest, 0, 0, 0]))
        return m.MatMul(m.Softmax(m.Where(CAUSAL, scores, lowest), axis=-1), x)

    check(build, [2, 5, 4], {"masked_attention": 1, "transpose": 2})


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("special", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("hides", [True, False], ids=["where", "add"])
def test_where_hides_a_bad_score_and_an_added_mask_does_not(hides, special, backend):
    m, lowest = OnnxBuilder(), np.finfo(np.float32).min
    scores = m.MatMul(np.abs(random_floats(1, 5, 4)) + 1, m.input("k", [1, 4, 5]))
    scores = m.Where(CAUSAL, scores, lowest) if hides else m.Add(scores, np.where(CAUSAL, 0, lowest))
    model, k = m.finish(m.MatMul(m.Softmax(scores, axis=-1), random_floats(1, 5, 3))), random_floats(1, 4, 5)
    k[..., 4] = special
    actual = ferrule.load(model, backend=backend).run(k)
    assert_same(actual, oracle(model)({"k": k}))
    assert [np.isfinite(y[0, :4]).all() for y in actual.values()] == [hides]


@pytest.mark.parametrize(("batch", "tokens", "groups"), [(2, 5, 2), (1, 1, 2), (1, 5, 1)])
@pytest.mark.parametrize(("copies_at", "left"), [(2, 0), (1, 2)], ids=["in-a-row", "in-turn"])
def test_attention_takes_scaled_operands_and_shared_heads_as_they_are(batch, tokens, groups, copies_at, left):
    """Heads that are repeated in turn (a b a b) are not those of a group (a a b b), unless there is only one."""
    m, heads = OnnxBuilder(), 3 * groups
    shapes = {"q": (batch, tokens, heads, 4), "k": (batch, groups, 7, 4), "v": (batch, groups, 7, 4)}
    q, k, v = (m.input(name, shape) for name, shape in shapes.items())

    def repeated(x):
        copies = m.Expand(m.Unsqueeze(x, [copies_at]), [3, *[1] * (4 - copies_at)])
        return m.Reshape(copies, [batch, heads, 7, 4])

    keys = m.Mul(m.Transpose(repeated(k), perm=[0, 1, 3, 2]), 0.7)
    scores = m.MatMul(m.Mul(m.Transpose(q, perm=[0, 2, 1, 3]), 0.6), keys)
    model = m.finish(m.MatMul(m.Softmax(scores, axis=-1), repeated(v)))
    inputs = {name: random_floats(*shape, seed=ord(name)) for name, shape in shapes.items()}
    session = ferrule.load(model)
    assert_same(session.run(inputs), oracle(model)(inputs))
    counts = node_counts(session)
    copies = left if groups > 1 else 0
    assert (counts["attention" if copies else "cached_attention"], counts["mul"], counts["broadcast"]) == (1, 0, copies)


def test_a_long_chain_of_scalings():
    def build(m, x):
        for _ in range(1100):
            x = m.Mul(x, -1.0)
        return x

    check(build, [2], {"mul": 1100})


def test_repeated_squaring_under_a_gate_is_not_searched_to_the_end():
    def build(m, x):
        power = m.Tanh(x)
        for _ in range(40):
            power = m.Mul(power, power)
        return gelu_tanh(m, x, m.Add(x, power))

    check(build, [2], {"mul": 42, "tanh": 2, "add": 2})


def test_half_arithmetic_is_widened_and_a_cast_still_rounds():
    def build(m, x):
        half = m.Cast(x, to=TensorProto.FLOAT16)
        return m.Cast(half, to=TensorProto.FLOAT), m.Relu(m.MatMul(half, np.eye(9, dtype=np.float16)))

    check(build, [4, 9], {"cast": 3, "matmul": 1, "clip": 1}, tolerance=0)


def test_a_quantised_convolution_is_one_node_with_integer_weights():
    def build(m, x):
        steps = np.random.default_rng(0).integers(-127, 127, (5, 4, 3, 3)).astype(np.int8)
        w = m.DequantizeLinear(steps, np.linspace(0.001, 0.002, 5, dtype=np.float32), np.zeros(5, np.int8), axis=0)
        real = m.DequantizeLinear(m.QuantizeLinear(x, 0.03, np.uint8(120)), 0.03, np.uint8(120))
        y = m.Relu(m.Conv(m.Pad(real, [0, 0, 1, 1, 0, 0, 1, 1]), w, random_floats(5)))
        return m.DequantizeLinear(m.QuantizeLinear(y, 0.02, np.uint8(3)), 0.02, np.uint8(3))

    check(build, [1, 4, 5, 6], {"quantize": 1, "quantized": 1, "dequantize": 1, "transpose": 2})


def test_dynamic_quantisation_gives_one_node_for_product_scale_and_bias():
    def build(m, x):
        q, scale, zero = m.DynamicQuantizeLinear(x, outputs=3)
        product = m.MatMulInteger(q, np.arange(-31, 32, dtype=np.int8).reshape(9, 7), zero, np.zeros(7, np.int8))
        scaled = m.Mul(m.Cast(product, to=TensorProto.FLOAT), m.Mul(scale, np.abs(random_floats(7))))
        return m.Add(random_floats(7, seed=1), scaled)

    model = OnnxBuilder()
    data = model.finish(build(model, model.input("x", [2, 3, 9])))
    session, inputs = ferrule.load(data, backend="reference"), {"x": random_floats(2, 3, 9)}
    assert_same(session.run(inputs), oracle(data)(inputs))
    last = session._graphs()[0].nodes[-1]
    assert (last.kind, len(last.inputs), last.inputs[3].dtype) == ("quantized", 9, np.int8)


@pytest.mark.parametrize(
    ("size", "counts"),
    [(1, {"conv": 3, "add": 1}), (3, {"conv": 2, "resize": 1, "concat": 1})],
)
def test_channels_that_are_the_same_at_every_pixel_become_a_bias(size, counts):
    model = OnnxBuilder()
    x = model.Conv(model.input("x", (2, 4, 5, 6)), random_floats(4, 4, 1, 1))
    pooled = model.Resize(model.GlobalAveragePool(x), "", "", np.array([2, 4, 5, 6]), mode="linear")
    y = model.Conv(model.Concat(pooled, x, axis=1), random_floats(3, 8, size, size), random_floats(3))
    data, inputs = model.finish(y), {"x": random_floats(2, 4, 5, 6)}
    session = ferrule.load(data, backend="reference")
    assert_same(session.run(inputs), oracle(data)(inputs), 1e-5)
    assert {
        kind: count for kind, count in node_counts(session).items() if kind not in ("transpose", "reduce")
    } == counts

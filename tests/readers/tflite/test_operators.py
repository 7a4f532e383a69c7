"""Each operator against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated
from ai_edge_litert.interpreter import OpResolverType

import ferrule
from ferrule.readers.tflite import OPERATORS, schema
from tests.models.support import require_backend
from tests.readers.tflite.building import Model, agree, assert_close, fed, ints, litert, options, single
from tests.readers.tflite.cases import CASES, MEDIAPIPE_CASES

TESTED_ELSEWHERE = """
    DENSIFY IF WHILE STABLEHLO_COMPOSITE CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE HASHTABLE HASHTABLE_IMPORT
    HASHTABLE_FIND HASHTABLE_SIZE LSTM UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM RNN SVDF
    UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL
    Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D Resampler TransformTensorBilinear
    TransformLandmarks Landmarks2TransformMatrix AudioSpectrogram Mfcc
"""


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(("name", "model"), CASES, ids=[name for name, _ in CASES])
def test_operator_agrees_with_litert(name, model, backend):
    agree(model, resolver=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, backend=backend)


@pytest.mark.parametrize("model", MEDIAPIPE_CASES)
def test_mediapipe_transposed_convolution(model):
    agree(model, resolver=OpResolverType.BUILTIN)


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_a_spectrogram_needs_no_backend_to_move_complex_numbers(backend):
    require_backend(backend)
    model = Model()
    frames = fed(np.random.default_rng(0).random((3, 1, 8), np.float32))
    spectrum = model.main.apply("RFFT2D", [frames, ints(1, 8)], [np.complex64])
    rows = model.main.apply("RESHAPE", [*spectrum, ints(3, 5)], [np.complex64])
    content = model.main.gives(*model.main.apply("COMPLEX_ABS", rows)).bytes()
    with ferrule.load(content, backend=backend, fallback=False) as session:
        assert_close(session.run(model.main.feeds), litert(content)(model.main.feeds))


def test_every_operator_has_a_test():
    assert set(OPERATORS) == {name for name, _ in CASES} | set(TESTED_ELSEWHERE.split())


def test_operator_numbers_are_those_of_the_schema():
    numbers = {name: number for name, number in vars(schema_py_generated.BuiltinOperator).items() if name.isupper()}
    assert {name: number for number, name in enumerate(schema.BUILTINS)}.items() <= numbers.items()


@pytest.mark.parametrize(
    ("name", "mean", "deviation"), [("RANDOM_UNIFORM", 0.5, 12**-0.5), ("RANDOM_STANDARD_NORMAL", 0, 1)]
)
def test_random_numbers_follow_their_distribution_and_change(name, mean, deviation):
    session = ferrule.load(single(name, [ints(100, 100)], given=options("Random", seed=1)).bytes(), backend="reference")
    (first,), (second,) = session.run({}).values(), session.run({}).values()
    assert first.shape == (100, 100)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.04)
    assert not np.array_equal(first, second)


def test_multinomial_follows_its_logits():
    logits = np.log(np.float32([[0.2, 1e-30, 0.8]]))
    model = single("MULTINOMIAL", [fed(logits), np.int32(5000)], [np.int64], options("Random", seed=1))
    (drawn,) = ferrule.load(model.bytes(), backend="reference").run(logits).values()
    assert np.bincount(drawn[0]) / 5000 == pytest.approx([0.2, 0, 0.8], abs=0.03)


@pytest.mark.parametrize("name", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"])
def test_a_seeded_series_goes_on_in_a_new_trace(name):
    model = single(name, [fed(np.int32([1]))], given=options("Random", seed=1)).bytes()
    session = ferrule.load(model, backend="reference")
    drawn = [y for size in (1, 9, 0, 1) for y in session.run(np.int32([size])).values()]
    (at_once,) = ferrule.load(model, backend="reference").run(np.int32([11])).values()
    np.testing.assert_array_equal(np.concatenate(drawn), at_once)

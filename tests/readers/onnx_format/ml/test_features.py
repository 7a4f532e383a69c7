"""Scaling, filling, picking and encoding features."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper

from ferrule import FerruleError, InputError
from tests.readers.onnx_format.graphs import Draw, assert_agrees, oracle
from tests.readers.onnx_format.ml.nodes import NUMBERS, Single, features, listed, sweep, texts


def some_shape(draw):
    return draw.ints(1, 4, draw.int(1, 2))


def scaler(draw):
    x = features(draw, draw.choice(*NUMBERS), *some_shape(draw))
    count = draw.choice(1, x.shape[-1])
    return Single("Scaler", [x], {"offset": listed(draw, count), "scale": listed(draw, count)})


def normalizer(draw):
    x = features(draw, draw.choice(*NUMBERS), *some_shape(draw))
    x[0] *= draw.flag()
    return Single("Normalizer", [x], {"norm": draw.choice("MAX", "L1", "L2", None)})


def binarizer(draw):
    return Single("Binarizer", [draw.floats(*some_shape(draw)).round()], {"threshold": draw.choice(None, 1.0, -0.5)})


def imputer(draw):
    x = draw.floats(*some_shape(draw)).round()
    count = draw.choice(1, x.shape[-1])
    if draw.flag():
        attributes = {"imputed_value_int64s": draw.ints(5, 9, count), "replaced_value_int64": draw.int(-1, 1)}
        return Single("Imputer", [x.astype(np.int64)], attributes)
    x[x < 0] = np.nan
    attributes = {"imputed_value_floats": listed(draw, count), "replaced_value_float": draw.choice(None, np.nan, 1.0)}
    return Single("Imputer", [x], attributes)


def array_feature_extractor(draw):
    x = features(draw, draw.choice(*NUMBERS), *draw.ints(1, 4, draw.int(1, 3)))
    indices = draw.integers(np.int64, *draw.ints(1, 3, draw.int(0, 2)), low=0, high=x.shape[-1] - 1)
    return Single("ArrayFeatureExtractor", [draw.choice(x, x.astype(str).astype(object)), indices], {})


def feature_vectorizer(draw):
    dtype, rows, count = draw.choice(*NUMBERS), draw.int(1, 3), draw.int(1, 3)
    inputs = [features(draw, dtype, *[rows][: rows - draw.flag()], *some_shape(draw)[:rows]) for _ in range(count)]
    return Single("FeatureVectorizer", inputs, {"inputdimensions": draw.ints(1, 5, count)})


def categories(draw, dtype, *shape):
    numbers = draw.integers(np.int64, *shape, low=-3, high=3)
    return numbers.astype(str).astype(object) if dtype is object else numbers.astype(dtype)


def distinct(draw, dtype):
    return np.unique(categories(draw, dtype, 4))[:: draw.choice(1, -1)]


def one_hot_encoder(draw):
    dtype = draw.choice(object, np.int64, np.float32, np.float64)
    x = categories(draw, dtype, *some_shape(draw))
    if dtype is object:
        return Single("OneHotEncoder", [x], {"cats_strings": categories(draw, object, 4).tolist()})
    return Single("OneHotEncoder", [(x * 1.3).astype(dtype)], {"cats_int64s": categories(draw, int, 4).tolist()})


def defaults(draw):
    return {"default_int64": draw.maybe(77), "default_string": draw.maybe("other")}


def category_mapper(draw):
    x = categories(draw, draw.choice(object, np.int64), *some_shape(draw))
    pairs = {"cats_strings": categories(draw, object, 4).tolist(), "cats_int64s": categories(draw, int, 4).tolist()}
    return Single("CategoryMapper", [x], pairs | defaults(draw))


def first_label_encoder(draw):
    to_numbers = draw.flag()
    x = categories(draw, object if to_numbers else np.int64, *some_shape(draw))
    return Single("LabelEncoder", [x], {"classes_strings": categories(draw, object, 3).tolist()} | defaults(draw), 1)


def listed_label_encoder(draw):
    suffixes = {object: "strings", np.int64: "int64s", np.float32: "floats"}
    source, target, version = draw.choice(*suffixes), draw.choice(*suffixes), draw.choice(2, 4)
    keys = distinct(draw, source) if version == 4 else categories(draw, source, 4)
    attributes = {
        f"keys_{suffixes[source]}": keys.tolist(),
        f"values_{suffixes[target]}": categories(draw, target, len(keys)).tolist(),
        "default_float": draw.maybe(0.5),
    }
    return Single("LabelEncoder", [categories(draw, source, *some_shape(draw))], attributes | defaults(draw), version)


def tensor_label_encoder(draw):
    source, target = draw.choice(
        (np.float64, np.float64), (np.float64, np.int64), (np.int64, np.float64), (np.float32, np.float32),
        (object, np.int16), (object, np.float64), (np.float64, object), (np.int64, np.int64),
    )  # fmt: skip
    keys, x = distinct(draw, source), categories(draw, source, *some_shape(draw))
    if source in (np.float32, np.float64):
        keys[0] = x.flat[0] = np.nan
    attributes = {"keys_tensor": keys, "values_tensor": categories(draw, target, len(keys))}
    return Single("LabelEncoder", [x], attributes | {"default_tensor": categories(draw, target, 1)}, 4)


MAKERS = [
    scaler,
    normalizer,
    binarizer,
    imputer,
    array_feature_extractor,
    feature_vectorizer,
    one_hot_encoder,
    category_mapper,
    first_label_encoder,
    listed_label_encoder,
    tensor_label_encoder,
]


@sweep
@pytest.mark.parametrize("make", MAKERS)
def test_draws_agree_with_onnxruntime(make, seeds):
    for seed in seeds:
        make(Draw(seed)).assert_agrees(f"seed {seed}")


@pytest.mark.parametrize(
    ("single", "expected"),
    [
        (Single("Scaler", [np.int64([[2, 3]])], {"offset": [1.0, 2], "scale": [0.25, 0.5]}), np.float32([[0.25, 0.5]])),
        (Single("Scaler", [np.float32([2, 3])], {"scale": [2.0]}), np.float32([4, 6])),
        (Single("Scaler", [np.float32([2, 3])], {"offset": [2.0]}), np.float32([0, 1])),
        (Single("Scaler", [np.float64([1e9 + 1])], {"offset": [1e9], "scale": [1.0]}), np.float32([1])),
        (Single("Normalizer", [np.float32([3e30, 4e30])], {"norm": "L2"}), np.float32([0.6, 0.8])),
        (Single("Normalizer", [np.float32([1e38, -3e38])], {"norm": "L1"}), np.float32([0.25, -0.75])),
        (Single("Normalizer", [np.float32([2**-149, 3 * 2**-149])], {"norm": "L1"}), np.float32([0.25, 0.75])),
        (Single("Binarizer", [np.int32([0, 1, 2])], {"threshold": 0.5}), np.int32([0, 1, 1])),
        (Single("Binarizer", [np.float64([1, 1 + 1e-12])], {"threshold": 1.0}), np.float64([0, 1])),
        (Single("Imputer", [np.int32([0, 4])], {"imputed_value_int64s": [7]}), np.int32([7, 4])),
        (Single("Imputer", [np.float64([0, 0.1])], {"imputed_value_floats": [7.0]}), np.float64([7, 0.1])),
        (Single("OneHotEncoder", [np.int32([5])], {"cats_int64s": [3, 5], "zeros": 0}), np.float32([[0, 1]])),
        (Single("FeatureVectorizer", [np.int32([[1]]), np.int32([[2, 3]])], {}), np.float32([[1, 2, 3]])),
        (Single("LabelEncoder", [np.int64([1])], {"keys_int64s": [1, 1], "values_int64s": [5, 6]}, 4), np.int64([6])),
        (
            Single("LabelEncoder", [np.float32([np.nan])], {"keys_floats": [np.nan], "values_int64s": [5]}),
            np.int64([5]),
        ),
        (
            Single(
                "LabelEncoder", [np.int16([1, 2])], {"keys_tensor": np.int16([2]), "values_tensor": np.int32([9])}, 4
            ),
            np.int32([-1, 9]),
        ),
    ],
)
def test_what_onnxruntime_lacks_follows_the_specification(single, expected):
    assert_agrees(single.run()["y"], expected)


def map_of(keys, values):
    declared = helper.make_map_type_proto(keys, helper.make_tensor_type_proto(values, []))
    return [helper.make_value_info("x0", declared)]


@pytest.mark.parametrize(
    ("keys", "values", "given"),
    [
        (TensorProto.STRING, TensorProto.INT64, {"c": 2**40 + 1, "a": 4, "unknown": 1}),
        (TensorProto.STRING, TensorProto.FLOAT, {"c": 0.1, "a": 4.0}),
        (TensorProto.INT64, TensorProto.FLOAT, {3: 0.5, 9: 1.0}),
        (TensorProto.INT64, TensorProto.STRING, {3: "three"}),
    ],
)
def test_a_dict_becomes_a_row_of_its_declared_type(keys, values, given):
    vocabulary = {"string_vocabulary": ["a", "c", "b"]} if keys == TensorProto.STRING else {"int64_vocabulary": [7, 3]}
    single, declared = Single("DictVectorizer", [given], vocabulary), map_of(keys, values)
    actual = single.run(declared)["y"]
    assert actual.dtype == helper.tensor_dtype_to_np_dtype(values)
    blank = "" if values == TensorProto.STRING else 0
    assert_agrees(actual, np.array([[given.get(key, blank) for key in next(iter(vocabulary.values()))]], actual.dtype))
    if values == TensorProto.FLOAT:  # the only maps that onnxruntime's Python interface makes
        assert_agrees(actual, oracle(single.built(declared))(single.feeds)["y"])


@pytest.mark.parametrize("cast_to", [None, "TO_INT64", "TO_STRING"])
@pytest.mark.parametrize("form", [{}, {"map_form": "SPARSE", "max_map": 6}, {"map_form": "SPARSE", "max_map": 3}])
def test_a_map_is_cast_in_the_order_of_its_keys(cast_to, form):
    single = Single("CastMap", [{4: 2.75, 0: -1.5, 2: 8.0}], {"cast_to": cast_to, **form})
    declared = map_of(TensorProto.INT64, TensorProto.FLOAT)
    assert_agrees(single.run(declared)["y"], oracle(single.built(declared))(single.feeds)["y"])


def test_a_map_of_strings_is_parsed():
    single = Single("CastMap", [{2: "7", 1: "-3"}], {"cast_to": "TO_INT64"})
    assert single.run(map_of(TensorProto.INT64, TensorProto.STRING))["y"].tolist() == [[-3, 7]]


@pytest.mark.parametrize("given", [[{"a": 1.0}, {"a": 2.0}], {1: 1.0}, {"a": None}, {"a": "1"}, np.ones(2)])
def test_what_is_not_one_dict_of_the_right_types_is_refused(given):
    with pytest.raises(InputError, match="dict"):
        Single("DictVectorizer", [given], {"string_vocabulary": ["a"]}).run(
            map_of(TensorProto.STRING, TensorProto.FLOAT)
        )


ROW = np.float32([[1, 2, 3]])


@pytest.mark.parametrize(
    ("single", "message"),
    [
        (Single("Scaler", [ROW], {"scale": [1.0, 2.0]}), "2 values"),
        (Single("Scaler", [texts("a")], {"scale": [1.0]}), "not strings"),
        (Single("Normalizer", [ROW], {"norm": "L3"}), "L3"),
        (Single("Imputer", [ROW], {"imputed_value_int64s": [1]}), "imputed_value_floats"),
        (Single("ArrayFeatureExtractor", [ROW, np.int64([3])], {}), "out of range"),
        (Single("ArrayFeatureExtractor", [ROW, np.int64([-1])], {}), "out of range"),
        (Single("OneHotEncoder", [texts("a", "b")], {"cats_strings": ["a"], "zeros": 0}), "'b' is not one of"),
        (Single("OneHotEncoder", [ROW], {"cats_strings": ["a"]}), "strings"),
        (Single("LabelEncoder", [ROW], {"keys_floats": [1.0, 2.0], "values_int64s": [1]}), "2 keys and 1 values"),
        (Single("LabelEncoder", [ROW], {"keys_floats": [1.0]}), "values_"),
        (Single("ZipMap", [ROW], {"classlabels_int64s": [1]}), "1 features"),
    ],
)
def test_a_misfit_names_its_node_and_its_cause(single, message):
    with pytest.raises(FerruleError, match=f"culprit.*{message}"):
        single.run()


@pytest.mark.parametrize("make", [scaler, normalizer, imputer, one_hot_encoder, listed_label_encoder])
def test_no_rows_give_no_rows(make):
    single = next(made for seed in range(50) if (made := make(Draw(seed))).inputs[0].ndim == 2)
    whole, empty = single.run()["y"], replace(single, inputs=[single.inputs[0][:0]]).run()["y"]
    assert (empty.dtype, empty.shape) == (whole.dtype, (0, *whole.shape[1:]))

"""Operators that look categories up, and those that turn maps into tensors and back."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.errors import InputError
from ferrule.graph.dtypes import FLOAT32, INT64, OBJECT, is_float
from ferrule.ops import Tensor
from ferrule.readers.onnx.items import Boxed, boxing
from ferrule.readers.onnx.operators.ml.common import as_rows, check_choice, check_numbers, labels_of
from ferrule.readers.onnx.structure import OnnxNode
from ferrule.readers.onnx.table import operator

_ABSENT = -1
_LARGEST_TABLE = 2**16
_CAST_TYPES: dict[str, np.dtype] = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": OBJECT}


class _Index:
    """Finds the position of each element among some keys. The last of equal keys counts, and NaN equals NaN."""

    def __init__(self, keys: np.ndarray) -> None:
        self._by_text = {key: at for at, key in enumerate(keys.tolist())} if keys.dtype == OBJECT else None
        if self._by_text is None:
            self._order = keys.argsort(kind="stable")
            self._sorted = keys[self._order]
        # Small whole numbers are looked up and not searched for. The ends stand for all that lie outside.
        self._table = None
        if keys.dtype == INT64 and keys.size and keys.min() >= 0 and keys.max() < _LARGEST_TABLE:
            self._table = self._search(np.arange(-1, keys.max() + 2))

    def find(self, array: np.ndarray) -> np.ndarray:
        """Positions, flat, with -1 for what is absent."""
        flat = array.ravel()
        if self._by_text is not None:
            return np.fromiter(map(self._by_text.get, flat, itertools.repeat(_ABSENT)), np.intp, flat.size)
        if self._table is not None and flat.dtype == INT64:
            return self._table.take(flat + 1, mode="clip")
        return self._search(flat)

    def _search(self, flat: np.ndarray) -> np.ndarray:
        if not self._sorted.size:
            return np.full(flat.size, _ABSENT)
        nearest = self._sorted.searchsorted(flat, "right") - 1
        keys = self._sorted[nearest]
        return np.where((keys == flat) | (np.isnan(keys) & np.isnan(flat)), self._order[nearest], _ABSENT)


def _check_keys(x: Tensor, keys: np.ndarray) -> None:
    names = ["strings" if dtype == OBJECT else "numbers" for dtype in (keys.dtype, x.dtype)]
    ops.check(names[0] == names[1], "its keys are {}, and its input holds {}", *names)
    if x.dtype != OBJECT:
        check_numbers(x)


def _mapped(x: Tensor, keys: np.ndarray, values: np.ndarray, default: Any) -> Tensor:
    _check_keys(x, keys)
    ops.check(len(keys) == len(values), "it has {} keys and {} values", len(keys), len(values))
    index = _Index(keys)
    outcomes = np.append(values, np.array([default], values.dtype))  # the last is for what is absent

    def look_up(array: np.ndarray) -> list[np.ndarray]:
        return [outcomes.take(index.find(array)).reshape(array.shape)]

    return ops.host(look_up, [x], [(values.dtype, x.shape)])[0]


@operator("ai.onnx.ml.CategoryMapper")
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    """From strings to their numbers, or back."""
    integers, texts = np.array(cats_int64s, INT64), np.array(cats_strings, OBJECT)
    if x.dtype == OBJECT:
        return _mapped(x, texts, integers, default_int64)
    return _mapped(x, integers, texts, default_string)


def _the_one(
    name: str,
    floats: Sequence[float] | None,
    integers: Sequence[int] | None,
    strings: Sequence[str] | None,
    tensor: np.ndarray | None,
) -> np.ndarray:
    listed = (floats, FLOAT32), (integers, INT64), (strings, OBJECT)
    given = [np.array(values, dtype) for values, dtype in listed if values is not None]
    given += [] if tensor is None else [tensor.ravel()]
    filled = [array for array in given if array.size] or given[:1]
    ops.check(len(filled) == 1, "it needs exactly one of the {}_* attributes", name)
    ops.check(filled[0].dtype.kind in "fiuO", "its {} cannot be {}", name, filled[0].dtype)
    return filled[0]


@operator("ai.onnx.ml.LabelEncoder")
def label_encoder(
    x: Tensor,
    *,
    node: OnnxNode,
    classes_strings: Sequence[str] = (),
    keys_floats: Sequence[float] | None = None,
    keys_int64s: Sequence[int] | None = None,
    keys_strings: Sequence[str] | None = None,
    keys_tensor: np.ndarray | None = None,
    values_floats: Sequence[float] | None = None,
    values_int64s: Sequence[int] | None = None,
    values_strings: Sequence[str] | None = None,
    values_tensor: np.ndarray | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: np.ndarray | None = None,
) -> Tensor:
    if node.opset < 2:
        return category_mapper(
            x,
            cats_int64s=range(len(classes_strings)),
            cats_strings=classes_strings,
            default_int64=default_int64,
            default_string=default_string,
        )
    keys = _the_one("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _the_one("values", values_floats, values_int64s, values_strings, values_tensor)
    if node.opset < 4:  # the first of equal keys counts
        keys, values = keys[::-1], values[::-1]
    if default_tensor is not None:
        fits = default_tensor.size == 1 and default_tensor.dtype == values.dtype
        ops.check(fits, "its default_tensor is not one {}, as its values are", values.dtype)
        return _mapped(x, keys, values, default_tensor.item())
    if values.dtype == OBJECT:
        return _mapped(x, keys, values, default_string)
    default = np.array(default_float if is_float(values.dtype) else default_int64)
    return _mapped(x, keys, values, default.astype(values.dtype))


@operator("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tensor:
    categories = labels_of(cats_int64s, cats_strings)
    _check_keys(x, categories)
    index, count = _Index(categories), len(categories)

    def encode(array: np.ndarray) -> list[np.ndarray]:
        positions = index.find(np.trunc(array) if is_float(array.dtype) else array)
        is_known = positions != _ABSENT
        if not (zeros or is_known.all()):
            raise InputError(f"{array.item(is_known.argmin())!r} is not one of its categories")
        encoded = np.zeros((array.size, count), FLOAT32)
        encoded[is_known, positions[is_known]] = 1
        return [encoded.reshape(*array.shape, count)]

    return ops.host(encode, [x], [(FLOAT32, (*x.shape, count))])[0]


@operator("ai.onnx.ml.ZipMap")
def zip_map(x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()) -> Boxed:
    labels = labels_of(classlabels_int64s, classlabels_strings).tolist()
    return boxing(lambda rows: [dict(zip(labels, row)) for row in rows.tolist()], as_rows(x, len(labels)))


def _opened(box: np.ndarray, has_text_keys: bool) -> Mapping[Any, Any]:
    held = box.item()
    if not isinstance(held, Mapping):
        raise InputError(f"it takes one dict, not a {type(held).__name__}. Run the model once for each")
    for key in held:
        if not isinstance(key, str if has_text_keys else int | np.integer):
            raise InputError(f"the keys of its dict must be {'strings' if has_text_keys else 'integers'}, not {key!r}")
    return held


@operator("ai.onnx.ml.DictVectorizer")
def dict_vectorizer(
    entries: Boxed, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Tensor:
    vocabulary = labels_of(int64_vocabulary, string_vocabulary).tolist()
    dtype = FLOAT32 if entries.map_values is None else entries.map_values
    blank = "" if dtype == OBJECT else 0
    wanted = {"O": str, "f": numbers.Real}.get(dtype.kind, numbers.Integral)

    def vectorise(box: np.ndarray) -> list[np.ndarray]:
        held = _opened(box, bool(string_vocabulary))
        for key, value in held.items():
            if not isinstance(value, wanted):
                raise InputError(f"its dict has {value!r} for {key!r}, and the model declares {dtype} values")
        return [np.array([[held.get(key, blank) for key in vocabulary]], dtype)]

    return ops.host(vectorise, [entries.tensor], [(dtype, (1, len(vocabulary)))])[0]


def _cast(value: Any, dtype: np.dtype) -> Any:
    if dtype == OBJECT:
        return value if isinstance(value, str) else f"{np.float32(value):f}"
    if dtype == INT64:
        return int(value if isinstance(value, str) else np.float32(value))
    return float(value)


@operator("ai.onnx.ml.CastMap")
def cast_map(entries: Boxed, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Tensor:
    """A map's values in the order of their keys, or if SPARSE at the positions that the keys give."""
    check_choice("cast_to", cast_to, list(_CAST_TYPES))
    check_choice("map_form", map_form, ["DENSE", "SPARSE"])
    dtype = _CAST_TYPES[cast_to]

    def dense(box: np.ndarray) -> list[np.ndarray]:
        held = _opened(box, False)
        return [np.array([[_cast(held[key], dtype) for key in sorted(held)]], dtype)]

    def sparse(box: np.ndarray) -> list[np.ndarray]:
        row = np.full((1, max_map), "0.f" if dtype == OBJECT else 0, dtype)  # onnxruntime's spelling
        for key, value in _opened(box, False).items():
            if key < 0:
                raise InputError(f"key {key} is negative, so it has no position")
            if key < max_map:
                row[0, key] = _cast(value, dtype)
        return [row]

    if map_form == "DENSE":
        return ops.host(dense, [entries.tensor])[0]
    ops.check(max_map > 0, "its max_map is {}", max_map)
    return ops.host(sparse, [entries.tensor], [(dtype, (1, max_map))])[0]

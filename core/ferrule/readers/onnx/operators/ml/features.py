"""Operators that scale, fill, pick and join numeric features."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ferrule import ops
from ferrule.errors import InputError
from ferrule.graph.dtypes import FLOAT32, is_float, is_integer
from ferrule.ops import Tensor
from ferrule.readers.onnx.operators.ml.common import check_choice, check_numbers, working_type
from ferrule.readers.onnx.table import operator

# numpy's own reductions are slow along short rows.
_NORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "MAX": lambda rows: np.fmax.reduce(np.moveaxis(rows, -1, 0).copy()),
    "L1": lambda rows: np.einsum("...i->...", abs(rows)),
    "L2": lambda rows: np.sqrt(np.einsum("...i,...i->...", rows, rows)),
}
_LEAST_NORMAL_HALF = 2.0**-14  # shrinks a row whose sum overflows, in either precision


def _same_shape(function: Callable[[np.ndarray], np.ndarray], x: Tensor, dtype: np.dtype) -> Tensor:
    return ops.host(lambda array: [np.asarray(function(array), dtype)], [x], [(dtype, x.shape)])[0]


def _per_feature(attribute: str, values: Sequence[float], x: Tensor, dtype: np.dtype) -> np.ndarray:
    """One value for all features, or one for each."""
    if len(values) == 1:
        return np.array(values).astype(dtype).reshape(())
    fits = x.ndim > 0 and x.shape[-1] == len(values)
    ops.check_sizes(fits, "its {} has {} values, which do not fit shape {}", attribute, len(values), x.shape)
    return np.array(values).astype(dtype)


@operator("ai.onnx.ml.Scaler")
def scaler(x: Tensor, *, offset: Sequence[float] = (), scale: Sequence[float] = ()) -> Tensor:
    dtype = working_type(x)
    offsets = _per_feature("offset", offset or (0,), x, dtype)
    scales = _per_feature("scale", scale or (1,), x, dtype)
    return _same_shape(lambda array: (array.astype(dtype, copy=False) - offsets) * scales, x, FLOAT32)


def _divided(x: Tensor, norms: Tensor) -> Tensor:
    return x / ops.where(ops.elementwise("eq", norms, ops.tensor(0, FLOAT32)), ops.tensor(1, FLOAT32), norms)


@operator("ai.onnx.ml.Normalizer")
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    check_choice("norm", norm, list(_NORMS))
    check_numbers(x)
    ops.check_sizes(x.ndim > 0, "it takes rows of features, not a scalar")

    if norm == "MAX" and x.dtype == FLOAT32:
        numbers = ops.where(ops.elementwise("isnan", x), ops.tensor(-math.inf, FLOAT32), x)
        return _divided(x, ops.reduce("max", numbers, [-1]))
    if norm == "L1" and x.dtype == FLOAT32:
        overflows = ops.elementwise("eq", ops.reduce("sum", abs(x), [-1]), ops.tensor(math.inf, FLOAT32))
        x = x * ops.where(overflows, ops.tensor(_LEAST_NORMAL_HALF, FLOAT32), ops.tensor(1, FLOAT32))
        return _divided(x, ops.reduce("sum", abs(x), [-1]))

    def normalise(array: np.ndarray) -> np.ndarray:
        rows = array.astype(np.float64)
        norms = _NORMS[norm](rows)
        return np.divide(rows, np.where(norms == 0, 1, norms)[..., None], out=rows)

    return _same_shape(normalise, x, FLOAT32)


@operator("ai.onnx.ml.Binarizer")
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    check_numbers(x)
    return _same_shape(lambda array: array > np.float64(threshold), x, x.dtype)


@operator("ai.onnx.ml.Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    check_numbers(x)
    if is_float(x.dtype):
        attribute, values, replaced = "imputed_value_floats", imputed_value_floats, replaced_value_float
    else:
        attribute, values, replaced = "imputed_value_int64s", imputed_value_int64s, replaced_value_int64
    ops.check(values, "it needs {} for an input of {}", attribute, x.dtype)
    imputed = _per_feature(attribute, values, x, x.dtype)

    def impute(array: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(array) if math.isnan(replaced) else array == replaced, imputed, array)

    return _same_shape(impute, x, x.dtype)


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    """The indices count as a flat list, and a lone row of features becomes a batch of one."""
    ops.check(is_integer(indices.dtype), "indices must be integers, not {}", indices.dtype)
    ops.check_sizes(x.ndim > 0, "it takes rows of features, not a scalar")
    rows = x if x.ndim > 1 else x.unsqueeze([0])

    def extract(array: np.ndarray, chosen: np.ndarray) -> list[np.ndarray]:
        outside = chosen[(chosen < 0) | (chosen >= array.shape[-1])]
        if outside.size:
            raise InputError(f"index {outside[0]} is out of range for {array.shape[-1]} features")
        return [array.take(chosen.ravel().astype(np.intp), -1)]

    return ops.host(extract, [rows, indices], [(x.dtype, (*rows.shape[:-1], indices.size))])[0]


@operator("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(first: Tensor, *others: Tensor, inputdimensions: Sequence[int] = ()) -> Tensor:
    """Each input is cut to its width, or filled to it with zeros."""
    parts = []
    for x in (first, *others):
        check_numbers(x)
        parts.append(x.reshape([x.shape[0], math.prod(x.shape[1:])] if x.ndim > 1 else [1, x.size]))
    count, widths = parts[0].shape[0], inputdimensions or [part.shape[1] for part in parts]
    fits = len(widths) == len(parts) and all(width >= 0 for width in widths)
    ops.check(fits, "inputdimensions {} do not fit {} inputs", inputdimensions, len(parts))
    ops.check_sizes(all(part.shape[0] == count for part in parts), "its inputs differ in their numbers of rows")

    def join(*arrays: np.ndarray) -> list[np.ndarray]:
        sizes = inputdimensions or [array.shape[1] for array in arrays]
        joined = np.zeros((len(arrays[0]), sum(sizes)), FLOAT32)
        for array, size, start in zip(arrays, sizes, np.cumsum([0, *sizes])):
            kept = array[:, :size]
            joined[:, start : start + kept.shape[1]] = kept
        return [joined]

    return ops.host(join, parts, [(FLOAT32, (count, sum(widths)))])[0]

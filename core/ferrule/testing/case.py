"""What a conformance case is made of."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.ops import Tensor

Draw = Callable[[np.random.Generator], np.ndarray]

CASES: list[Case] = []


@dataclass(frozen=True)
class Case:
    """A function of tensors, and one or more sets of inputs. Sizes that differ between the sets are free.

    Floats must agree within `tolerance` of the output's largest magnitude, and integers within `steps`.
    """

    name: str
    function: Callable[..., Any]
    input_sets: Sequence[Sequence[Draw]]
    tolerance: float
    steps: int


def case(name: str, function: Callable[..., Any], *inputs: Draw, tolerance: float = 1e-4, steps: int = 0) -> None:
    """Two draws of the same inputs, so that whatever a run leaves behind shows."""
    CASES.append(Case(name, function, [inputs, inputs], tolerance, steps))


def resized_case(name: str, function: Callable[..., Any], input_sets: Sequence[Sequence[Draw]]) -> None:
    CASES.append(Case(name, function, [*input_sets, input_sets[0]], 1e-4, 0))


def title(*parts: Any) -> str:
    return "-".join("x".join(map(str, part)) if isinstance(part, tuple) else str(part) for part in parts)


def floats(*shape: int, low: float = -2, high: float = 2, dtype: Any = np.float32) -> Draw:
    return lambda random: random.uniform(low, high, shape).astype(dtype)


def integers(*shape: int, low: int = -9, high: int = 9, dtype: Any = np.int32) -> Draw:
    return lambda random: random.integers(low, high, shape, endpoint=True).astype(dtype)


def bytes_of(dtype: Any, *shape: int) -> Draw:
    return integers(*shape, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max, dtype=dtype)


def flags(*shape: int) -> Draw:
    return integers(*shape, low=0, high=1, dtype=bool)


def exactly(contents: Any, dtype: Any = np.float32) -> Draw:
    return lambda _: np.array(contents, dtype)


def constant(draw: Draw, seed: Any = 0) -> Tensor:
    """The same constant in every trace of a case."""
    return ops.tensor(draw(np.random.default_rng(zlib.crc32(repr(seed).encode()))))


def weights(*shape: int, seed: Any = 0) -> Tensor:
    """Scaled so that values keep their size from layer to layer."""
    reach = 1.7 / np.sqrt(np.prod(shape[:-1]))
    return constant(floats(*shape, low=-reach, high=reach), (shape, seed))

"""Checks of what a model gives an operator. Python's own error in their place would count as a bug of ours."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args

from ferrule.graph.dtypes import is_integer
from ferrule.kinds.base import check, check_sizes
from ferrule.ops.tensor import Tensor

Chosen = TypeVar("Chosen")


def with_rank(x: Tensor, *ranks: int) -> Tensor:
    """The tensor, which must have one of these ranks."""
    check_sizes(x.ndim in ranks, "expected {} axes, not shape {}", " or ".join(map(str, ranks)), x.shape)
    return x


def with_axes(x: Tensor, fewest: int) -> Tensor:
    """The tensor, which must have at least so many axes."""
    check_sizes(x.ndim >= fewest, "expected {} or more axes, not shape {}", fewest, x.shape)
    return x


def integer(x: Tensor) -> Any:
    """The one element of a tensor of integers, as a number or a symbol."""
    check(is_integer(x.dtype), "expected an integer, not {}", x.dtype)
    return x.item()


def paired(what: str, *lists: Iterable[Any]) -> list[tuple[Any, ...]]:
    """`zip`, of lists that must be equally long."""
    columns = [*map(list, lists)]
    lengths = [*map(len, columns)]
    check_sizes(len(set(lengths)) == 1, "its {} differ in number: {}", what, lengths)
    return [*zip(*columns)]


def choice(options: Mapping[Any, Chosen], key: Any, what: str) -> Chosen:
    check(key in options, "its {} is {!r}, and must be one of {}", what, key, list(options))
    return options[key]


def one_of(names: Any, name: str, what: str) -> Any:
    """A name from a model, as a member of the `Literal` type `names`."""
    return choice({each: each for each in get_args(names)}, name, what)

"""Loops and branches that are decided while they run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from ferrule.errors import InputError
from ferrule.interruptions import check_stop
from ferrule.kinds.base import check, check_sizes
from ferrule.ops.builder import current
from ferrule.ops.host import TensorFunction, host, host_loop, limits, subprogram
from ferrule.ops.tensor import Tensor, tensor


def check_trip(number: int, most: int) -> None:
    check_stop()
    if number >= most:
        raise InputError(f"the loop ran past {most} trips. Raise `loop_trips` under [limits] in the settings")


def is_deferred(condition: Tensor) -> bool:
    """Whether to use `either`. A trace that takes one branch runs faster, but many branches need too many traces."""
    return current().defers_branches and not condition.is_known


def either(condition: Tensor, then: TensorFunction, otherwise: TensorFunction, given: Sequence[Tensor]) -> list[Tensor]:
    """`then(*given)` or `otherwise(*given)`, as each run finds. Constants stay in the branch, which packs them once."""
    check_sizes(condition.size == 1, "expected one value, not shape {}", condition.shape)
    constants = [x.data for x in given]

    def compiled(branch: TensorFunction) -> Callable[..., list[np.ndarray]]:
        def traced(*tensors: Tensor) -> Sequence[Tensor]:
            rest = iter(tensors)
            return branch(*(next(rest) if data is None else tensor(data) for data in constants))

        return subprogram(traced)

    run_then, run_otherwise = compiled(then), compiled(otherwise)

    def run(holds: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        return (run_then if holds.item() else run_otherwise)(*arrays)

    return host(run, [condition, *(x for x, data in zip(given, constants) if data is None)], gives_new_arrays=True)


def while_loop(
    condition: Callable[..., Tensor],
    body: TensorFunction,
    initial: Sequence[Tensor],
    stacked: int = 0,
    unchanged: Collection[int] = (),
) -> list[Tensor]:
    """Replace the tensors with `body(*tensors)` while `condition(*tensors)` holds. Their shapes may change.

    The body gives `stacked` more results, which the loop gives for every trip, along a new first axis. `unchanged` has
    the positions of the tensors that it hands back as they came, such as weights. No trip copies those, and constants
    among them are packed once.
    """
    count = len(initial)
    carried = [at for at in range(count) if at not in unchanged]
    constants = {at: initial[at].data for at in unchanged if initial[at].data is not None}
    passed = [*carried, *(at for at in sorted(unchanged) if at not in constants)]

    def trip(*tensors: Tensor) -> list[Tensor]:
        given = {at: tensor(data) for at, data in constants.items()} | dict(zip(passed, tensors))
        results = body(*(given[at] for at in range(count)))
        same_types = [x.dtype for x in results[:count]] == [given[at].dtype for at in range(count)]
        check(same_types, "its body changes the types of the tensors that it carries")
        return [condition(*results[:count]), *(results[at] for at in carried), *results[count:]]

    run_trip, most, changing = subprogram(trip), limits().loop_trips, len(carried)

    def run(holds: np.ndarray, *given: np.ndarray) -> list[np.ndarray]:
        arrays = list(given)
        history: list[list[np.ndarray]] = []
        while holds.item():
            check_trip(len(history), most)
            holds, *results = run_trip(*arrays)
            arrays[:changing] = results[:changing]
            history.append(results[changing:])
        if not history:
            return [*map(np.copy, arrays[:changing]), *(np.empty(0, np.float32) for _ in range(stacked))]
        return [*arrays[:changing], *map(np.stack, zip(*history))]

    outputs = host_loop(run, [condition(*initial), *(initial[at] for at in passed)])
    last = dict(zip(carried, outputs))
    return [*(last.get(at, x) for at, x in enumerate(initial)), *outputs[changing:]]

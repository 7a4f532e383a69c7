"""A loop whose trips are decided while it runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from ferrule.errors import InputError
from ferrule.kinds.base import check
from ferrule.ops.host import TensorFunction, host_loop, limits, subprogram
from ferrule.ops.tensor import Tensor, tensor


def check_trip(number: int, most: int) -> None:
    if number >= most:
        raise InputError(f"the loop ran past {most} trips. Raise `loop_trips` under [limits] in the settings")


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
        stacks = map(np.stack, zip(*history)) if history else [np.empty(0, np.float32)] * stacked
        return [*arrays[:changing], *stacks]

    outputs = host_loop(run, [condition(*initial), *(initial[at] for at in passed)])
    last = dict(zip(carried, outputs))
    return [*(last.get(at, x) for at, x in enumerate(initial)), *outputs[changing:]]

"""A loop whose trips are decided while it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ferrule.errors import InputError
from ferrule.kinds.base import check
from ferrule.ops.host import TensorFunction, host, limits, subprogram
from ferrule.ops.tensor import Tensor


def while_loop(condition: Callable[..., Tensor], body: TensorFunction, initial: Sequence[Tensor]) -> list[Tensor]:
    """Replace the tensors with `body(*tensors)` while `condition(*tensors)` holds. Their shapes may change."""

    def trip(*carried: Tensor) -> list[Tensor]:
        results = body(*carried)
        check([x.dtype for x in results] == [x.dtype for x in carried], "its body changes the types of its tensors")
        return [condition(*results), *results]

    run_trip, most = subprogram(trip), limits().loop_trips

    def run(holds: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        carried, trips = list(arrays), 0
        while holds.item():
            if trips == most:
                raise InputError(f"the loop ran past {most} trips. Raise `loop_trips` under [limits] in the settings")
            holds, *carried = run_trip(*carried)
            trips += 1
        return carried

    return host(run, [condition(*initial), *initial])

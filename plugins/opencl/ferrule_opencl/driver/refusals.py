"""The optional features that a driver has listed and then refused."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ferrule_opencl.driver.binding import CallFailed, MissingSymbol


class RefusedFeatures(dict[str, str]):
    """By a feature's name, what the driver said. A feature that is here is not asked for again."""

    @contextmanager
    def noting(self, feature: str) -> Iterator[None]:
        """If the driver fails inside, that is noted and what follows the block runs: put the plain path there."""
        try:
            yield
        except (CallFailed, MissingSymbol) as error:
            self[feature] = str(error)

"""What the runners of one model share: its devices, its constants, and the locks and the care that those need."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from ferrule.compiler.constants import SharedConstants
from ferrule.plugin.contract import Program, ProgramRange
from ferrule.registry.devices import Devices
from ferrule.system.fork import call_after_fork
from ferrule.system.spill import spill_folders

if TYPE_CHECKING:
    from ferrule.graph.series import Series

_Closable = Program | ProgramRange


class Workbench:
    """A run of a plan that exists takes neither lock, if its devices have lanes."""

    def __init__(self, devices: Devices) -> None:
        self.devices = devices
        self.constants = SharedConstants(spill_folders(devices.settings))
        #: When a program that can be saved was last compiled, unless it has been saved since.
        self.changed_at: float | None = None
        self.series: dict[Hashable, Series] = {}
        #: Tracing has taken numbers from a series, which a warm start would give to its runs instead.
        self.has_drawn_to_trace = False
        self.after_tracing: Callable[[], None] = lambda: None
        self._closers: dict[weakref.ref[Any], tuple[int, list[_Closable]]] = {}
        self._abandoned: list[weakref.ref[Any]] = []
        self._ages = itertools.count()
        self._renew_locks()
        call_after_fork(self._renew_locks)

    def _renew_locks(self) -> None:
        #: Held while a model is traced. Whoever needs both takes this one first.
        self.tracing = threading.RLock()
        #: Held for each call that a device takes one at a time.
        self.calling = threading.RLock()

    def is_interrupted(self) -> bool:
        """Asked before a call begins: whether this thread is in the middle of another, under a signal handler."""
        return self.tracing._is_owned() or self.calling._is_owned()  # type: ignore[attr-defined]

    def count_draws(self) -> int:
        return sum(series.draws for series in self.series.values())

    def closed_after(self, owner: object) -> list[_Closable]:
        """A list of what to close once nothing holds `owner`. So a cache can drop a plan that another thread runs."""
        held: list[_Closable] = []
        self._closers[weakref.ref(owner, self._abandoned.append)] = next(self._ages), held
        return held

    def close_abandoned(self) -> None:
        if self._abandoned:
            with self.calling:
                self._close([self._abandoned.pop() for _ in range(len(self._abandoned))])

    def close(self) -> None:
        """No run may be in progress."""
        with self.calling:
            self._close(list(self._closers))

    def _close(self, owners: list[weakref.ref[Any]]) -> None:
        """The youngest first, since a program must be closed before its range."""
        with ExitStack() as closing:
            for _, held in sorted(self._closers.pop(owner) for owner in owners if owner in self._closers):
                for item in held:
                    closing.callback(item.close)

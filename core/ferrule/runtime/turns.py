"""Lets calls into a session: one at a time, or one for each thread. A signal handler never breaks into one."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from ferrule.errors import FerruleError
from ferrule.system.fork import call_after_fork

Result = TypeVar("Result")


def interrupted_error() -> FerruleError:
    return FerruleError(
        "The model is in the middle of a call on this thread, which a signal handler has interrupted. "
        "Call it after the handler has returned"
    )


class Turns:
    """Another thread waits. A signal handler cannot: it runs on top of the call that it would wait for."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holder: int | None = None
        self._postponed: list[Callable[[], object]] = []
        call_after_fork(self._forget_other_threads)

    def is_interrupted(self) -> bool:
        """Whether this thread is in the middle of a turn, so that the caller is a signal handler or a finaliser."""
        return self._holder == threading.get_ident()

    def take(self, action: Callable[..., Result], *arguments: Any) -> Result:
        # No context manager: an interrupt at the start of its `__exit__` would keep the turn for ever.
        with self._lock:
            if self._holder is not None:
                raise interrupted_error()
            try:
                self._holder = threading.get_ident()
                return action(*arguments)
            finally:
                self._holder = None
                while self._postponed:
                    self.take(self._postponed.pop(0))

    def take_or_postpone(self, action: Callable[[], object]) -> None:
        """From a signal handler, the action follows the call that was interrupted."""
        if self.is_interrupted():
            self._postponed.append(action)
        else:
            self.take(action)

    def take_or_peek(self, look: Callable[[], Result]) -> Result:
        """For what changes nothing, and so is safe in the middle of a call."""
        return look() if self.is_interrupted() else self.take(look)

    def _forget_other_threads(self) -> None:
        if not self.is_interrupted():
            self._lock = threading.RLock()
            self._holder = None


class Gate:
    """The turns of a session: each thread has its own if runs may overlap, and else all have the same."""

    def __init__(self, runs_overlap: bool) -> None:
        self._common = None if runs_overlap else Turns()
        self._own = threading.local()
        self._each: list[weakref.ref[Turns]] = []

    @property
    def turns(self) -> Turns:
        try:
            return self._common or self._own.turns
        except AttributeError:
            turns = self._own.turns = Turns()
            self._each.append(weakref.ref(turns, self._each.remove))
            return turns

    def wait_for_others(self) -> None:
        """Until each call that has begun on another thread has ended."""
        own = self.turns
        for reference in self._each.copy():
            if (turns := reference()) is not None and turns is not own:
                turns.take(lambda: None)

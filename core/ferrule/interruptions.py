"""Tells a caller's own exception, which a signal handler can raise at any line of ours, from a failure of ours."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import signal
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any

#: It raises if the caller wants the run to stop.
stop_check: ContextVar[Callable[[], None] | None] = ContextVar("stop_check", default=None)


def check_stop() -> None:
    """Call it between the parts of a long run. If the caller has asked for a stop, it raises as Ctrl-C would."""
    if (check := stop_check.get()) is not None:
        check()


def is_interruption(error: BaseException) -> bool:
    """Whether a signal handler raised the error. Ask before rewording or swallowing one: it must come out as itself."""
    return not isinstance(error, Exception) or is_from_signal_handler(error)


@contextlib.contextmanager
def ignoring(*kinds: type[Exception]) -> Iterator[None]:
    """`contextlib.suppress`, but for a handler's exception. An alarm's `TimeoutError` is an `OSError`, say."""
    try:
        yield
    except kinds as error:
        if is_interruption(error):
            raise


def is_from_signal_handler(error: BaseException) -> bool:
    """It tells a handler's `sys.exit` from a plugin's, too."""
    installed = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    frames, entry = [], error.__traceback__
    while entry is not None:
        frames.append(entry.tb_frame)
        entry = entry.tb_next
    return any(inner.f_code in installed or _was_given(inner, outer) for outer, inner in itertools.pairwise(frames))


def _code_of(handler: Any) -> CodeType | None:
    handler = getattr(handler, "func", handler)  # a partial
    if callable(handler) and not inspect.isroutine(handler):
        handler = handler.__call__
    return getattr(handler, "__code__", None)


def _was_given(callee: FrameType, caller: FrameType) -> bool:
    """A handler gets the frame that it interrupts. That marks one which has uninstalled itself by now."""
    names, rest, _, values = inspect.getargvalues(callee)
    arguments = [values.get(name) for name in names]
    if rest and isinstance(values.get(rest), tuple):
        arguments += values[rest]
    return any(argument is caller for argument in arguments)


def interruption_behind(error: BaseException, earlier: BaseException | None) -> BaseException | None:
    """The handler's exception, if it is `error` or was reworded into it. `earlier` predates the call that failed."""
    link: BaseException | None = error
    while link is not None and link is not earlier:
        is_plugins_exit = isinstance(link, SystemExit) and not is_from_signal_handler(link)
        if is_interruption(link) and not is_plugins_exit:
            return link
        link = link.__context__
    return None

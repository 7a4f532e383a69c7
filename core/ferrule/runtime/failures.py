"""Decides what the caller sees when a load or a run fails."""

from __future__ import annotations

import errno
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from ferrule.errors import FerruleError, InputError, ModelError
from ferrule.interruptions import interruption_behind
from ferrule.kinds.base import ShapeError

Result = TypeVar("Result")


def explaining(culprit: str | None, action: Callable[..., Result], *arguments: Any) -> Result:
    """Call `action`. `culprit` is what to blame for sizes that do not fit, where that is not the model."""
    earlier = sys.exception()
    try:
        return action(*arguments)
    except Exception as error:
        seen = interruption_behind(error, earlier) or _explanation(error, culprit) or error
        if seen is error:
            raise
        raise seen from seen.__cause__


def _explanation(error: Exception, culprit: str | None) -> FerruleError | None:
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        detail = f" ({error})" if str(error) else ""
        return ModelError(
            f"There is not enough memory for the model at these sizes{detail}. Free some or raise the process's limit, "
            'load it with memory="low", or use smaller inputs or a quantised model'
        )
    if isinstance(error, RecursionError):
        return ModelError(
            "The model nests its graphs or its arithmetic on sizes too deeply. Export it with fixed sizes"
        )
    if isinstance(error, ShapeError) and culprit:
        return InputError(f"The {culprit} do not fit the model. {error}")
    return None

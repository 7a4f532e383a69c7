"""What the `power` setting asks of a driver."""

from __future__ import annotations

from collections.abc import Collection

CONTEXT_HINTS, QUEUE_HINTS = "performance hints", "priority and throttle hints"

_QUEUE_EXTENSIONS = {"cl_khr_priority_hints": 0x1096, "cl_khr_throttle_hints": 0x1097}
_QUEUE_LEVELS = {"high": 1 << 0, "low": 1 << 2}
_QUALCOMM_PERFORMANCE = 0x40C2
_QUALCOMM_LEVELS = {"high": 0x40C3, "low": 0x40C5}


def context_properties(power: str, extensions: Collection[str]) -> list[int]:
    if power == "normal" or "cl_qcom_perf_hint" not in extensions:
        return []
    return [_QUALCOMM_PERFORMANCE, _QUALCOMM_LEVELS[power]]


def queue_properties(power: str, extensions: Collection[str]) -> list[int]:
    keys = [key for extension, key in _QUEUE_EXTENSIONS.items() if extension in extensions and power != "normal"]
    return [number for key in keys for number in (key, _QUEUE_LEVELS[power])]

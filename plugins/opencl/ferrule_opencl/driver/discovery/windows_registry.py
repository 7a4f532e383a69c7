"""The drivers that Windows's registry lists, as the cl_khr_icd extension lays down."""

from __future__ import annotations

import importlib
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

VENDORS = r"SOFTWARE\Khronos\OpenCL\Vendors"
#: Display adapters and software components. A key for each names its driver, which is how GPUs register today.
_DEVICE_CLASSES = [
    rf"SYSTEM\CurrentControlSet\Control\Class\{name}"
    for name in ("{4d36e968-e325-11ce-bfc1-08002be10318}", "{5c4c3332-344d-483c-8739-259e934c9cc8}")
]
_DRIVER_VALUE = "OpenCLDriverName" if sys.maxsize > 2**32 else "OpenCLDriverNameWow"


def registered_drivers() -> Iterator[tuple[str, str]]:
    """Each with the key that names it."""
    winreg = importlib.import_module("winreg")
    for device_class in _DEVICE_CLASSES:
        for device in _items(device_class, winreg.EnumKey):
            key = rf"{device_class}\{device}"
            for name, value, kind in _items(key, winreg.EnumValue):
                if name.lower() == _DRIVER_VALUE.lower() and kind in (winreg.REG_SZ, winreg.REG_MULTI_SZ):
                    libraries = [value] if kind == winreg.REG_SZ else value
                    yield from ((rf"HKLM\{key}", library) for library in libraries if library)
    for library, value, kind in _items(VENDORS, winreg.EnumValue):
        if kind == winreg.REG_DWORD and value == 0:  # any other number turns the driver off
            yield rf"HKLM\{VENDORS}", library


def _items(key: str, item_at: Callable[[Any, int], Any]) -> Iterator[Any]:
    """Of a key that is missing or closed to this user, none."""
    winreg = importlib.import_module("winreg")
    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as opened:
            for index in itertools.count():
                yield item_at(opened, index)
    except OSError:  # which also marks the end
        return

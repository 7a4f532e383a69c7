"""The backend contract, over a library's table of functions."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ferrule.errors import BackendUnavailable, ConfigError
from ferrule.graph.ir import Graph, Node, Value
from ferrule.graph.symbolic import Symbols
from ferrule.graph.tape import Tape
from ferrule.plugin.contract import Declined, Device, Program, ProgramRange
from ferrule.records import Attempt, DeviceInfo
from ferrule.registry.native.abi import STATUS, ffi, load_table, text
from ferrule.registry.native.declared import declarations_in, settings_of
from ferrule.registry.native.holding import NativeCaches
from ferrule.registry.native.programs import NativeCalls, NativeProgram, NativeRange
from ferrule.registry.native.structs import Structs, address
from ferrule.settings import Settings, default_settings

# `declines` sees the whole model, and laying out every weight for it would copy most of them.
_LARGEST_CONSTANT_SHOWN = 64 * 1024


def probe(path: str, stage: Callable[[str], None]) -> dict[str, Any]:
    """Gives the backend's name and settings, having seen that loading and opening it leave the process alive."""
    table = load_table(path)
    name, declarations = str(text(table.name)), declarations_in(table)
    defaults = {setting.name: setting.default for setting in settings_of(name, declarations) or ()}
    stage("opening its device")
    # With the user's own settings it may open, or else will say why not.
    with contextlib.suppress(BackendUnavailable, ConfigError):
        NativeDevice(path, default_settings(), defaults).close()
    return {"name": name, "settings": declarations}


class NativeDevice(Device):
    def __init__(self, path: str, settings: Settings, options: Mapping[str, Any]) -> None:
        self._table = load_table(path)
        self._name = str(text(self._table.name))
        self._calls = NativeCalls(self._table, self._name)
        self._constants: WeakKeyDictionary[Value, np.ndarray] = WeakKeyDictionary()
        self.tried = [Attempt(path, "works")]

        structs, handle, error = Structs(), ffi.new("ferrule_device **"), ffi.new("ferrule_error *")
        info = structs.device_info()
        status = self._table.open(structs.settings(settings, options), handle, info, error)
        if status not in (STATUS["FERRULE_OK"], STATUS["FERRULE_BAD_SETTING"]):
            reason = text(error.text) or f"its library failed with code {status}"
            tried = [Attempt(path, f"loads, but does not open: {reason}")]
            raise BackendUnavailable(self._name, reason, tried, text(error.fix) or None)
        self._calls.check(status, error)
        self._handle = handle[0]
        self._precision = text(info.precision) or "fp32"
        kind = text(info.kind) or "other"
        self.info = DeviceInfo(text(info.name) or self._name, kind, bool(info.emulated), text(info.version))
        self.has_lanes = self._table.has_lanes != ffi.NULL and bool(self._table.has_lanes(self._handle))
        self.takes_sizes = self._table.compile_range != ffi.NULL
        self.keeps_state = self._table.keeps_state != ffi.NULL and bool(self._table.keeps_state(self._handle))
        self._caches = NativeCaches(self._calls, self._handle)
        if self._table.saved_format != ffi.NULL and (own := text(self._table.saved_format(self._handle))):
            self.saved_format = f"{own} {_stamp_when_loaded(path)}"

    def declines(self, graph: Graph) -> Mapping[int, str]:
        structs, reasons, error = Structs(), ffi.new("const char *[]", len(graph.nodes)), ffi.new("ferrule_error *")
        shown = structs.graph(graph, lambda v: _contiguous(v) if v.nbytes <= _LARGEST_CONSTANT_SHOWN else None)
        self._calls.check(self._table.declines(self._handle, shown, reasons, error), error)
        return _by_node(graph, reasons)

    def compile(self, graph: Graph) -> Program:
        structs, reasons, error = Structs(), ffi.new("const char *[]", len(graph.nodes)), ffi.new("ferrule_error *")
        handle = ffi.new("ferrule_program **")
        status = self._table.compile(self._handle, structs.graph(graph, self._constant), handle, reasons, error)
        self._check_compiled(status, graph, reasons, error)
        return NativeProgram(self._calls, handle[0], structs)

    def compile_range(self, graph: Graph, symbols: Symbols) -> ProgramRange:
        structs, reasons, error = Structs(), ffi.new("const char *[]", len(graph.nodes)), ffi.new("ferrule_error *")
        handle = ffi.new("ferrule_range **")
        shown = structs.graph(graph, self._constant)
        sizes, meanings = structs.sizes(graph)
        tape = Tape(symbols, meanings)
        status = self._table.compile_range(self._handle, shown, sizes, handle, reasons, error)
        self._check_compiled(status, graph, reasons, error)
        return NativeRange(self._calls, handle[0], structs, tape)

    def restore(self, saved: Any) -> Program | ProgramRange:
        content, tape = saved
        handle = ffi.new("ferrule_program **" if tape is None else "ferrule_range **")
        restore = self._table.restore_program if tape is None else self._table.restore_range
        error = ffi.new("ferrule_error *")
        self._calls.check(restore(self._handle, address(content), content.nbytes, handle, error), error)
        if tape is None:
            return NativeProgram(self._calls, handle[0], content)
        return NativeRange(self._calls, handle[0], content, tape)

    def hold(self, array: np.ndarray) -> Any:
        return array if self._table.hold == ffi.NULL else self._caches.hold(array)

    def download(self, source: Any, target: np.ndarray) -> None:
        self._caches.fetch(source, target)

    def precision(self, node: Node) -> str:
        return self._precision

    def stats(self) -> Mapping[str, int]:
        if self._table.memory_bytes == ffi.NULL or self._handle is None:
            return {}
        return {"memory_bytes": self._table.memory_bytes(self._handle)}

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            self._caches.close()
            self._table.close(handle)

    def _constant(self, value: Value) -> np.ndarray:
        if value not in self._constants:
            self._constants[value] = _contiguous(value)
        return self._constants[value]

    def _check_compiled(self, status: int, graph: Graph, reasons: Any, error: Any) -> None:
        if status == STATUS["FERRULE_DECLINED"]:
            declined = _by_node(graph, reasons)
            reason = "; ".join(dict.fromkeys(declined.values())) or text(error.text) or "it could not compile this"
            raise Declined(declined or [node.id for node in graph.nodes], reason)
        self._calls.check(status, error)


@cache
def _stamp_when_loaded(path: str) -> tuple[int, ...]:
    """A library that is built again saves other programs. One that is loaded stays, whatever happens to its file."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _contiguous(value: Value) -> np.ndarray:
    return np.require(value.data, requirements=["C_CONTIGUOUS", "ALIGNED"])


def _by_node(graph: Graph, reasons: Any) -> dict[int, str]:
    return {node.id: text(why) or "it gave no reason" for node, why in zip(graph.nodes, reasons) if why != ffi.NULL}

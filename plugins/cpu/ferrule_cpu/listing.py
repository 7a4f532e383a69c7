"""A finished program as plain data. It holds no address, so it can be saved and mapped into another process."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ferrule.plugin import DeviceError, Value
from ferrule_cpu.native import Kernels, enum, ffi, supports


class Label(NamedTuple):
    """What a step computes, for profiles and errors."""

    kernel: str
    op: str
    names: tuple[str, ...]


def records(struct: str, rows: Sequence[Sequence[int]], *members: str) -> np.ndarray:
    """An array of a C struct of words. Each row gives the `members`, in that order."""
    table = np.array(rows, np.intp).reshape(len(rows), len(members))
    return np.ascontiguousarray(table[:, [members.index(name) for name, _ in ffi.typeof(struct).fields]])


def _columns(struct: str, table: np.ndarray) -> dict[str, np.ndarray]:
    names = [name for name, _ in ffi.typeof(struct).fields]
    _require(table.dtype == np.intp and table.shape[1:] == (len(names),), f"its table of {struct} has another form")
    return dict(zip(names, table.T))


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise DeviceError(f"A saved CPU program is not valid: {problem}.")


def _require_below(numbers: np.ndarray, ends: Any, what: str) -> None:
    _require(((numbers >= 0) & (numbers < ends)).all(), f"{what} is out of range")


class Listing(NamedTuple):
    """The parts of a `struct program`. Its addresses are those of `functions` and then of `constants`."""

    words: np.ndarray
    labels: Sequence[Label]
    buffer_count: int
    links: np.ndarray
    functions: Sequence[str]
    constants: Sequence[np.ndarray]
    array_count: int
    size_count: int
    numbers: np.ndarray
    tape: np.ndarray
    guards: np.ndarray
    patches: np.ndarray
    #: The packed weights that it uses, by their constant and their key, so that later programs can share them.
    forms: dict[tuple[Value, Hashable], Any]

    def check(self, kernels: Kernels) -> None:
        """Raise `DeviceError` unless every index that the runtime follows is in range, and every kernel can run."""
        _require(all(map(kernels.has, self.functions)), "it names a kernel that this library lacks")
        needs_amx = any(name.endswith("_amx") for name in self.functions)
        _require(not needs_amx or supports("amx"), "this process may not use AMX")
        _require(all(array.flags.c_contiguous for array in self.constants), "a constant is not contiguous")
        _require(self.words.dtype == np.intp and self.numbers.dtype == np.int64, "its numbers have another type")
        self._check_tape()
        self._check_steps(kernels, self._check_buffers())

    def _check_tape(self) -> None:
        tape, patches = _columns("struct tape_instruction", self.tape), _columns("struct patch", self.patches)
        given = self.size_count + len(self.numbers)
        slots = given + len(self.tape)
        _require_below(tape["operation"], enum("TAPE_OPERATIONS"), "an operation")
        _require_below(np.stack([tape["left"], tape["right"]]), np.arange(given, slots), "an operand")
        _require_below(_columns("struct guard", self.guards)["slot"], slots, "a guard")
        _require_below(patches["slot"], slots, "a size")
        _require_below(patches["position"], len(self.words), "the place of a size")

    def _check_buffers(self) -> int:
        """Gives the words that are left for the steps."""
        width = len(ffi.typeof("struct buffer").fields)
        start = len(self.words) - self.buffer_count * width
        _require(0 <= start <= len(self.words), "it has too few words for its buffers")
        buffers = _columns("struct buffer", self.words[start:].reshape(-1, width))
        _require_below(buffers["heir_of"] + 1, self.buffer_count + 1, "a buffer")
        _require((buffers["bytes"] >= 0).all(), "a buffer has a negative size")
        return start

    def _check_steps(self, kernels: Kernels, end: int) -> None:
        links = _columns("struct link", self.links)
        bases = len(self.functions) + len(self.constants) + self.array_count + self.buffer_count
        _require_below(links["base"], bases, "a pointer")
        _require_below(links["position"], end, "the place of a pointer")
        _require((np.diff(links["position"]) > 0).all(), "its pointers are out of order")
        base_at = dict(zip(links["position"].tolist(), links["base"].tolist()))
        places = {name: place for place, name in enumerate(self.functions)}
        word, header = self.words.itemsize, ffi.sizeof("struct step")
        kernel_at, length_at = (ffi.offsetof("struct step", name) // word for name in ("kernel", "length"))
        used = {label.kernel for label in self.labels}
        _require(all(name in places and kernels[name].arguments for name in used), "a step has no kernel")
        least = {name: (header + ffi.sizeof(kernels.struct_of(name))) // word for name in used}
        start = 0
        for label in self.labels:
            _require(start + least[label.kernel] <= end, "a step is cut short")
            _require(base_at.get(start + kernel_at) == places[label.kernel], "a step has another kernel")
            length = int(self.words[start + length_at])
            _require(length >= least[label.kernel], "a step is cut short")
            start += length
        _require(start == end, "its steps do not fill it")

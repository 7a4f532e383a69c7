"""Device memory for the tensors of a plan. Every tensor starts a buffer of its own."""

from __future__ import annotations

import math
import weakref
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ferrule.plugin import DeviceError, Value
from ferrule_opencl.compiler.codegen.access import IMAGE_WIDTH
from ferrule_opencl.compiler.codegen.kernel import Kernel, Tensor
from ferrule_opencl.compiler.codegen.sizes import Sizes, ceil_div, ceil_power_of_two
from ferrule_opencl.compiler.schedules import Schedule
from ferrule_opencl.compiler.steps import Storage
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.context import Buffer, Context, Image


class _Form(Enum):
    """Only tensors of one form can take turns in the same memory."""

    BUFFER = auto()
    FLOAT_IMAGE = auto()
    HALF_IMAGE = auto()

    @staticmethod
    def of(tensor: Tensor, storage: Storage) -> _Form:
        if tensor.value not in storage.images:
            return _Form.BUFFER
        return _Form.HALF_IMAGE if tensor.half else _Form.FLOAT_IMAGE


@dataclass
class _Use:
    """A tensor's size, and the numbers of the first and the last kernel that need it."""

    nbytes: int
    first: int
    last: int


@dataclass(eq=False)
class _Slot:
    """A buffer that tensors take turns in."""

    nbytes: int
    #: The number of the last kernel that uses its latest tensor.
    busy_until: int


class Memory:
    """Constants are uploaded once for all plans. Scratch buffers are shared by plans, which never run at once."""

    def __init__(self, context: Context, target: Target, spare_room: bool) -> None:
        self._context, self._target = context, target
        self._spare_room = spare_room
        self._constants: weakref.WeakKeyDictionary[Value, dict[Hashable, Buffer]] = weakref.WeakKeyDictionary()
        self._scratch: dict[_Form, weakref.WeakSet[Buffer]] = defaultdict(weakref.WeakSet)

    def place(self, schedule: Schedule, sizes: Sizes) -> dict[Tensor, Buffer]:
        """A buffer for every tensor of a plan, except the flags of its indices."""
        graph, placed = schedule.graph, {}
        uses = {Tensor(value): _Use(_nbytes(Tensor(value), sizes), -1, -1) for value in graph.inputs}
        for number, kernel in enumerate(schedule.kernels):
            for tensor in kernel.tensors:
                if tensor.value.data is not None:
                    placed[tensor] = self.constant(tensor, kernel)
                elif tensor in uses:
                    uses[tensor].last = number
                elif tensor.value is not schedule.storage.flags:
                    uses[tensor] = _Use(_nbytes(tensor, sizes), number, number)
                    self._check_size(uses[tensor].nbytes, kernel)
        for value in graph.outputs:
            uses[Tensor(value)].last = len(schedule.kernels)
        by_form: dict[_Form, dict[Tensor, _Use]] = defaultdict(dict)
        for tensor, use in uses.items():
            by_form[_Form.of(tensor, schedule.storage)][tensor] = use
        for form, alike in by_form.items():
            slots = _share_slots(alike)
            # With room to spare, the next larger input finds its buffers already there.
            buffers = self._buffers_for(set(slots.values()), form, round_up=bool(graph.free) and self._spare_room)
            placed |= {tensor: buffers[slot] for tensor, slot in slots.items()}
        return placed

    def constant(self, tensor: Tensor, kernel: Kernel) -> Buffer:
        forms = self._constants.setdefault(tensor.value, {})
        form = (tensor.half, tensor.packing)
        if form not in forms:
            data = tensor.value.data
            assert data is not None
            if tensor.half:
                data = _as_halves(data, kernel)
            if tensor.packing:
                data = tensor.packing[0](data, *tensor.packing[1])
            self._check_size(data.nbytes, kernel)
            flags = cl.MEM_READ_WRITE if tensor in kernel.written else cl.MEM_READ_ONLY
            forms[form] = self._context.filled_buffer(data, flags)
        return forms[form]

    def _check_size(self, nbytes: int, kernel: Kernel) -> None:
        if nbytes > self._target.max_allocation:
            raise DeviceError(
                f"A tensor of node {kernel.step.node.name!r} takes {nbytes:,} bytes, and the largest allocation on "
                f"{self._target.name} is {self._target.max_allocation:,}. Use smaller inputs or another backend."
            )

    def _buffers_for(self, slots: set[_Slot], form: _Form, round_up: bool) -> dict[_Slot, Buffer]:
        unused = sorted(self._scratch[form], key=lambda buffer: buffer.nbytes)
        buffers = {}
        for slot in sorted(slots, key=lambda slot: -slot.nbytes):
            if found := next((buffer for buffer in unused if buffer.nbytes >= slot.nbytes), None):
                unused.remove(found)
            else:
                roomy = min(ceil_power_of_two(slot.nbytes), self._target.max_allocation)
                found = self._allocate(max(roomy, slot.nbytes) if round_up else slot.nbytes, form)
                self._scratch[form].add(found)
            buffers[slot] = found
        return buffers

    def _allocate(self, nbytes: int, form: _Form) -> Buffer:
        if form is _Form.BUFFER:
            return Buffer(self._context, nbytes)
        half = form is _Form.HALF_IMAGE
        rows = ceil_div(nbytes, IMAGE_WIDTH * (8 if half else 16))
        return Image(self._context, IMAGE_WIDTH, min(rows, self._target.image_rows), half)


def _nbytes(tensor: Tensor, sizes: Sizes) -> int:
    return math.prod(sizes.shape(tensor.value.shape)) * tensor.stored_dtype.itemsize


def _as_halves(weights: np.ndarray, kernel: Kernel) -> np.ndarray:
    try:
        with np.errstate(over="raise", under="ignore"):
            return weights.astype(np.float16)
    except FloatingPointError:
        name = kernel.step.node.name
        raise DeviceError(f'The weights of node {name!r} are too large for fp16. Use precision="fp32".') from None


def _share_slots(uses: dict[Tensor, _Use]) -> dict[Tensor, _Slot]:
    """Give each tensor the free slot that fits it best. The uses are in order of their first kernel."""
    slots: list[_Slot] = []
    chosen = {}
    for tensor, use in uses.items():
        nbytes = use.nbytes
        idle = (slot for slot in slots if slot.busy_until < use.first)
        slot = min(idle, key=lambda slot: (slot.nbytes < nbytes, abs(slot.nbytes - nbytes)), default=None)
        if slot is None:
            slot = _Slot(0, 0)
            slots.append(slot)
        slot.nbytes, slot.busy_until = max(slot.nbytes, nbytes), use.last
        chosen[tensor] = slot
    return chosen

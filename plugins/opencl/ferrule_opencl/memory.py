"""Device memory for the tensors of a plan. Every tensor starts a buffer of its own."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.plugin import DeviceError, Value
from ferrule_opencl import cl
from ferrule_opencl.codegen.access import IMAGE_WIDTH
from ferrule_opencl.codegen.kernel import Kernel, Tensor
from ferrule_opencl.context import Buffer, Context, Image
from ferrule_opencl.target import Target, floor_power_of_two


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
        #: Buffers under None, and images by whether they hold halves.
        self._scratch: dict[bool | None, weakref.WeakSet[Buffer]] = defaultdict(weakref.WeakSet)

    def place(
        self, kernels: Sequence[Kernel], inputs: Iterable[Tensor], outputs: Iterable[Tensor], free: bool
    ) -> dict[Tensor, Buffer]:
        """A buffer for every tensor of a plan. `free` says whether plans for other sizes may follow."""
        spans = {tensor: [-1, -1] for tensor in inputs}
        placed = {}
        for number, kernel in enumerate(kernels):
            for tensor in kernel.tensors:
                if tensor.value.data is not None:
                    placed[tensor] = self.constant(tensor, kernel)
                elif tensor.value is not kernel.step.storage.flags:
                    self._check_size(tensor.nbytes, kernel)
                    spans.setdefault(tensor, [number, number])[1] = number
        for tensor in outputs:
            spans[tensor][1] = len(kernels)
        for half in (False, True):
            images = {tensor for kernel in kernels for tensor in kernel.images if tensor.half == half}
            slots = _share_slots({tensor: spans.pop(tensor) for tensor in list(spans) if tensor in images})
            buffers = self._buffers_for(set(slots.values()), free and self._spare_room, half)
            placed |= {tensor: buffers[slot] for tensor, slot in slots.items()}
        slots = _share_slots(spans)
        buffers = self._buffers_for(set(slots.values()), free and self._spare_room)
        return placed | {tensor: buffers[slot] for tensor, slot in slots.items()}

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

    def _buffers_for(self, slots: set[_Slot], round_up: bool, half_image: bool | None = None) -> dict[_Slot, Buffer]:
        unused = sorted(self._scratch[half_image], key=lambda buffer: buffer.nbytes)
        buffers = {}
        for slot in sorted(slots, key=lambda slot: -slot.nbytes):
            if found := next((buffer for buffer in unused if buffer.nbytes >= slot.nbytes), None):
                unused.remove(found)
            else:
                # With room to spare, the next larger input finds its buffers already there.
                roomy = min(floor_power_of_two(2 * slot.nbytes - 1), self._target.max_allocation)
                found = self._allocate(max(roomy, slot.nbytes) if round_up else slot.nbytes, half_image)
                self._scratch[half_image].add(found)
            buffers[slot] = found
        return buffers

    def _allocate(self, nbytes: int, half_image: bool | None) -> Buffer:
        if half_image is None:
            return Buffer(self._context, nbytes)
        rows = -(-nbytes // (IMAGE_WIDTH * (8 if half_image else 16)))
        return Image(self._context, IMAGE_WIDTH, min(rows, self._target.image_rows), half_image)


def _as_halves(weights: np.ndarray, kernel: Kernel) -> np.ndarray:
    try:
        with np.errstate(over="raise", under="ignore"):
            return weights.astype(np.float16)
    except FloatingPointError:
        name = kernel.step.node.name
        raise DeviceError(f'The weights of node {name!r} are too large for fp16. Use precision="fp32".') from None


def _share_slots(spans: dict[Tensor, list[int]]) -> dict[Tensor, _Slot]:
    """Give each tensor the free slot that fits it best. The spans are in order of their first kernel."""
    slots: list[_Slot] = []
    chosen = {}
    for tensor, (first, last) in spans.items():
        nbytes = tensor.nbytes
        idle = (slot for slot in slots if slot.busy_until < first)
        slot = min(idle, key=lambda slot: (slot.nbytes < nbytes, abs(slot.nbytes - nbytes)), default=None)
        if slot is None:
            slot = _Slot(0, 0)
            slots.append(slot)
        slot.nbytes, slot.busy_until = max(slot.nbytes, nbytes), last
        chosen[tensor] = slot
    return chosen

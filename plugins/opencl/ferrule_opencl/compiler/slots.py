"""Which tensors take turns in the same memory. Every tensor starts a buffer, so that its vectors are aligned."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from ferrule.plugin import hint
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor


class Form(Enum):
    """Only tensors of one form can take turns."""

    BUFFER = auto()
    FLOAT_IMAGE = auto()
    HALF_IMAGE = auto()
    #: A buffer for a cache that came from the host.
    CACHE = auto()
    #: A buffer in which a piece of a batch arrives.
    ARRIVAL = auto()


@dataclass
class Lifetime:
    """The numbers of the first and the last kernel that need a tensor."""

    form: Form
    first: int
    last: int

    @property
    def bits(self) -> int:
        """One for each of those kernels. An input lives from -1."""
        return (1 << (self.last + 2)) - (1 << (self.first + 1))


@dataclass(eq=False)
class SharedSlot:
    form: Form
    tensors: list[DeviceTensor] = field(default_factory=list)
    #: A bit for each kernel that needs one of them.
    busy: int = 0


def share_slots(lifetimes: Mapping[DeviceTensor, Lifetime]) -> list[SharedSlot]:
    """From the largest tensor down, at the sizes at hand, give each the smallest slot that is idle while it lives.

    So no slot has to grow, and the largest is first, which lets the slots of different graphs take the same buffers.
    """
    slots: list[SharedSlot] = []
    for tensor in sorted(lifetimes, key=lambda tensor: -hint(tensor.nbytes)):
        lifetime = lifetimes[tensor]
        idle = (slot for slot in reversed(slots) if slot.form is lifetime.form and not slot.busy & lifetime.bits)
        slot = next(idle, None)
        if slot is None:
            slot = SharedSlot(lifetime.form)
            slots.append(slot)
        slot.tensors.append(tensor)
        slot.busy |= lifetime.bits
    return slots

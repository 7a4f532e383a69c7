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


@dataclass
class Lifetime:
    """The numbers of the first and the last kernel that need a tensor."""

    form: Form
    first: int
    last: int


@dataclass(eq=False)
class SharedSlot:
    form: Form
    tensors: list[DeviceTensor] = field(default_factory=list)
    #: At the sizes at hand, by which the tensors are matched up.
    typical_bytes: int = 0
    #: The number of the last kernel that uses its latest tensor.
    busy_until: int = 0


def share_slots(lifetimes: Mapping[DeviceTensor, Lifetime]) -> list[SharedSlot]:
    """Give each tensor the idle slot that fits it best. They come in order of their first kernel.

    The largest slot is first, so that the slots of different graphs can take the same buffers.
    """
    slots: list[SharedSlot] = []
    for tensor, lifetime in lifetimes.items():
        nbytes = hint(tensor.nbytes)
        idle = [slot for slot in slots if slot.form is lifetime.form and slot.busy_until < lifetime.first]
        if idle:
            slot = min(idle, key=lambda slot: (slot.typical_bytes < nbytes, abs(slot.typical_bytes - nbytes)))
        else:
            slot = SharedSlot(lifetime.form)
            slots.append(slot)
        slot.tensors.append(tensor)
        slot.typical_bytes = max(slot.typical_bytes, nbytes)
        slot.busy_until = lifetime.last
    return sorted(slots, key=lambda slot: -slot.typical_bytes)

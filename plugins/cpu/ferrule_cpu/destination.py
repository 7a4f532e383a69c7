"""Where the rows of a float32 tensor lie."""

from __future__ import annotations

from typing import NamedTuple

from ferrule.plugin import Value, same
from ferrule_cpu.sizes import Length


class Destination(NamedTuple):
    """Rows of a tensor's last axis, `pitch` floats apart, from `offset` floats into `buffer`."""

    buffer: Value
    offset: Length
    pitch: Length

    @classmethod
    def of(cls, value: Value) -> Destination:
        """A buffer of its own, with no gaps."""
        return cls(value, 0, value.shape[-1] if value.shape else 1)

    def at(self, floats: Length) -> tuple[Value, Length]:
        """A pointer this far into the tensor."""
        return self.buffer, 4 * (self.offset + floats)

    def moved(self, columns: Length) -> Destination:
        return self._replace(offset=self.offset + columns)

    def is_same(self, other: Destination) -> bool:
        return self.buffer is other.buffer and same(self.offset, other.offset)

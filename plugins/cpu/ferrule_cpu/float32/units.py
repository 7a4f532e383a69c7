"""What fusion hands to the float32 lowerings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ferrule.plugin import Node, Value

FLOAT32 = np.dtype(np.float32)


def all_float32(node: Node) -> bool:
    return all(value.dtype == FLOAT32 for value in (*node.inputs, *node.outputs))


class Unit(NamedTuple):
    """A node, the `map`s that follow it one after another, and any view that it reads through."""

    node: Node
    maps: Sequence[Node] = ()
    view: Node | None = None

    @property
    def output(self) -> Value:
        return (self.maps[-1] if self.maps else self.node).outputs[0]

    @property
    def nodes(self) -> list[Node]:
        return [node for node in (self.view, self.node, *self.maps) if node]

    @property
    def names(self) -> tuple[str, ...]:
        if not self.maps and not self.view:
            return (self.node.name,)
        return tuple(dict.fromkeys(node.name for node in self.nodes))

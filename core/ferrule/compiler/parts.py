"""What a partition is made of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Protocol

from ferrule.graph.ir import Graph
from ferrule.graph.symbolic import is_symbolic
from ferrule.plugin.contract import Device
from ferrule.records import Placement
from ferrule.settings import Settings

HOST = "host"


class Candidates(Protocol):
    """The devices that may be given nodes."""

    settings: Settings
    #: Those that are open so far, by their backend's name.
    opened: dict[str, Device]
    #: The backend that computes in this process's own memory, so that nothing is transferred to reach it.
    home: str

    def in_order(self) -> Iterator[tuple[str, Device]]:
        """In order of preference. Each is opened only when it is reached."""


class Refusal(NamedTuple):
    """A node that a backend accepted, and then could not compile. `of_parts` if it had been expanded already."""

    reason: str
    of_parts: bool


@dataclass(eq=False, repr=False)
class Part:
    """Nodes that run together. `origins` has, for each node from an expansion, the id of the composite."""

    backend: str
    graph: Graph
    records: list[Placement]
    origins: dict[int, int] = field(default_factory=dict)

    @cached_property
    def input_ids(self) -> list[int]:
        return [value.id for value in self.graph.inputs]

    @cached_property
    def output_ids(self) -> list[int]:
        return [value.id for value in self.graph.outputs]

    @cached_property
    def is_symbolic(self) -> bool:
        graph = self.graph
        shapes = (value.shape for value in (*graph.inputs, *graph.producers))
        return any(map(is_symbolic, chain(shapes, (node.attrs for node in graph.nodes))))


def list_nodes(records: Sequence[Placement], most: int) -> str:
    lines = [f"  {record.node!r} ({record.op}): {record.reason}" for record in records[:most]]
    if len(records) > most:
        lines.append(f"  and {len(records) - most} more")
    return "\n".join(lines)

"""Gives each node to the first backend that accepts it, and groups the nodes into as few parts as it can."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import chain

from ferrule.compiler.parts import HOST, Candidates, Part, Refusal, list_nodes
from ferrule.compiler.ready import ReadyNodes
from ferrule.compiler.template import Template
from ferrule.errors import UnsupportedOperator
from ferrule.graph.derived import Derived
from ferrule.graph.ir import Graph, Node, Value, needed_nodes
from ferrule.graph.narrow import with_wide_constants
from ferrule.graph.symbolic import Sizes, Symbols
from ferrule.kinds import KINDS
from ferrule.kinds.attributes import ViewAttrs
from ferrule.ops.builder import Builder, expand
from ferrule.plugin.contract import Device
from ferrule.records import Placement
from ferrule.settings import Limits

_LIGHT_KINDS = frozenset({"map", "view", "concat", "pad"})
_LARGEST_ISLAND = 4


def _with_reason_of_part(reason: str, part: Node, part_reason: str) -> str:
    """A composite is only lost when a part is declined too, so that part is what a backend's author must add."""
    if part_reason == reason:
        return reason
    return f"{reason}, and for its part {part.attrs.get('op', part.kind)}: {part_reason}"


def _runs_on_host(node: Node, empty: Container[Value]) -> bool:
    """Backends never see strings, sequences or empty tensors."""
    return node.kind == HOST or any(
        value.dtype.hasobject or value in empty or (value.data is not None and not value.data.size)
        for value in (*node.inputs, *node.outputs)
    )


def _parts_of(composite: Node, limits: Limits, derived: dict[Value, Derived]) -> list[Node]:
    """The expansion of a composite, which writes the composite's own outputs. It adds to `derived` what it reads."""
    with Builder(limits) as builder, builder.named(composite.name, composite.kind):
        results = expand(composite.kind, composite.inputs, composite.attrs)
    derived.update(builder.derived)
    nodes = needed_nodes(builder.nodes, results)
    renamed = {}
    for result, output in zip(results, composite.outputs):
        if result in builder.producers and result not in renamed:
            renamed[result] = output
        else:
            nodes.append(
                Node("view", (result,), (output,), ViewAttrs(op="reshape", shape=output.shape), composite.name)
            )
    for node in nodes:
        node.inputs = tuple(renamed.get(value, value) for value in node.inputs)
        node.outputs = tuple(renamed.get(value, value) for value in node.outputs)
        node.exact = composite.exact
    return nodes


class Partitioner:
    def __init__(
        self,
        graph: Graph,
        symbols: Symbols,
        devices: Candidates,
        refusals: Mapping[tuple[str, int], Refusal],
        empty: Container[Value] = (),
    ) -> None:
        self._graph = graph
        self._symbols = symbols
        self._devices = devices
        self._refusals = refusals
        self._pieces = {node: [node] for node in graph.nodes}  # what runs in each node's place
        self._backends = {node: HOST for node in graph.nodes if _runs_on_host(node, empty)}
        self._reasons: dict[Node, list[str]] = defaultdict(list)
        #: The tensors that expansions derive from sizes, with those of expansions that were declined.
        self.derived: dict[Value, Derived] = {}

    def parts(self) -> list[Part]:
        self._assign()
        groups = self._schedule()
        if len(groups) > 1 and self._devices.settings.fallback and self._fold_islands(groups):
            groups = self._schedule()
        whole = self._expanded(self._pieces)
        return [self._part(whole, group) for group in groups]

    def _assign(self) -> None:
        offers = self._devices.in_order()
        while waiting := [node for node in self._graph.nodes if node not in self._backends]:
            name, device = next(offers, ("", None))
            if device is None:
                records = [Placement(node.name, node.kind, "", "", self._reason(node)) for node in waiting]
                raise UnsupportedOperator(
                    f"No chosen backend runs these nodes:\n{list_nodes(records, 50)}\n"
                    "Pass fallback=True, or add a backend that runs them."
                )
            accepted, declined = self._offer(name, device, waiting)
            self._accept(name, accepted)
            for node, reason in declined.items():
                self._reasons[node].append(f"{name}: {reason}")
                if KINDS[node.kind].suits_host:
                    self._backends[node] = HOST

    def _accept(self, name: str, accepted: dict[Node, list[Node]]) -> None:
        self._pieces.update(accepted)
        self._backends.update(dict.fromkeys(accepted, name))

    def _offer(
        self, name: str, device: Device, nodes: Sequence[Node]
    ) -> tuple[dict[Node, list[Node]], dict[Node, str]]:
        """The nodes that a device takes, each whole or as all of its parts, and why it declines the others."""
        offered = {node: [with_wide_constants(node, device.takes_narrow_constants)] for node in nodes}
        declined: dict[Node, str] = {}
        first_reasons: dict[Node, str] = {}
        refused = {node.id: found for node in nodes if (found := self._refusals.get((name, node.id)))}
        limits, settled = self._devices.settings.limits, False
        while offered and not settled:
            settled = True
            graph = self._expanded({**self._pieces, **offered}).part([*chain.from_iterable(offered.values())])
            if self._symbols.atoms and not device.takes_sizes:
                graph = Template(graph).at(Sizes(self._symbols, self._symbols.hints))
            answers = {**device.declines(graph)}
            answers.update((node_id, refusal.reason) for node_id, refusal in refused.items())
            for node, pieces in list(offered.items()):
                unwanted = [piece for piece in pieces if piece.id in answers]
                if not unwanted:
                    continue
                reason = first_reasons.setdefault(node, answers[unwanted[0].id])
                indivisible = [piece for piece in unwanted if not KINDS[piece.kind].expansion(piece.attrs)]
                if not indivisible and not (node.id in refused and refused[node.id].of_parts):
                    replacements = (
                        _parts_of(piece, limits, self.derived) if piece.id in answers else [piece] for piece in pieces
                    )
                    offered[node] = [*chain.from_iterable(replacements)]
                    settled = False
                else:
                    culprit = (indivisible or unwanted)[0]
                    declined[node] = _with_reason_of_part(reason, culprit, answers[culprit.id])
                    del offered[node]
        return offered, declined

    def _expanded(self, pieces: Mapping[Node, list[Node]]) -> Graph:
        graph = self._graph
        return Graph([piece for node in graph.nodes for piece in pieces[node]], graph.inputs, graph.outputs)

    def _schedule(self) -> list[list[Node]]:
        """Stay on one backend for as long as it has a node that is ready."""
        graph = self._graph
        if len(set(self._backends.values())) == 1:
            return [list(graph.nodes)]
        ready, groups = ReadyNodes(graph, self._backends), []
        while queue := ready.earliest():
            group = []
            while queue:
                group.append(ready.take(queue))
            groups.append(group)
        return groups

    def _fold_islands(self, groups: list[list[Node]]) -> bool:
        """A few light nodes between two parts at home cost more to send away and fetch than to run there.

        So do views that only lead to such a part, or follow one.
        """
        home = self._devices.home
        names = [self._backends[group[0]] for group in groups]
        folded = False
        for position, (own, group) in enumerate(zip(names, groups)):
            neighbours = names[:position][-1:] + names[position + 1 :][:1]
            is_between = neighbours == [home, home] and all(node.kind in _LIGHT_KINDS for node in group)
            only_moves = {*neighbours} - {HOST} == {home} and all(node.kind == "view" for node in group)
            if own in (HOST, home) or len(group) > _LARGEST_ISLAND or not (is_between or only_moves):
                continue
            accepted, declined = self._offer(home, self._devices.opened[home], group)
            if not declined:
                self._accept(home, accepted)
                for node in group:
                    self._reasons[node].append(f"{own}: too little work to be worth the transfers around it")
                folded = True
        return folded

    def _reason(self, node: Node) -> str | None:
        return "; ".join(self._reasons[node]) or None

    def _part(self, whole: Graph, group: list[Node]) -> Part:
        name = self._backends[group[0]]
        device = self._devices.opened.get(name)
        records = []
        for node in group:
            pieces = self._pieces[node]
            main = next((piece for piece in pieces if piece.kind not in _LIGHT_KINDS), pieces[-1])
            precision = device.precision(main) if device else "fp32"
            records.append(Placement(node.name, node.kind, name, precision, self._reason(node)))
        origins = {piece.id: node.id for node in group for piece in self._pieces[node] if piece.id != node.id}
        graph = whole.part([piece for node in group for piece in self._pieces[node]])
        return Part(name, graph, records, origins)

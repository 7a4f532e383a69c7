"""A segment of a trace, compiled for ranges of sizes and bound to one set of them."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ferrule.compiler.parts import HOST, Part, Refusal
from ferrule.compiler.segments import Emptiness, Segment
from ferrule.compiler.template import Template
from ferrule.compiler.trace import Arrays, Numbers
from ferrule.compiler.variant import Variant
from ferrule.errors import DeviceError
from ferrule.garbage import collecting_rarely
from ferrule.graph.ir import Graph
from ferrule.graph.mapped import drop_pages
from ferrule.graph.symbolic import Sizes
from ferrule.plugin.contract import Declined, Program, ProgramRange
from ferrule.records import Placement
from ferrule.runtime.steps import HostStep, ProgramStep
from ferrule.runtime.workbench import Workbench

Refusals = dict[tuple[str, int], Refusal]

_MOST_VARIANTS = {"low": 8, "normal": 32, "high": 128}

_nbytes = attrgetter("nbytes")


class Plan:
    """The steps that run a segment at one set of sizes. It never changes, so threads share it."""

    def __init__(self, source: CompiledVariant) -> None:
        self.source = source  # which keeps its ranges open
        self.steps: list[HostStep | ProgramStep] = []
        #: The tensors that follow from the sizes alone.
        self.derived: Arrays = {}
        #: Values whose arrays are new in each run, and so can be handed to the caller.
        self.fresh: set[int] = set()
        #: Of the programs that were made for these sizes alone.
        self.program_bytes = 0

    @property
    def nbytes(self) -> int:
        return sum(map(_nbytes, self.derived.values()), self.program_bytes)


class _Refused(Exception):
    def __init__(self, refusals: Refusals) -> None:
        self.refusals = refusals


class CompiledVariant:
    """Each part is compiled once, unless its sizes vary and its device takes none as arguments."""

    def __init__(self, variant: Variant, workbench: Workbench, saved: dict[Part, Any] | None = None) -> None:
        self._saved = saved or {}
        self.variant = variant
        self._workbench = workbench
        self._to_close = workbench.closed_after(self)
        self._hints = tuple(variant.symbols.hints)
        #: A program for each part of fixed sizes, and a range for each other.
        self.compiled: dict[Part, Any] = {}
        self._templates: dict[Part, Template] = {}

    def bind(self, numbers: Numbers) -> Plan | None:
        """None if these values of the variant's symbols need another variant."""
        sizes = self.variant.sizes_at(numbers)
        if sizes is None:
            return None
        plan = Plan(self)
        to_close = self._workbench.closed_after(plan)
        for part in self.variant.parts:
            if part.backend == HOST:
                plan.steps += [HostStep(node, sizes) for node in part.graph.nodes]
                continue
            try:
                program = self._program(part, numbers, sizes)
            except Declined as declined:
                raise _Refused(_refusals(part, declined)) from None
            if program is None:
                return None
            if part.is_symbolic:
                to_close.append(program)
                plan.program_bytes += program.memory_bytes
            step = ProgramStep(part, program, sizes, self._workbench)
            plan.steps.append(step)
            plan.fresh.update(step.output_ids)
        for value in self.variant.empty:
            plan.derived[value.id] = np.empty(sizes.of(value.shape), value.dtype)
        for value, made in self.variant.derived.items():
            plan.derived[value.id] = made.compute(value, sizes)
        return plan

    def save(self) -> dict[Part, Any]:
        saved = {part: compiled.save() for part, compiled in self.compiled.items() if self._is_saved_by(part)}
        return {**self._saved, **{part: item for part, item in saved.items() if item is not None}}

    def restore_all(self) -> None:
        for part in list(self._saved):
            self._compiled(part)

    def _is_saved_by(self, part: Part) -> bool:
        return self._workbench.devices.device(part.backend).saved_format is not None

    def _compiled(self, part: Part) -> Any:
        if part in self.compiled:
            return self.compiled[part]
        device = self._workbench.devices.device(part.backend)
        compiled: Program | ProgramRange | None = None
        if part in self._saved:
            with suppress(DeviceError):  # the cache then only costs time
                compiled = device.restore(self._saved.pop(part))
        if compiled is None:
            graph, symbols = part.graph, self.variant.symbols
            with collecting_rarely():
                compiled = device.compile_range(graph, symbols) if part.is_symbolic else device.compile(graph)
            if self._is_saved_by(part):
                self._workbench.changed_at = time.monotonic()
            _drop_constants_pages(graph)
        self._to_close.append(compiled)
        self.compiled[part] = compiled
        return compiled

    def _program(self, part: Part, numbers: Numbers, sizes: Sizes) -> Program | None:
        device = self._workbench.devices.device(part.backend)
        if not part.is_symbolic:
            return self._compiled(part)
        if device.takes_sizes:
            return self._compiled(part).bind(numbers)
        if part not in self._templates:
            self._templates[part] = Template(part.graph)
        graph = self._templates[part].at(sizes)
        return None if numbers != self._hints and device.declines(graph) else device.compile(graph)


def _drop_constants_pages(graph: Graph) -> None:
    for node in graph.nodes:
        for value in node.inputs:
            drop_pages(value.data)


def _refusals(part: Part, declined: Declined) -> Refusals:
    ids = {node.id for node in part.graph.nodes}.intersection(declined.nodes)
    if not ids:
        raise DeviceError(f"Backend {part.backend!r} could not compile, and named no node: {declined.reason}")
    return {(part.backend, part.origins.get(i, i)): Refusal(declined.reason, i in part.origins) for i in ids}


class SavedPlanner(NamedTuple):
    records: list[Placement]
    fallen: set[int] | None
    variants: list[tuple[Emptiness, Variant, dict[Part, Any]]]


class SegmentPlanner:
    """Makes the plans of one segment, from the few variants that it keeps."""

    def __init__(self, segment: Segment, workbench: Workbench, saved: SavedPlanner | None = None) -> None:
        """The first variant, for the sizes that were traced, is partitioned now and compiled when it is needed."""
        self.segment = segment
        self.key_of = segment.key_of
        self._workbench = workbench
        self._settings = workbench.devices.settings
        self._variants: dict[Emptiness, list[CompiledVariant]] = defaultdict(list)
        if saved is not None:
            self.records, self._fallen = saved.records, saved.fallen
            for emptiness, variant, programs in saved.variants:
                self._variants[emptiness].append(CompiledVariant(variant, workbench, programs))
            return
        hints = segment.symbols.hints
        emptiness = segment.measure(hints, self._settings.limits.tensor_bytes)
        with workbench.calling:
            compiled = self._new_variant(hints, emptiness, {})
        self._variants[emptiness].append(compiled)
        self.records = compiled.variant.records
        self._fallen = None if True in emptiness else self._fallen_in(compiled)

    def plan(self, numbers: Numbers) -> Plan:
        """`numbers` are the trace's free sizes, as far as they are known."""
        segment = self.segment
        emptiness = segment.measure(numbers, self._settings.limits.tensor_bytes)
        with self._workbench.calling:
            plan = self._bind(numbers, emptiness)
        if segment.derived:
            sizes = Sizes(segment.symbols, numbers)
            plan.derived.update((value.id, made.compute(value, sizes)) for value, made in segment.derived.items())
        return plan

    def save(self) -> SavedPlanner:
        kept = [(emptiness, compiled) for emptiness, alike in self._variants.items() for compiled in alike]
        variants = [(emptiness, compiled.variant, compiled.save()) for emptiness, compiled in kept]
        return SavedPlanner(self.records, self._fallen, variants)

    def restore_all(self) -> None:
        """So that what is compiled next finds the weights that the saved programs have packed."""
        for alike in self._variants.values():
            for compiled in alike:
                compiled.restore_all()

    def _bind(self, numbers: Numbers, emptiness: Emptiness) -> Plan:
        own = tuple([numbers[place] for place in self.segment.node_places])
        kept = self._variants[emptiness]
        refusals: Refusals = {}
        try:
            for position, compiled in enumerate(kept):
                if plan := compiled.bind(own):
                    kept.insert(0, kept.pop(position))
                    return plan
        except _Refused as refused:
            refusals = refused.refusals
        while True:
            compiled = self._new_variant(numbers, emptiness, refusals)
            self._workbench.devices.warn_of_fallback(compiled.variant.records)
            try:
                plan = compiled.bind(own)
            except _Refused as refused:
                refusals.update(refused.refusals)
                continue
            if plan is None:
                raise DeviceError("A backend's `bind` refused the very sizes that its range was compiled with")
            if not refusals:
                self._keep(compiled, emptiness)
            return plan

    def _new_variant(self, numbers: Sequence[int], emptiness: Emptiness, refusals: Refusals) -> CompiledVariant:
        variant = Variant(self.segment, numbers, self._workbench.devices, refusals, True in emptiness)
        return CompiledVariant(variant, self._workbench)

    def _fallen_in(self, compiled: CompiledVariant) -> set[int]:
        return compiled.variant.placed_outside(self._workbench.devices.preferred[0])

    def _keep(self, compiled: CompiledVariant, emptiness: Emptiness) -> None:
        """Not one that a backend declined more of than usual: at other sizes it may take those nodes again."""
        fallen = self._fallen_in(compiled)
        if self._fallen is None and True not in emptiness:
            self._fallen = fallen
        if self._fallen is not None and not fallen <= self._fallen:
            return
        most = _MOST_VARIANTS[self._settings.memory]
        kept = self._variants[emptiness] = [compiled, *self._variants.pop(emptiness)]
        del kept[most:]
        if len(self._variants) > most:
            del self._variants[next(iter(self._variants))]

"""What the compiler hands to the runtime: plain data, with neither the graph nor a symbol in it.

A `SizePlace` is a place in the numbers that a schedule's tape computes for each size. A `BufferPlace` is a place in
its slots, constants, tables, caches, flags, counters, inputs and outputs, taken one after another. An input or an
output has a slot too, but a place of its own lets a run put the caller's buffer there.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ferrule.plugin import Graph, Node, Symbols, Tape, Value, hint, larger
from ferrule_opencl.compiler.batches import BatchPieces, FreeBatch
from ferrule_opencl.compiler.chains import COUNTERS
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel, KernelCode, Packing
from ferrule_opencl.compiler.codegen.sizes import is_number
from ferrule_opencl.compiler.kernels.resize import ResizedAxis, ResizeTable, TableContents
from ferrule_opencl.compiler.rewrites import sources_of
from ferrule_opencl.compiler.slots import Form, Lifetime, share_slots
from ferrule_opencl.compiler.steps import Storage, indexed_size

SizePlace = int
BufferPlace = int


class KernelCall(NamedTuple):
    """One launch. Each argument is given with its position."""

    code: KernelCode
    group_size: int
    groups: SizePlace
    buffers: list[tuple[int, BufferPlace]]
    sizes: list[tuple[int, SizePlace]]
    scalars: list[tuple[int, bytes]]
    #: For a profile.
    kind: str
    nodes: tuple[str, ...]


class ScratchSlot(NamedTuple):
    """A lane has one buffer for each `name`, which the slots of all its graphs share."""

    name: tuple[Form, int]
    nbytes: SizePlace
    #: For messages: the node that writes its largest tensor.
    node: str


class StoredConstant(NamedTuple):
    """The graph's `sources` side by side, converted to `dtype` and then packed."""

    sources: tuple[Value, ...]
    dtype: np.dtype
    packing: Packing | None
    node: str


class SizedTable(NamedTuple):
    """A table of a `resize`. The sizes of its `axis` are places."""

    axis: ResizedAxis
    contents: TableContents
    dtype: np.dtype


class Edge(NamedTuple):
    """An input or an output, with its position among those of the graph."""

    position: int
    dtype: np.dtype
    shape: tuple[SizePlace, ...]
    buffer: BufferPlace
    #: Where it lies unless it is the caller's own. A cache has none.
    slot: BufferPlace = -1


class CacheEdges(NamedTuple):
    """An input and an output that are one buffer, which the caller may hold."""

    input: Edge
    output_position: int


class CheckedIndex(NamedTuple):
    """A node that sets its flag when an index is out of range."""

    node: str
    size: SizePlace


@dataclass(frozen=True, eq=False)
class KernelSchedule:
    #: See `Level`.
    most_load: float
    tape: Tape
    #: One or a few for each step.
    separate: list[KernelCall]
    #: What a run launches: the same calls, or chains of them.
    launched: list[KernelCall]
    slots: list[ScratchSlot]
    constants: list[StoredConstant]
    tables: list[SizedTable]
    #: Without the caches.
    inputs: list[Edge]
    outputs: list[Edge]
    caches: list[CacheEdges]
    checked: list[CheckedIndex]
    is_chained: bool

    @property
    def first_table(self) -> BufferPlace:
        return len(self.slots) + len(self.constants)

    @property
    def flags_place(self) -> BufferPlace:
        """The counters follow it."""
        return self.first_table + len(self.tables) + len(self.caches)


class ScheduleSet(NamedTuple):
    """A schedule for each level. `gate` tests the guards of the whole range, and gives the load."""

    gate: Tape
    schedules: list[KernelSchedule]
    #: How a batch from the host is cut. Fixed schedules are then those of one piece.
    batch: BatchPieces | FreeBatch | None = None


class LevelKernels(NamedTuple):
    """The kernels of one level, as in `KernelSchedule`, and the values that they hold in images."""

    separate: list[Kernel]
    launched: list[Kernel]
    storage: Storage
    images: Collection[Value]


class Numbering:
    """Gives places to the sizes, as they are asked for, and to the tensors."""

    def __init__(self, buffers: Iterable[Iterable[DeviceTensor]]) -> None:
        self.sizes: dict[int, SizePlace] = {}
        self._buffers = {tensor: place for place, tensors in enumerate(buffers) for tensor in tensors}

    def size(self, size: int) -> SizePlace:
        return self.sizes.setdefault(size, len(self.sizes))

    def edge(self, value: Value, among: Sequence[Value], slot: BufferPlace = -1) -> Edge:
        shape = tuple(map(self.size, value.shape))
        return Edge(among.index(value), value.dtype, shape, self._buffers[DeviceTensor(value)], slot)

    def call(self, kernel: Kernel) -> KernelCall:
        buffers, sizes, scalars = [], [], []
        for position, argument in enumerate(kernel.arguments):
            if isinstance(argument, DeviceTensor):
                buffers.append((position, self._buffers[argument]))
            elif isinstance(argument, np.generic):
                scalars.append((position, argument.tobytes()))
            elif is_number(argument):
                scalars.append((position, np.int32(argument).tobytes()))
            else:
                sizes.append((position, self.size(argument)))
        groups, kind = self.size(kernel.groups), kernel.step.node.kind
        return KernelCall(kernel.code, kernel.group_size, groups, buffers, sizes, scalars, kind, _node_names(kernel))


def schedule_of(graph: Graph, kernels: LevelKernels, symbols: Symbols, most_load: float) -> KernelSchedule:
    flags = DeviceTensor(kernels.storage.flags)
    # The first kernel that takes each tensor.
    users = {tensor: kernel for kernel in reversed(kernels.separate) for tensor in kernel.tensors}
    constants = [tensor for tensor in users if tensor.value.data is not None]
    # In the order in which they were made, which keeps those of one axis together.
    in_order = sorted(users, key=lambda tensor: tensor.value.id)
    tables = {tensor: tensor.value for tensor in in_order if isinstance(tensor.value, ResizeTable)}
    in_place = kernels.storage.in_place
    caches = [[DeviceTensor(old), DeviceTensor(new)] for new, old in in_place.items()]
    others = {*constants, *tables, flags, *itertools.chain(*caches)}
    slots = share_slots(_lifetimes(graph, kernels, others))
    alone = [[tensor] for tensor in (*constants, *tables)]
    inputs = [value for value in graph.inputs if value not in in_place.values()]
    outputs = [value for value in graph.outputs if value not in in_place]
    edges = [[DeviceTensor(value)] for value in (*inputs, *outputs)]
    places = Numbering([*(slot.tensors for slot in slots), *alone, *caches, [flags], [COUNTERS], *edges])
    slot_of = {tensor.value: number for number, slot in enumerate(slots) for tensor in slot.tensors}

    scratch, ranks = [], Counter[Form]()
    for slot in slots:
        nbytes = functools.reduce(larger, dict.fromkeys(tensor.nbytes for tensor in slot.tensors))
        largest = max(slot.tensors, key=lambda tensor: hint(tensor.nbytes))
        node = users.get(largest, kernels.separate[0]).step.node.name
        scratch.append(ScratchSlot((slot.form, ranks[slot.form]), places.size(nbytes), node))
        ranks[slot.form] += 1
    separate = [*map(places.call, kernels.separate)]
    is_chained = len(kernels.launched) < len(kernels.separate)
    return KernelSchedule(
        most_load=most_load,
        separate=separate,
        launched=[*map(places.call, kernels.launched)] if is_chained else separate,
        slots=scratch,
        constants=[stored_constant(tensor, users[tensor]) for tensor in constants],
        tables=[_sized_table(table, places) for table in tables.values()],
        inputs=[places.edge(value, graph.inputs, slot_of[value]) for value in inputs],
        outputs=[places.edge(value, graph.outputs, slot_of[value]) for value in outputs],
        caches=[CacheEdges(places.edge(old, graph.inputs), graph.outputs.index(new)) for new, old in in_place.items()],
        checked=[CheckedIndex(node.name, places.size(indexed_size(node))) for node in kernels.storage.checked],
        is_chained=is_chained,
        # Last, when every size has its place.
        tape=Tape(symbols, places.sizes, guards=()),
    )


def stored_constant(tensor: DeviceTensor, kernel: Kernel) -> StoredConstant:
    return StoredConstant(sources_of(tensor.value), tensor.stored_dtype, tensor.packing, kernel.step.node.name)


def _sized_table(table: ResizeTable, places: Numbering) -> SizedTable:
    axis = table.axis.at(places.size(table.axis.size), places.size(table.axis.new_size))
    return SizedTable(axis, table.contents, table.dtype)


def _lifetimes(graph: Graph, kernels: LevelKernels, others: Collection[DeviceTensor]) -> dict[DeviceTensor, Lifetime]:
    def form_of(tensor: DeviceTensor) -> Form:
        if tensor.value not in kernels.images:
            return Form.BUFFER
        return Form.HALF_IMAGE if tensor.half else Form.FLOAT_IMAGE

    inputs = map(DeviceTensor, graph.inputs)
    lifetimes = {tensor: Lifetime(Form.BUFFER, -1, -1) for tensor in inputs if tensor not in others}
    for number, kernel in enumerate(kernels.separate):
        for tensor in kernel.tensors:
            if tensor not in others:
                lifetimes.setdefault(tensor, Lifetime(form_of(tensor), number, number)).last = number
    for tensor in map(DeviceTensor, graph.outputs):
        if tensor not in others:
            lifetimes[tensor].last = len(kernels.separate)
    return lifetimes


def _node_names(kernel: Kernel) -> tuple[str, ...]:
    step = kernel.step
    nodes: Sequence[Node] = step.nodes
    if step.feeder and all(tensor.value is not step.feeder.result for tensor in kernel.tensors):
        nodes = [*step.feeder.nodes, *nodes]
    return tuple(dict.fromkeys(node.name for node in nodes))

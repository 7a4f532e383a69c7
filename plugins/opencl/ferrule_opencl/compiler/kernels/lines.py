"""Kernels that combine the elements along some axes: reduce, argreduce, softmax and norm."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ferrule.plugin import ArgreduceAttrs, NormAttrs, ReduceAttrs, SoftmaxAttrs, Strided, same
from ferrule_opencl.compiler.codegen import exact, ptx, scalar
from ferrule_opencl.compiler.codegen.expression import fetch, fetch_broadcast, write
from ferrule_opencl.compiler.codegen.indexing import has_vectors, place_of
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, INT32, c_type, extreme, is_c_float, literal
from ferrule_opencl.compiler.codegen.sizes import ceil_div, ceil_power_of_two, fixed_or, floor_power_of_two, is_number
from ferrule_opencl.compiler.kernels.product.tiles import WARP
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target

#: One running sum of more floats than this loses too many digits.
LONGEST_SERIAL_SUM = 1024
#: The most loads that a work-item holds in registers, and that it has under way while it sums.
MOST_HELD, MOST_IN_FLIGHT = 4, 16


class Piece(NamedTuple):
    """What a work-item loads at once: its position in the line, its place in the input, and the elements."""

    position: str
    place: str
    elements: list[str]


class Lines:
    """The main node's input as lines along some axes, each shared by a team of work-items.

    A work-item loads `width` neighbours at a time. If they lie along a line it has one total, and otherwise it
    works on `width` lines at once and has a total for each. If the kernel `rereads` its lines and they are short, each
    work-item loads its share once and holds it in registers.
    """

    def __init__(self, kernel: Kernel, axes: Sequence[int], vectors: bool = True, rereads: bool = False) -> None:
        self.kernel, self.x = kernel, kernel.step.node.inputs[0]
        whole = Strided.contiguous(self.x.shape)
        self._along = whole.take(axes).merged()
        across = whole.take(axis for axis in range(len(whole.shape)) if axis not in axes).merged()
        self.length = math.prod(self._along.shape)
        self._contiguous = bool(self._along.shape) and same(self._along.strides[-1], 1)
        self._in_warps = self._contiguous and kernel.target.tensor_cores and kernel.target.max_group >= 4 * WARP
        storage = kernel.step.storage
        is_halves = storage.wants_half and (self.x in storage.halves or self.x in storage.inlined)
        widths = (8, 4) if self._in_warps and rereads and is_halves else (4,)
        vectored = self._along if self._contiguous else across
        self.width = next((width for width in widths if vectors and has_vectors(vectored, width)), 1)
        self.totals, self._step = (1, self.width) if self._contiguous else (self.width, 1)
        self._launch(math.prod(across.shape) // self.totals)
        self._start = kernel.index(place_of(across, self.line))
        #: The condition under which this work-item stores its lines' totals.
        self.leads = f"{self.exists} && {self._member} == 0"
        self._shared: dict[tuple[str, int], str] = {}
        self.held = self._hold() if rereads else []

    def _launch(self, teams: int) -> None:
        kernel = self.kernel
        self._team = self._team_size(teams)
        # A long contiguous line gets a small group, so that a few lines still spread over the device.
        size = min(kernel.target.group, max(self._team, 256 if self._fills(teams) or not self._contiguous else 64))
        per_group = size // self._team
        group, self._item = kernel.launch_groups(ceil_div(teams, per_group), size)
        # Neighbouring work-items load neighbouring elements, be those of one line or of several.
        fast, slow = (self._team, per_group) if self._contiguous else (per_group, self._team)
        inner = kernel.index(f"{self._item} % {fast}")
        outer = kernel.index(f"{self._item} / {fast} % {slow}")
        self._member, team_in_group = (inner, outer) if self._contiguous else (outer, inner)
        self._member_stride = 1 if self._contiguous else per_group
        team = kernel.index(f"{group} * {per_group} + {team_in_group}")
        # Spare teams repeat the last line, because every work-item must reach the barriers.
        self.exists = kernel.let("bool", f"{team} < {teams}")
        self.line = kernel.index(f"min({team}, {teams - 1}) * {self.totals}")

    def _fills(self, teams: int) -> bool:
        """Whether a warp for each line keeps the device busy."""
        return self._in_warps and fixed_or(teams, 128) * WARP >= self.kernel.target.busy_items // 2

    def _team_size(self, teams: int) -> int:
        target = self.kernel.target
        loads = fixed_or(self.length // self._step, 256)
        if not target.vendor.parallel_groups:
            return 1 if is_number(self.length) and self.length <= LONGEST_SERIAL_SUM else target.group
        if self._in_warps and loads <= MOST_HELD * WARP:
            # Within a warp the members need no barrier.
            return min(ceil_power_of_two(ceil_div(loads, MOST_HELD) if self._fills(teams) else loads), WARP)
        to_fill = ceil_div(target.busy_items, fixed_or(teams, 128))
        at_least = max(32 if self._contiguous else 1, loads // 256)
        # Lines that lie side by side are read together, so some must share each group.
        is_sparse = target.tensor_cores and loads > target.group and fixed_or(teams, 8) <= 4 * target.compute_units
        side_by_side = min(fixed_or(teams, 8), 2 if is_sparse else 8)
        at_most = target.group if self._contiguous else target.group // side_by_side
        size = floor_power_of_two(min(max(to_fill, at_least), at_most, loads))
        # Half the team, if only then do all members have equal shares.
        return size // 2 if size > 32 and loads == 3 * size // 2 else size

    def _piece(self, position: str) -> Piece:
        index = self.kernel.index(f"{self._start} + {place_of(self._along, position)}")
        return Piece(position, index, fetch(self.kernel, self.x, index, self.width))

    def _hold(self) -> list[Piece]:
        stride, last = self._team * self._step, self.length - self._step
        if not (is_number(self.length) and self.length <= MOST_HELD * stride):
            return []
        positions = (f"min({self._member} * {self._step} + {first}, {last})" for first in range(0, self.length, stride))
        return [self._piece(self.kernel.index(position)) for position in positions]

    def pieces(self) -> Iterator[Piece]:
        """This work-item's share. What the caller writes for a piece goes in a loop, or in a block of its own."""
        kernel = self.kernel
        stride = self._team * self._step
        own_start = f"{self._member} * {self._step}"
        if not self.held:
            yield from self._pieces_in_a_loop(own_start, stride)
        for number, piece in enumerate(self.held):
            left = self.length - number * stride
            with kernel.block(f"if ({own_start} < {left})" if left < stride else ""):
                yield piece

    def _pieces_in_a_loop(self, start: str, stride: int) -> Iterator[Piece]:
        kernel = self.kernel
        if not (kernel.target.tensor_cores and kernel.step.node.kind == "reduce" and is_number(self.length)):
            with kernel.loop(self.length, start, stride) as position:
                yield self._piece(position)
            return
        # NVIDIA's compiler has many loads under way only if it can count the trips.
        trips, rest = divmod(self.length, stride)
        with kernel.loop(trips, unroll=max(min(trips, MOST_IN_FLIGHT), 1)) as trip:
            yield self._piece(kernel.index(f"{trip} * {stride} + {start}"))
        if rest:
            with kernel.block(f"if ({start} < {rest})"):
                yield self._piece(kernel.index(f"{trips * stride} + {start}"))

    def spread(self, totals: list[str]) -> list[str]:
        """The total that belongs to each loaded element."""
        return totals * (self.width // self.totals)

    def total(self, op: str, initial: str, term: Callable[[str, int], str] | None = None) -> list[str]:
        """Fold each line with a `map` op, over its elements or a function of each and its lane."""
        kernel, dtype = self.kernel, self.x.dtype
        totals = [kernel.variable(c_type(dtype), initial) for _ in range(self.totals)]

        def fold(into: list[str], others: list[str]) -> None:
            for total, other in zip(into, others):
                kernel.line(f"{total} = {scalar.apply(kernel, op, dtype, total, other)};")

        for _, _, elements in self.pieces():
            if term:
                elements = [kernel.let(c_type(dtype), term(element, lane)) for lane, element in enumerate(elements)]
            fold(self.spread(totals), elements)
        self.agree(totals, [dtype] * len(totals), fold)
        return totals

    def agree(self, own: list[str], dtypes: list[np.dtype], fold: Callable[[list[str], list[str]], None]) -> None:
        """Fold the variables of a team's members together, so that each member ends with the result."""
        kernel = self.kernel
        if self._team == 1:
            return
        span = self._agree_in_warps(own, fold) if self._in_warps and set(dtypes) == {FLOAT32} else 1
        arrays = [self._array(dtype, number) for number, dtype in enumerate(dtypes) if span < self._team]
        # Each round folds up to eight members, which takes fewer barriers than pairs would.
        while span < self._team:
            fan = min(8, self._team // span)
            kernel.barrier()
            for array, variable in zip(arrays, own):
                kernel.line(f"{array}[{self._item}] = {variable};")
            kernel.barrier()
            stride = span * self._member_stride
            first = kernel.index(f"{self._item} - {self._member} / {span} % {fan} * {stride}")
            for array, variable in zip(arrays, own):
                kernel.line(f"{variable} = {array}[{first}];")
            with kernel.loop(fan, 1, unroll=fan) as other:
                place = f"{first} + {other} * {stride}"
                fold(own, [kernel.let(c_type(dtype), f"{array}[{place}]") for array, dtype in zip(arrays, dtypes)])
            span *= fan

    def _agree_in_warps(self, own: list[str], fold: Callable[[list[str], list[str]], None]) -> int:
        """Gives how many neighbouring members agree by then."""
        self.kernel.need(ptx.SHUFFLE)
        span = min(self._team, WARP)
        for bit in range(span.bit_length() - 1):
            fold(own, [self.kernel.let("float", f"shuffled({variable}, {1 << bit})") for variable in own])
        return span

    def _array(self, dtype: np.dtype, number: int) -> str:
        key = (c_type(dtype), number)
        if key not in self._shared:
            self._shared[key] = self.kernel.local_array(key[0], self.kernel.group_size, dtype.itemsize)
        return self._shared[key]


def reduce(step: Step, target: Target) -> list[Kernel]:
    node, kernel = step.node, Kernel("reduce", step, target)
    attrs = ReduceAttrs.of(node)
    lines, op, dtype = Lines(kernel, attrs.axes), attrs.op, node.output.dtype
    if op in ("max", "min"):
        totals = lines.total(op, extreme(dtype, highest=op == "min"))
    else:
        totals = lines.total("mul", "1") if op == "prod" else lines.total("add", "0")
    if op == "mean":
        totals = [exact.mean(kernel, node, total, lines.length) for total in totals]
    write(kernel, lines.line, totals, lines.leads)
    return [kernel]


def argreduce(step: Step, target: Target) -> list[Kernel]:
    node, kernel = step.node, Kernel("argreduce", step, target)
    attrs = ArgreduceAttrs.of(node)
    lines = Lines(kernel, [attrs.axis], vectors=False)
    dtype = node.inputs[0].dtype
    beats = ">" if attrs.op == "max" else "<"
    wins_tie = ">" if attrs.last else "<"

    def fold(own: list[str], other: list[str]) -> None:
        (best, best_at), (rival, rival_at) = own, other
        better, equal = f"{rival} {beats} {best}", f"{rival} == {best}"
        if is_c_float(dtype):
            better += f" || (isnan({rival}) && !isnan({best}))"
            equal += f" || (isnan({rival}) && isnan({best}))"
        with kernel.block(f"if ({better} || (({equal}) && {rival_at} {wins_tie} {best_at}))"):
            kernel.line(f"{best} = {rival}; {best_at} = {rival_at};")

    # It starts with the worst value, at a position that loses every tie.
    worst = extreme(dtype, highest=attrs.op == "min")
    leader = [kernel.variable(c_type(dtype), worst), kernel.variable("int", "-1" if attrs.last else "INT_MAX")]
    for position, _, (element,) in lines.pieces():
        fold(leader, [element, position])
    lines.agree(leader, [dtype, INT32], fold)
    write(kernel, lines.line, [leader[1]], lines.leads)
    return [kernel]


def softmax(step: Step, target: Target) -> list[Kernel]:
    node, kernel = step.node, Kernel("softmax", step, target)
    attrs = SoftmaxAttrs.of(node)
    lines, dtype = Lines(kernel, [attrs.axis], rereads=True), node.output.dtype
    peaks = lines.spread(lines.total("max", extreme(dtype, highest=False)))
    sums = lines.spread(lines.total("add", "0", lambda x, lane: f"exp({x} - {peaks[lane]})"))
    formula = "{x} - {peak} - log({total})" if attrs.log else "exp({x} - {peak}) / {total}"
    with kernel.block(f"if ({lines.exists})"):
        for _, index, elements in lines.pieces():
            results = [formula.format(x=x, peak=peak, total=total) for x, peak, total in zip(elements, peaks, sums)]
            write(kernel, index, results)
    return [kernel]


def norm(step: Step, target: Target) -> list[Kernel]:
    node, kernel = step.node, Kernel("norm", step, target)
    attrs = NormAttrs.of(node)
    lines, dtype = Lines(kernel, attrs.axes, rereads=True), node.output.dtype
    ctype, epsilon = c_type(dtype), literal(attrs.epsilon, dtype)

    def scales_and_biases(index: str) -> list[list[str]]:
        return [fetch_broadcast(kernel, value, node.output.shape, index, lines.width) for value in node.inputs[1:]]

    # Loaded now, they arrive while the totals are found. The later reads get the same variables.
    for piece in lines.held:
        scales_and_biases(piece.place)
    means = ["0"] * lines.width
    if attrs.center:
        means = lines.spread([kernel.let(ctype, f"{total} / {lines.length}") for total in lines.total("add", "0")])
    squares = lines.total("add", "0", lambda x, lane: f"({x} - {means[lane]}) * ({x} - {means[lane]})")
    factors = lines.spread([kernel.let(ctype, f"rsqrt({total} / {lines.length} + {epsilon})") for total in squares])
    with kernel.block(f"if ({lines.exists})"):
        for _, index, elements in lines.pieces():
            terms = zip(elements, means, factors, *scales_and_biases(index))
            results = [f"({x} - {mean}) * {factor} * {scale} + {bias}" for x, mean, factor, scale, bias in terms]
            write(kernel, index, results)
    return [kernel]

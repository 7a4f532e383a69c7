"""`dynamic_quantize` in two kernels. The first finds a range for each of its groups, and the second joins those."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ferrule.plugin import Value
from ferrule_opencl.compiler.codegen import access, scalar
from ferrule_opencl.compiler.codegen.expression import fetch
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, UINT8, lanes
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides, is_number
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target

#: A work-item that had fewer elements than this would spend its time joining ranges.
LEAST_SHARE = 16


class _Pass:
    """A kernel whose groups go through the input together, and a range that starts as 0 alone."""

    def __init__(self, label: str, step: Step, target: Target) -> None:
        self.kernel, self._x = Kernel(label, step, target), step.node.inputs[0]
        groups = ceil_div(target.busy_items, target.group) if target.vendor.parallel_groups else target.compute_units
        if is_number(self._x.size):
            groups = min(groups, ceil_div(self._x.size, LEAST_SHARE * target.group))
        self.group, self.item = self.kernel.launch_groups(groups, target.group if target.vendor.parallel_groups else 1)
        self.low, self.high = self.kernel.variable("float"), self.kernel.variable("float")

    @contextmanager
    def pieces(self) -> Iterator[tuple[str, list[str]]]:
        """A loop over the work-item's share. Gives an index, and the elements there."""
        kernel, width = self.kernel, 4 if divides(4, self._x.size) else 1
        stride = kernel.group_size * width
        share = ceil_div(self._x.size, kernel.groups * stride) * stride
        stop = kernel.index(f"min((uint)({self.group} + 1) * {share}, (uint){self._x.size})")
        start = f"min((uint){self.group} * {share}, (uint){stop}) + {self.item} * {width}"
        with kernel.loop(stop, start, stride) as index:
            yield index, fetch(kernel, self._x, index, width)

    def include(self, low: str, high: str) -> None:
        for op, bound, other in (("min", self.low, low), ("max", self.high, high)):
            self.kernel.line(f"{bound} = {scalar.apply(self.kernel, op, FLOAT32, bound, other)};")

    def join_in_group(self) -> None:
        """Afterwards every work-item has the group's range."""
        kernel, size = self.kernel, self.kernel.group_size
        ranges = kernel.local_array("float2", size, 8)
        kernel.line(f"{ranges}[{self.item}] = (float2)({self.low}, {self.high});")
        kernel.barrier()
        while size := size // 2:
            with kernel.block(f"if ({self.item} < {size})"):
                self.include(*lanes(kernel.let("float2", f"{ranges}[{self.item} + {size}]"), 2))
                kernel.line(f"{ranges}[{self.item}] = (float2)({self.low}, {self.high});")
            kernel.barrier()
        kernel.line(f"{self.low} = {ranges}[0].x; {self.high} = {ranges}[0].y;")


def dynamic_quantize(step: Step, target: Target) -> list[Kernel]:
    finding = _Pass("find_ranges", step, target)
    ranges = DeviceTensor(Value(FLOAT32, (finding.kernel.groups, 2)))
    with finding.pieces() as (_, elements):
        for element in elements:
            finding.include(element, element)
    finding.join_in_group()
    with finding.kernel.block(f"if ({finding.item} == 0)"):
        access.store(finding.kernel, ranges, f"{finding.group} * 2", [finding.low, finding.high])
    return [finding.kernel, _quantize_to(ranges, _Pass("quantize_to_range", step, target))]


def _quantize_to(ranges: DeviceTensor, own: _Pass) -> Kernel:
    kernel = own.kernel
    steps, stored_scale, stored_zero = map(kernel.step.storage.tensor, kernel.step.node.outputs)
    with kernel.loop(kernel.groups, own.item, kernel.group_size) as number:
        own.include(*lanes(access.load(kernel, ranges, f"{number} * 2", 2), 2))
    own.join_in_group()
    scale = kernel.let("float", f"{own.low} == {own.high} ? 1 : ({own.high} - {own.low}) / 255")
    zero = kernel.let("uchar", scalar.quantize(f"-{own.low}", scale, "0", UINT8))
    with kernel.block(f"if ({own.group} == 0 && {own.item} == 0)"):
        access.store(kernel, stored_scale, "0", [scale])
        access.store(kernel, stored_zero, "0", [zero])
    with own.pieces() as (index, elements):
        access.store(kernel, steps, index, [scalar.quantize(element, scale, zero, UINT8) for element in elements])
    return kernel

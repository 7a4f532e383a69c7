"""The left matrix of a product, in its four forms. None of them is ever written out in device memory."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from ferrule.plugin import ConvAttrs, Node, Strided
from ferrule_opencl.compiler.codegen import access
from ferrule_opencl.compiler.codegen.expression import fetch, finish
from ferrule_opencl.compiler.codegen.indexing import coordinates, in_range, offset_of, place_of
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, c_type, lanes, vector_of
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides, may_be_nonzero
from ferrule_opencl.compiler.kernels.product.tiles import fused_row_bytes
from ferrule_opencl.compiler.kernels.windows import depthwise_sums
from ferrule_opencl.compiler.steps import GatedConv, StridedTensor, is_pointwise_conv


@dataclass(frozen=True)
class Place:
    """What is worked out once for a row, or once for a position in the depth. An element's address is their sum."""

    offset: str
    #: For a convolution, the part of each of the input's spatial coordinates.
    spatial: list[str] = field(default_factory=list)
    #: What must hold for the element to exist. Otherwise it is zero.
    conditions: list[str] = field(default_factory=list)

    def only_if(self, condition: str | None) -> Place:
        return replace(self, conditions=[*self.conditions, condition]) if condition else self


class Left(ABC):
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    @abstractmethod
    def row(self, row: str) -> Place: ...

    @abstractmethod
    def position(self, depth: str) -> Place: ...

    @abstractmethod
    def load(self, row: Place, position: Place, width: int) -> str:
        """A variable with `width` neighbours in the depth."""

    @abstractmethod
    def load_bits(self, row: Place, position: Place) -> str:
        """A uint4 variable with the bits of eight neighbouring halves."""


class InMemory(Left):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.node: Node = kernel.step.node
        self.x: StridedTensor = kernel.step.storage.operand(self.node.inputs[0])

    def address(self, row: Place, position: Place) -> tuple[str, list[str]]:
        """An element's index in the input, and what must hold for it to exist."""
        return f"{row.offset} + {position.offset}", position.conditions

    def load(self, row: Place, position: Place, width: int) -> str:
        return self._load(row, position, partial(access.load, width=width), c_type(self.x.tensor.value.dtype, width))

    def load_bits(self, row: Place, position: Place) -> str:
        return self._load(row, position, partial(access.load_bits, width=8), "uint4")

    def load_half4(self, row: Place, position: Place) -> str:
        return self._load(row, position, access.load_halves, "half4")

    def _load(self, row: Place, position: Place, load: Callable[[Kernel, DeviceTensor, str], str], ctype: str) -> str:
        index, conditions = self.address(row, position)
        return access.load_if(self.kernel, conditions, partial(load, self.kernel, self.x.tensor), index, ctype)


class Matrix(InMemory):
    """The rows of a matmul's input, or the pixels that a pointwise convolution reads."""

    def __init__(self, kernel: Kernel, batch: str) -> None:
        super().__init__(kernel)
        layout, shape = self.x.layout, self.node.output.shape
        if self.node.kind != "matmul":
            steps = (1, *ConvAttrs.of(self.node).strides)
            self.rows = Strided(0, shape[:-1], tuple(stride * step for stride, step in zip(layout.strides, steps)))
            self.start = f"{layout.offset}"
            return
        batch_axes = len(self.node.inputs[1].shape) - 2
        self.rows = replace(layout.take(range(batch_axes, len(shape) - 1)), offset=0)
        matrices = layout.take(range(batch_axes)).broadcast_to(shape[:batch_axes])
        self.start = kernel.index(place_of(matrices, batch))

    def row(self, row: str) -> Place:
        return Place(self.kernel.index(f"{self.start} + {place_of(self.rows, row)}"))

    def position(self, depth: str) -> Place:
        return Place(offset_of([depth], self.x.layout.strides[-1:]))


class Gated(Matrix):
    """The input of a `GatedConv`. The `spatial` parts of a row and a position add up to their place in the gate."""

    def row(self, row: str) -> Place:
        images, *pixels, _ = self.node.output.shape
        image, _ = coordinates(row, (images, math.prod(pixels)))
        return replace(super().row(row), spatial=[self.kernel.index(f"{image} * {self.x.layout.shape[-1]}")])

    def position(self, depth: str) -> Place:
        return replace(super().position(depth), spatial=[depth])

    def _gated(self, row: Place, position: Place, width: int) -> list[str]:
        kernel, (index, conditions) = self.kernel, self.address(row, position)
        elements = lanes(access.load(kernel, self.x.tensor, index, width), width)
        gates = fetch(kernel, self.node.inputs[3], f"{row.spatial[0]} + {position.spatial[0]}", width)
        exists = kernel.let("bool", " & ".join(conditions) or "true")
        return [kernel.let("float", f"{exists} ? {element} * {gate} : 0") for element, gate in zip(elements, gates)]

    def load(self, row: Place, position: Place, width: int) -> str:
        return self.kernel.let(c_type(FLOAT32, width), vector_of(self._gated(row, position, width), FLOAT32))

    def load_bits(self, row: Place, position: Place) -> str:
        return self.kernel.let("uint4", access.narrowed(self.kernel, self._gated(row, position, 8)))

    def load_half4(self, row: Place, position: Place) -> str:
        self.kernel.need(access.HALF_ARITHMETIC)
        return self.kernel.let("half4", f"convert_half4({self.load(row, position, 4)})")


class Windows(InMemory):
    """A row for each output pixel, holding the channels under each tap of its window."""

    def __init__(self, kernel: Kernel, group: str) -> None:
        super().__init__(kernel)
        self.group, self.attrs = group, ConvAttrs.of(self.node)
        self.sizes, self.strides = self.x.layout.shape[1:-1], self.x.layout.strides[1:-1]

    def row(self, row: str) -> Place:
        image, *outputs = coordinates(row, self.node.output.shape[:-1])
        spatial = list(map(self.kernel.index, self._origins(outputs)))
        layout, channels = self.x.layout, self.node.inputs[1].shape[-2]
        start = offset_of([image, self.group], [layout.strides[0], channels * layout.strides[-1]], layout.offset)
        return Place(self.kernel.index(f"{start} + {self._spatial_offset(spatial)}"), spatial)

    def position(self, depth: str) -> Place:
        *taps, channel = coordinates(depth, self.node.inputs[1].shape[:-1])
        spatial = [self.kernel.index(f"{tap} * {gap}") for tap, gap in zip(taps, self.attrs.dilations)]
        offset = offset_of([channel], self.x.layout.strides[-1:], self._spatial_offset(spatial))
        return Place(self.kernel.index(offset), spatial)

    def _origins(self, outputs: list[str]) -> list[str]:
        axes = zip(outputs, self.attrs.strides, self.attrs.pads)
        return [f"{at} * {stride} - {before}" for at, stride, (before, _) in axes]

    def _spatial_offset(self, spatial: list[str]) -> str:
        return offset_of(spatial, self.strides)

    def address(self, row: Place, position: Place) -> tuple[str, list[str]]:
        axes = zip(row.spatial, position.spatial, self.sizes, self.attrs.pads)
        inside = [in_range(f"{origin} + {tap}", size) for origin, tap, size, pads in axes if may_be_nonzero(pads)]
        return f"{row.offset} + {position.offset}", [*position.conditions, *inside]


class TransposedWindows(Windows):
    """Each output pixel gathers from the inputs that would have scattered to it."""

    def _origins(self, outputs: list[str]) -> list[str]:
        return [f"{at} + {before}" for at, (before, _) in zip(outputs, self.attrs.pads)]

    def _spatial_offset(self, spatial: list[str]) -> str:
        return "0"

    def address(self, row: Place, position: Place) -> tuple[str, list[str]]:
        places, conditions = [], list(position.conditions)
        for origin, tap, size, stride in zip(row.spatial, position.spatial, self.sizes, self.attrs.strides):
            spread = self.kernel.index(f"{origin} - {tap}")
            places.append(f"{spread} / {stride}")
            conditions += [in_range(spread, size * stride), f"({spread} % {stride} == 0)"]
        return offset_of(places, self.strides, f"{row.offset} + {position.offset}"), conditions


def in_memory(kernel: Kernel, batch: str) -> Left:
    node = kernel.step.node
    if isinstance(node, GatedConv):
        return Gated(kernel, batch)
    if node.kind == "matmul" or is_pointwise_conv(node):
        return Matrix(kernel, batch)
    return Windows(kernel, batch) if node.kind == "conv" else TransposedWindows(kernel, batch)


class Depthwise(Left):
    """The work-group's rows of a depthwise convolution, which it first computes into local memory."""

    def __init__(self, kernel: Kernel, item: str, first_row: str, rows: int, halves: bool) -> None:
        super().__init__(kernel)
        step, feeder = kernel.step, kernel.step.feeder
        assert feeder
        self.first_row = first_row
        self.pitch = fused_row_bytes(feeder.node.output.shape[-1], halves) // 16
        self.array = kernel.local_array("uint4" if halves else "float4", rows * self.pitch, 16)
        # For now it is the feeder's kernel, so that the nodes which are fused with the feeder are computed too.
        kernel.step = feeder
        self._compute(item, rows, halves)
        kernel.step = step
        kernel.barrier()

    def _compute(self, item: str, rows: int, halves: bool) -> None:
        """Work-items take turns, each computing four channels of one pixel."""
        kernel, node = self.kernel, self.kernel.step.node
        *pixels, depth = node.output.shape
        vectors, size = depth // 4, kernel.group_size
        with kernel.loop(ceil_div(rows * vectors, size), unroll=2) as trip:
            entry = kernel.index(f"{trip} * {size} + {item}")
            row = kernel.index(f"{entry} / {vectors}")
            vector = kernel.index(f"{entry} % {vectors}")
            pixel = kernel.index(f"min({self.first_row} + {row}, {math.prod(pixels) - 1})")
            channel = f"{vector} * 4"
            place = [*map(kernel.index, coordinates(pixel, pixels)), kernel.index(channel)]
            (sums,) = depthwise_sums(kernel, node, place, 4, 1)
            results = finish(kernel, kernel.index(f"{pixel} * {depth} + {channel}"), sums)
            guard = "" if divides(size, rows * vectors) else f"if ({row} < {rows}) "
            if halves:
                stored = f"((__local uint2 *){self.array})[{row} * {2 * self.pitch} + {vector}]"
                kernel.line(f"{guard}{stored} = {access.narrowed(kernel, results)};")
            else:
                kernel.line(f"{guard}{self.array}[{row} * {self.pitch} + {vector}] = {vector_of(results, FLOAT32)};")

    def row(self, row: str) -> Place:
        return Place(self.kernel.index(f"({row} - {self.first_row}) * {self.pitch}"))

    def position(self, depth: str) -> Place:
        return Place(depth)

    def load(self, row: Place, position: Place, width: int) -> str:
        return self._load("float4", row, position, 4)

    def load_bits(self, row: Place, position: Place) -> str:
        return self._load("uint4", row, position, 8)

    def _load(self, ctype: str, row: Place, position: Place, width: int) -> str:
        loaded = self.kernel.let(ctype, f"{self.array}[{row.offset} + (uint){position.offset} / {width}]")
        wanted = " & ".join(position.conditions)
        return self.kernel.let(ctype, f"{wanted} ? {loaded} : ({ctype})(0)") if wanted else loaded

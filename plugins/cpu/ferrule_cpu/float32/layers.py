"""Steps for csrc/kernels/float32/layers.c: one windowed layer, or a chain whose inner results stay in the cache."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from ferrule.plugin import Value
from ferrule_cpu.float32.epilogue import Epilogue
from ferrule_cpu.float32.matmul import pieces, product_rounds, task_grid
from ferrule_cpu.float32.packing import Matrix
from ferrule_cpu.float32.units import Target
from ferrule_cpu.plan import Plan, Pointer, round_up

LAYER_KINDS = {"dense": 0, "depthwise": 1, "max": 2, "average": 3, "spread": 4, "narrow": 5}
MOST_LAYERS = 16
#: The floats at the start of the scratch memory, where the kernel keeps a word for each layer.
_HEADER = 2 * MOST_LAYERS

#: A band of a chain has at least this many pixels, which is enough for its tiles to be full.
_BAND_PIXELS = 32
#: With fewer pixels than this for each thread, threads share out channels instead.
_THREAD_PIXELS = 20
_LONG_ROW = 256
#: The share of the cache that a chain's rings and weights may fill, and the share above which a tensor leaves it.
_HELD_SHARE = 5 / 8
_SPILLED_SHARE = 1 / 3
#: What it costs to write a vector beyond the cache and read it back, in multiply-adds.
_TRAFFIC_COST = 8
_NO_WEIGHTS = Matrix(None)


class Window(NamedTuple):
    """One axis of a window, as `struct window`."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0

    def reach(self, outputs: int) -> int:
        """How many input positions a run of outputs spans."""
        return (outputs - 1) * self.stride + (self.size - 1) * self.dilation + 1


class Image(NamedTuple):
    """A tensor in memory. `strides` are in floats, by image, row, pixel and channel."""

    pointer: Pointer
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def at(cls, target: Target, shape: tuple[int, ...]) -> Image:
        row = shape[2] * target.pitch
        return cls(target.pointer, shape, (shape[1] * row, row, target.pitch, 1))

    @classmethod
    def of(cls, value: Value) -> Image:
        return cls.at(Target.of(value), value.shape)


@dataclass(slots=True)
class Layer:
    """`struct layer`, with the shapes that it reads and writes."""

    kind: str
    x_shape: tuple[int, ...]
    shape: tuple[int, ...]
    down: Window
    across: Window
    epilogue: Epilogue
    weights: Matrix = _NO_WEIGHTS
    groups: int = 1
    counted: tuple[int, ...] = (0, 0, 0, 0)

    @property
    def sums_channels(self) -> bool:
        return self.kind in ("dense", "narrow")

    @property
    def depth(self) -> int:
        """The terms in each output's sum."""
        if self.kind == "spread":
            return self.x_shape[3]
        return self.down.size * self.across.size * (self.x_shape[3] // self.groups if self.sums_channels else 1)

    @property
    def weight_bytes(self) -> int:
        return 4 * self.depth * self.shape[3]

    @property
    def row_bytes(self) -> int:
        return 4 * self.shape[2] * self.shape[3]

    @property
    def chained_band(self) -> int:
        return min(self.shape[1], -(-_BAND_PIXELS // self.shape[2]))

    @property
    def ring_rows(self) -> int:
        """The rows of its input that the layer needs at once, in a chain."""
        return min(self.x_shape[1], self.rows_read(self.chained_band))

    def rows_read(self, rows: int) -> int:
        return -(-(rows - 1) // self.down.size) + 1 if self.kind == "spread" else self.down.reach(rows)

    def scratch(self, band: int) -> int:
        """The bytes that the layer's C function uses for a band of this many rows."""
        if not self.sums_channels:
            return 8 * self.down.size
        copy = self.down.reach(band) * self.across.reach(self.shape[2]) * self.x_shape[3]
        pixels = band * self.shape[2]
        return (
            8 * round_up(pixels, 16)
            + 4 * (round_up(self.depth, 16) + round_up(copy, 16))
            + self.weights.scratch(pixels)
        )


def _add_stage(plan: Plan, layer: Layer, y: Image, band: int, ring: tuple[int, int] = (0, 0)) -> None:
    plan.extend([y.pointer], (*y.shape[1:], *y.strides, *ring, band))
    pointer, *form = layer.weights
    plan.extend([pointer], (LAYER_KINDS[layer.kind], *layer.down, *layer.across, layer.groups, *form, *layer.counted))
    layer.epilogue.add_to_step(plan)


def _upright(image: Image) -> Image:
    (batch, _, width, channels), (by_image, _, pitch, by_channel) = image.shape, image.strides
    return Image(image.pointer, (batch, width, 1, channels), (by_image, pitch, pitch, by_channel))


def run_layer(plan: Plan, layer: Layer, x: Image, y: Image) -> None:
    if layer.kind == "dense" and layer.down == Window(1) and x.shape[1] == y.shape[1] == 1 and y.shape[2] > _LONG_ROW:
        # Work is cut into bands of rows, so a long signal is stood on its end.
        x, y = _upright(x), _upright(y)
        layer = replace(layer, x_shape=x.shape, shape=y.shape, down=layer.across, across=layer.down)
    batch, height, width, channels = layer.shape
    band = height
    if layer.sums_channels:
        down, across = task_grid(plan, batch * height, layer.depth, channels // layer.groups, layer.weights, width)
        rounds = product_rounds(plan, batch * height, layer.depth, channels, down, width)
        # A band's padded copy stays in the cache. Large weights are read once for each band, so they get larger ones.
        room = plan.kernels.cache_bytes // (16 if layer.weight_bytes < plan.kernels.cache_bytes // 4 else 2)
        most = max(layer.chained_band, room // (4 * layer.down.stride * x.shape[2] * x.shape[3]))
        band = -(-height // -(-height // most))
    else:
        vectors = max(1, channels // plan.lanes)
        tasks = min(plan.threads, plan.tasks(batch * height * vectors, 2 * width * layer.depth))
        # On a small image the products on either side share out channels, and a thread should read what it wrote.
        by_channel = batch * height * width < _THREAD_PIXELS * tasks or batch * height < tasks
        down, across = (1, min(tasks, vectors)) if by_channel and layer.kind != "spread" else (tasks, 1)
        rounds = plan.rounds(batch * height * width * vectors * layer.depth, batch * height // down)
    scratch = 4 * _HEADER + layer.scratch(band)
    plan.step("layers", down * across, (), (1, batch, height, 1, across, _HEADER), scratch, rounds)
    plan.extend([x.pointer], (*x.shape[1:], *x.strides, 0, 0))
    _add_stage(plan, layer, y, band)


def _in_phases(layers: Sequence[Layer]) -> tuple[int, Sequence[Layer]]:
    """A vertical dilation that all of a chain's windows share, and the layers as they act on one of its phases."""
    phases = max(layer.down.dilation for layer in layers)
    if phases == 1:
        return 1, layers
    for layer in layers:
        size, stride, dilation, before = layer.down
        shares_it = stride == 1 and (size == 1 or dilation == phases) and before % phases == 0
        if not shares_it or layer.shape[1] != layer.x_shape[1] or layer.kind not in ("dense", "depthwise"):
            return 1, layers
    return phases, [
        replace(layer, down=Window(layer.down.size, before=layer.down.before // phases)) for layer in layers
    ]


def run_chain(plan: Plan, layers: Sequence[Layer], x: Image, y: Image) -> None:
    phases, layers = _in_phases(layers)
    rings, used = [], _HEADER
    for layer, reader in pairwise(layers):
        pitch = layer.shape[3] if layer.kind == "spread" else round_up(layer.shape[3], plan.lanes)
        image = Image(None, layer.shape, (0, layer.shape[2] * pitch, pitch, 1))
        rings.append((image, (reader.ring_rows, used)))
        used += round_up(reader.ring_rows * image.strides[1], 16)
    batch, height = y.shape[:2]
    scratch = 4 * used + max(layer.scratch(layer.chained_band) for layer in layers)
    work = sum(math.prod(layer.shape) * layer.depth for layer in layers) // plan.lanes
    tasks = min(
        plan.threads * pieces(plan, work, batch * height // plan.threads // layers[-1].chained_band), batch * height
    )
    rounds = plan.rounds(work, batch * height // tasks // layers[-1].chained_band)
    plan.step("layers", tasks, (), (len(layers), batch, height, phases, 1, used), scratch, rounds)
    plan.extend([x.pointer], (*x.shape[1:], *x.strides, 0, 0))
    for layer, (image, ring) in zip(layers, [*rings, (y, (0, 0))]):
        _add_stage(plan, layer, image, layer.chained_band, ring)


def _pays_to_chain(plan: Plan, layers: Sequence[Layer]) -> bool:
    cache, threads, layers = plan.kernels.cache_bytes, plan.threads, _in_phases(layers)[1]
    batch, height = layers[-1].shape[:2]
    held = sum(layer.weight_bytes for layer in layers)
    held += sum(layer.row_bytes * reader.ring_rows for layer, reader in pairwise(layers))
    if len(layers) > MOST_LAYERS or held > cache * _HELD_SHARE:
        return False
    # For one thread, in vector operations: the traffic that is saved, and the rows that a neighbour computes too.
    saved = repeated = 0.0
    rows = -(-batch * height // threads)
    lost = (rows * threads / (batch * height) - 1) * height * layers[-1].row_bytes * layers[-1].depth * batch / threads
    for layer, reader in zip(layers[-2::-1], layers[:0:-1]):
        rows = reader.rows_read(rows)
        own = batch * layer.shape[1] / threads
        if batch % threads:
            repeated += max(0, rows - own) * layer.row_bytes * layer.depth * (0.5 if threads == 2 else 1)
        saved += own * layer.row_bytes * (_TRAFFIC_COST if own * layer.row_bytes > cache * _SPILLED_SHARE else 0)
    return saved > repeated + lost


def cut_into_chains(plan: Plan, layers: Sequence[Layer]) -> list[Sequence[Layer]]:
    """Cut a run of layers at its smallest tensors, until each piece is worth running depth first or is one layer."""
    if len(layers) == 1 or _pays_to_chain(plan, layers):
        return [layers]
    sizes = [layer.shape[1] * layer.row_bytes for layer in layers]
    cut = min(range(1, len(layers)), key=lambda i: (sizes[i - 1], abs(2 * i - len(layers))))
    return cut_into_chains(plan, layers[:cut]) + cut_into_chains(plan, layers[cut:])

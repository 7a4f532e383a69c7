"""Steps for csrc/kernels/float32/layers.c, one for each windowed layer. chains.c joins them, once sizes are known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ferrule.plugin import Value
from ferrule_cpu.destination import Destination
from ferrule_cpu.draft import Draft
from ferrule_cpu.float32.epilogue import Epilogue
from ferrule_cpu.float32.packing import Panels
from ferrule_cpu.native import enum
from ferrule_cpu.sizes import Length, Shape
from ferrule_cpu.structs import Members, Pointer


class WindowAxis(NamedTuple):
    """C's `struct window`."""

    size: Length
    stride: int = 1
    dilation: int = 1
    before: Length = 0


class FeatureMap(NamedTuple):
    """A tensor in memory. `strides` are in floats, by image, row, pixel and channel."""

    pointer: Pointer
    shape: Shape
    strides: Sequence[Length]

    @classmethod
    def at(cls, destination: Destination, shape: Shape) -> FeatureMap:
        row = shape[2] * destination.pitch
        return cls(destination.at(0), shape, (shape[1] * row, row, destination.pitch, 1))

    @classmethod
    def of(cls, draft: Draft, value: Value) -> FeatureMap:
        return cls.at(draft.rows_of(value), value.shape)

    @property
    def members(self) -> Members:
        _, height, width, channels = self.shape
        image_stride, row_stride, pitch, channel_stride = self.strides
        return {
            "data": self.pointer,
            "height": height,
            "width": width,
            "channels": channels,
            "image_stride": image_stride,
            "row_stride": row_stride,
            "pitch": pitch,
            "channel_stride": channel_stride,
        }


class WindowLayer(NamedTuple):
    """C's `struct layer`. `kind` is a name in `enum layer_kind`."""

    kind: str
    down: WindowAxis
    across: WindowAxis
    epilogue: Epilogue
    weights: Panels = Panels(None)
    groups: int = 1
    counted: Sequence[tuple[Length, Length]] = ()
    image_step: Length = 0


def run_layer(draft: Draft, layer: WindowLayer, x: FeatureMap, y: FeatureMap, feeds_next: bool = False) -> None:
    """`feeds_next` promises that the very next step is a layer, and that nothing else reads `y`."""
    members = {
        "kind": enum(layer.kind),
        "down": layer.down._asdict(),
        "across": layer.across._asdict(),
        "groups": layer.groups,
        "weights": layer.weights.pointer,
        "panel": layer.weights.panel,
        "paired_depth": layer.weights.paired_depth,
        "arithmetic": layer.weights.arithmetic,
        "folds": layer.weights.folds,
        "counted": layer.counted,
        "image_step": layer.image_step,
        "epilogue": layer.epilogue.members,
    }
    draft.step("layers", input=x.members, output=y.members, batch=y.shape[0], feeds_next=feeds_next, layer=members)
    layer.epilogue.add_instructions(draft)

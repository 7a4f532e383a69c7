"""The attributes of every kind. docs/graph.md says what they mean.

The annotations here are read at run time, so this module does not postpone them.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np

from ferrule.errors import ModelError
from ferrule.graph.ir import Attrs
from ferrule.graph.symbolic import Sym
from ferrule.graph.typed_attrs import TypedAttrs

#: A backend sees an int. While a model is traced, it may be a `Sym`.
Size = Annotated[int, Sym]
Pads = tuple[tuple[Size, Size], ...]


class NoAttrs(TypedAttrs):
    """For `matmul`, `quantize`, `dequantize` and `dynamic_quantize`."""

    @classmethod
    def _title(cls) -> str:
        return "this kind"


class WindowAttrs(TypedAttrs):
    """What convolutions and pools share."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pads

    @classmethod
    def _variant(cls, attrs: Attrs) -> type[TypedAttrs] | None:
        return PoolAttrs if "window" in attrs else ConvAttrs if "groups" in attrs else None


class ConvAttrs(WindowAttrs):
    """For `conv` and `conv_transpose`."""

    groups: int


PoolOp = Literal["max", "average"]


class PoolAttrs(WindowAttrs):
    op: PoolOp
    window: tuple[Size, ...]
    counted: Pads


class IndexedPoolAttrs(WindowAttrs):
    window: tuple[Size, ...]
    column_major: bool = False

    @classmethod
    def _variant(cls, attrs: Attrs) -> None:
        return None


class FourierAttrs(TypedAttrs):
    length: Size
    hop: Size
    inverse: bool
    onesided: bool


ForestOp = Literal["sum", "min", "max"]


class ForestAttrs(TypedAttrs):
    op: ForestOp
    targets: int


ResizeMode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


class ResizeAttrs(TypedAttrs):
    shape: tuple[Size, ...]
    mode: ResizeMode
    coordinates: Coordinates
    rounding: Rounding
    scales: tuple[float | None, ...]
    roi: tuple[tuple[float, float], ...]
    cubic_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False

    def _validate(self) -> None:
        if not all(scale is None or 0 < scale < math.inf for scale in self.scales):
            raise ModelError("scales must be positive")
        if not all(math.isfinite(edge) for pair in self.roi for edge in pair):
            raise ModelError(f"the region {self.roi} is not finite")


# fmt: off
MapOp = Literal[
    "add", "sub", "mul", "div", "rem", "pow", "max", "min", "atan2",
    "eq", "lt", "le", "isnan",
    "and", "or", "xor", "not", "shl", "shr",
    "where", "cast", "bitcast",
    "neg", "abs", "sign", "floor", "ceil", "round", "sqrt", "exp", "log", "erf",
    "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
    "clip", "leaky_relu", "prelu", "sigmoid", "silu", "hard_sigmoid", "hard_swish",
    "gelu", "gelu_tanh", "elu", "softplus",
]
# fmt: on


class MapAttrs(TypedAttrs):
    """An op that has parameters has a subclass."""

    op: MapOp

    @classmethod
    def _variant(cls, attrs: Attrs) -> type[TypedAttrs]:
        return _MAP_VARIANTS.get(str(attrs.get("op")), MapAttrs)


class CastAttrs(MapAttrs):
    op: Literal["cast", "bitcast"]
    dtype: np.dtype


class ClipAttrs(MapAttrs):
    op: Literal["clip"] = "clip"
    min: float
    max: float

    def _validate(self) -> None:
        if math.isnan(self.min) or math.isnan(self.max):
            raise ModelError("a bound of clip is NaN")


class AlphaAttrs(MapAttrs):
    op: Literal["leaky_relu", "elu"]
    alpha: float

    @classmethod
    def _title(cls) -> str:
        return "leaky_relu or elu"


class HardSigmoidAttrs(MapAttrs):
    op: Literal["hard_sigmoid"] = "hard_sigmoid"
    alpha: float
    beta: float


_MAP_VARIANTS: dict[str, type[MapAttrs]] = {
    "cast": CastAttrs,
    "bitcast": CastAttrs,
    "clip": ClipAttrs,
    "leaky_relu": AlphaAttrs,
    "elu": AlphaAttrs,
    "hard_sigmoid": HardSigmoidAttrs,
}

ReduceOp = Literal["sum", "mean", "prod", "max", "min"]


class ReduceAttrs(TypedAttrs):
    op: ReduceOp
    axes: tuple[int, ...]


ArgreduceOp = Literal["max", "min"]


class ArgreduceAttrs(TypedAttrs):
    op: ArgreduceOp
    axis: int
    last: bool


ScanOp = Literal["sum", "prod"]


class ScanAttrs(TypedAttrs):
    op: ScanOp
    axis: int
    exclusive: bool
    reverse: bool


class SortAttrs(TypedAttrs):
    axis: int
    descending: bool
    k: Size


class ViewAttrs(TypedAttrs):
    """A transpose and a slice have subclasses."""

    op: Literal["reshape", "broadcast", "transpose", "slice"]
    shape: tuple[Size, ...]

    @classmethod
    def _variant(cls, attrs: Attrs) -> type[TypedAttrs]:
        return _VIEW_VARIANTS.get(str(attrs.get("op")), ViewAttrs)


class TransposeAttrs(ViewAttrs):
    op: Literal["transpose"] = "transpose"
    perm: tuple[int, ...]

    def _validate(self) -> None:
        if sorted(self.perm) != list(range(len(self.shape))):
            raise ModelError(f"{self.perm} is not an order of the axes of {self.shape}")


class SliceAttrs(ViewAttrs):
    op: Literal["slice"] = "slice"
    starts: tuple[Size, ...]
    steps: tuple[int, ...]

    def _validate(self) -> None:
        if not len(self.starts) == len(self.steps) == len(self.shape):
            raise ModelError(f"starts {self.starts} and steps {self.steps} do not fit shape {self.shape}")
        if 0 in self.steps:
            raise ModelError("a slice has a step of 0")


_VIEW_VARIANTS: dict[str, type[ViewAttrs]] = {"transpose": TransposeAttrs, "slice": SliceAttrs}


class ConcatAttrs(TypedAttrs):
    axis: int


PadMode = Literal["constant", "reflect", "symmetric", "edge", "wrap"]


class PadAttrs(TypedAttrs):
    pads: Pads
    mode: PadMode
    value: bool | Size | float | complex | str | bytes = 0


class GatherAttrs(TypedAttrs):
    """For `gather` and `gather_elements`."""

    axis: int


ScatterOp = Literal["set", "add", "mul", "max", "min"]


class ScatterAttrs(TypedAttrs):
    op: ScatterOp


class ScatterElementsAttrs(TypedAttrs):
    op: ScatterOp
    axis: int


class BilinearAttrs(TypedAttrs):
    padding: Literal["zeros", "border"]


class SuppressAttrs(TypedAttrs):
    most: Size


class SoftmaxAttrs(TypedAttrs):
    axis: int
    log: bool


class NormAttrs(TypedAttrs):
    axes: tuple[int, ...]
    epsilon: float
    center: bool


class AttentionAttrs(TypedAttrs):
    """For `attention` and `masked_attention`."""

    scale: float


class RotaryAttrs(TypedAttrs):
    interleaved: bool


class CacheWriteAttrs(TypedAttrs):
    capacity: Size


class CachedAttentionAttrs(TypedAttrs):
    """For `cached_attention` and `sink_attention`. A `softcap` or a `window` of 0 is none."""

    scale: float
    softcap: float = 0.0
    causal: bool = True
    window: int = 0

    def _validate(self) -> None:
        if not 0 <= self.softcap < float("inf"):
            raise ModelError(f"scores cannot be capped at {self.softcap}")
        if self.window < 0 or (self.window and not self.causal):
            raise ModelError(f"a window of {self.window} keys must be positive, and its attention causal")


Cell = Literal["lstm", "gru", "tanh"]


class RnnAttrs(TypedAttrs):
    cell: Cell
    reverse: bool
    linear_before_reset: bool


# fmt: off
GateFunction = Literal[
    "sigmoid", "tanh", "softplus", "softsign", "clip", "leaky_relu", "elu", "thresholded_relu", "hard_sigmoid",
    "affine", "scaled_tanh",
]
# fmt: on

#: A step, and the lowest and the highest number of steps.
RnnGrid = tuple[float, int, int]
_MOST_GRID_STEPS = 2**22


class CustomRnnAttrs(TypedAttrs):
    """Each of the `functions` has an alpha and a beta. The last four flags say which inputs it has."""

    cell: Cell
    functions: tuple[tuple[GateFunction, float, float], ...]
    reverse: bool = False
    linear_before_reset: bool = False
    coupled: bool = False
    gate_bound: float = math.inf
    memory_bound: float = math.inf
    projection_bound: float = math.inf
    norm_epsilon: float = 0.0
    gate_grids: tuple[RnnGrid | None, RnnGrid | None, RnnGrid | None, RnnGrid | None] = (None, None, None, None)
    hidden_grid: RnnGrid | None = None
    state_grid: RnnGrid | None = None
    peepholes: bool = False
    projects: bool = False
    normalizes: bool = False
    lengths: bool = False

    def _validate(self) -> None:
        if len(self.functions) != {"lstm": 3, "gru": 2, "tanh": 1}[self.cell]:
            raise ModelError(f"{len(self.functions)} functions do not fit the cell {self.cell!r}")
        if self.cell != "lstm" and any([self.peepholes, self.projects, self.coupled, self.normalizes, self.state_grid]):
            raise ModelError("only an LSTM has peepholes, a projection, coupled or normalised gates, or a grid")
        if (any(self.gate_grids) and not self.normalizes) or (self.hidden_grid and not self.projects):
            raise ModelError("gates have grids only before a normalisation, and h only before a projection")
        for step, low, high in filter(None, [*self.gate_grids, self.hidden_grid, self.state_grid]):
            if not (0 < step < math.inf and -_MOST_GRID_STEPS <= low <= high <= _MOST_GRID_STEPS):
                raise ModelError(f"a recurrent layer cannot round to between {low} and {high} steps of {step}")
        if not all(bound >= 0 for bound in (self.gate_bound, self.memory_bound, self.projection_bound)):
            raise ModelError("a recurrent layer cannot clip at a bound that is negative or NaN")


class QuantizedAttrs(TypedAttrs):
    """`attrs` are those of the operator inside, in that kind's own class."""

    kind: Literal["conv", "conv_transpose", "matmul", "pool", "resize", "reduce", "softmax", "map"]
    attrs: Mapping[str, Any]
    clip: tuple[float, float]

    def _validate(self) -> None:
        # Which class the inner attributes need is known only now that `kind` is checked.
        dict.update(self, attrs=_QUANTIZABLE[self.kind].parse(self.attrs))


_QUANTIZABLE: dict[str, type[TypedAttrs]] = {
    "conv": ConvAttrs,
    "conv_transpose": ConvAttrs,
    "matmul": NoAttrs,
    "pool": PoolAttrs,
    "resize": ResizeAttrs,
    "reduce": ReduceAttrs,
    "softmax": SoftmaxAttrs,
    "map": MapAttrs,
}


BlockShift = Literal["none", "zero_points", "offsets"]


class BlockAttrs(TypedAttrs):
    """For `block_matmul` and `block_gather`."""

    bits: int
    block: int
    zero: int = 0
    shift: BlockShift = "none"
    group: int = 0
    rounds: bool = False
    levels: tuple[float, ...] = ()

    def _validate(self) -> None:
        if self.levels and (len(self.levels), self.bits, self.zero, self.shift) != (16, 4, 0, "none"):
            raise ModelError("levels are 16 numbers, for codes of 4 bits with no zero and no shift")
        if not 1 <= self.bits <= 8 or self.block < 1 or self.block * self.bits % 8:
            raise ModelError(f"weights cannot come in blocks of {self.block} codes of {self.bits} bits")
        if not 0 <= self.zero < 2**self.bits or (self.zero and self.shift == "zero_points"):
            raise ModelError(f"{self.zero} cannot be the code for zero of these weights")
        if self.group < 0 or self.group % self.block:
            raise ModelError(f"a group of {self.group} weights is not made of blocks of {self.block}")


class HostAttrs(TypedAttrs):
    """`results` is each output's dtype and shape, or None if they depend on the data.

    With `gives_new_arrays`, nothing else holds what the function returns, so the model's caller can have it as it is.
    """

    function: Callable[..., Sequence[np.ndarray]]
    varies: bool
    gives_new_arrays: bool
    results: tuple[tuple[np.dtype, tuple[Size, ...]], ...] | None

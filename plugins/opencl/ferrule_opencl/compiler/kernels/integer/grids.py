"""The zero point of a layer's input, and the way from its exact sums to its results."""

from __future__ import annotations

from ferrule.plugin import Value
from ferrule_opencl.compiler.codegen import dots, scalar
from ferrule_opencl.compiler.codegen.expression import fetch, fetch_broadcast
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import INT8
from ferrule_opencl.compiler.integer_nodes import IntegerLayer

SIGN_BITS = "0x80808080U"


def layer_of(kernel: Kernel) -> IntegerLayer:
    node = kernel.step.node
    assert isinstance(node, IntegerLayer)
    return node


def _shift(kernel: Kernel) -> int:
    """What is added to the input's bytes to give them the sign that the device multiplies."""
    stored = layer_of(kernel).inputs[0].dtype
    return 0 if stored == dots.x_dtype(kernel.target) else 128 if stored == INT8 else -128


def flipped(kernel: Kernel, word: str) -> str:
    """A word of the input, as the device multiplies it."""
    return f"({word} ^ {SIGN_BITS})" if _shift(kernel) else word


def stored_zero(kernel: Kernel) -> str:
    """The input's zero point, where it has only one."""
    return fetch(kernel, layer_of(kernel).x_zero, "0")[0]


def flipped_zero(kernel: Kernel, zero: str) -> str:
    return f"((int){zero} + {_shift(kernel)})"


def padding_word(kernel: Kernel) -> str:
    return f"(uint)(uchar){stored_zero(kernel)} * {dots.ONES}"


def by_channel(kernel: Kernel, constant: Value, channel: str, width: int) -> list[str]:
    return fetch(kernel, constant, channel) * width if constant.size == 1 else fetch(kernel, constant, channel, width)


def without_input_zero(kernel: Kernel, sums: list[str], channel: str, index: str) -> list[str]:
    """The exact sums of neighbouring channels. `index` is the first one's in the result."""
    layer = layer_of(kernel)
    if layer.weight_sums is None:
        return sums
    (zero,) = fetch_broadcast(kernel, layer.x_zero, layer.output.shape, index)
    weight_sums = by_channel(kernel, layer.weight_sums, channel, len(sums))
    return [f"{total} - {flipped_zero(kernel, zero)} * {weights}" for total, weights in zip(sums, weight_sums)]


def rescaled(kernel: Kernel, sums: list[str], channel: str, index: str) -> list[str]:
    """The layer's results, from exact sums."""
    layer = layer_of(kernel)
    factors, biases = (by_channel(kernel, constant, channel, len(sums)) for constant in (layer.factors, layer.biases))
    if layer.varying_scale:
        (scale,) = fetch_broadcast(kernel, layer.varying_scale, layer.output.shape, index)
        factors = [f"({factor} * {scale})" for factor in factors]
    reals = [f"(float)({total}) * {factor} + {bias}" for total, factor, bias in zip(sums, factors, biases)]
    if layer.grid is None:
        return reals
    zero, low, high = (kernel.scalar(("result", name), number) for name, number in layer.grid._asdict().items())
    return [scalar.to_byte(real, zero, low, high, layer.output.dtype) for real in reals]

"""Arithmetic for nodes that must be exact, where OpenCL would leave the rounding to the driver."""

from __future__ import annotations

from ferrule.plugin import Node
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, c_type

# A driver's quotient and root may be three units off in the last place. One of Newton's steps on the exact remainder
# gives the true result wherever that is a float. Zeros and infinities would turn it into NaN, and need none.
_CORRECTED = """
static inline float corrected(float rough, float remainder, float slope) {
  const float better = rough + remainder / slope;
  return remainder != 0 && isfinite(better) ? better : rough;
}
static inline float exact_div(float a, float b) {
  const float rough = a / b;
  return corrected(rough, fma(-rough, b, a), b);
}
static inline float exact_sqrt(float a) {
  const float rough = sqrt(a);
  return corrected(rough, fma(-rough, rough, a), 2 * rough);
}
"""


def _needs_correction(kernel: Kernel, node: Node) -> bool:
    return node.exact and node.output.dtype == FLOAT32 and not kernel.target.exact_division


def expression(kernel: Kernel, node: Node, op: str, operands: tuple[str, ...]) -> str | None:
    """The expression for a `map`, if the ordinary one will not do."""
    dtype = node.output.dtype
    if op == "mul" and node.exact and dtype.kind == "f":
        # Compilers fuse a product with the sum that reads it. This one takes up a zero that they cannot see instead.
        zero = kernel.scalar(("negative zero", c_type(dtype)), dtype.type(-0.0))
        return f"{operands[0]} * {operands[1]} + {zero}"
    if op in ("div", "sqrt") and _needs_correction(kernel, node):
        kernel.need(_CORRECTED)
        return f"exact_{op}({', '.join(operands)})"
    return None


def mean(kernel: Kernel, node: Node, total: str, count: int | str) -> str:
    return expression(kernel, node, "div", (total, f"{count}")) or f"{total} / {count}"

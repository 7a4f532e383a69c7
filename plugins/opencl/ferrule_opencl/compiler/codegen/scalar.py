"""The ops of `map`, as C expressions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ferrule_opencl.compiler.codegen import ptx, trigonometry
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, c_type, is_c_float, literal

# In these tables {a}, {b} and {c} are the operands, {T} is their type and {U} an unsigned type to compute in.
# Other fields are the op's attributes, or CONSTANTS.
ANY_TYPE = {
    "eq": "{a} == {b}",
    "lt": "{a} < {b}",
    "le": "{a} <= {b}",
    "where": "{a} ? {b} : {c}",
}
_LIBRARY = "floor ceil sqrt exp log erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
FLOAT = {
    **ANY_TYPE,
    **{name: name + "({a})" for name in _LIBRARY.split()},
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "mul": "{a} * {b}",
    "div": "{a} / {b}",
    "rem": "fmod({a}, {b})",
    "pow": "{b} == 2 ? {a} * {a} : pow({a}, {b})",
    "atan2": "atan2({a}, {b})",
    "max": "{a} > {b} || isnan({a}) ? {a} : {b}",
    "min": "{a} < {b} || isnan({a}) ? {a} : {b}",
    "isnan": "isnan({a}) != 0",
    "neg": "-{a}",
    "abs": "fabs({a})",
    "sign": "{a} > 0 ? ({T})1 : {a} < 0 ? ({T})-1 : {a}",
    "round": "rint({a})",
    "clip": "{a} < {min} ? {min} : {a} > {max} ? {max} : {a}",
    "leaky_relu": "{a} < 0 ? {a} * {alpha} : {a}",
    "prelu": "{a} < 0 ? {a} * {b} : {a}",
    "sigmoid": "1 / (1 + exp(-{a}))",
    "silu": "{a} / (1 + exp(-{a}))",
    "hard_sigmoid": "isnan({a}) ? {a} : clamp({a} * {alpha} + {beta}, ({T})0, ({T})1)",
    "hard_swish": "{a} * clamp({a} * {sixth} + {half}, ({T})0, ({T})1)",
    "gelu": "{half} * {a} * (1 + erf({a} * {root_half}))",
    "gelu_tanh": "{half} * {a} * (1 + tanh({gelu_scale} * ({a} + {gelu_cubic} * {a} * {a} * {a})))",
    "elu": "{a} < 0 ? {alpha} * expm1({a}) : {a}",
    "softplus": "fmax({a}, ({T})0) + log1p(exp(-fabs({a})))",
}
#: See `ptx.QUICK`.
QUICK = {
    "sigmoid": "quick_sigmoid({a})",
    "silu": "{a} * quick_sigmoid({a})",
    "gelu": "quick_gelu({a})",
    "gelu_tanh": "{a} * quick_sigmoid(2 * {gelu_scale} * ({a} + {gelu_cubic} * {a} * {a} * {a}))",
}
CONSTANTS = {
    "half": 0.5,
    "sixth": 1 / 6,
    "root_half": math.sqrt(0.5),
    "gelu_scale": math.sqrt(2 / math.pi),
    "gelu_cubic": 0.044715,
}
# Signed overflow is undefined in C, so arithmetic is unsigned.
UNSIGNED = {
    **ANY_TYPE,
    "add": "({U}){a} + ({U}){b}",
    "sub": "({U}){a} - ({U}){b}",
    "mul": "({U}){a} * ({U}){b}",
    "div": "{b} == 0 ? 0 : {a} / {b}",
    "rem": "{b} == 0 ? 0 : {a} % {b}",
    "pow": "integer_power({a}, {b})",
    "max": "{a} > {b} ? {a} : {b}",
    "min": "{a} < {b} ? {a} : {b}",
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "not": "~{a}",
    "shl": "({U}){b} >= {bits} ? 0 : ({U}){a} << {b}",
    "shr": "({U}){b} >= {bits} ? 0 : {a} >> {b}",
    "neg": "-({U}){a}",
    "abs": "{a}",
    "sign": "{a} > 0",
    "isnan": "0",
    **dict.fromkeys(("floor", "ceil", "round"), "{a}"),
}
SIGNED = {
    **UNSIGNED,
    "div": "{b} == 0 ? 0 : {b} == -1 ? ({T})-({U}){a} : {a} / {b}",
    "rem": "{b} == 0 || {b} == -1 ? 0 : {a} % {b}",
    "pow": "{b} >= 0 || {a} == 1 || {a} == -1 ? integer_power({a}, {b}) : 0",
    "shr": "{a} >> (({U}){b} >= {bits} ? {bits} - 1 : {b})",
    "abs": "abs({a})",
    "sign": "({a} > 0) - ({a} < 0)",
}
BOOL = {
    **{op: UNSIGNED[op] for op in (*ANY_TYPE, "and", "or", "xor", "max", "min", "abs")},
    "add": "{a} | {b}",
    "mul": "{a} & {b}",
    "not": "!{a}",
}

#: Adding this rounds a small float to even, and leaves the integer in its low bits. GPUs convert far more slowly.
ROUNDER = "12582912.0f"
INTEGER_POWER = """
static inline ulong integer_power(ulong base, ulong exponent) {
  ulong result = 1;
  for (; exponent; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return result;
}
"""
SHORT_FLOATS = """
static inline float from_float16(ushort bits) { return vload_half(0, (const half *)&bits); }
static inline float from_bfloat16(ushort bits) { return as_float((uint)bits << 16); }
static inline ushort to_float16(float x) {
  ushort bits = 0;
  vstore_half_rte(x, 0, (half *)&bits);
  return bits;
}
static inline ushort to_bfloat16(float x) {
  const uint bits = as_uint(x);
  return isnan(x) ? (bits >> 16) | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}
"""
# By way of float it would be rounded twice.
DOUBLE_TO_FLOAT16 = """
static inline ushort double_to_float16(double x) {
  ushort bits = 0;
  vstore_half_rte(x, 0, (half *)&bits);
  return bits;
}
"""


def _table(dtype: np.dtype) -> Mapping[str, str]:
    if is_c_float(dtype):
        return FLOAT
    return {"i": SIGNED, "u": UNSIGNED, "b": BOOL}.get(dtype.kind, {"where": ANY_TYPE["where"]})


def _ends_in_halves(kernel: Kernel) -> bool:
    return kernel.step.result in kernel.step.storage.halves


def knows(op: str, dtype: np.dtype) -> bool:
    return op in ("cast", "bitcast") or op in _table(dtype)


def apply(kernel: Kernel, op: str, dtype: np.dtype, *operands: str, attrs: Mapping[str, Any] | None = None) -> str:
    """The expression for an op on variables of `dtype`. It has yet to be converted to the result's type."""
    if op in trigonometry.OPS and dtype == np.float32 and not kernel.target.trigonometry:
        kernel.need(trigonometry.SOURCE)
        return f"{op}_of({operands[0]})"
    template = _table(dtype)[op]
    if op in QUICK and dtype == FLOAT32 and kernel.target.tensor_cores and _ends_in_halves(kernel):
        kernel.need(ptx.QUICK)
        template = QUICK[op]
    if "integer_power" in template:
        kernel.need(INTEGER_POWER)
    numbers = {**CONSTANTS, **(attrs or {})}
    if op == "clip" and numbers["min"] > numbers["max"]:
        numbers["min"] = numbers["max"]
    fields = {name: literal(number, dtype) for name, number in numbers.items() if f"{{{name}}}" in template}
    wide = "ulong" if dtype.itemsize == 8 else "uint"
    return template.format(**dict(zip("abc", operands)), **fields, T=c_type(dtype), U=wide, bits=8 * dtype.itemsize)


def cast(kernel: Kernel, operand: str, source: np.dtype, target: np.dtype) -> str:
    if source == target:
        return operand
    if source.name in ("float16", "bfloat16"):
        kernel.need(SHORT_FLOATS)
        operand = f"from_{source.name}({operand})"
    if (source.name, target.name) == ("float64", "float16"):
        kernel.need(DOUBLE_TO_FLOAT16)
        return f"double_to_float16({operand})"
    if target.name in ("float16", "bfloat16"):
        kernel.need(SHORT_FLOATS)
        return f"to_{target.name}((float){operand})"
    return f"{operand} != 0" if target.kind == "b" else f"({c_type(target)}){operand}"


def quantize(x: str, scale: str, zero: str, dtype: np.dtype) -> str:
    return f"convert_{c_type(dtype)}_sat(rint({x} / {scale}) + {zero})"


def to_byte(steps: str, zero: str, low: str, high: str, dtype: np.dtype) -> str:
    """A float, which counts steps from the zero point, held within bounds and rounded to even."""
    return f"({c_type(dtype)})(as_int(fmin(fmax({steps}, {low}), {high}) + {ROUNDER}) + {zero})"


def byte_arithmetic(op: str, operands: tuple[str, ...], dtype: np.dtype) -> str:
    """The sum or the product of two bytes, each less its zero point and times its factor."""
    a, a_zero, b, b_zero, a_factor, b_factor, zero, low, high = operands
    steps = f"(float)({a} - {a_zero}) * {a_factor} {op} (float)({b} - {b_zero}) * {b_factor}"
    return to_byte(steps, zero, low, high, dtype)


def dequantize(q: str, scale: str, zero: str, source: np.dtype, target: np.dtype) -> str:
    wide = "long" if source.itemsize >= 4 else "int"
    return f"({c_type(target)})(({wide}){q} - ({wide}){zero}) * {scale}"

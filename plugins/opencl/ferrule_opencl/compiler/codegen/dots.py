"""The ways in which devices multiply bytes. A word is a uint that holds four of them.

Each way defines `dot_word(x, w, sum)`: the sum, plus the four products of the bytes of two words. Those of `w` are
signed. Those of `x` have the one sign that the way is fastest with, so an input of the other sign is flipped.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ferrule_opencl.compiler.codegen import ptx
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import INT8, UINT8
from ferrule_opencl.compiler.target import Target

#: A word of four bytes that are 1.
ONES = "0x01010101U"
#: NVIDIA's instruction, which no extension names.
DP4A = "dp4a"


class DotProduct(NamedTuple):
    source: str
    x_dtype: np.dtype = INT8


def _defined_as(expression: str, extension: str) -> str:
    return f"""
#pragma OPENCL EXTENSION {extension} : enable
static inline int dot_word(uint x, uint w, int sum) {{ return {expression}; }}
"""


_QUALCOMM, _KHRONOS = "cl_qcom_dot_product8", "cl_khr_integer_dot_product"
_ARM, _ARM_ACCUMULATING = "cl_arm_integer_dot_product_int8", "cl_arm_integer_dot_product_accumulate_int8"
#: By their extensions, the best first. A vendor's own is sure to be an instruction, and Khronos's may be emulated.
DOT_PRODUCTS = {
    DP4A: DotProduct(ptx.DOT_WORD),
    _QUALCOMM: DotProduct(_defined_as("qcom_dot8_acc(w, x, sum)", _QUALCOMM), UINT8),
    _ARM_ACCUMULATING: DotProduct(_defined_as("arm_dot_acc(as_char4(x), as_char4(w), sum)", _ARM_ACCUMULATING)),
    _ARM: DotProduct(_defined_as("sum + arm_dot(as_char4(x), as_char4(w))", _ARM)),
    _KHRONOS: DotProduct(_defined_as("sum + dot_4x8packed_ss_int(x, w)", _KHRONOS)),
}
_LANE_BY_LANE = """
static inline int4 dot_words(uint4 x, uint4 w, int4 sums) {
  return (int4)(dot_word(x.x, w.x, sums.x), dot_word(x.y, w.y, sums.y),
                dot_word(x.z, w.z, sums.z), dot_word(x.w, w.w, sums.w));
}
"""
# In whole vectors, for a processor's sake. Some GPUs multiply 24 bits faster than 32.
_PORTABLE = """
static inline int4 byte_of_words(uint4 words, int number) { return as_int4(words << (24 - 8 * number)) >> 24; }
static inline int4 dot_words(uint4 x, uint4 w, int4 sums) {
  sums = mad24(byte_of_words(x, 0), byte_of_words(w, 0), sums);
  sums = mad24(byte_of_words(x, 1), byte_of_words(w, 1), sums);
  sums = mad24(byte_of_words(x, 2), byte_of_words(w, 2), sums);
  return mad24(byte_of_words(x, 3), byte_of_words(w, 3), sums);
}
"""


def x_dtype(target: Target) -> np.dtype:
    """The bytes that the device multiplies weights by."""
    return DOT_PRODUCTS[target.dot_products[0]].x_dtype if target.dot_products else INT8


def dot_words(kernel: Kernel, x: str, weights: str, sums: str) -> str:
    """An int4: each of `sums`, plus the dot product of the words in the same lanes of two uint4."""
    if kernel.target.dot_products:
        kernel.need(DOT_PRODUCTS[kernel.target.dot_products[0]].source)
    kernel.need(_LANE_BY_LANE if kernel.target.dot_products else _PORTABLE)
    return f"dot_words({x}, {weights}, {sums})"


def transposed(kernel: Kernel, words: list[str]) -> str:
    """A uint4 variable, each word of which has one byte of each of up to four words. Spare bytes hold anything."""
    a, b, c, d = (*words, *[words[-1]] * (4 - len(words)))
    if DP4A not in kernel.target.dot_products:
        rows = [kernel.let("uchar4", f"as_uchar4({word})") for word in (a, b, c, d)]
        columns = (f"as_uint((uchar4)({', '.join(f'{row}.{lane}' for row in rows)}))" for lane in "xyzw")
        return kernel.let("uint4", f"(uint4)({', '.join(columns)})")
    kernel.need(ptx.PICK_BYTES)

    def picked(low: str, high: str, selector: int) -> str:
        return kernel.let("uint", f"pick_bytes({low}, {high}, {selector:#06x})")

    front, back = picked(a, b, 0x5140), picked(a, b, 0x7362)
    if len(words) < 4:
        picks = [(front, c, 0x4410), (front, c, 0x5532), (back, c, 0x6610), (back, c, 0x7732)]
    else:
        pairs = ((front, picked(c, d, 0x5140)), (back, picked(c, d, 0x7362)))
        picks = [(*pair, selector) for pair in pairs for selector in (0x5410, 0x7632)]
    return kernel.let("uint4", f"(uint4)({', '.join(picked(*pick) for pick in picks)})")

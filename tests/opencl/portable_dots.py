"""The functions of the extensions for dot products, written out in OpenCL C for drivers that lack them.

Each keeps the types and signs that its specification gives, so that a wrong operand fails to build or to agree.
"""

from ferrule_opencl.compiler.codegen import dots
from ferrule_opencl.compiler.codegen.kernel import Kernel

# The pragma keeps the compiler quiet about enabling an extension that it lacks.
_SHARED = """
#pragma clang diagnostic ignored "-Wignored-pragmas"
int sum_of_products(int4 a, int4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
"""
FUNCTIONS = {
    # The first word is signed and the second unsigned, and the sum saturates.
    "cl_qcom_dot_product8": """
#define qcom_dot8_acc written_out
int written_out(uint p0, uint p1, int acc) {
  return add_sat(acc, sum_of_products(convert_int4(as_char4(p0)), convert_int4(as_uchar4(p1))));
}""",
    "cl_arm_integer_dot_product_accumulate_int8": """
#define arm_dot_acc written_out
int written_out(char4 a, char4 b, int acc) { return acc + sum_of_products(convert_int4(a), convert_int4(b)); }""",
    "cl_arm_integer_dot_product_int8": """
#define arm_dot written_out
int written_out(char4 a, char4 b) { return sum_of_products(convert_int4(a), convert_int4(b)); }""",
    "cl_khr_integer_dot_product": """
#define dot_4x8packed_ss_int written_out
int written_out(uint a, uint b) { return sum_of_products(convert_int4(as_char4(a)), convert_int4(as_char4(b))); }""",
}


def write_out_dot_products(monkeypatch):
    need = Kernel.need
    preludes = {dots.DOT_PRODUCTS[extension].source: _SHARED + source for extension, source in FUNCTIONS.items()}

    def need_with_prelude(kernel, helper):
        if helper in preludes:
            need(kernel, preludes[helper])
        need(kernel, helper)

    monkeypatch.setattr(Kernel, "need", need_with_prelude)

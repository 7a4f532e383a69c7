"""The optional features that kernels use, and what a device's target is without each.

A driver may list a feature and then fail to build it. The graph is then written again without it: see
`runtime/fallback.py`. A new feature needs a fact in `Target`, a row here, and nothing else.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ferrule_opencl.compiler.codegen import hopper, ptx
from ferrule_opencl.compiler.codegen.dots import DOT_PRODUCTS
from ferrule_opencl.compiler.codegen.kernel import EXACT_DIVISION, KernelCode
from ferrule_opencl.compiler.target import Target


@dataclass(frozen=True)
class Feature:
    name: str
    #: A kernel uses the feature if its source, helpers or options hold any of these.
    marks: tuple[str, ...]
    without: Callable[[Target], Target]
    #: Statements that use it and nothing else that is optional. They may read and write `__global float *x`.
    statements: str
    helpers: tuple[str, ...] = ()
    options: str = ""
    #: Further parameters of the statements' kernel, each after a comma.
    parameters: str = ""
    #: Whether nodes are declined without it.
    is_dtype: bool = False

    def is_in(self, target: Target) -> bool:
        return self.without(target) != target

    def is_used_by(self, code: KernelCode) -> bool:
        return any(mark in text for mark in self.marks for text in (code.source, code.options, *code.helpers))

    @property
    def trial(self) -> KernelCode:
        """The least kernel that a driver which has the feature must build."""
        name = "trial_" + "".join(filter(str.isalnum, self.name))
        source = f"__kernel void {name}(__global float *x{self.parameters}) {{ {self.statements} }}\n"
        return KernelCode(name, source, self.helpers, f"-w {self.options}".strip(), self.name)


def _without_register_grants(target: Target) -> Target:
    return replace(target, vendor=replace(target.vendor, registers_option=None), warpgroups=False)


def _dot_product(way: str) -> Feature:
    """Without it, the device's next best takes over."""

    def without(target: Target) -> Target:
        return replace(target, dot_products=tuple(other for other in target.dot_products if other != way))

    source = DOT_PRODUCTS[way].source
    marks = (source, ptx.PICK_BYTES) if source is ptx.DOT_WORD else (source,)
    return Feature(way, marks, without, "x[0] = dot_word(as_uint(x[1]), as_uint(x[2]), 1);", helpers=(source,))


IMAGES = Feature(
    "images",
    ("image2d_t",),
    partial(replace, image_rows=0),
    "write_imagef(written, (int2)(0), read_imagef(read, (int2)(0)));",
    parameters=", __read_only image2d_t read, __write_only image2d_t written",
)
#: The likeliest to be at fault comes first, and so does one that rests on another.
FEATURES = (
    Feature(
        "warpgroup products",
        (hopper.MARK, hopper.LARGE_LOCAL_MEMORY, ptx.PREFETCH),
        partial(replace, warpgroups=False),
        f"__local uint4 slabs[{hopper.LOCAL_BYTES // 16 - 64}]; BEGIN_WARPGROUPS float sums[4] = {{0}}; BEGIN_PRODUCTS "
        "PRODUCT_8(sums, local_address(slabs), local_address(slabs), 1) COMMIT_PRODUCTS AWAIT_PRODUCTS(0) "
        "PIN(sums[0]) x[0] = sums[0];",
        helpers=(hopper.WARPGROUPS, hopper.product_of_slabs(8)),
    ),
    Feature(
        "acquiring fences",
        (ptx.ACQUIRING_FENCE,),
        partial(replace, acquire_fences=False),
        "acquire((__global uint *)x);",
        helpers=(ptx.ACQUIRING_FENCE,),
    ),
    Feature(
        "tensor cores",
        ("mma.sync", "cvt.f32.f16", ptx.QUICK, ptx.SHUFFLE),
        partial(replace, tensor_cores=False, warpgroups=False),
        "const uint4 a = (uint4)(narrow_floats(x[0], x[1])); MMA(x[0], x[1], x[2], x[3], a, a.x, a.y)",
        helpers=(ptx.HALVES, ptx.MMA),
    ),
    *map(_dot_product, DOT_PRODUCTS),
    Feature(
        "chains",
        ("draw_ticket",),
        partial(replace, chains=False),
        "__global uint *counters = (__global uint *)x;"
        "wait_until_finished(counters, draw_ticket(counters, 1)); report_finished(counters, 1);",
        helpers=(ptx.ACQUIRING_LOAD, ptx.TICKETS),
    ),
    Feature(
        "half arithmetic",
        ("cl_khr_fp16",),
        partial(replace, half_arithmetic=False),
        "const half4 h = *(__global const half4 *)x; *(__global float4 *)x = convert_float4(h * h.x + h);",
        helpers=("#pragma OPENCL EXTENSION cl_khr_fp16 : enable",),
    ),
    IMAGES,
    Feature(
        "trigonometry",
        ("sin(", "cos(", "tan("),
        partial(replace, trigonometry=False),
        "x[0] = sin(x[0]) + cos(x[1]) + tan(x[2]);",
    ),
    Feature(
        "grants of registers",
        ("-cl-nv-maxrregcount",),
        _without_register_grants,
        "x[0] += 1;",
        options="-cl-nv-maxrregcount=128",
    ),
    Feature(
        "exact division",
        (EXACT_DIVISION,),
        partial(replace, exact_division=False),
        "x[0] /= sqrt(x[1]);",
        options=EXACT_DIVISION,
    ),
    Feature(
        "float64",
        ("double",),
        partial(replace, doubles=False),
        "__global double *y = (__global double *)x; y[0] *= y[1];",
        is_dtype=True,
    ),
    Feature(
        "64-bit integers",
        ("long",),
        partial(replace, longs=False),
        "__global long *y = (__global long *)x; y[0] *= y[1];",
        is_dtype=True,
    ),
)

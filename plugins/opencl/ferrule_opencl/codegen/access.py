"""Every load from and store to a tensor in device memory.

An index counts elements in row-major order. For a width above 1 it is a multiple of the width, and since every
tensor starts its own buffer, the access is aligned.
"""

from __future__ import annotations

from ferrule_opencl.codegen.kernel import Kernel, Tensor
from ferrule_opencl.codegen.numbers import c_type, vector_of

# NVIDIA's vloada_half4 and vstorea_half4 move one half at a time.
PTX_HALVES = r"""
static inline float2 widen_halves(uint bits) {
  float low, high;
  __asm__("{ .reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
      : "=f"(low), "=f"(high) : "r"(bits));
  return (float2)(low, high);
}
static inline uint narrow_floats(float low, float high) {
  uint bits;
  __asm__("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(low), "f"(high));
  return bits;
}
"""

#: Texels in a row of an image. Narrow rows waste little, and every device allows this many.
IMAGE_WIDTH = 256
_TEXELS = f"""
__constant sampler_t EXACT_TEXEL = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
static inline int2 texel_of(uint index) {{ return (int2)(index / 4 % {IMAGE_WIDTH}, index / {4 * IMAGE_WIDTH}); }}
static inline float lane_of(float4 texel, uint index) {{
  const float2 pair = index & 2 ? texel.zw : texel.xy;
  return index & 1 ? pair.y : pair.x;
}}
"""


def _image(kernel: Kernel, tensor: Tensor, access: str) -> str:
    kernel.need(_TEXELS)
    kernel.images.add(tensor)
    return kernel.parameter(tensor, f"{access} image2d_t", tensor)


def _load_from_image(kernel: Kernel, tensor: Tensor, index: str, width: int) -> str:
    texel = f"read_imagef({_image(kernel, tensor, '__read_only')}, EXACT_TEXEL, texel_of({index}))"
    return kernel.let("float4", texel) if width == 4 else kernel.let("float", f"lane_of({texel}, {index})")


def _pointer(kernel: Kernel, tensor: Tensor) -> str:
    element = "half" if tensor.half else c_type(tensor.value.dtype)
    return kernel.parameter(tensor, f"__global {element} *restrict", tensor)


def load(kernel: Kernel, tensor: Tensor, index: str, width: int = 1) -> str:
    """A variable that holds `width` elements."""
    kernel.read.add(tensor)
    if tensor.value in kernel.step.storage.images:
        return _load_from_image(kernel, tensor, index, width)
    if width not in (1, 4):
        kernel.need_buffers.add(tensor)
    pointer, ctype = _pointer(kernel, tensor), c_type(tensor.value.dtype, width)
    if not tensor.half:
        return kernel.let(ctype, f"*(__global const {ctype} *)({pointer} + ({index}))")
    if width == 4 and kernel.target.tensor_cores:
        kernel.need(PTX_HALVES)
        bits = kernel.let("uint2", f"*(__global const uint2 *)({pointer} + ({index}))")
        return kernel.let(ctype, f"(float4)(widen_halves({bits}.x), widen_halves({bits}.y))")
    return kernel.let(ctype, f"{'vload_half' if width == 1 else f'vloada_half{width}'}(0, {pointer} + ({index}))")


def load_eight_halves(kernel: Kernel, tensor: Tensor, index: str) -> str:
    """A uint4 variable that holds the bits of eight halves."""
    kernel.need_buffers.add(tensor)
    return kernel.let("uint4", f"*(__global const uint4 *)({_pointer(kernel, tensor)} + ({index}))")


def narrowed(kernel: Kernel, elements: list[str]) -> str:
    """Four or eight floats as the bits of halves, on a device with tensor cores."""
    kernel.need(PTX_HALVES)
    pairs = [f"narrow_floats({low}, {high})" for low, high in zip(elements[::2], elements[1::2])]
    return f"(uint{len(pairs)})({', '.join(pairs)})"


def store(kernel: Kernel, tensor: Tensor, index: str, elements: list[str]) -> None:
    kernel.written.add(tensor)
    width, dtype = len(elements), tensor.value.dtype
    if tensor.value in kernel.step.storage.images:
        image = _image(kernel, tensor, "__write_only")
        kernel.line(f"write_imagef({image}, texel_of({index}), {vector_of(elements, dtype)});")
        return
    if width != 4:
        kernel.need_buffers.add(tensor)
    place = f"{_pointer(kernel, tensor)} + ({index})"
    if not tensor.half:
        kernel.line(f"*(__global {c_type(dtype, width)} *)({place}) = {vector_of(elements, dtype)};")
    elif width == 4 and kernel.target.tensor_cores:
        kernel.line(f"*(__global uint2 *)({place}) = {narrowed(kernel, elements)};")
    else:
        function = "vstore_half" if width == 1 else f"vstorea_half{width}"
        kernel.line(f"{function}_rte({vector_of(elements, dtype)}, 0, {place});")

"""Every load from and store to a tensor in device memory.

An index counts elements in row-major order. For a width above 1 it is a multiple of the width, and since every
tensor starts its own buffer, the access is aligned.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ferrule_opencl.compiler.codegen import ptx
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.numbers import c_type, lanes, vector_of

#: Texels in a row of an image. Narrow rows waste little, and every device allows this many.
IMAGE_WIDTH = 256
HALF_ARITHMETIC = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable"
_TEXELS = f"""
__constant sampler_t EXACT_TEXEL = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
static inline int2 texel_of(uint index) {{ return (int2)(index / 4 % {IMAGE_WIDTH}, index / {4 * IMAGE_WIDTH}); }}
static inline float lane_of(float4 texel, uint index) {{
  const float2 pair = index & 2 ? texel.zw : texel.xy;
  return index & 1 ? pair.y : pair.x;
}}
"""


def _image(kernel: Kernel, tensor: DeviceTensor, access: str) -> str:
    kernel.need(_TEXELS)
    kernel.images.add(tensor)
    return kernel.parameter(tensor, f"{access} image2d_t", tensor)


def _load_from_image(kernel: Kernel, tensor: DeviceTensor, index: str, width: int) -> str:
    texel = f"read_imagef({_image(kernel, tensor, '__read_only')}, EXACT_TEXEL, texel_of({index}))"
    return kernel.let("float4", texel) if width == 4 else kernel.let("float", f"lane_of({texel}, {index})")


def _pointer(kernel: Kernel, tensor: DeviceTensor) -> str:
    element = "half" if tensor.half else c_type(tensor.stored_dtype)
    return kernel.parameter(tensor, f"__global {element} *restrict", tensor)


def _place(kernel: Kernel, tensor: DeviceTensor, index: str, shift: int | None) -> str:
    pointer = _pointer(kernel, tensor)
    if shift is None:
        return f"{pointer} + ({index})"
    # Added as bytes, the shift becomes part of the load's instruction. Mesa would add elements to the index first.
    shifted = f"(__global const char *)({pointer} + (uint)({index})) + {shift * tensor.stored_dtype.itemsize}"
    return f"(__global const {'half' if tensor.half else c_type(tensor.stored_dtype)} *)({shifted})"


def _words(halves: int) -> str:
    return f"uint{halves // 2}" if halves > 2 else "uint"


def load(kernel: Kernel, tensor: DeviceTensor, index: str, width: int = 1, shift: int | None = None) -> str:
    """A variable that holds `width` elements, from `shift` past the index. Loads of one index share its address."""
    kernel.read.add(tensor)
    if tensor.value in kernel.step.storage.images:
        return _load_from_image(kernel, tensor, f"{index} + {shift}" if shift else index, width)
    if width not in (1, 4):
        kernel.need_buffers.add(tensor)
    place = _place(kernel, tensor, index, shift)
    ctype = c_type(tensor.value.dtype, width)
    if tensor.bfloat:
        count = width if width > 1 else ""
        bits = f"*(__global const ushort{count} *)({place})"
        return kernel.let(ctype, f"as_{ctype}(convert_uint{count}({bits}) << 16)")
    if not tensor.half:
        return kernel.let(ctype, f"*(__global const {ctype} *)({place})")
    if width > 1 and kernel.target.tensor_cores:
        kernel.need(ptx.HALVES)
        bits = kernel.let(_words(width), f"*(__global const {_words(width)} *)({place})")
        pairs = [f"widen_halves({word})" for word in lanes(bits, width // 2)]
        return kernel.let(ctype, f"({ctype})({', '.join(pairs)})")
    return kernel.let(ctype, f"{'vload_half' if width == 1 else f'vloada_half{width}'}(0, {place})")


def load_halves(kernel: Kernel, tensor: DeviceTensor, index: str, width: int = 4, shift: int | None = None) -> str:
    """As `load`, but four or eight halves as they are stored, on a device with half arithmetic."""
    kernel.need(HALF_ARITHMETIC)
    kernel.read.add(tensor)
    if tensor.value in kernel.step.storage.images:
        image = _image(kernel, tensor, "__read_only")
        return kernel.let("half4", f"read_imageh({image}, EXACT_TEXEL, texel_of({index} + {shift or 0}))")
    if width != 4:
        kernel.need_buffers.add(tensor)
    return kernel.let(f"half{width}", f"*(__global const half{width} *)({_place(kernel, tensor, index, shift)})")


def load_bits(kernel: Kernel, tensor: DeviceTensor, index: str, width: int) -> str:
    """A uint2 or uint4 variable that holds the bits of four or eight halves."""
    kernel.need_buffers.add(tensor)
    ctype = f"uint{width // 2}"
    return kernel.let(ctype, f"*(__global const {ctype} *)({_pointer(kernel, tensor)} + ({index}))")


def address(kernel: Kernel, tensor: DeviceTensor, index: str) -> str:
    """A pointer to an element, for an instruction that copies from there."""
    kernel.need_buffers.add(tensor)
    return f"{_pointer(kernel, tensor)} + ({index})"


def load_words(kernel: Kernel, tensor: DeviceTensor, index: str, count: int) -> list[str]:
    """One, two or four uints from a tensor of bytes."""
    return lanes(load_word_vector(kernel, tensor, index, count), count)


def load_word_vector(kernel: Kernel, tensor: DeviceTensor, index: str, count: int) -> str:
    """The same as one variable."""
    ctype = f"uint{count}" if count > 1 else "uint"
    return kernel.let(ctype, f"*(__global const {ctype} *)({_pointer(kernel, tensor)} + ({index}))")


def load_if(
    kernel: Kernel, conditions: Sequence[str], load_at: Callable[[str], str], index: str, ctype: str, filler: str = "0"
) -> str:
    """What `load_at` gives for the index, or else the filler. With no branch, many loads can be under way at once."""
    if not conditions:
        return load_at(index)
    wanted = kernel.let("bool", " & ".join(conditions))
    loaded = load_at(f"{wanted} ? {index} : 0")
    return kernel.let(ctype, f"{wanted} ? {loaded} : ({ctype})({filler})")


def narrowed(kernel: Kernel, elements: list[str]) -> str:
    """Two, four or eight floats as the bits of halves, on a device with tensor cores."""
    kernel.need(ptx.HALVES)
    pairs = [f"narrow_floats({low}, {high})" for low, high in zip(elements[::2], elements[1::2])]
    return f"({_words(len(elements))})({', '.join(pairs)})"


def store(kernel: Kernel, tensor: DeviceTensor, index: str, elements: list[str]) -> None:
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
    elif width > 1 and kernel.target.tensor_cores:
        kernel.line(f"*(__global {_words(width)} *)({place}) = {narrowed(kernel, elements)};")
    else:
        function = "vstore_half" if width == 1 else f"vstorea_half{width}"
        kernel.line(f"{function}_rte({vector_of(elements, dtype)}, 0, {place});")

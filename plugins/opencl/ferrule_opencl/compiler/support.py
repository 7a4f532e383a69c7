"""Which nodes a device can run."""

from __future__ import annotations

from ferrule.plugin import MapAttrs, Node
from ferrule_opencl.compiler.codegen import scalar
from ferrule_opencl.compiler.codegen.expression import POINTWISE
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, FLOAT64, has_c_type, is_c_float
from ferrule_opencl.compiler.integer_nodes import has_integer_kernel
from ferrule_opencl.compiler.kernels import GENERATORS, PRODUCTS
from ferrule_opencl.compiler.kernels.attention import choose_blocks
from ferrule_opencl.compiler.kernels.cached_attention import cached_attention_fits, is_faster_as_parts
from ferrule_opencl.compiler.kernels.rnn import rnn_local_bytes
from ferrule_opencl.compiler.rewrites import with_kernel_kind
from ferrule_opencl.compiler.target import MAX_ELEMENTS, Target


def why_declined(node: Node, target: Target) -> str | None:
    node = with_kernel_kind(node)
    if node.kind == "quantized":
        if not has_integer_kernel(node):
            return "there is no integer kernel for its operands"
    elif node.kind not in POINTWISE and node.kind not in GENERATORS and node.kind not in PRODUCTS:
        return f"there is no OpenCL kernel for {node.kind}"
    for value in (*node.inputs, *node.outputs):
        if not has_c_type(value.dtype):
            return f"there are no OpenCL kernels for {value.dtype}"
        if value.dtype == FLOAT64 and not target.doubles:
            return f"{target.name} has no float64"
        if value.dtype.kind in "iu" and value.dtype.itemsize == 8 and not target.longs:
            return f"{target.name} has no 64-bit integers"
        if value.size > MAX_ELEMENTS:
            return f"its tensor of shape {value.shape} has more elements than a kernel can index"
        if value.nbytes > target.max_allocation:
            limit = f"the largest allocation on {target.name}, {target.max_allocation:,} bytes"
            return f"its {value.dtype} tensor of shape {value.shape} is larger than {limit}"
    if not target.longs and _computes_in_longs(node):
        return f"its kernel needs 64-bit integers, and {target.name} has none"
    return _why_kind_declines(node, target)


def _computes_in_longs(node: Node) -> bool:
    if node.kind == "map":
        return MapAttrs.of(node).op == "pow" and node.output.dtype.kind in "iu"
    if node.kind == "dequantize":
        return node.inputs[0].dtype.itemsize >= 4
    return node.kind in ("cache_write", "cached_attention", "block_matmul", "block_gather")


def _why_kind_declines(node: Node, target: Target) -> str | None:
    kind, dtype = node.kind, node.output.dtype
    if kind == "map" and not scalar.knows(MapAttrs.of(node).op, node.inputs[-1].dtype):
        return f"there is no OpenCL kernel for {MapAttrs.of(node).op} on {node.inputs[-1].dtype}"
    if kind == "quantize" and (dtype.kind not in "iu" or dtype.itemsize > 2):
        return f"there is no OpenCL kernel that quantises to {dtype}"
    if kind == "dequantize" and (node.inputs[0].dtype.kind not in "iu" or not is_c_float(dtype)):
        return f"there is no OpenCL kernel that dequantises {node.inputs[0].dtype}"
    if kind == "dynamic_quantize" and (node.inputs[0].dtype != FLOAT32 or (node.exact and not target.exact_division)):
        return "its kernel takes float32, and leaves the rounding of quotients to the driver"
    if kind == "attention" and (dtype != FLOAT32 or choose_blocks(node, target) is None):
        return "the attention kernel takes float32 heads that fit in local memory"
    if kind in ("block_matmul", "block_gather") and (dtype != FLOAT32 or _has_computed_weights(node)):
        return "the kernels for weights in blocks take constant weights, and give float32"
    if kind == "rotary" and not is_c_float(dtype):
        return f"there is no OpenCL kernel that turns {dtype}"
    if kind == "cached_attention" and (dtype != FLOAT32 or not cached_attention_fits(node, target)):
        return "the kernel for attention over a cache takes float32 heads that fit in local memory"
    if kind == "cached_attention" and is_faster_as_parts(node):
        return "with many queries and no causal mask, the kernel for plain attention is faster"
    if kind == "rnn" and rnn_local_bytes(node) + 1024 > target.local_bytes:
        return "its state does not fit in local memory"
    return None


def _has_computed_weights(node: Node) -> bool:
    return any(piece.data is None for piece in node.inputs[1:])

"""The right matrix of a product: weights that are packed ahead of time, or a tensor that the model computes."""

from __future__ import annotations

from ferrule_opencl.compiler.codegen import access
from ferrule_opencl.compiler.codegen.blocks import BlockReader
from ferrule_opencl.compiler.codegen.expression import fetch
from ferrule_opencl.compiler.codegen.indexing import has_vectors, offset_of, place_of
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor
from ferrule_opencl.compiler.codegen.numbers import c_type, vector_of
from ferrule_opencl.compiler.codegen.packing import in_column_vectors
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides
from ferrule_opencl.compiler.kernels.product.block import Block
from ferrule_opencl.compiler.kernels.product.problem import has_half_weights, has_packed_weights
from ferrule_opencl.compiler.rewrites import BlockMatrix


def packed_columns(block: Block) -> int:
    return ceil_div(block.columns, 4) * 4


def packed_index(block: Block, position: str, column: str) -> str:
    """The place of a weight that is packed `in_column_vectors`."""
    pitch = packed_columns(block)
    return offset_of((block.batch, position, column), (block.depth * pitch, pitch, 1))


def packed_weights(block: Block) -> DeviceTensor:
    step, value = block.kernel.step, block.node.inputs[1]
    stored = DeviceTensor(value, half=True) if has_half_weights(step) else step.storage.tensor(value)
    return in_column_vectors(stored, block.batches)


def load(block: Block, position: str, column: str, exists: str | None) -> str:
    """A variable with four neighbours in a row, or with zeros unless the position in the depth `exists`."""
    kernel = block.kernel
    value = block.node.inputs[1]
    if isinstance(value, BlockMatrix):
        reader = BlockReader(kernel, value.node)
        elements = [reader.element(at, position) for at in _each_column(block, column)]
        loaded = kernel.let(block.vector_type, vector_of(elements, block.dtype))
    elif has_packed_weights(kernel.step):
        loaded = access.load(kernel, packed_weights(block), packed_index(block, position, column), 4)
    elif block.node.kind == "matmul":
        loaded = from_matrices(block, position, column)
    else:
        loaded = _from_computed_filters(block, position, column)
    return zero_unless(block, exists, block.vector_type, loaded)


def zero_unless(block: Block, exists: str | None, ctype: str, loaded: str) -> str:
    """The left element is zero there, but this one may be infinite."""
    return block.kernel.let(ctype, f"{exists} ? {loaded} : ({ctype})(0)") if exists else loaded


def _each_column(block: Block, column: str) -> list[str]:
    return [f"min({column} + {lane}, {block.columns - 1})" for lane in range(4)]


def _from_computed_filters(block: Block, position: str, column: str) -> str:
    kernel, filters = block.kernel, block.node.inputs[1]
    start = offset_of((position, block.batch), (filters.shape[-1], block.columns))
    if divides(4, block.columns):
        elements = fetch(kernel, filters, f"{start} + {column}", 4)
    else:
        elements = [fetch(kernel, filters, f"{start} + {at}")[0] for at in _each_column(block, column)]
    return kernel.let(block.vector_type, vector_of(elements, block.dtype))


def from_matrices(block: Block, position: str, column: str) -> str:
    kernel = block.kernel
    right = block.kernel.step.storage.operand(block.node.inputs[1])
    batch_axes = len(right.layout.shape) - 2
    matrices = right.layout.take(range(batch_axes)).broadcast_to(block.node.output.shape[:batch_axes])
    matrix = place_of(matrices, block.batch)

    def place(at: str) -> str:
        return offset_of((position, at), right.layout.strides[-2:], matrix)

    if has_vectors(right.layout, 4):
        return access.load(kernel, right.tensor, place(column), 4)
    elements = [access.load(kernel, right.tensor, place(at)) for at in _each_column(block, column)]
    dtype = right.tensor.value.dtype
    return kernel.let(c_type(dtype, 4), vector_of(elements, dtype))

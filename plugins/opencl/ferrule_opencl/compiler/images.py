"""Which activations are held in 2-D images. Adreno and older Mali read those through a cache that buffers lack.

An image holds a tensor's elements in row-major order, four to a texel, in rows of a fixed width. So any kernel can
read one, and no generator knows the difference.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ferrule.plugin import ConfigError, Value
from ferrule_opencl.compiler.codegen.access import IMAGE_WIDTH
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32
from ferrule_opencl.compiler.target import Target

#: What every device with images allows one kernel to read, and to write.
_MOST_READ, _MOST_WRITTEN = 8, 1


def wants_images(storage: str, target: Target) -> bool:
    if storage == "image" and not target.image_rows:
        raise ConfigError(f'opencl.storage is "image", but {target.name} has no images. Set it to "auto"')
    return bool(target.image_rows) and (storage == "image" or (storage == "auto" and target.prefers_images))


def choose_images(kernels: Sequence[Kernel], edge: Collection[Value], target: Target) -> set[Value]:
    """From kernels that were written for buffers. What crosses the graph's `edge` stays a buffer, for copies."""
    chosen = {
        tensor.value
        for kernel in kernels
        for tensor in kernel.written
        if tensor.value.dtype == FLOAT32 and tensor.value.size <= 4 * IMAGE_WIDTH * target.image_rows
    }
    chosen.difference_update(edge)
    for kernel in kernels:
        # OpenCL 1.2 cannot read and write one image in one kernel.
        chosen -= {tensor.value for tensor in kernel.need_buffers | (kernel.read & kernel.written)}
    for kernel in kernels:
        for tensors, most in ((kernel.read, _MOST_READ), (kernel.written, _MOST_WRITTEN)):
            chosen.difference_update([t.value for t in kernel.tensors if t in tensors and t.value in chosen][most:])
    return chosen

"""What the two attention kernels share."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule_opencl.codegen.expression import read
from ferrule_opencl.codegen.kernel import Kernel
from ferrule_opencl.codegen.layout import Layout, offset_of


def mask_term(kernel: Kernel, place: Sequence[str]) -> str:
    """What to append to the score at [image, head, query, key] to add the mask, if there is one."""
    q, k, _, *masks = kernel.step.node.inputs
    if not masks:
        return ""
    batch, queries, heads, _ = q.shape
    strides = Layout.of(masks[0].shape).broadcast((batch, heads, queries, k.shape[1])).strides
    return f" + {read(kernel, masks[0], offset_of(place, strides))[0]}"

"""What the two attention kernels share."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.plugin import Strided
from ferrule_opencl.compiler.codegen.expression import fetch
from ferrule_opencl.compiler.codegen.indexing import offset_of
from ferrule_opencl.compiler.codegen.kernel import Kernel


def masked(kernel: Kernel, score: str, place: Sequence[str]) -> str:
    """The score at [image, head, query, key] with the mask, if there is one."""
    q, k, _, *masks = kernel.step.node.inputs
    if not masks:
        return score
    batch, queries, heads, _ = q.shape
    strides = Strided.contiguous(masks[0].shape).broadcast_to((batch, heads, queries, k.shape[1])).strides
    mask, *seen = (fetch(kernel, value, offset_of(place, strides))[0] for value in masks)
    return f"({seen[0]} ? {score} + {mask} : {mask})" if seen else f"{score} + {mask}"


def raise_peak(kernel: Kernel, peak: str, highest: str, sums: Sequence[str], exp: str) -> str:
    """Move a running softmax to a new peak, scaling down what it has summed. Gives what to take from new scores."""
    # While every key so far is masked out there is no peak, and -inf minus -inf would be NaN.
    base = kernel.let("float", f"{highest} == -INFINITY ? 0.0f : {highest}")
    fade = kernel.let("float", f"{exp}({peak} - {base})")
    kernel.line(" ".join(f"{total} *= {fade};" for total in sums))
    kernel.line(f"{peak} = {highest};")
    return base

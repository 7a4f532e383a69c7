"""`bilinear` and `suppress`."""

from __future__ import annotations

from ferrule.plugin import BilinearAttrs, Node
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.types import FLOAT32
from ferrule_cpu.rules import lowers


@lowers("bilinear", when=lambda node: node.output.dtype == FLOAT32)
def lower_bilinear(draft: Draft, node: Node) -> None:
    x, rows, columns = node.inputs
    draft.step(
        "bilinear",
        source=x,
        rows=rows,
        columns=columns,
        target=node.output,
        points=rows.shape[1],
        repeats_border=BilinearAttrs.of(node).padding == "border",
        **dict(zip(("pictures", "height", "width", "channels"), x.shape)),
    )


@lowers("suppress")
def lower_suppress(draft: Draft, node: Node) -> None:
    inputs = dict(zip(("boxes", "scores", "max_overlap", "min_score"), node.inputs))
    sizes = dict(zip(("pictures", "classes", "count"), inputs["scores"].shape))
    draft.step("suppress", chosen=node.output, most=node.output.shape[2], **inputs, **sizes)

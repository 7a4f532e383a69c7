"""`fourier`: framing, the window and the transform in one step."""

from __future__ import annotations

from ferrule.plugin import FourierAttrs, Node
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.types import FLOAT32
from ferrule_cpu.native import enum
from ferrule_cpu.rules import lowers


@lowers("fourier", when=lambda node: node.output.dtype == FLOAT32)
def lower_fourier(draft: Draft, node: Node) -> None:
    (x, *window), attrs = node.inputs, FourierAttrs.of(node)
    signals, samples, parts = x.shape
    tables = draft.table(FLOAT32, enum("FOURIER_TABLE_FLOATS") * attrs.length)
    draft.step("fourier_table", tables=tables, length=attrs.length)
    draft.step(
        "fourier",
        source=x,
        window=window[0] if window else None,
        tables=tables,
        target=node.output,
        signals=signals,
        samples=samples,
        parts=parts,
        frames=node.output.shape[1],
        length=attrs.length,
        hop=attrs.hop,
        is_inverse=attrs.inverse,
        is_onesided=attrs.onesided,
    )

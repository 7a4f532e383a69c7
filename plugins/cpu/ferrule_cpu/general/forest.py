"""`forest`: all the trees and their votes in one step."""

from __future__ import annotations

from ferrule.plugin import ForestAttrs, Node
from ferrule_cpu.draft import Draft
from ferrule_cpu.general.types import FLOAT64
from ferrule_cpu.native import enum
from ferrule_cpu.rules import lowers


@lowers("forest")
def lower_forest(draft: Draft, node: Node) -> None:
    (x, columns, steps, roots, weights, *lists), attrs = node.inputs, ForestAttrs.of(node)
    starts, voted = lists or (None, None)
    draft.step(
        "forest",
        source=x,
        columns=columns,
        steps=steps,
        roots=roots,
        weights=weights,
        starts=starts,
        voted=voted,
        scores=node.output,
        rows=x.shape[0],
        features=x.shape[1],
        column_count=columns.size,
        trees=roots.size,
        leaves=weights.shape[0] if starts is None else starts.size - 1,
        targets=attrs.targets,
        fold=enum(f"FOLD_{attrs.op.upper()}"),
        has_wide_rows=x.dtype == FLOAT64,
        has_wide_weights=weights.dtype == FLOAT64,
    )

"""The table that says how each kind of node becomes steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ferrule.plugin import Node

if TYPE_CHECKING:
    from ferrule_cpu.draft import Draft

Lowering = Callable[["Draft", Node], None]


@dataclass(eq=False, repr=False)
class LoweringRule:
    accepts: Callable[[Node], bool]
    lower: Lowering
    tuned: bool


RULES: dict[str, list[LoweringRule]] = defaultdict(list)


def lowers(
    *kinds: str, when: Callable[[Node], bool] = lambda node: True, tuned: bool = False
) -> Callable[[Lowering], Lowering]:
    """Register a function that adds the steps for a node to a draft.

    `when` should not depend on sizes, because a node is placed once for every shape of a model.
    Tuned rules are tried first.
    """

    def register(lower: Lowering) -> Lowering:
        for kind in kinds:
            RULES[kind].append(LoweringRule(when, lower, tuned))
            RULES[kind].sort(key=lambda rule: not rule.tuned)
        return lower

    return register


def rule_for(node: Node) -> LoweringRule | None:
    return next((rule for rule in RULES.get(node.kind, ()) if rule.accepts(node)), None)


def missing_kernel(node: Node) -> str | None:
    if rule_for(node):
        return None
    what = " ".join(filter(None, [node.kind, node.attrs.get("op") or node.attrs.get("kind")]))
    return f"no CPU kernel for {what} on {', '.join(dict.fromkeys(value.dtype.name for value in node.inputs))}"

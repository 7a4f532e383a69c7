"""The kinds of node that are not made of others. Composites are in `ferrule.ops`, beside their expansions."""

from ferrule.kinds import general, heavy, movement, resize, scalar
from ferrule.kinds.base import KINDS, typed_attrs

__all__ = ["KINDS", "general", "heavy", "movement", "resize", "scalar", "typed_attrs"]

"""The kinds of node that are not made of others. Composites are in `ferrule.ops`, beside their expansions."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ferrule.kinds.base import KINDS, typed_attrs
else:

    def __getattr__(name: str) -> Any:
        """The table is filled on first use: a warm start needs only the attributes."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        for family in ("forest", "general", "heavy", "movement", "resize", "scalar"):
            importlib.import_module(f"{__name__}.{family}")
        return getattr(importlib.import_module(f"{__name__}.base"), name)


__all__ = ["KINDS", "typed_attrs"]

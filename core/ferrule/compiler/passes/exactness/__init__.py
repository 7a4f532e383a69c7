"""Finds the nodes that must keep the model's own arithmetic. docs/exactness.md gives the reasons.

| Module | Asks |
|---|---|
| `weights` | Did training leave these numbers, or did someone choose them? |
| `origins` | From the inputs on: which values can come out exactly? |
| `needs` | From the outputs back: where would a last digit change the result? |
"""

from ferrule.compiler.passes.exactness.needs import mark_exact

__all__ = ["mark_exact"]

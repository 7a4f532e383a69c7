"""`rnn`: a whole sequence in one step."""

from __future__ import annotations

from ferrule.plugin import Node
from ferrule_cpu.general.types import FLOAT32
from ferrule_cpu.memory import aligned
from ferrule_cpu.plan import Plan
from ferrule_cpu.rules import lowers

#: As C's `enum cell`.
CELLS = {"lstm": 0, "gru": 1, "tanh": 3}
GRU_LINEAR_BEFORE_RESET = 2
#: The most sequences that the kernel advances together.
ROWS = 4


@lowers("rnn", when=lambda node: node.output.dtype == FLOAT32)
def lower_rnn(plan: Plan, node: Node) -> None:
    (gates, r, h, *extra), attrs = node.inputs, node.attrs
    (steps, batch, width), hidden, data = gates.shape, h.shape[1], r.data
    cell = GRU_LINEAR_BEFORE_RESET if attrs["cell"] == "gru" and attrs["linear_before_reset"] else CELLS[attrs["cell"]]
    weights = r if data is None else plan.packed(r, "aligned", lambda: aligned(data))
    memory = node.outputs[1] if attrs["cell"] == "lstm" else None
    pointers = [gates, weights, h, extra[0] if extra else None, node.output, memory]
    tasks = min(plan.tasks(batch, steps * r.size // 16), plan.threads)
    plan.step("rnn", tasks, pointers, [steps, batch, hidden, width, cell, int(attrs["reverse"])], 4 * ROWS * width)

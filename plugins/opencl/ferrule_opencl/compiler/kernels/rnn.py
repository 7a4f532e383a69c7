"""A recurrent layer. One work-group takes each sequence of the batch through all of its steps."""

from __future__ import annotations

from contextlib import AbstractContextManager

from ferrule.plugin import Node, RnnAttrs, Value
from ferrule_opencl.compiler.codegen import access, scalar
from ferrule_opencl.compiler.codegen.expression import fetch
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.numbers import c_type
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target


def rnn_local_bytes(node: Node) -> int:
    """The state, the cell or the reset state, and the gates."""
    hidden, gates = node.inputs[1].shape
    return (2 * hidden + gates) * node.output.dtype.itemsize


def rnn(step: Step, target: Target) -> list[Kernel]:
    return [_Recurrence(Kernel("rnn", step, target)).kernel]


class _Recurrence:
    """Work-items take turns over the hidden units. The state stays in local memory."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.node = kernel, kernel.step.node
        attrs = RnnAttrs.of(self.node)
        self.gates, self.recurrent, self.first_state, *self.extra = self.node.inputs
        (steps, batch, self.columns), self.hidden = self.gates.shape, self.recurrent.shape[0]
        self.cell, self.dtype = attrs.cell, self.node.output.dtype
        #: Whether a GRU applies its reset gate to the state before the recurrent product, rather than after.
        self.resets_first = self.cell == "gru" and not attrs.linear_before_reset
        self.sequence, self.item = kernel.launch_groups(batch, kernel.target.group)
        # `second` is an LSTM's cell, or a GRU's state after the reset.
        self.state, self.second, self.products = (
            kernel.local_array(c_type(self.dtype), int(length), self.dtype.itemsize)
            for length in (self.hidden, self.hidden, self.columns)
        )
        self._load_state()
        with kernel.loop(steps) as count:
            step = f"{steps - 1} - {count}" if attrs.reverse else count
            self._advance(kernel.index(f"({step}) * {batch} + {self.sequence}"))
        if self.cell == "lstm":
            with self._each_unit() as unit:
                self._store(self.node.outputs[1], self.sequence, self.second, unit)

    def _each_unit(self) -> AbstractContextManager[str]:
        return self.kernel.loop(self.hidden, self.item, self.kernel.group_size)

    def _store(self, output: Value, row: str, array: str, unit: str) -> None:
        access.store(self.kernel, DeviceTensor(output), f"{row} * {self.hidden} + {unit}", [f"{array}[{unit}]"])

    def _extra(self, index: str) -> str:
        """An element of an LSTM's first cell, or of a GRU's bias."""
        return fetch(self.kernel, self.extra[0], index)[0] if self.extra else "0"

    def _load_state(self) -> None:
        with self._each_unit() as unit:
            index = f"{self.sequence} * {self.hidden} + {unit}"
            self.kernel.line(f"{self.state}[{unit}] = {fetch(self.kernel, self.first_state, index)[0]};")
            if self.cell == "lstm":
                self.kernel.line(f"{self.second}[{unit}] = {self._extra(index)};")

    def _advance(self, row: str) -> None:
        """One step, whose gates are in this row of the input."""
        self._multiply(self.state, 0, 2 * self.hidden if self.resets_first else self.columns)
        if self.resets_first:
            with self._each_unit() as unit:
                self.kernel.line(
                    f"{self.second}[{unit}] = {self._gate('sigmoid', row, 1, unit)} * {self.state}[{unit}];"
                )
            self._multiply(self.second, 2 * self.hidden, self.columns)
        with self._each_unit() as unit:
            self.kernel.line(f"{self.state}[{unit}] = {self._next_state(row, unit)};")
            self._store(self.node.output, row, self.state, unit)

    def _multiply(self, vector: str, start: int, stop: int) -> None:
        """Fill these columns of `products` with a local vector times the recurrent weights."""
        kernel = self.kernel
        kernel.barrier()
        with kernel.loop(stop, f"{start} + {self.item}", kernel.group_size) as column:
            total = kernel.variable(c_type(self.dtype))
            with kernel.loop(self.hidden, unroll=8) as row:
                (weight,) = fetch(kernel, self.recurrent, f"{row} * {self.columns} + {column}")
                kernel.line(f"{total} += {vector}[{row}] * {weight};")
            kernel.line(f"{self.products}[{column}] = {total};")
        kernel.barrier()

    def _projection(self, row: str, gate: int, unit: str) -> str:
        return fetch(self.kernel, self.gates, f"{row} * {self.columns} + {gate * self.hidden} + {unit}")[0]

    def _product(self, gate: int, unit: str) -> str:
        return f"{self.products}[{gate * self.hidden} + {unit}]"

    def _gate(self, activation: str, row: str, gate: int, unit: str) -> str:
        kernel, ctype = self.kernel, c_type(self.dtype)
        total = kernel.let(ctype, f"{self._projection(row, gate, unit)} + {self._product(gate, unit)}")
        return kernel.let(ctype, scalar.apply(kernel, activation, self.dtype, total))

    def _next_state(self, row: str, unit: str) -> str:
        if self.cell == "tanh":
            return self._gate("tanh", row, 0, unit)
        if self.cell == "lstm":
            activations = ("sigmoid", "sigmoid", "tanh", "sigmoid")
            i, f, g, o = (self._gate(activation, row, gate, unit) for gate, activation in enumerate(activations))
            self.kernel.line(f"{self.second}[{unit}] = {f} * {self.second}[{unit}] + {i} * {g};")
            return f"{o} * tanh({self.second}[{unit}])"
        update = self._gate("sigmoid", row, 0, unit)
        reset = "1" if self.resets_first else self._gate("sigmoid", row, 1, unit)
        recurrent = f"{reset} * ({self._product(2, unit)} + {self._extra(unit)})"
        return (
            f"(1 - {update}) * tanh({self._projection(row, 2, unit)} + {recurrent}) + {update} * {self.state}[{unit}]"
        )

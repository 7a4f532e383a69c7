"""What is known of each float value from the way that it was made."""

from __future__ import annotations

import math

from ferrule.compiler.passes.exactness.weights import is_handmade, is_round, is_trained_offset
from ferrule.compiler.passes.rewriter import bounds_of, either_way, label, scalar
from ferrule.graph.dtypes import BOOL, is_float
from ferrule.graph.ir import Graph, Node, Value
from ferrule.graph.symbolic import same
from ferrule.kinds.attributes import ReduceAttrs

LAYERS = frozenset({"conv", "conv_transpose", "matmul"})
#: Kinds whose results are some of their inputs' elements, or lie between those.
_KEEPING = frozenset(
    {"view", "concat", "pad", "gather", "gather_elements", "resize", "bilinear", "pool", "indexed_pool"}
)
#: With the layers, these are the kinds that pass an exact zero or an exact count on.
CHEAP = _KEEPING | {"map", "reduce", "scan", "sort", "scatter", "scatter_elements", "softmax"}
#: Nothing is assumed of what these do with their inputs, or of what they give.
OPAQUE = frozenset({"host", "forest", "fourier", "suppress"})
ROUNDINGS = frozenset({"floor", "ceil", "round", "sign"})
_NEVER_NEGATIVE = frozenset({"abs", "exp", "sqrt", "sigmoid", "hard_sigmoid", "softplus"})
#: A value that is never below this is too far from zero for a root, a logarithm or a division to magnify its error.
CLEAR_OF_ZERO = 0.01


def has_constant_weights(node: Node) -> bool:
    return node.kind in LAYERS and node.inputs[1].data is not None


def _is_square(node: Node | None) -> bool:
    return node is not None and label(node) == "mul" and node.inputs[0] is node.inputs[1]


class Origins:
    def __init__(self, graph: Graph) -> None:
        self._producers = graph.producers
        #: The layers that count, blur, select or take differences.
        self.handmade: set[Node] = set()
        #: Values that lie on a trained offset. The model rounds them too, and they meet no threshold exactly.
        self.inexact: set[Value] = set()
        #: Masks, squares, and what a mask has been applied to.
        self.masked: set[Value] = set()
        #: Those of them that hold no filler but zero.
        self.blanked: set[Value] = set()
        #: What convolutions give, until another kind of layer reads it.
        self.convolved: set[Value] = set()
        #: Quotients whose divisor may be all but zero.
        self.magnified: set[Value] = set()
        #: What follows a division by a count. Where that is 0 plus an epsilon, a pixel may dwarf its neighbours.
        self.uneven: set[Value] = set()
        self._counts: set[Value] = set()
        #: The variances of norms with their epsilon, and roots and reciprocals of those.
        self._spreads: set[Value] = set()
        self._least: dict[Value, float] = {}
        for node in graph.nodes:
            if node.kind not in OPAQUE and is_float(node.output.dtype):
                self._visit(node)

    def may_vanish(self, value: Value) -> bool:
        """Whether a computed value may be exactly zero, or an epsilon away from it."""
        return value.data is None and value not in self.inexact and self._least_of(value) < CLEAR_OF_ZERO

    def magnifies(self, node: Node) -> bool:
        """Whether a node divides some of its elements by all but zero. One divisor for all changes no proportions."""
        op = label(node)
        if op == "div":
            divisor = node.inputs[1]
        elif op == "pow" and (scalar(node.inputs[1]) or 0) < 0:
            divisor = node.inputs[0]
        else:
            return False
        return self.may_vanish(divisor) and not all(same(size, 1) for size in divisor.shape)

    def is_variance(self, value: Value) -> bool:
        mean = self._producers.get(value)
        if mean is None or mean.kind != "reduce" or ReduceAttrs.of(mean).op != "mean":
            return False
        return _is_square(self._producers.get(mean.inputs[0]))

    def _visit(self, node: Node) -> None:
        op, y = label(node), node.output
        weights = node.inputs[1].data if node.kind in LAYERS else None
        if weights is not None and is_handmade(weights):
            self.handmade.add(node)
        if self._is_masked(node, op):
            self.masked.add(y)
            if self._is_blanked(node, op):
                self.blanked.add(y)
        if node.kind == "conv" or (node.kind in CHEAP and not self.convolved.isdisjoint(node.inputs)):
            self.convolved.add(y)
        if self._is_spread(node, op):
            self._spreads.add(y)
        if self._is_inexact(node, op):
            self.inexact.add(y)
        if self.handmade:
            self._follow_counts(node, op)
        if node.kind not in CHEAP:
            return
        if self.magnifies(node) or not self.magnified.isdisjoint(node.inputs):
            self.magnified.add(y)
        if (least := self._lower_bound(node, op)) >= 0:
            self._least[y] = least

    def _follow_counts(self, node: Node, op: str) -> None:
        keeps_counts = node.kind in _KEEPING or op in ("add", "mul", "div", "max", "clip", "where")
        if node in self.handmade or (keeps_counts and not self._counts.isdisjoint(node.inputs)):
            self._counts.add(node.output)
        divides_by_count = op == "div" and node.inputs[1] in self._counts and self.magnifies(node)
        if divides_by_count or not self.uneven.isdisjoint(node.inputs):
            self.uneven.add(node.output)

    def _is_inexact(self, node: Node, op: str) -> bool:
        if node.kind in LAYERS:
            return self._is_layer_inexact(node)
        if node.kind not in CHEAP:
            return True
        if node.output in self._spreads or (op in ("mul", "div") and not self._spreads.isdisjoint(node.inputs)):
            return True
        if op in ROUNDINGS or (op in ("mul", "where") and node.output in self.masked and not _is_square(node)):
            return False
        if op in ("add", "sub"):
            return self._is_sum_inexact(node, op)
        if op == "gather" and (table := node.inputs[0].data) is not None:
            return is_trained_offset(table)
        # One exact operand is enough for an exact zero in a product, or for exact elements in a concat.
        computed = [value for value in node.inputs if value.data is None and is_float(value.dtype)]
        return bool(computed) and self.inexact.issuperset(computed)

    def _is_layer_inexact(self, node: Node) -> bool:
        x, weights, *biases = node.inputs
        if any(map(self._is_offset, biases)):
            return True
        if node.kind != "matmul" and weights.data is not None and node not in self.handmade:
            return False  # a ReLU may leave a window of zeros, and that gives zero
        return x in self.inexact or weights in self.inexact

    def _is_offset(self, value: Value) -> bool:
        return value in self.inexact if value.data is None else is_trained_offset(value.data)

    def _is_sum_inexact(self, node: Node, op: str) -> bool:
        for x, term in either_way(node):
            if term.data is None or not term.data.size:
                continue
            if self._takes_bias_back(x, term.data.flat[0] if op == "sub" else -term.data.flat[0]):
                return False
        return not self.inexact.isdisjoint(node.inputs) or any(map(self._is_offset, node.inputs))

    def _takes_bias_back(self, value: Value, subtracted: float) -> bool:
        """Partial convolutions subtract the bias that their layer has added. Its first number stands for all."""
        node = self._producers.get(value)
        while node is not None and node.kind == "view":
            node = self._producers.get(node.inputs[0])
        if node is None or (node.kind not in LAYERS and label(node) != "add"):
            return False
        bias = node.inputs[-1].data
        return bias is not None and bias.size > 1 and bias.flat[0] == subtracted

    def _is_spread(self, node: Node, op: str) -> bool:
        """A norm's epsilon is there to make its divisor safe."""
        if op == "add":
            return any((scalar(term) or 0) > 0 and self.is_variance(x) for x, term in either_way(node))
        if op in ("sqrt", "pow", "div", "cast", "view"):
            return all(value in self._spreads or value.data is not None for value in node.inputs)
        return False

    def _is_masked(self, node: Node, op: str) -> bool:
        if op == "cast" and node.inputs[0].dtype == BOOL:
            return True
        if op == "where":
            return any(branch.data is not None or branch in self.masked for branch in node.inputs[1:])
        if op == "mul":
            return _is_square(node) or any(map(self._is_mask, node.inputs))
        if op in ("add", "sub"):
            return all(value in self.masked or value.data is not None for value in node.inputs)
        return (node.kind in _KEEPING or op in ("cast", "clip", "div")) and not self.masked.isdisjoint(node.inputs)

    def _is_blanked(self, node: Node, op: str) -> bool:
        if not self.blanked.issuperset(self.masked.intersection(node.inputs)):
            return False
        if op == "where":
            return all(branch.data is None or scalar(branch) == 0 for branch in node.inputs[1:])
        if op in ("mul", "add", "sub"):
            return not _is_square(node) and all(value.data is None for value in node.inputs)
        return node.kind in _KEEPING or op == "cast"

    def _is_mask(self, value: Value) -> bool:
        if value.data is None:
            return value in self.masked
        return is_round(value.data) and not value.data.all()

    def _least_of(self, value: Value) -> float:
        if value.data is not None and value.data.size:
            return float(value.data.min())
        return self._least.get(value, -math.inf)

    def _lower_bound(self, node: Node, op: str) -> float:
        """What the result is never below. Only bounds of zero or more are of use."""
        if op in _NEVER_NEGATIVE or _is_square(node):
            return 0
        if op == "clip":
            low, high = bounds_of(node)
            return min(max(low, self._least_of(node.inputs[0])), high)
        if op == "max":
            return max(map(self._least_of, node.inputs))
        if self._least.keys().isdisjoint(node.inputs):
            return -math.inf
        if op in ("add", "mul"):
            a, b = map(self._least_of, node.inputs)
            return -math.inf if min(a, b) < 0 else a + b if op == "add" else a * b
        if op == "view":
            return self._least[node.inputs[0]]
        return 0 if op in ("reduce", "pool") else -math.inf

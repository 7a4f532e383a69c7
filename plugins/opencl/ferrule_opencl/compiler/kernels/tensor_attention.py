"""Attention on NVIDIA's tensor cores: one warp takes 16 queries of a head through the keys, all in registers.

As in `product/tensor.py`, the depth and the features are taken in the order that lets each lane load and store
neighbours. A lane holds parts of two queries: number `lane / 4`, and the one 8 further on.
"""

from __future__ import annotations

import math

from ferrule.plugin import AttentionAttrs
from ferrule_opencl.compiler.codegen import access, ptx
from ferrule_opencl.compiler.codegen.expression import write
from ferrule_opencl.compiler.codegen.indexing import coordinates, element_at, has_vectors, offset_of, row_major
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.numbers import FLOAT32, lanes, literal
from ferrule_opencl.compiler.codegen.sizes import ceil_div, divides, is_number
from ferrule_opencl.compiler.kernels.product.tiles import PANEL, WARP
from ferrule_opencl.compiler.kernels.scores import masked, raise_peak
from ferrule_opencl.compiler.steps import Step, StridedTensor
from ferrule_opencl.compiler.target import Target

QUERIES, KEYS = 16, 64
#: The warps of a work-group work apart, but find the keys and values of their head in one cache.
WARPS = 4
#: Wider heads do not fit the registers.
MAX_HEAD = 128


def suits(step: Step, target: Target) -> bool:
    def in_panels(operand: StridedTensor) -> bool:
        size = operand.layout.shape[-1]
        fits = is_number(size) and divides(PANEL, size) and size <= MAX_HEAD
        return fits and operand.tensor.half and has_vectors(operand.layout, 8)

    operands = map(step.storage.operand, step.node.inputs[:3])
    in_halves = step.storage.wants_half and target.tensor_cores
    return in_halves and target.max_group >= WARP and all(map(in_panels, operands))


class TensorAttention:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.node = kernel, kernel.step.node
        self.q, self.k, self.v = (kernel.step.storage.operand(value) for value in self.node.inputs[:3])
        batch, queries, heads, depth = self.q.layout.shape
        _, self.keys, key_heads, features = self.v.layout.shape
        kernel.need(ptx.MMA)
        kernel.need(ptx.SHUFFLE)
        kernel.registers = 128 if max(depth, features) <= 2 * PANEL else 255
        kernel.can_chain = kernel.registers == 128

        grid = (batch, heads, ceil_div(queries, QUERIES))
        warps = math.prod(grid)
        per_group = min(WARPS, kernel.target.max_group // WARP)
        group, item = kernel.launch_groups(ceil_div(warps, per_group), per_group * WARP)
        warp = kernel.index(f"min({group} * {per_group} + {item} / {WARP}, {warps - 1})")
        lane = f"{item} % {WARP}"
        self.image, self.head, block = map(kernel.index, coordinates(warp, grid))
        self.key_head = kernel.index(f"{self.head} / ({heads} / {key_heads})")
        self.quad = kernel.index(f"{lane} / 4")
        self.member = kernel.index(f"{lane} % 4")
        # Warps and queries past the end repeat the last one, and store the same results again.
        self.rows = [kernel.index(f"min({block} * {QUERIES} + {self.quad} + {n}, {queries - 1})") for n in (0, 8)]
        self.queries = [
            [self._eight_halves(self.q, self.head, row, start) for row in self.rows] for start in range(0, depth, PANEL)
        ]
        self.peaks = [kernel.variable("float", "-INFINITY") for _ in self.rows]
        self.totals = [kernel.variable("float") for _ in self.rows]
        # Each holds two results of the first query and two of the second, as the instruction gives them.
        self.sums = [kernel.variable("float4") for _ in range(features // 8)]
        with kernel.loop(self.keys, step=KEYS, unroll=1) as first_key:
            scores = [self._scores(kernel.index(f"{first_key} + {n}")) for n in range(0, KEYS, 8)]
            self._exponentiate(scores)
            for n in range(0, KEYS // 8, 2):
                self._weigh_values(kernel.index(f"{first_key} + {8 * n}"), scores[n : n + 2])
        self._finish()

    def _address(self, operand: StridedTensor, head: str, row: str, column: str) -> str:
        return element_at(operand.layout, (self.image, row, head, column))

    def _eight_halves(self, operand: StridedTensor, head: str, row: str, start: int) -> str:
        address = self._address(operand, head, row, f"{start} + {self.member} * 8")
        return access.load_bits(self.kernel, operand.tensor, address, 8)

    def _existing(self, key: str) -> str:
        return self.kernel.index(f"min({key}, {self.keys - 1})")

    def _multiply(self, sums: str, left: str, first: str, second: str) -> None:
        self.kernel.line(f"MMA({', '.join(lanes(sums, 4))}, {left}, {first}, {second})")

    def _scores(self, first_key: str) -> str:
        """For eight keys, of which this lane gets two."""
        kernel, scores = self.kernel, self.kernel.variable("float4")
        for panel, (upper, lower) in enumerate(self.queries):
            keys = self._eight_halves(
                self.k, self.key_head, self._existing(f"{first_key} + {self.quad}"), panel * PANEL
            )
            for a, b in ("xy", "zw"):
                left = kernel.let("uint4", f"(uint4)({upper}.{a}, {lower}.{a}, {upper}.{b}, {lower}.{b})")
                self._multiply(scores, left, f"{keys}.{a}", f"{keys}.{b}")
        scale = literal(AttentionAttrs.of(self.node).scale, FLOAT32)
        for number, score in enumerate(lanes(scores, 4)):
            key = kernel.index(f"{first_key} + {self.member} * 2 + {number % 2}")
            place = (self.image, self.head, self.rows[number // 2], self._existing(key))
            kernel.line(f"{score} = {key} < {self.keys} ? {masked(kernel, f'{score} * {scale}', place)} : -INFINITY;")
        return scores

    def _across_quad(self, variable: str, formula: str) -> None:
        """Combine the values of the four lanes that share a query, so that each has the result."""
        for flip in (1, 2):
            self.kernel.line(f"{variable} = {formula.format(variable, f'shuffled({variable}, {flip})')};")

    def _exponentiate(self, scores: list[str]) -> None:
        """Turn the scores into weights, in place."""
        kernel = self.kernel
        for pair, peak, total in zip(("xy", "zw"), self.peaks, self.totals):
            own = [f"{four}.{element}" for four in scores for element in pair]
            highest = kernel.variable("float", peak)
            kernel.line(" ".join(f"{highest} = fmax({highest}, {score});" for score in own))
            self._across_quad(highest, "fmax({}, {})")
            sums = [total, *(f"{four}.{element}" for four in self.sums for element in pair)]
            base = raise_peak(kernel, peak, highest, sums, "native_exp")
            kernel.line(" ".join(f"{score} = native_exp({score} - {base}); {total} += {score};" for score in own))

    def _weigh_values(self, first_key: str, weights: list[str]) -> None:
        """For sixteen keys. The instruction wants a feature of two keys side by side, so the lane pairs them up."""
        kernel = self.kernel
        left = kernel.let("uint4", access.narrowed(kernel, [element for four in weights for element in lanes(four, 4)]))
        keys = [self._existing(f"{first_key} + {self.member} * 2 + {n}") for n in (0, 1, 8, 9)]
        for panel in range(len(self.sums) // 4):
            column = f"{panel * PANEL} + {self.quad} * 4"
            places = [self._address(self.v, self.key_head, key, column) for key in keys]
            values = [lanes(access.load_bits(kernel, self.v.tensor, place, 4), 2) for place in places]
            for feature in range(4):
                words = [value[feature // 2] for value in values]
                # Each word holds two features of a key: the even one in its low half.
                pairing = "({} >> 16 | {} & 0xffff0000)" if feature % 2 else "({} & 0xffff | {} << 16)"
                self._multiply(
                    self.sums[4 * panel + feature], left, pairing.format(*words[:2]), pairing.format(*words[2:])
                )

    def _finish(self) -> None:
        strides = row_major(self.node.output.shape)
        for pair, row, total in zip(("xy", "zw"), self.rows, self.totals):
            self._across_quad(total, "{} + {}")
            for panel in range(len(self.sums) // 4):
                for half, element in enumerate(pair):
                    column = f"{panel * PANEL + 4 * half} + {self.member} * 8"
                    results = [f"{four}.{element} / {total}" for four in self.sums[4 * panel : 4 * panel + 4]]
                    write(self.kernel, offset_of((self.image, row, self.head, column), strides), results)

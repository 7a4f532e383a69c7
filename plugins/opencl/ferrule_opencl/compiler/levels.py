"""The few sets of kernels that serve a graph with free sizes, from small inputs to large.

Every kernel is right for every size, but the tile that suits one picture leaves a GPU idle on a smaller one. So the
kernels are written for each of a few levels, all at once, and a run takes the level that is nearest to its sizes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ferrule.plugin import factor_of, hint
from ferrule_opencl.compiler.codegen.sizes import is_number
from ferrule_opencl.compiler.kernels import is_product
from ferrule_opencl.compiler.kernels.product.problem import Problem, has_packed_weights, problem_of, sizes_of
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target

#: The two levels of a sequence model are written for this many rows, and meet at the last number.
FEW_ROWS, MANY_ROWS, MOST_FEW_ROWS = 128, 4096, 512
#: Neighbouring levels of other models are this far apart, so none serves sizes more than four times from its own.
SPACING = 16
#: The best tiles change little while a kernel has fewer or more results than this for each of the device's work-items.
FEWEST_RESULTS, MOST_RESULTS = 0.5, 32
#: A processor is never short of work, so it has one level.
PROCESSOR_ROWS = 32


class Level(NamedTuple):
    problems: Mapping[Step, Problem]
    #: The greatest load that it serves.
    most_load: float
    #: How many times larger than the tensors at hand are those that it is written for. 0 if they have no bearing.
    scale: float = 0


class Ladder(NamedTuple):
    #: A number that grows with the work, by which a run finds its level.
    load: int
    #: The lowest first.
    levels: list[Level]

    def narrowed(self) -> Ladder:
        """The level of the sizes at hand alone. Finding it records the guards that keep other sizes out."""
        for level in self.levels:
            if level.most_load == math.inf or self.load <= int(level.most_load):
                break
        return Ladder(self.load, [level])


def ladder_for(steps: Sequence[Step], target: Target) -> Ladder:
    products = list(filter(is_product, steps))
    free_steps = [step for step in steps if step.has_free_size]
    if not free_steps or not target.vendor.parallel_groups:
        return Ladder(0, [Level({step: problem_of(step, PROCESSOR_ROWS) for step in products}, math.inf)])
    layers = [step for step in products if _is_free_layer(step)]
    if layers and all(step.node.kind == "matmul" for step in layers):
        return _by_rows(products, layers)
    return _by_scale(products, free_steps, target)


def _is_free_layer(step: Step) -> bool:
    return not is_number(_rows_of(step)) and (step.node.kind != "matmul" or has_packed_weights(step))


def _rows_of(step: Step) -> int:
    return sizes_of(step)[1]


def _by_rows(products: Sequence[Step], layers: Sequence[Step]) -> Ladder:
    """These do not depend on the first length, so every process finds its programs in the cache."""
    short = [step for step in layers if factor_of(_rows_of(step)) <= MOST_FEW_ROWS]

    def problems(short_rows: int) -> dict[Step, Problem]:
        rows = dict.fromkeys(layers, MANY_ROWS) | dict.fromkeys(short, short_rows)
        return {step: problem_of(step, rows.get(step, FEW_ROWS)) for step in products}

    many = Level(problems(MANY_ROWS), math.inf)
    if not short:
        return Ladder(0, [many])
    weights = sum(step.node.inputs[1].size for step in short)
    multiplications = sum(_rows_of(step) * step.node.inputs[1].size for step in short)
    return Ladder(multiplications, [Level(problems(FEW_ROWS), MOST_FEW_ROWS * weights), many])


def _by_scale(products: Sequence[Step], free_steps: Sequence[Step], target: Target) -> Ladder:
    """One level is written for the sizes at hand, since many programs never see others."""
    results = sum(step.written for step in free_steps)
    per_item = hint(results) / len(free_steps) / target.busy_items
    scales = [1.0]
    while per_item * scales[0] / SPACING >= FEWEST_RESULTS:
        scales.insert(0, scales[0] / SPACING)
    while per_item * scales[-1] < MOST_RESULTS:
        scales.append(scales[-1] * SPACING)

    def level(scale: float) -> Level:
        problems = {step: problem_of(step, _typical_rows(step, scale)) for step in products}
        most_load = math.inf if scale == scales[-1] else hint(results) * scale * math.sqrt(SPACING)
        return Level(problems, most_load, scale)

    # A tiny first input says little about how the model's layers grow, and levels just above it would be alike.
    wanted = [scale for scale in scales if scale == 1 or per_item * scale >= FEWEST_RESULTS / SPACING]
    return Ladder(results, [*map(level, wanted)])


def _typical_rows(step: Step, scale: float) -> int:
    """The nearest power of four, so that processes with slightly different sizes share their programs."""
    if not _is_free_layer(step):
        return FEW_ROWS
    typical = 1
    while hint(_rows_of(step)) * scale > 2 * typical:
        typical *= 4
    return typical

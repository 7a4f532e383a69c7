"""From steps to built kernels that the device can launch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from ferrule.plugin import DeviceError, Value
from ferrule_opencl import chains
from ferrule_opencl.codegen.kernel import Kernel
from ferrule_opencl.codegen.sizes import ceil_div
from ferrule_opencl.compiler import BuildFailed, Compiler
from ferrule_opencl.images import choose_images
from ferrule_opencl.kernels import generate, is_product
from ferrule_opencl.kernels.product.choice import ranked_tiles
from ferrule_opencl.kernels.product.estimate import microseconds
from ferrule_opencl.kernels.product.operands import problem_of, with_other_rows
from ferrule_opencl.kernels.product.tiles import Problem, Tile
from ferrule_opencl.steps import Step
from ferrule_opencl.target import Target

#: A plan whose steps are estimated to take less than this on average is held up by its launches, and runs in chains.
CHAIN_MICROSECONDS = 6
#: What it costs a stage of a chain when not all of its groups are resident at once, for each further round.
ROUND_MICROSECONDS = 1.5


@dataclass(frozen=True)
class Schedule:
    #: One or a few for each step.
    kernels: list[Kernel]
    #: What a run launches: the same kernels, or chains of them.
    launched: list[Kernel]


class Planner:
    def __init__(self, compiler: Compiler, target: Target, uses_images: bool = False) -> None:
        # A chain's stages pass pointers to one another.
        self._compiler, self._target = compiler, replace(target, chains=False) if uses_images else target
        self._uses_images = uses_images

    def schedule(
        self, steps: Sequence[Step], tuned: Mapping[Step, Tile], is_first: bool, outputs: Sequence[Value]
    ) -> Schedule:
        """The first plan of a graph also builds what the other lengths of a sentence will need."""
        problems = {step: problem_of(step, self._target) for step in steps if is_product(step)}
        others = {step: with_other_rows(step, problem) for step, problem in problems.items()}
        spares = self._stored(outputs, steps, others, {}, {}).launched if is_first and others != problems else []
        narrowed: dict[Step, Target] = {}
        while True:
            schedule = self._stored(outputs, steps, problems, tuned, narrowed)
            try:
                built = self._compiler.build([*schedule.launched, *spares])
            except BuildFailed:
                # If a chain failed, its stages by themselves show which node is at fault.
                if schedule.launched is not schedule.kernels:
                    self._compiler.build(schedule.kernels)
                raise
            # Only the built kernel knows its limit, which falls as it takes more registers.
            too_wide = [kernel for kernel in schedule.launched if kernel.group_size > built[kernel.name].max_group]
            if not too_wide:
                return schedule
            owners = {step.feeder: step for step in steps}
            for kernel in too_wide:
                narrowed[owners.get(kernel.step, kernel.step)] = _narrowed(kernel, built[kernel.name].max_group)

    def _stored(self, outputs: Sequence[Value], steps: Sequence[Step], *choices: Any) -> Schedule:
        """With images, kernels are written twice: first to see how they reach each tensor."""
        storage = steps[0].storage
        storage.images = set()
        schedule = self._generate(steps, *choices)
        if not self._uses_images:
            return schedule
        storage.images = choose_images(schedule.kernels, outputs, self._target)
        return self._generate(steps, *choices)

    def _generate(
        self,
        steps: Sequence[Step],
        problems: Mapping[Step, Problem],
        tuned: Mapping[Step, Tile],
        narrowed: Mapping[Step, Target],
    ) -> Schedule:
        target = self._target
        chained = target.chains and not narrowed and _launches_outweigh_work(problems, len(steps), target)
        kernels = []
        for step in steps:
            if step in narrowed:
                kernels += generate(step, narrowed[step])
            elif step in problems:
                kernels += generate(step, target, tuned.get(step) or _best_tile(problems[step], target, chained))
            else:
                kernels += generate(step, target)
        return Schedule(kernels, chains.in_chains(kernels, target) if chained else kernels)


def _launches_outweigh_work(problems: Mapping[Step, Problem], steps: int, target: Target) -> bool:
    if any(with_other_rows(step, problem).rows < problem.rows for step, problem in problems.items()):
        return False  # many rows, with no limit to how many
    work = sum(microseconds(problem, _best_tile(problem, target, False), target) for problem in problems.values())
    return work < CHAIN_MICROSECONDS * steps


@lru_cache(maxsize=1024)
def _best_tile(problem: Problem, target: Target, chained: bool) -> Tile:
    def in_a_chain(tile: Tile) -> float:
        rounds = ceil_div(tile.groups(problem), chains.RESIDENT_GROUPS * target.compute_units)
        return microseconds(problem, tile, target) + ROUND_MICROSECONDS * rounds

    tiles = ranked_tiles(problem, target)
    return min((tile for tile in tiles if tile.sums <= 32), key=in_a_chain) if chained else tiles[0]


def _narrowed(kernel: Kernel, max_group: int) -> Target:
    if max_group < 1:
        raise DeviceError(f"The kernel for node {kernel.step.node.name!r} is too large for {kernel.target.name}.")
    return replace(kernel.target, max_group=max_group)

"""From a graph to built kernels that the device can launch."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, Protocol

from ferrule.plugin import DeviceError, Graph
from ferrule_opencl.compiler import chains
from ferrule_opencl.compiler.codegen.kernel import Kernel
from ferrule_opencl.compiler.codegen.sizes import Tape, ceil_div
from ferrule_opencl.compiler.fusion import split_into_steps
from ferrule_opencl.compiler.images import choose_images
from ferrule_opencl.compiler.kernels import generate, is_product
from ferrule_opencl.compiler.kernels.product.choice import estimated_tiles
from ferrule_opencl.compiler.kernels.product.problem import Problem, problem_of, with_other_rows
from ferrule_opencl.compiler.kernels.product.tiles import Tile
from ferrule_opencl.compiler.rewrites import Rewriter
from ferrule_opencl.compiler.schedules import Schedule
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target

#: A plan whose steps are estimated to take less than this on average is held up by its launches, and runs in chains.
CHAIN_MICROSECONDS = 6
#: What it costs a stage of a chain when not all of its groups are resident at once, for each further round.
ROUND_MICROSECONDS = 1.5
#: The most sums that a work-item of a stage holds, which leaves it registers for its loads.
CHAIN_SUMS = 32


class GroupLimits(Protocol):
    def group_limits(self, kernels: Iterable[Kernel]) -> Mapping[str, int]:
        """Build the kernels, and give by name the largest work-group that each can run in."""


class TileMeasurer(Protocol):
    def tune(self, steps: Sequence[Step]) -> Mapping[Step, Tile]:
        """The tiles that were measured to be the fastest, for those steps that have one."""


class _Kernels(NamedTuple):
    """See `Schedule`."""

    separate: list[Kernel]
    launched: list[Kernel]


class Planner:
    def __init__(
        self, builder: GroupLimits, tuner: TileMeasurer, target: Target, wants_half: bool, uses_images: bool
    ) -> None:
        self._builder, self._tuner, self._rewriter = builder, tuner, Rewriter()
        # A chain's stages pass pointers to one another.
        self._target = replace(target, chains=False) if uses_images else target
        self._wants_half, self._uses_images = wants_half, uses_images

    def schedule(self, graph: Graph, tape: Tape, is_first: bool) -> Schedule:
        """The first schedule of a graph also builds what the other lengths of a sentence will need."""
        graph = self._rewriter.rewrite(graph)
        steps, storage = split_into_steps(graph, tape, self._wants_half)
        tuned = self._tuner.tune(steps)
        problems = {step: problem_of(step) for step in steps if is_product(step)}
        others = {step: with_other_rows(step, problem) for step, problem in problems.items()}
        spares = self._write(graph, steps, others, {}, {}).launched if is_first and others != problems else []
        narrowed: dict[Step, Target] = {}
        while True:
            kernels = self._write(graph, steps, problems, tuned, narrowed)
            limits = self._build(kernels, spares)
            # Only the built kernel knows its limit, which falls as it takes more registers.
            too_wide = [kernel for kernel in kernels.launched if kernel.group_size > limits[kernel.name]]
            if not too_wide:
                return Schedule(graph, storage, *kernels)
            owners = {step.feeder: step for step in steps}
            for kernel in too_wide:
                narrowed[owners.get(kernel.step, kernel.step)] = _narrowed(kernel, limits[kernel.name])

    def _build(self, kernels: _Kernels, spares: Sequence[Kernel]) -> Mapping[str, int]:
        try:
            return self._builder.group_limits([*kernels.launched, *spares])
        except DeviceError:
            # If a chain failed, its stages by themselves show which node is at fault.
            if kernels.launched is not kernels.separate:
                self._builder.group_limits(kernels.separate)
            raise

    def _write(
        self,
        graph: Graph,
        steps: Sequence[Step],
        problems: Mapping[Step, Problem],
        tuned: Mapping[Step, Tile],
        narrowed: Mapping[Step, Target],
    ) -> _Kernels:
        """`narrowed` has the steps whose kernels must have smaller work-groups than the device allows."""
        target, storage = self._target, steps[0].storage
        chained = target.chains and not narrowed and _launches_outweigh_work(problems, len(steps), target)

        def kernels_of(step: Step) -> list[Kernel]:
            if step in narrowed or step not in problems:
                return generate(step, narrowed.get(step, target))
            return generate(step, target, tuned.get(step) or _best_tile(problems[step], target, chained))

        storage.images = set()
        kernels = [kernel for step in steps for kernel in kernels_of(step)]
        if self._uses_images:
            # The kernels for buffers show how each tensor is reached, and so which may be images.
            storage.images = choose_images(kernels, graph.outputs, target)
            kernels = [kernel for step in steps for kernel in kernels_of(step)]
        return _Kernels(kernels, chains.in_chains(kernels, target) if chained else kernels)


def _launches_outweigh_work(problems: Mapping[Step, Problem], steps: int, target: Target) -> bool:
    if any(with_other_rows(step, problem).rows < problem.rows for step, problem in problems.items()):
        return False  # many rows, with no limit to how many
    work = sum(estimated_tiles(problem, target)[0][1] for problem in problems.values())
    return work < CHAIN_MICROSECONDS * steps


@lru_cache(maxsize=1024)
def _best_tile(problem: Problem, target: Target, chained: bool) -> Tile:
    def in_a_chain(estimate: tuple[Tile, float]) -> float:
        tile, microseconds = estimate
        rounds = ceil_div(tile.groups(problem), chains.RESIDENT_GROUPS * target.compute_units)
        return microseconds + ROUND_MICROSECONDS * rounds

    estimates = estimated_tiles(problem, target)
    if not chained:
        return estimates[0][0]
    return min((estimate for estimate in estimates if estimate[0].sums <= CHAIN_SUMS), key=in_a_chain)[0]


def _narrowed(kernel: Kernel, max_group: int) -> Target:
    if max_group < 1:
        raise DeviceError(f"The kernel for node {kernel.step.node.name!r} is too large for {kernel.target.name}.")
    return replace(kernel.target, max_group=max_group)

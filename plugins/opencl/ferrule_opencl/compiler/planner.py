"""From a graph to built kernels that the device can launch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Protocol

from ferrule.plugin import DeviceError, Graph, Node, Symbols, Tape, hint
from ferrule_opencl.compiler import chains
from ferrule_opencl.compiler.codegen.kernel import Kernel, KernelCode
from ferrule_opencl.compiler.codegen.sizes import SizeMarks, ceil_div, fixed_or, is_number
from ferrule_opencl.compiler.fusion import split_into_steps
from ferrule_opencl.compiler.images import choose_images
from ferrule_opencl.compiler.kernels import generate
from ferrule_opencl.compiler.kernels.product.choice import estimated_tiles
from ferrule_opencl.compiler.kernels.product.problem import Problem
from ferrule_opencl.compiler.kernels.product.tiles import Tile
from ferrule_opencl.compiler.levels import Level, ladder_for
from ferrule_opencl.compiler.rewrites import rewrite_graph
from ferrule_opencl.compiler.schedule import KernelCall, KernelSchedule, LevelKernels, ScheduleSet, schedule_of
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target

#: A plan whose steps are estimated to take less than this on average is held up by its launches, and runs in chains.
CHAIN_MICROSECONDS = 5
#: A plan whose products have fewer results than this on average, for each busy work-item, has stages of few groups.
FEW_RESULTS = 8
#: What it costs a stage of a chain when not all of its groups are resident at once, for each further round.
ROUND_MICROSECONDS = 1.5
#: The multiplications that a compute unit does in a microsecond of attention, at best.
ATTENTION_RATE = 1e6


class GroupLimits(Protocol):
    def group_limits(self, codes: Iterable[KernelCode]) -> Mapping[str, int]:
        """Build the kernels, and give by name the largest work-group that each can run in."""


class TileMeasurer(Protocol):
    is_on: bool

    def tune(self, problems: Mapping[Step, Problem]) -> Mapping[Step, Tile]:
        """The tiles that were measured to be the fastest, for those steps that have one."""


class Planner:
    def __init__(
        self, builder: GroupLimits, tuner: TileMeasurer, target: Target, wants_half: bool, uses_images: bool
    ) -> None:
        self._builder, self._tuner = builder, tuner
        # A chain's stages pass pointers to one another.
        self._target = replace(target, chains=False) if uses_images else target
        self._wants_half, self._uses_images = wants_half, uses_images

    def plan(self, graph: Graph, symbols: Symbols) -> ScheduleSet:
        graph, marks = rewrite_graph(graph, self._target, self._wants_half), SizeMarks()
        with marks.spelling(symbols):
            steps, _ = split_into_steps(graph, marks, self._wants_half)
            ladder = ladder_for(steps, self._target)
            if self._tuner.is_on:
                # A tile can be measured only at the sizes at hand.
                ladder = ladder.narrowed()
            tuned = self._tuner.tune(ladder.levels[0].problems)
            writer = _Writer(graph, steps, self._target, self._uses_images, tuned)
            written = self._write_and_build(writer, ladder.levels)
        schedules: list[KernelSchedule] = []
        for level, kernels in zip(ladder.levels, written):
            if schedules and _names(schedules[-1].launched) == [kernel.name for kernel in kernels.launched]:
                schedules[-1] = replace(schedules[-1], most_load=level.most_load)
            else:
                schedules.append(schedule_of(graph, kernels, symbols, level.most_load))
        return ScheduleSet(Tape(symbols, [ladder.load]), schedules)

    def _write_and_build(self, writer: _Writer, levels: Sequence[Level]) -> list[LevelKernels]:
        narrowed: list[dict[Step, Target]] = [{} for _ in levels]
        while True:
            written = list(map(writer.write, levels, narrowed))
            limits = self._build(written)
            # Only the built kernel knows its limit, which falls as it takes more registers.
            too_wide = [
                (kernel, targets)
                for kernels, targets in zip(written, narrowed)
                for kernel in kernels.launched
                if kernel.group_size > limits[kernel.name]
            ]
            if not too_wide:
                return written
            for kernel, targets in too_wide:
                targets[writer.owner_of(kernel)] = _narrowed(kernel, limits[kernel.name])

    def _build(self, written: Sequence[LevelKernels]) -> Mapping[str, int]:
        try:
            return self._builder.group_limits(kernel.code for kernels in written for kernel in kernels.launched)
        except DeviceError:
            # If a chain failed, its stages by themselves show which node is at fault.
            for kernels in written:
                if kernels.launched is not kernels.separate:
                    self._builder.group_limits(kernel.code for kernel in kernels.separate)
            raise


class _Writer:
    """Writes the kernels of one graph, for one level after another."""

    def __init__(
        self, graph: Graph, steps: Sequence[Step], target: Target, uses_images: bool, tuned: Mapping[Step, Tile]
    ) -> None:
        self._graph, self._steps, self._target = graph, steps, target
        self._uses_images, self._tuned = uses_images, tuned
        self._for_buffers: dict[tuple[Step, Target, Tile | None], list[Kernel]] = {}

    def owner_of(self, kernel: Kernel) -> Step:
        return next((step for step in self._steps if step.feeder is kernel.step), kernel.step)

    def write(self, level: Level, narrowed: Mapping[Step, Target]) -> LevelKernels:
        """`narrowed` has the steps whose kernels must have smaller work-groups than the device allows."""
        target, storage = self._target, self._steps[0].storage
        chained = None if narrowed else self._kind_of_chains(level)
        choices = [self._choose(step, level, narrowed, chained) for step in self._steps]
        storage.images = set()
        for choice in choices:
            if choice not in self._for_buffers:
                self._for_buffers[choice] = generate(*choice)
        kernels = [kernel for choice in choices for kernel in self._for_buffers[choice]]
        if self._uses_images:
            # The kernels for buffers show how each tensor is reached, and so which may be images.
            storage.images = choose_images(kernels, self._graph.outputs, target)
            kernels = [kernel for choice in choices for kernel in generate(*choice)]
        if not chained:
            return LevelKernels(kernels, kernels, storage, storage.images)
        groups = {kernel: _typical_groups(kernel, level) for kernel in kernels}
        for step, _, tile in choices:
            product = self._for_buffers[step, target, tile][-1]
            if tile and not is_number(product.groups):
                groups[product] = tile.groups(level.problems[step])
        return LevelKernels(kernels, chains.in_chains(groups, target, chained), storage, storage.images)

    def _choose(
        self, step: Step, level: Level, narrowed: Mapping[Step, Target], chained: chains.ChainKind | None
    ) -> tuple[Step, Target, Tile | None]:
        target = narrowed.get(step, self._target)
        if step not in level.problems:
            return step, target, None
        if step in self._tuned and step not in narrowed:
            return step, target, self._tuned[step]
        return step, target, _best_tiles(level.problems[step], target)[chained][0]

    def _kind_of_chains(self, level: Level) -> chains.ChainKind | None:
        """None unless the launches would outweigh the work."""
        target, problems = self._target, level.problems.values()
        if not target.chains or (level.most_load == math.inf and any(step.has_free_size for step in self._steps)):
            return None  # a free size leaves no limit to the work
        work = sum(_best_tiles(problem, target)[None][1] for problem in problems)
        work += sum(_attention_microseconds(step.node, target) for step in self._steps if step.node.kind == "attention")
        if work >= CHAIN_MICROSECONDS * len(self._steps):
            return None
        results = sum(problem.batches * problem.rows * problem.columns for problem in problems)
        # The products speak for the other steps only if they are a fair share of them.
        are_few = results < FEW_RESULTS * target.busy_items * len(problems) and 4 * len(problems) >= len(self._steps)
        return chains.LONE if are_few and target.warpgroups and self._steps[0].storage.wants_half else chains.PAIRED


@lru_cache(maxsize=1024)
def _best_tiles(problem: Problem, target: Target) -> dict[chains.ChainKind | None, tuple[Tile, float]]:
    """For a kernel by itself and for each kind of chain, with its microseconds."""
    estimates = estimated_tiles(problem, target)

    def best_in(kind: chains.ChainKind) -> tuple[Tile, float]:
        def time_in_a_chain(estimate: tuple[Tile, float]) -> float:
            tile, microseconds = estimate
            rounds = ceil_div(tile.groups(problem), kind.resident * target.compute_units)
            return microseconds + ROUND_MICROSECONDS * rounds

        return min((estimate for estimate in estimates if estimate[0].fits_a_chain(kind.resident)), key=time_in_a_chain)

    return {None: estimates[0], **{kind: best_in(kind) for kind in (chains.PAIRED, chains.LONE) if target.chains}}


def _attention_microseconds(node: Node, target: Target) -> float:
    """At the least. One of free size counts as nothing."""
    multiplications = fixed_or(2 * node.output.size * node.inputs[1].shape[1], 0)
    return multiplications / (ATTENTION_RATE * target.compute_units)


def _typical_groups(kernel: Kernel, level: Level) -> int:
    return kernel.groups if is_number(kernel.groups) else int(hint(kernel.groups) * level.scale)


def _names(calls: Iterable[KernelCall]) -> list[str]:
    return [call.code.name for call in calls]


def _narrowed(kernel: Kernel, max_group: int) -> Target:
    if max_group < 1:
        raise DeviceError(f"The kernel for node {kernel.step.node.name!r} is too large for {kernel.target.name}.")
    return replace(kernel.target, max_group=max_group)

"""Choosing the tiles of products by measurement."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ferrule.plugin import hint
from ferrule_opencl.compiler.codegen.kernel import DeviceTensor, Kernel
from ferrule_opencl.compiler.codegen.numbers import BYTES, UINT8, is_c_float
from ferrule_opencl.compiler.kernels import generate
from ferrule_opencl.compiler.kernels.product.choice import ranked_tiles
from ferrule_opencl.compiler.kernels.product.problem import Problem
from ferrule_opencl.compiler.kernels.product.tiles import Tile
from ferrule_opencl.compiler.schedule import Numbering, stored_constant
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver.context import Context, MemoryObject, Purpose
from ferrule_opencl.driver.queues import CommandQueue
from ferrule_opencl.runtime.builder import Built, ProgramBuilder
from ferrule_opencl.runtime.caches import DeviceCache
from ferrule_opencl.runtime.launches import Launches
from ferrule_opencl.runtime.weights import DeviceWeights

#: How many tiles are tried for each product, best estimate first.
CANDIDATES = {"off": 0, "fast": 6, "full": 32}
REPEATS = 7
#: What a launch costs besides its kernel's own time, which counts against a tile that takes two.
LAUNCH_SECONDS = 3e-6
#: How far a candidate's results may lie from the untuned tile's, as a share of their range.
TOLERANCE, HALF_TOLERANCE = 1e-4, 4e-3


class Tuner:
    """`target` changes when the driver refuses a feature."""

    def __init__(
        self, context: Context, target: Target, builder: ProgramBuilder, cache: DeviceCache, effort: str
    ) -> None:
        self._builder, self.target = builder, target
        self._context, self._cache, self._effort = context, cache, effort
        self._chosen: dict[str, Tile] = {}
        self.is_on = bool(CANDIDATES[effort])
        self.programs_built = 0

    def tune(self, problems: Mapping[Step, Problem]) -> dict[Step, Tile]:
        if not self.is_on:
            return {}
        keys = {step: self._key(step, problem) for step, problem in problems.items() if _is_tunable(step, problem)}
        unknown = {key: step for step, key in keys.items() if not self._recall(key, step, problems[step])}
        for key, step in _with_progress(unknown) if unknown else ():
            tiles = ranked_tiles(problems[step], self.target)[: CANDIDATES[self._effort]]
            seconds = dict(self.measure(step, tiles))
            self._chosen[key] = min(seconds, key=seconds.__getitem__, default=tiles[0])
            self._cache.write(key, self._record(step, self._chosen[key]).encode())
        return {step: self._chosen[key] for step, key in keys.items()}

    def _key(self, step: Step, problem: Problem) -> str:
        """The untuned kernels' names stand for their source, so a change to a generator tunes again."""
        untuned = generate(step, self.target, ranked_tiles(problem, self.target)[0])
        return f"{self._effort} {problem} {[kernel.name for kernel in untuned]}"

    def _record(self, step: Step, tile: Tile) -> str:
        """The winner's own kernels are named too: its core may change while the untuned one's does not."""
        return " ".join([tile.label, *(kernel.name for kernel in generate(step, self.target, tile))])

    def _recall(self, key: str, step: Step, problem: Problem) -> bool:
        if key not in self._chosen and (stored := self._cache.read(key)):
            record = stored.decode()
            label = record.partition(" ")[0]
            tile = next((tile for tile in ranked_tiles(problem, self.target) if tile.label == label), None)
            # A record may be the label alone, and then holds for as long as its key does.
            if tile and record in (tile.label, self._record(step, tile)):
                self._chosen[key] = tile
        return key in self._chosen

    def measure(self, step: Step, tiles: Sequence[Tile]) -> Iterator[tuple[Tile, float]]:
        """The seconds that each tile takes, leaving out any whose values differ from those of the first."""
        builder = self._builder.for_trials()
        trial = _Trial(self._context, self.target, step)
        candidates = {tile: generate(step, self.target, tile) for tile in tiles}
        built = builder.build(kernel.code for kernels in candidates.values() for kernel in kernels)
        self.programs_built += builder.programs_built
        tolerance = HALF_TOLERANCE if step.storage.wants_half else TOLERANCE
        expected = None
        for tile, kernels in candidates.items():
            if any(kernel.group_size > built[kernel.name].max_group for kernel in kernels):
                continue
            launches = trial.launches(kernels, built)
            result = trial.result_of(launches)
            expected = result if expected is None else expected
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            if np.allclose(result, expected, rtol=0, atol=tolerance * scale, equal_nan=True):
                yield tile, statistics.median(map(sum, launches.timed(REPEATS))) + LAUNCH_SECONDS * len(kernels)


def _is_tunable(step: Step, problem: Problem) -> bool:
    return problem.integers or is_c_float(step.result.dtype)


def _with_progress(steps: Mapping[str, Step]) -> Iterable[tuple[str, Step]]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(steps.items(), "Tuning", console=console, disable=not console.is_terminal)


class _Trial:
    """Random inputs for one step, at the sizes at hand."""

    def __init__(self, context: Context, target: Target, step: Step) -> None:
        self._queue = CommandQueue(context)
        self._weights = DeviceWeights(context, target)
        self._result = step.storage.tensor(step.result)
        self._buffers: dict[DeviceTensor, MemoryObject] = {}
        self._random = np.random.default_rng(0)

    def launches(self, kernels: Sequence[Kernel], built: Mapping[str, Built]) -> Launches:
        for kernel in kernels:
            for tensor in kernel.tensors:
                if tensor not in self._buffers:
                    self._buffers[tensor] = self._fill(tensor, kernel)
        places = Numbering([tensor] for tensor in self._buffers)
        launches = Launches(self._queue, [*map(places.call, kernels)], built)
        launches.set_buffers(list(self._buffers.values()))
        launches.set_sizes([*map(hint, places.sizes)])
        return launches

    def _fill(self, tensor: DeviceTensor, kernel: Kernel) -> MemoryObject:
        if tensor.value.data is not None:
            return self._weights.buffer_of(stored_constant(tensor, kernel))
        drawn = self._random.random(hint(tensor.value.size), np.float32) * 4
        signed = drawn - 2 if is_c_float(tensor.value.dtype) else drawn
        if tensor.value.dtype in BYTES:
            signed = (drawn * 64).astype(UINT8).view(tensor.value.dtype)
        return self._queue.context.filled_buffer(np.asarray(signed, tensor.stored_dtype), Purpose.SCRATCH)

    def result_of(self, launches: Launches) -> np.ndarray:
        # An element that a candidate fails to write keeps this.
        unwritten = np.nan if is_c_float(self._result.value.dtype) else 85
        result = np.full(hint(self._result.value.size), unwritten, self._result.stored_dtype)
        self._queue.write(self._buffers[self._result], result)
        launches.enqueue()
        self._queue.read(self._buffers[self._result], result)
        return result.astype(np.float32)

"""Choosing the tiles of products by measurement."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ferrule_opencl.compiler.codegen.kernel import Kernel, Tensor
from ferrule_opencl.compiler.codegen.numbers import is_float
from ferrule_opencl.compiler.codegen.sizes import Sizes
from ferrule_opencl.compiler.kernels import generate, is_product
from ferrule_opencl.compiler.kernels.product.choice import ranked_tiles
from ferrule_opencl.compiler.kernels.product.problem import problem_of
from ferrule_opencl.compiler.kernels.product.tiles import Tile
from ferrule_opencl.compiler.steps import Step
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver.context import Buffer, Context
from ferrule_opencl.runtime.builder import Builder
from ferrule_opencl.runtime.caches import DeviceCache
from ferrule_opencl.runtime.launches import Launches
from ferrule_opencl.runtime.memory import Memory

#: How many tiles are tried for each product, best estimate first.
CANDIDATES = {"off": 0, "fast": 6, "full": 32}
REPEATS = 7
#: What a launch costs besides its kernel's own time, which counts against a tile that takes two.
LAUNCH_SECONDS = 3e-6
#: How far a candidate's results may lie from the untuned tile's, as a share of their range.
TOLERANCE, HALF_TOLERANCE = 1e-4, 4e-3


class Tuner:
    def __init__(self, context: Context, target: Target, builder: Builder, cache: DeviceCache, effort: str) -> None:
        self._builder = builder
        self._context, self._target, self._cache, self._effort = context, target, cache, effort
        self._chosen: dict[str, Tile] = {}
        self.programs_built = 0

    def tune(self, steps: Sequence[Step]) -> dict[Step, Tile]:
        if not CANDIDATES[self._effort]:
            return {}
        keys = {step: self._key(step) for step in steps if is_product(step) and is_float(step.result.dtype)}
        unknown = {key: step for step, key in keys.items() if not self._recall(key, step)}
        for key, step in _with_progress(unknown) if unknown else ():
            tiles = self._tiles(step)[: CANDIDATES[self._effort]]
            seconds = dict(self.measure(step, tiles))
            self._chosen[key] = min(seconds, key=seconds.__getitem__, default=tiles[0])
            self._cache.write(key, self._chosen[key].label.encode())
        return {step: self._chosen[key] for step, key in keys.items()}

    def _tiles(self, step: Step) -> list[Tile]:
        return ranked_tiles(problem_of(step), self._target)

    def _key(self, step: Step) -> str:
        """The untuned kernels' names stand for their source, so a change to a generator tunes again."""
        names = [kernel.name for kernel in generate(step, self._target)]
        return f"{self._effort} {problem_of(step)} {names}"

    def _recall(self, key: str, step: Step) -> bool:
        if key not in self._chosen and (label := self._cache.read(key)):
            for tile in self._tiles(step):
                if tile.label.encode() == label:
                    self._chosen[key] = tile
        return key in self._chosen

    def measure(self, step: Step, tiles: Sequence[Tile]) -> Iterator[tuple[Tile, float]]:
        """The seconds that each tile takes, leaving out any whose values differ from those of the first."""
        builder, trial = self._builder.for_trials(), _Trial(self._context, self._target, step)
        candidates = {tile: generate(step, self._target, tile) for tile in tiles}
        built = builder.build(kernel for kernels in candidates.values() for kernel in kernels)
        self.programs_built += builder.programs_built
        tolerance = HALF_TOLERANCE if step.storage.wants_half else TOLERANCE
        expected = None
        for tile, kernels in candidates.items():
            if any(kernel.group_size > built[kernel.name].max_group for kernel in kernels):
                continue
            launches = Launches(self._context, builder, kernels, trial.sizes, trial.buffers(kernels))
            result = trial.result_of(launches)
            expected = result if expected is None else expected
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            if np.allclose(result, expected, rtol=0, atol=tolerance * scale, equal_nan=True):
                yield tile, statistics.median(map(sum, launches.timed(REPEATS))) + LAUNCH_SECONDS * len(kernels)


def _with_progress(steps: Mapping[str, Step]) -> Iterable[tuple[str, Step]]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(steps.items(), "Tuning", console=console, disable=not console.is_terminal)


class _Trial:
    """Random inputs for one step."""

    def __init__(self, context: Context, target: Target, step: Step) -> None:
        self._context, self._memory = context, Memory(context, target, spare_room=False)
        self.sizes = Sizes(step.storage.tape.values)
        self._result = step.storage.tensor(step.result)
        self._buffers: dict[Tensor, Buffer] = {}
        self._random = np.random.default_rng(0)

    def buffers(self, kernels: Sequence[Kernel]) -> dict[Tensor, Buffer]:
        for kernel in kernels:
            for tensor in (tensor for tensor in kernel.tensors if tensor not in self._buffers):
                if tensor.value.data is not None:
                    self._buffers[tensor] = self._memory.constant(tensor, kernel)
                else:
                    drawn = self._random.random(self.sizes.shape(tensor.value.shape), np.float32) * 4
                    signed = drawn - 2 if is_float(tensor.value.dtype) else drawn
                    self._buffers[tensor] = self._context.filled_buffer(np.asarray(signed, tensor.stored_dtype))
        return self._buffers

    def result_of(self, launches: Launches) -> np.ndarray:
        # An element that a candidate fails to write stays NaN.
        result = np.full(self.sizes.shape(self._result.value.shape), np.nan, self._result.stored_dtype)
        self._context.write(self._buffers[self._result], result)
        launches.enqueue()
        self._context.read(self._buffers[self._result], result)
        return result.astype(np.float32)

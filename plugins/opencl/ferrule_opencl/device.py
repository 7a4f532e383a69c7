"""An opened OpenCL device: it holds what the programs of one model share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ferrule.plugin import (
    ConfigError,
    Declined,
    Device,
    Graph,
    Node,
    Program,
    ProgramRange,
    Settings,
    Symbols,
    TensorInfo,
    decline_each,
)
from ferrule_opencl.compiler.batches import fixed_piece, free_batch
from ferrule_opencl.compiler.codegen.numbers import FLOAT32
from ferrule_opencl.compiler.features import IMAGES
from ferrule_opencl.compiler.images import wants_images
from ferrule_opencl.compiler.planner import Planner
from ferrule_opencl.compiler.schedule import ScheduleSet
from ferrule_opencl.compiler.support import why_declined
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver.binding import fork_guard
from ferrule_opencl.driver.context import Context, MemoryObject, Purpose
from ferrule_opencl.driver.discovery import choose_device
from ferrule_opencl.driver.queues import CommandQueue
from ferrule_opencl.driver.replay import ways_to_record
from ferrule_opencl.interop.device_objects import DeviceObjects, is_from
from ferrule_opencl.runtime.builder import ProgramBuilder
from ferrule_opencl.runtime.caches import generator_stamp, program_cache, tuning_cache
from ferrule_opencl.runtime.describe import describe_target
from ferrule_opencl.runtime.fallback import try_images, with_plainer_kernels, without_refused
from ferrule_opencl.runtime.lanes import MAX_LANES, Lanes
from ferrule_opencl.runtime.program import DeviceParts, OpenCLProgram, OpenCLRange, SavedSchedules
from ferrule_opencl.runtime.tuner import Tuner
from ferrule_opencl.runtime.weights import DeviceWeights


class OpenCLDevice(Device):
    takes_sizes = True
    keeps_state = True
    takes_narrow_constants = True

    def __init__(self, settings: Settings) -> None:
        fork_guard.check()
        section = settings.section("opencl")
        in_own_context = section["context"] is None and section["queue"] is None
        queue = self._open_own(settings) if in_own_context else self._open_callers(settings)
        self.context = context = queue.context
        self._listed = target = describe_target(context.library, context.device, context.refusals)
        context.flush_period = target.flush_period
        has_room = settings.memory != "low"
        self._wants_half = settings.precision == "fp16"

        programs = program_cache(settings.cache_dir, target.identity)
        builder = ProgramBuilder(context, target, programs, in_parallel=in_own_context and has_room)
        self._tuner = Tuner(
            context, target, builder, tuning_cache(settings.cache_dir, target.identity), section["tuning"]
        )
        self._wants_images = IMAGES.name not in context.refusals and wants_images(section["storage"], target)
        if self._wants_images:
            try_images(context)

        # In the caller's context, runs keep their order with the caller's own work, and so with one another.
        self.has_lanes = in_own_context
        most_lanes = MAX_LANES if has_room and target.vendor.overlaps_queues else 1
        stages = target.vendor.pinned_staging and has_room
        lanes = Lanes(queue, target, stages, most_lanes)
        # In the caller's context, a batch is likely to be on the device already.
        self._cuts_batches = stages and in_own_context and target.vendor.overlaps_queues
        self.saved_format = f"{generator_stamp()} {self.target} {self._cuts_batches}"
        may_replay = section["replay"] and bool(ways_to_record(context)) and not target.leaks_recordings
        weights = DeviceWeights(context, target)
        self._parts = DeviceParts(context, target, builder, weights, lanes, self._objects, may_replay, has_room)

    def _open_own(self, settings: Settings) -> CommandQueue:
        choice = choose_device(settings)
        fork_guard.claim()
        self.info, self.others, self.tried = choice.info, choice.others, choice.tried
        self._objects = DeviceObjects(None)
        return CommandQueue(Context(choice.library, choice.device, settings.power))

    def _open_callers(self, settings: Settings) -> CommandQueue:
        section = settings.section("opencl")
        for name in ("context", "queue"):
            # Before the imports, which need pyopencl.
            if section[name] is not None and not is_from("pyopencl", section[name]):
                raise ConfigError(f"opencl.{name} must be a pyopencl object, not {type(section[name]).__name__}")
        from ferrule_opencl.interop.borrowed import Borrowed, handle_of
        from ferrule_opencl.interop.exchange import Exchange

        borrowed = Borrowed.of(section["context"], section["queue"])
        fork_guard.claim()
        self.info = borrowed.info
        context = Context(borrowed.library, handle_of(borrowed.device), settings.power, handle_of(borrowed.context))
        queue = CommandQueue(context, borrowed.ordered_queue)
        self._objects = DeviceObjects(Exchange(borrowed, queue))
        return queue

    @property
    def target(self) -> Target:
        """What the driver lists, less what it has refused."""
        return without_refused(self._listed, self.context)

    def declines(self, graph: Graph) -> Mapping[int, str]:
        target = self.target
        return decline_each(graph, lambda node: why_declined(node, target))

    def _plan(self, graph: Graph, symbols: Symbols) -> ScheduleSet:
        builder = self._parts.builder

        def plan_for(target: Target) -> ScheduleSet:
            # The graph's nodes may have been accepted before a refusal.
            if target != self._listed and (declined := decline_each(graph, lambda node: why_declined(node, target))):
                raise Declined(declined, next(iter(declined.values())))
            self._tuner.target = target
            uses_images = self._wants_images and IMAGES.is_in(target)
            return Planner(builder, self._tuner, target, self._wants_half, uses_images).plan(graph, symbols)

        return with_plainer_kernels(plan_for, self._listed, self.context, builder)

    def compile(self, graph: Graph) -> OpenCLProgram:
        fork_guard.check()
        graph, pieces = (self._cuts_batches and fixed_piece(graph)) or (graph, None)
        return self._fixed_program(self._plan(graph, Symbols())._replace(batch=pieces))

    def compile_range(self, graph: Graph, symbols: Symbols) -> OpenCLRange:
        fork_guard.check()
        batch = free_batch(graph, symbols) if self._cuts_batches else None
        return OpenCLRange(self._parts, self._plan(graph, symbols)._replace(batch=batch), has_free_sizes=True)

    def restore(self, saved: SavedSchedules) -> Program | ProgramRange:
        fork_guard.check()
        if saved.is_range:
            return OpenCLRange(self._parts, saved.schedules, has_free_sizes=True)
        return self._fixed_program(saved.schedules)

    def _fixed_program(self, schedules: ScheduleSet) -> OpenCLProgram:
        program = OpenCLRange(self._parts, schedules, has_free_sizes=False).bind(())
        assert program is not None
        return program

    def hold(self, array: np.ndarray) -> MemoryObject:
        fork_guard.check()
        return self.context.filled_buffer(array, Purpose.SCRATCH)

    def precision(self, node: Node) -> str:
        if node.kind == "quantized":
            return "int8"
        floats = any(value.dtype == FLOAT32 for value in (*node.inputs, *node.outputs))
        return "fp16" if self._wants_half and floats else "fp32"

    def stats(self) -> Mapping[str, int]:
        held = self.context.bytes_held()
        builder = self._parts.builder
        lanes = list(self._parts.lanes.all)
        return {
            "memory_bytes": held[Purpose.WEIGHTS] + held[Purpose.SCRATCH] + held[Purpose.IMAGE],
            "weight_bytes": held[Purpose.WEIGHTS],
            "image_bytes": held[Purpose.IMAGE],
            "program_bytes": held[Purpose.PROGRAM],
            "programs_built": builder.programs_built + self._tuner.programs_built,
            "programs_from_cache": builder.programs_from_cache,
            "lanes": len(lanes),
            "replays": sum(lane.replays for lane in lanes),
            "features_refused": len(self.context.refusals),
        }

    def try_features(self) -> Mapping[str, str | None]:
        from ferrule_opencl.runtime.feature_report import try_features

        return try_features(self.context, self._listed, self._parts.builder)

    def describe(self, array: Any, declared: TensorInfo) -> tuple[np.dtype, tuple[int, ...]] | None:
        return self._objects.describe(array, declared)

    def download(self, source: Any, target: np.ndarray) -> None:
        if isinstance(source, MemoryObject):
            fork_guard.check()
            self._parts.lanes.read(source, target)
        else:
            self._objects.copy_with_host(source, target, inward=True)

    def upload(self, source: np.ndarray, target: Any) -> None:
        self._objects.copy_with_host(target, source, inward=False)

    def close(self) -> None:
        self.context.close()
        self._objects.exchange = None

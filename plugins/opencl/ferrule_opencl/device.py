"""An opened OpenCL device: it holds what the plans of one session share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ferrule.plugin import ConfigError, Device, Graph, Node, Program, Settings, TensorInfo, decline_each
from ferrule_opencl.compiler.codegen.numbers import FLOAT32
from ferrule_opencl.compiler.images import wants_images
from ferrule_opencl.compiler.planner import Planner
from ferrule_opencl.compiler.schedules import Schedules
from ferrule_opencl.compiler.support import why_declined
from ferrule_opencl.driver.binding import fork_guard
from ferrule_opencl.driver.context import Context, Image
from ferrule_opencl.driver.discovery import choose_device
from ferrule_opencl.interop.device_objects import DeviceObjects, is_from
from ferrule_opencl.runtime.builder import Builder
from ferrule_opencl.runtime.caches import program_cache, tuning_cache
from ferrule_opencl.runtime.describe import describe_target
from ferrule_opencl.runtime.memory import Memory
from ferrule_opencl.runtime.program import OpenCLProgram
from ferrule_opencl.runtime.transfers import Staging
from ferrule_opencl.runtime.tuner import Tuner


class OpenCLDevice(Device):
    def __init__(self, settings: Settings) -> None:
        fork_guard.check()
        section = settings.section("opencl")
        in_own_context = section["context"] is None and section["queue"] is None
        self.context = context = self._open_own(settings) if in_own_context else self._open_callers(settings)
        self.target = target = describe_target(context.library, context.device)
        context.may_replay &= not target.leaks_recordings
        programs = program_cache(settings.cache_dir, target.identity)
        tunings = tuning_cache(settings.cache_dir, target.identity)
        self._wants_half = settings.precision == "fp16"
        self._builder = Builder(context, target, programs, in_parallel=in_own_context and settings.memory != "low")
        self._tuner = Tuner(context, target, self._builder, tunings, section["tuning"])
        uses_images = wants_images(section["storage"], target)
        self._planner = Planner(self._builder, self._tuner, target, self._wants_half, uses_images)
        self._schedules = Schedules()
        self._memory = Memory(context, target, spare_room=settings.memory != "low")
        self._staging = Staging(context) if target.vendor.pinned_staging and settings.memory != "low" else None

    def _open_own(self, settings: Settings) -> Context:
        choice = choose_device(settings)
        fork_guard.claim()
        self.info, self.others, self.tried = choice.info, choice.others, choice.tried
        self._objects = DeviceObjects(None)
        return Context(choice.library, choice.device, settings)

    def _open_callers(self, settings: Settings) -> Context:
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
        handles = handle_of(borrowed.context), borrowed.ordered_queue
        context = Context(borrowed.library, handle_of(borrowed.device), settings, *handles)
        self._objects = DeviceObjects(Exchange(borrowed, context))
        return context

    def declines(self, graph: Graph) -> Mapping[int, str]:
        return decline_each(graph, lambda node: why_declined(node, self.target))

    def compile(self, graph: Graph) -> Program:
        fork_guard.check()
        schedule, sizes = self._schedules.find(graph, self._planner.schedule)
        return OpenCLProgram(schedule, sizes, self.context, self._builder, self._memory, self._staging, self._objects)

    def precision(self, node: Node) -> str:
        floats = any(value.dtype == FLOAT32 for value in (*node.inputs, *node.outputs))
        return "fp16" if self._wants_half and floats else "fp32"

    def stats(self) -> Mapping[str, int]:
        return {
            "memory_bytes": self.context.memory_bytes,
            "programs_built": self._builder.programs_built + self._tuner.programs_built,
            "programs_from_cache": self._builder.programs_from_cache,
            "image_bytes": sum(owned.nbytes for owned in list(self.context.owned) if isinstance(owned, Image)),
            "replays": self.context.replays,
        }

    def describe(self, array: Any, declared: TensorInfo) -> tuple[np.dtype, tuple[int, ...]] | None:
        return self._objects.describe(array, declared)

    def download(self, source: Any, target: np.ndarray) -> None:
        self._objects.copy_with_host(source, target, inward=True)

    def upload(self, source: np.ndarray, target: Any) -> None:
        self._objects.copy_with_host(target, source, inward=False)

    def close(self) -> None:
        self.context.close()
        self._objects.exchange = None

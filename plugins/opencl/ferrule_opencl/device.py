"""An opened OpenCL device: it holds what the plans of one session share."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping

from ferrule.plugin import Device, Graph, Node, Program, Settings, decline_each
from ferrule_opencl import fork
from ferrule_opencl.cache import DiskCache
from ferrule_opencl.codegen.numbers import FLOAT32
from ferrule_opencl.compiler import Compiler
from ferrule_opencl.context import Context
from ferrule_opencl.discovery import choose_device
from ferrule_opencl.fusion import split_into_steps
from ferrule_opencl.memory import Memory
from ferrule_opencl.planner import Planner
from ferrule_opencl.program import OpenCLProgram
from ferrule_opencl.rewrites import Rewriter
from ferrule_opencl.support import why_declined
from ferrule_opencl.target import describe_target
from ferrule_opencl.transfers import Staging
from ferrule_opencl.tuner import Tuner


class OpenCLDevice(Device):
    def __init__(self, settings: Settings) -> None:
        fork.check()
        choice = choose_device(settings)
        fork.driver_started()
        self.info, self.others, self.tried = choice.info, choice.others, choice.tried
        self.target = target = describe_target(choice.library, choice.device)
        self.context = context = Context(choice.library, choice.platform, choice.device, settings)
        cache = DiskCache(settings.cache_dir / "opencl", target.identity)
        self._wants_half = settings.precision == "fp16"
        self._rewriter = Rewriter()
        self._compiler = Compiler(context, target, cache)
        self._planner = Planner(self._compiler, target)
        self._families: deque[Hashable] = deque(maxlen=64)
        self._memory = Memory(context, target, spare_room=settings.memory != "low")
        self._staging = Staging(context) if target.vendor.pinned_staging and settings.memory != "low" else None
        self._tuner = Tuner(context, target, cache, settings.section("opencl")["tuning"])

    def declines(self, graph: Graph) -> Mapping[int, str]:
        return decline_each(graph, lambda node: why_declined(node, self.target))

    def compile(self, graph: Graph) -> Program:
        fork.check()
        graph = self._rewriter.rewrite(graph)
        steps, storage = split_into_steps(graph, self._wants_half)
        is_first = graph.family not in self._families
        schedule = self._planner.schedule(steps, self._tuner.tune(steps), is_first)
        if is_first:
            self._families.append(graph.family)
        return OpenCLProgram(graph, storage, schedule, self.context, self._compiler, self._memory, self._staging)

    def precision(self, node: Node) -> str:
        floats = any(value.dtype == FLOAT32 for value in (*node.inputs, *node.outputs))
        return "fp16" if self._wants_half and floats else "fp32"

    def stats(self) -> Mapping[str, int]:
        return {
            "memory_bytes": self.context.memory_bytes,
            "programs_built": self._compiler.programs_built + self._tuner.programs_built,
            "programs_from_cache": self._compiler.programs_from_cache,
        }

    def close(self) -> None:
        self.context.close()

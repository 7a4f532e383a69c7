"""Tries each optional feature that a device lists, for `ferrule doctor`."""

from __future__ import annotations

import numpy as np

from ferrule_opencl.compiler.codegen.kernel import KernelCode
from ferrule_opencl.compiler.features import FEATURES, IMAGES
from ferrule_opencl.compiler.schedule import KernelCall
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver import hints, queues, replay
from ferrule_opencl.driver.context import Context, Purpose
from ferrule_opencl.driver.queues import CommandQueue
from ferrule_opencl.runtime import builder as building
from ferrule_opencl.runtime import launches as launching
from ferrule_opencl.runtime import transfers
from ferrule_opencl.runtime.builder import ProgramBuilder
from ferrule_opencl.runtime.fallback import try_images, why_refused

_COUNTING = KernelCode("count", "__kernel void count(__global float *x) { x[0] += 1; }", (), "-w", "count")


def try_features(context: Context, target: Target, builder: ProgramBuilder) -> dict[str, str | None]:
    """By name, None for a feature that works, or else what the driver said."""
    listed = []
    for feature in FEATURES:
        if feature.is_in(target):
            listed.append(feature.name)
            if reason := why_refused(feature, builder):
                context.refusals[feature.name] = reason
    if IMAGES.is_in(target):
        try_images(context)
    listed += _try_launches(context, target, builder.for_trials())
    return {**dict.fromkeys(listed), **context.refusals, **_try_low_power(context)}


def _try_launches(context: Context, target: Target, builder: ProgramBuilder) -> list[str]:
    queue, built = CommandQueue(context), builder.build([_COUNTING])
    building.binary_if_given(context, built[_COUNTING.name].program)
    call = KernelCall(_COUNTING, 1, groups=0, buffers=[(0, 0)], sizes=[], scalars=[], kind="map", nodes=())
    launches = launching.Launches(queue, [call, call], built)
    counter = context.filled_buffer(np.zeros(1, np.float32), Purpose.SCRATCH)
    launches.set_buffers([counter])
    launches.set_sizes([1])
    launches.timed()
    listed = [building.BINARIES, launching.EVENT_TIMES]
    if not target.leaks_recordings:
        for _ in replay.ways_to_record(context):
            launches.replay()
        # A way after the one that works has not been tried.
        listed += replay.ways_to_record(context)[:1]
    if target.vendor.pinned_staging:
        listed.append(transfers.PINNED_MEMORY)
        with context.refusals.noting(transfers.PINNED_MEMORY):
            transfers.Pinned(queue, transfers.ALIGNMENT)
    queue.finish()
    return listed


def _try_low_power(own: Context) -> dict[str, str | None]:
    """A context gets its hints when it is made, so this takes another."""
    context = Context(own.library, own.device, "low")
    try:
        CommandQueue(context).finish()
    finally:
        context.close()
    listed = [queues.MARKERS]
    if hints.context_properties("low", context.extensions):
        listed.append(hints.CONTEXT_HINTS)
    if hints.queue_properties("low", context.extensions):
        listed.append(hints.QUEUE_HINTS)
    return {**dict.fromkeys(listed), **context.refusals}

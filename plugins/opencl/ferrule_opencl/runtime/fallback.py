"""Finding out which optional feature a driver's compiler refuses, and going on without it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ferrule_opencl.compiler.features import FEATURES, IMAGES, Feature
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver.context import Context
from ferrule_opencl.runtime.builder import BuildFailed, ProgramBuilder

Result = TypeVar("Result")


def without_refused(target: Target, context: Context) -> Target:
    for feature in FEATURES:
        if feature.name in context.refusals:
            target = feature.without(target)
    return target


def try_images(context: Context) -> None:
    """Images are made during runs, when it is too late to write other kernels."""
    with context.refusals.noting(IMAGES.name):
        for half in (False, True):
            context.image(1, 1, half)


def why_refused(feature: Feature, builder: ProgramBuilder) -> str | None:
    try:
        builder.for_trials().build([feature.trial])
    except BuildFailed as failure:
        return failure.summary
    return None


def with_plainer_kernels(
    build: Callable[[Target], Result], target: Target, context: Context, builder: ProgramBuilder
) -> Result:
    """What `build` gives for the target, less each feature that the driver turns out to refuse.

    A feature whose own trial fails is refused for certain. One that passes may still fail in a real kernel, so it is
    then left out on suspicion, which counts as a refusal only if that helps.
    """
    suspected: list[tuple[Feature, BuildFailed]] = []
    while True:
        plainer = without_refused(target, context)
        for feature, _ in suspected:
            plainer = feature.without(plainer)
        try:
            result = build(plainer)
        except BuildFailed as failure:
            used = [each for each in FEATURES if each.is_in(plainer) and any(map(each.is_used_by, failure.kernels))]
            if refused := {each.name: reason for each in used if (reason := why_refused(each, builder))}:
                context.refusals.update(refused)
            elif suspect := next((each for each in used if not each.is_dtype), None):
                suspected.append((suspect, failure))
            else:
                raise
        else:
            context.refusals.update({feature.name: failure.summary for feature, failure in suspected})
            return result

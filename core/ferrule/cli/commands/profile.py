"""`ferrule profile`."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from statistics import median
from typing import Any

import click

from ferrule.cli import display, options
from ferrule.cli.files import check_spares_model, check_target, replacing
from ferrule.cli.inputs.feeds import Feeds
from ferrule.errors import ConfigError
from ferrule.records import StepTime

_TARGET = click.Path(dir_okay=False, path_type=Path)
_TRACE_SUFFIXES = (".json", ".trace", "")
_CHART_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class KindTime:
    op: str
    backend: str
    steps: int
    seconds: float


@click.command(short_help="Show where a run's time goes.")
@options.model
@click.option("-n", "--runs", type=click.IntRange(1), default=5, show_default=True, metavar="N", help="For the median.")
@click.option("--top", type=click.IntRange(1), default=15, show_default=True, metavar="N", help="Steps to list.")
@click.option("--trace", type=_TARGET, help="Write a JSON trace that opens in Perfetto.")
@click.option("--chart", type=_TARGET, help="Draw a chart: .png, .svg or .pdf.")
@options.feeding
@options.backend()
@options.precision
@options.loading
@options.as_json
def profile(
    model: str, runs: int, top: int, trace: Path | None, chart: Path | None, feeds: Feeds, as_json: bool, **loading: Any
) -> None:
    """Time each step of MODEL, by node and by kind. Inputs that are not given are made up.

    A step is what a backend runs as one piece, so it may cover several of the model's nodes.

    \b
    ferrule profile model.onnx --backend opencl --trace trace.json
    """
    check_target(trace, _TRACE_SUFFIXES, [model, *feeds.paths()])
    check_target(chart, _CHART_SUFFIXES, [model, *feeds.paths()])
    if trace and chart and os.path.realpath(trace) == os.path.realpath(chart):
        raise click.UsageError("--trace and --chart lead to the same file.")
    if chart and not find_spec("matplotlib"):
        raise ConfigError("Drawing a chart needs Matplotlib: pip install matplotlib")
    with feeds.loaded(model, make_missing=True, **loading) as (session, inputs):
        for target in (trace, chart):
            check_spares_model(target, session)
        session.run(inputs)
        steps = _medians([session.profile(inputs) for _ in display.progress(range(runs), "Profiling")])
    kinds = _by_kind(steps)
    slowest = sorted(steps, key=lambda step: -step.seconds)[:top]
    total = sum(step.seconds for step in steps)
    if trace:
        _write_trace(steps, trace)
    if chart:
        _draw(slowest, kinds, chart)
    if as_json:
        display.print_json({"seconds": total, "steps": steps, "kinds": kinds})
        return

    def timing(seconds: float) -> list[object]:
        share = seconds / total if total else 0
        return [display.milliseconds(seconds), f"{share:.1%}", display.bar(share)]

    rows = [[_name(step), step.op, step.kernel or "", step.backend, *timing(step.seconds)] for step in slowest]
    header = ["Nodes", "Kind", "Kernel", "Backend", ">ms", ">Share", ""]
    display.table(f"The slowest {len(slowest)} of {len(steps)} steps", header, rows)
    rows = [[kind.op, kind.backend, kind.steps, *timing(kind.seconds)] for kind in kinds]
    header = ["Kind", "Backend", ">Steps", ">ms", ">Share", ""]
    display.table(f"By kind: {display.milliseconds(total)} ms in all", header, rows)
    for target in filter(None, (trace, chart)):
        display.say(f"Saved {target}")


def _medians(runs: Sequence[Sequence[StepTime]]) -> list[StepTime]:
    """Only runs that took the last one's steps count: a stateful model may branch differently each time."""
    alike = [run for run in runs if [step.nodes for step in run] == [step.nodes for step in runs[-1]]]
    return [replace(same[-1], seconds=median(step.seconds for step in same)) for same in zip(*alike)]


def _by_kind(steps: Sequence[StepTime]) -> list[KindTime]:
    groups = defaultdict(list)
    for step in steps:
        groups[step.op, step.backend].append(step.seconds)
    kinds = [KindTime(op, backend, len(times), sum(times)) for (op, backend), times in groups.items()]
    return sorted(kinds, key=lambda kind: -kind.seconds)


def _name(step: StepTime) -> str:
    first = display.shortened(step.nodes[0]) if step.nodes else f"({step.op})"
    return first if len(step.nodes) < 2 else f"{first} and {len(step.nodes) - 1} more"


def _write_trace(steps: Sequence[StepTime], target: Path) -> None:
    """The Trace Event Format, with a track for each backend and the steps laid end to end."""
    tracks = {name: number for number, name in enumerate(dict.fromkeys(step.backend for step in steps), 1)}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": name}}
        for name, number in tracks.items()
    ]
    # In whole nanoseconds, since Perfetto drops slices that overlap by a rounding error.
    lengths = [round(step.seconds * 1e9) for step in steps]
    for step, start, length in zip(steps, accumulate(lengths, initial=0), lengths):
        place = {"pid": 1, "tid": tracks[step.backend], "ts": start / 1e3, "dur": length / 1e3}
        events.append({"ph": "X", "name": _name(step), "cat": step.op, **place, "args": asdict(step)})
    with replacing(target) as draft:
        draft.write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))


def _draw(steps: Sequence[StepTime], kinds: Sequence[KindTime], target: Path) -> None:
    from matplotlib.figure import Figure

    panels = {
        "Slowest steps": [(_name(step)[-60:], step.seconds) for step in steps],
        "By kind": [(f"{kind.op} on {kind.backend}", kind.seconds) for kind in kinds],
    }
    heights = [len(bars) + 2 for bars in panels.values()]
    figure = Figure(figsize=(9, 1 + 0.25 * sum(heights)), layout="constrained")
    for axes, (title, bars) in zip(figure.subplots(2, height_ratios=heights), panels.items()):
        axes.barh(range(len(bars)), [seconds * 1e3 for _, seconds in bars])
        axes.set_yticks(range(len(bars)), [display.printable(label) for label, _ in bars], parse_math=False)
        axes.invert_yaxis()
        axes.set(title=title, xlabel="ms")
    with replacing(target) as draft:
        figure.savefig(draft)

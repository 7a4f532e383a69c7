"""Results as Markdown, JSON and a chart."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks.engines import BASELINE, FERRULE, FERRULE_COLD, FERRULE_LOW_MEMORY, FORMATS
from benchmarks.machine import Machine
from benchmarks.results import COLD_EXIT, ONE_CALLER, PLANNING, SECOND_ARENA, Figure, Row

TITLES = {
    "fp32": "fp32, batch 1 (ms)",
    "bf16": "bf16, batch 1 (ms)",
    "bf16's error": "Distance from the fp32 result, over its norm (%)",
    "int8": "int8, batch 1 (ms)",
    "shapes": "Changing shapes, loading included (s)",
    "stream": "Chunk by chunk (µs)",
    "start": "From process start to first result (ms)",
    "sizes": "A call at a new size (ms)",
    "planning": "Planning a new length, and a run (ms)",
    "callers": "Time for a request, with two callers (ms)",
    "callers' memory": "Peak resident memory while serving two callers (MB)",
    "data": "Data-dependent shapes, loading included (s)",
    "data's memory": "Memory that they add to the process at its peak (MB)",
    "memory": "Peak resident memory (MB)",
    "idle": "Processor time in the half second after the last run (ms)",
}
COLUMNS = [PLANNING, ONE_CALLER, SECOND_ARENA, FERRULE, FERRULE_COLD, COLD_EXIT, FERRULE_LOW_MEMORY, BASELINE, *FORMATS]
CHARTED = ("fp32", "int8", "shapes", "stream", "start", "sizes", "callers", "data")


def markdown(machine: Machine, rows: Sequence[Row]) -> str:
    peak = f"{machine.peak_flops / 1e9:.0f} GFLOP/s a core" if machine.peak_flops else "not measured (no C compiler)"
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    parts = [
        f"{machine.processor}, {machine.cores} cores, {machine.instructions}. Peak: {peak}.\n"
        f"Load average at the start: {machine.load:.1f}. {versions}."
    ]
    return "\n\n".join([*parts, tables(machine, rows)]) + "\n"


def tables(machine: Machine, rows: Sequence[Row]) -> str:
    parts = []
    for table, title in TITLES.items():
        if chosen := [row for row in rows if row.table == table]:
            parts += [f"{title}:", _table(machine, chosen), *_means(chosen)]
    return "\n\n".join([*parts, *_notes(rows)])


def summary(rows: Sequence[Row], peer: str | None = None, ours: str = FERRULE) -> tuple[float, float] | None:
    """The ratios' geometric mean and the lowest. None unless every row has one: a mean of survivors would mislead."""
    ratios = [ratio for row in rows if (ratio := row.ratio(peer, ours))]
    return (geometric_mean(ratios), min(ratios)) if ratios and len(ratios) == len(rows) else None


def as_json(machine: Machine, rows: Sequence[Row]) -> str:
    listed = [{**asdict(row), "unit": TITLES[row.table], "ratio": row.ratio()} for row in rows]
    return json.dumps({"version": 1, "machine": asdict(machine), "rows": listed}, indent=1)


def chart(machine: Machine, rows: Sequence[Row], file: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure as Canvas

    ratios = {(r.table, r.model, r.threads): ratio for r in rows if r.table in CHARTED and (ratio := r.ratio())}
    labels = list(dict.fromkeys(key[:2] for key in ratios))
    counts = sorted({key[2] for key in ratios})
    canvas = Canvas(figsize=(8, 1.2 + 0.2 * len(ratios)), layout="constrained")
    axes = canvas.subplots()
    for index, threads in enumerate(counts):
        height = 0.8 / len(counts)
        shown = {place: ratios[*label, threads] for place, label in enumerate(labels) if (*label, threads) in ratios}
        places = [place - 0.4 + height * (index + 0.5) for place in shown]
        axes.bar_label(axes.barh(places, list(shown.values()), height, label=_threads(threads)), fmt="%.2f", padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(labels)), [f"{model.partition(',')[0]} ({table})" for table, model in labels])
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.set(xlabel="Times as fast as the fastest peer", title=f"{machine.processor}, {machine.instructions}")
    if ratios:
        canvas.legend(loc="outside lower center", ncols=len(counts), frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        canvas.savefig(file)


def _table(machine: Machine, rows: Sequence[Row]) -> str:
    engines = [name for name in COLUMNS if any(name in row.figures or name in row.notes for row in rows)]
    derived = _derived_columns(machine, rows)
    lines = [["Model", "Threads", *engines, *derived], ["---", *["---:"] * (1 + len(engines) + len(derived))]]
    for row in sorted(rows, key=lambda row: row.threads):
        figures = [_figure(row.figures.get(engine)) for engine in engines]
        lines.append([row.model, str(row.threads), *figures, *(cell(row) for cell in derived.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _derived_columns(machine: Machine, rows: Sequence[Row]) -> dict[str, Callable[[Row], str]]:
    """Those of them that have something to show."""

    def share_of_peak(row: Row) -> str:
        if not (row.flops and machine.peak_flops):
            return ""
        return f"{row.flops / (row.figures[FERRULE].median / 1e3) / (machine.peak_flops * row.threads):.0%}"

    def share_of_run(row: Row) -> str:
        return f"{row.ratio(PLANNING):.1%}" if PLANNING in row.figures else ""

    def growth(row: Row) -> str:
        if SECOND_ARENA not in row.figures:
            return ""
        one, arena, two = (row.figures[name].median for name in (ONE_CALLER, SECOND_ARENA, FERRULE))
        return f"{(two - arena) / one - 1:+.0%}"

    table = rows[0].table
    columns: dict[str, Callable[[Row], str]] = {}
    if table == "start":
        columns = {f"Over {peer}": partial(_ratio, peer=peer) for peer in FORMATS}
    elif table not in ("idle", "callers' memory", "data's memory"):
        columns = {"Ratio": _ratio}
        if table not in ("fp32", "bf16", "bf16's error") and any(row.ratio() != row.ratio(row.home) for row in rows):
            columns["Over the home runtime"] = lambda row: _ratio(row, row.home)
    columns |= {
        "Cold, over onnxruntime": partial(_ratio, peer="onnxruntime", ours=FERRULE_COLD),
        "Over the baseline": partial(_ratio, peer=BASELINE),
        "Share of peak": share_of_peak,
        "Share of a run": share_of_run,
        "Growth beyond that arena": growth,
    }
    return {title: cell for title, cell in columns.items() if any(map(cell, rows))}


def _ratio(row: Row, peer: str | None = None, ours: str = FERRULE) -> str:
    value = row.ratio(peer, ours)
    return f"**{value:.2f}**" if value else ""


def _figure(figure: Figure | None) -> str:
    if figure is None:
        return ""
    number = f"{figure.median:.0f}" if figure.median >= 100 else f"{figure.median:#.3g}"
    return f"{number} ±{figure.spread:.0%}" if figure.samples > 1 else number


def _means(rows: Sequence[Row]) -> list[str]:
    comparisons: dict[str | None, str] = {None: "At"} if rows[0].table == "fp32" else {}
    comparisons[BASELINE] = "Over the baseline at"
    sentences = []
    for peer, opening in comparisons.items():
        for threads in sorted({row.threads for row in rows}):
            at_count = [row for row in rows if row.threads == threads]
            if len(at_count) > 1 and (found := summary(at_count, peer)):
                mean, lowest = found
                sentences.append(f"{opening} {_threads(threads)}: geometric mean **{mean:.2f}**, lowest {lowest:.2f}.")
    return [" ".join(sentences)] if sentences else []


def _notes(rows: Sequence[Row]) -> list[str]:
    notes = {(row.model.partition(",")[0], engine): note for row in rows for engine, note in row.notes.items()}
    lines = [f"- {engine} on {model}: {note}" for (model, engine), note in notes.items()]
    return ["\n".join(lines)] if lines else []


def _threads(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"

"""Writes figures into the docs. They live between marks, and a run replaces only those that it has measured again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import report
from benchmarks.engines import FERRULE, FERRULE_COLD, FORMATS
from benchmarks.machine import Machine
from benchmarks.results import Row

README = Path(__file__).parents[1] / "README.md"
RESULTS = Path(__file__).parents[1] / "docs/benchmarks.md"
END = "<!-- end -->"
PEER_NAMES = {"onnxruntime": "onnxruntime", "openvino": "OpenVINO", "mnn": "MNN", "litert": "LiteRT"}


class Headline(NamedTuple):
    """A row of the README's table."""

    table: str
    words: str
    ours: str = FERRULE


HEADLINES = [
    Headline("fp32", "One size again and again, fp32, {vectors}"),
    Headline("start", "Process start to first result"),
    Headline("start", "The same with an empty cache", ours=FERRULE_COLD),
    Headline("sizes", "Every call a new size"),
    Headline("callers", "Two callers on one session"),
    Headline("data", "Data-dependent shapes"),
    Headline("memory", "Peak memory with an empty cache, theirs over ours", ours=FERRULE_COLD),
]


def record_suite(suite: str, machine: Machine, rows: Sequence[Row], command: str) -> None:
    """Replaces the suite's section, and its rows in the README."""
    peers = [name for name in FORMATS if any(name in row.figures for row in rows)]
    versions = [f"{name} {version}" for name, version in machine.versions.items() if name.endswith(tuple(peers))]
    facts = [f"{machine.name}, {machine.vectors}"]
    if machine.peak_flops and any(row.flops for row in rows):
        facts.append(f"peak {machine.peak_flops / 1e9:.0f} GFLOP/s a core")
    caption = "; ".join(filter(None, [*facts, ", ".join(versions), f"`{command}`."]))
    replace(RESULTS, suite, f"{report.tables(machine, rows)}\n\n{caption}")
    _record_machine(machine)
    for headline in HEADLINES:
        if chosen := [row for row in rows if row.table == headline.table]:
            _record_headline(headline, machine, chosen)


def record_processor(suite: str, machine: Machine, rows: Sequence[Row]) -> None:
    """Keeps the gist of `fp32` and `int8` for each processor, where it outlasts a run on another."""
    if suite not in ("fp32", "int8"):
        return
    for threads in sorted({row.threads for row in rows}):
        chosen = [row for row in rows if row.threads == threads]
        if suite == "fp32":
            cells = {"fp32": _mean_and_lowest(report.summary(chosen))}
        else:
            cells = {row.model: f"{ratio:.2f}" for row in chosen if (ratio := row.ratio(row.home))}
        key = {"Machine": machine.name, "Instructions": machine.vectors, "Threads": str(threads)}
        update_row(RESULTS, "processors", key, cells)
    _record_machine(machine)


def replace(file: Path, mark: str, text: str) -> None:
    before, _, after = _split(file, mark)
    file.write_text(f"{before}\n\n{text}\n\n{after}", encoding="utf-8")


def update_row(file: Path, mark: str, key: Mapping[str, str], cells: Mapping[str, str]) -> None:
    """Sets cells, by their columns' titles, in the row of a marked table that has the `key`. Adds it if need be."""
    lines = _split(file, mark)[1].strip().splitlines()
    titles, *body = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    rows = [dict(zip(titles, row)) for row in body]
    row = next((row for row in rows if key.items() <= row.items()), None)
    if row is None:
        rows.append(row := dict(key))
    row.update(cells)
    table = [titles, *([row.get(title, "") for title in titles] for row in rows)]
    replace(file, mark, "\n".join(f"| {' | '.join(line)} |" for line in table))


def _split(file: Path, mark: str) -> tuple[str, str, str]:
    """The text through the opening mark, that between the marks, and the rest."""
    before, opening, rest = file.read_text(encoding="utf-8").partition(f"<!-- figures: {mark} -->")
    inside, end, after = rest.partition(END)
    if not end or "<!-- figures: " in inside:
        raise LookupError(f"{file} needs the line <!-- figures: {mark} --> and then the line {END}")
    return before + opening, inside, end + after


def _record_machine(machine: Machine) -> None:
    cells = {"Processor": machine.processor, "Cores": str(machine.cores)}
    update_row(RESULTS, "machines", {"Machine": machine.name}, cells)


def _record_headline(headline: Headline, machine: Machine, rows: Sequence[Row]) -> None:
    wins = Counter(row.best_peer for row in rows)
    cells = {"Strongest peer": ", ".join(PEER_NAMES[peer] for peer, _ in wins.most_common() if peer)}
    cells["Machine"] = machine.name
    for threads, title in ((1, "1 thread"), (2, "2 threads")):
        chosen = [row for row in rows if row.threads == threads]
        cells[title] = _mean_and_lowest(report.summary(chosen, ours=headline.ours))
    update_row(README, "cpu", {"On the CPU": headline.words.format(vectors=machine.vectors)}, cells)


def _mean_and_lowest(summary: tuple[float, float] | None) -> str:
    return "{:.2f} ({:.2f})".format(*summary) if summary else ""

"""`python -m benchmarks`: Ferrule's CPU backend against onnxruntime, OpenVINO, MNN and LiteRT."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import product
from pathlib import Path

import click

from benchmarks import machine, page, report, zoo
from benchmarks.contest import Arena, Contest, level_the_field
from benchmarks.engines import BASELINE, FERRULE, FORMATS
from benchmarks.results import Row
from benchmarks.suites import SUITES

STEADY_SUITES = ("fp32", "int8")
THREADS = (1, 2)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option(
    "-m", "--model", "models", multiple=True, metavar="PART", help="Only models with this in their name. Repeatable."
)
@click.option("-p", "--peer", "peers", multiple=True, type=click.Choice([*FORMATS, "none"]), help="Repeatable.")
@click.option("-t", "--threads", multiple=True, type=click.IntRange(1), default=THREADS, help="Repeatable.")
@click.option(
    "-s",
    "--seconds",
    type=click.FloatRange(0),
    default=1.2,
    help="Timed runs of each engine on a model. With 0, every suite makes one round.",
)
@click.option("--avx2", is_flag=True, help="Hide AVX-512 from every engine.")
@click.option(
    "--baseline",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Also time the Ferrule in this checkout, whose CPU libraries must be built.",
)
@click.option("--record", is_flag=True, help="Write each suite's figures into docs/benchmarks.md and the README.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of Markdown.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also write results.md, results.json and chart.svg into this folder.",
)
def main(
    suites: tuple[str, ...],
    models: tuple[str, ...],
    peers: tuple[str, ...],
    threads: tuple[int, ...],
    seconds: float,
    avx2: bool,
    baseline: Path | None,
    record: bool,
    as_json: bool,
    output: Path | None,
) -> None:
    """Check that the engines agree, then time them in alternation. All suites run unless some are named.

    A model's whole name also brings any model of the zoo into the fp32 or the int8 suite.
    The exit status is 1 if Ferrule fails on a model or gets it wrong.
    """
    if record and (models or peers or baseline or not seconds):
        raise click.UsageError("--record is for whole suites: leave out --model, --peer, --baseline and --seconds 0.")
    jobs = {suite: _models(suite, models) for suite in suites or SUITES}
    if not any(jobs.values()):
        raise click.UsageError(f"No model matches. The zoo has {', '.join(zoo.MODELS)}.")
    level_the_field()
    try:
        mask = machine.cpuid_mask() if avx2 else None
    except zoo.Unavailable as error:
        raise click.ClickException(str(error)) from error
    host = machine.describe(avx2)
    if output:
        output.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rows: list[Row] = []
    try:
        for suite, names in jobs.items():
            first = len(rows)
            for count, model in product(threads, names):
                click.echo(f"{suite}: {model}, threads: {count}", err=True)
                with closing(Arena(count, seconds, mask, baseline)) as arena:
                    rows.extend(_measure(arena, suite, model, peers))
            if record and _is_incomplete(rows[first:]):
                click.echo(f"{suite} is not recorded, since a model was skipped or Ferrule failed on it.", err=True)
            elif record:
                page.record_processor(suite, host, rows[first:])
                if threads == THREADS and not avx2:
                    page.record_suite(suite, host, rows[first:], f"python -m benchmarks {suite} -s {seconds:g}")
    finally:  # A run that is interrupted keeps what it has measured.
        click.echo(report.as_json(host, rows) if as_json else report.markdown(host, rows))
        if output:
            (output / "results.md").write_text(report.markdown(host, rows), encoding="utf-8")
            (output / "results.json").write_text(report.as_json(host, rows), encoding="utf-8")
            report.chart(host, rows, output / "chart.svg")
    failed = any(engine.startswith((FERRULE, BASELINE)) for row in rows for engine in row.notes)
    sys.exit(failed or not any(row.figures for row in rows) or (record and _is_incomplete(rows)))


def _is_incomplete(rows: Sequence[Row]) -> bool:
    return any(not row.figures or any(engine.startswith(FERRULE) for engine in row.notes) for row in rows)


def _models(suite: str, parts: Sequence[str]) -> list[str]:
    chosen = [name for name in SUITES[suite].models if not parts or any(part in name for part in parts)]
    if suite in STEADY_SUITES:
        floats = ("fp32", "small weights", "fp16 in fp32")
        named = [name for name in parts if name in zoo.MODELS and name not in chosen]
        chosen += [name for name in named if (zoo.MODELS[name].arithmetic in floats) == (suite == "fp32")]
    return chosen


def _measure(arena: Arena, name: str, model: str, peers: Sequence[str]) -> Iterator[Row]:
    suite = SUITES[name]
    rivals = [peer for peer in peers if peer in suite.able_peers] if peers else list(suite.peers)
    if arena.baseline and suite.able_peers:
        rivals.append(BASELINE)
    try:
        yield from suite.measure(Contest(arena, model, [FERRULE, *rivals]))
    except zoo.Unavailable as error:
        yield Row(name, model, arena.threads, notes={"every engine": f"skipped: {error}"})


if __name__ == "__main__":
    main()

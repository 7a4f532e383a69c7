"""`python -m benchmarks.arm`: models and counts, not times. docs/arm.md explains them."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from benchmarks.arm import counts, emulator, loops
from benchmarks.engines import FERRULE
from benchmarks.sources import Unavailable


def _row(cells: Iterable[str]) -> None:
    click.echo(f"| {' | '.join(cells)} |")


def _heading(*cells: str) -> None:
    _row(cells)
    click.echo("|---" * len(cells) + "|")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
def main() -> None:
    """Figures for Arm processors, from any Debian machine."""


@main.command("loops")
@click.option("--library", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Or else one is built.")
@click.option(
    "--xnnpack",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A checkout, whose kernels' figures follow in brackets.",
)
def model_loops(library: Path | None, xnnpack: Path | None) -> None:
    """llvm-mca's cycles for 24 multiplies of each inner loop. The exit status is 1 if one is over its limit."""
    if not library:
        emulator.build_kernels()
    listing, misses = loops.disassemble(library or emulator.KERNELS / "libkernels_neon.so"), []
    _heading("Loop", *loops.MODELS)
    for name, loop in loops.LOOPS.items():
        cells = dict.fromkeys(loops.MODELS, "")
        for core in loop.cores:
            ours, theirs = loops.cycles(listing, loop, core), xnnpack and loops.xnnpack_cycles(xnnpack, name, core)
            cells[core] = f"{ours:.1f}" + (f" ({theirs:.1f})" if theirs else "")
            if ours > loop.limits.get(core, ours):
                misses.append(f"{name} takes {ours:.1f} cycles on the {core}, and may take {loop.limits[core]}.")
        _row([name, *cells.values()])
    sys.exit("\n".join(misses) or None)


@main.command("counts")
@click.option("-m", "--model", "models", multiple=True, type=click.Choice(list(counts.SUBJECTS)), help="Repeatable.")
@click.option("-c", "--core", "cores", multiple=True, type=click.Choice(list(emulator.CORES)), default=["A76"])
@click.option("--fp16", is_flag=True, help='Also count Ferrule with precision="fp16".')
def count_runs(models: tuple[str, ...], cores: tuple[str, ...], fp16: bool) -> None:
    """Millions of instructions in a run under qemu. The exit status is 1 if a peer takes fewer than Ferrule."""
    emulator.build_kernels()
    emulator.install_wheels()
    _heading("Model", "Core", "Peer", "Peer's count", "Ferrule", "Ratio", *["Ferrule, fp16"] * fp16)
    is_behind = False
    for core in cores:
        for name in models or counts.SUBJECTS:
            peer, has_halves = counts.peer_of(name), core != "A53" and counts.SUBJECTS[name].arithmetic == "fp32"
            try:
                theirs, ours = (counts.count(name, core, engine) for engine in (peer, FERRULE))
                halves = f"{counts.count(name, core, FERRULE, 'fp16') / 1e6:.1f}" if fp16 and has_halves else ""
            except (Unavailable, emulator.Failed) as error:
                raise click.ClickException(str(error)) from error
            _row(
                [name, core, peer, f"{theirs / 1e6:.1f}", f"{ours / 1e6:.1f}", f"{ours / theirs:.2f}", *[halves] * fp16]
            )
            is_behind |= ours > theirs
    sys.exit(is_behind)


if __name__ == "__main__":
    main()

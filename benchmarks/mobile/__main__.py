"""Registers, spills and cycles of real models' kernels for Mali and Adreno. These are compilers' figures, not times."""

from __future__ import annotations

import click

from benchmarks.mobile.gpus import GPUS
from benchmarks.mobile.mesa import figures_of, version_of
from benchmarks.mobile.recording import MODELS, launches_of
from benchmarks.mobile.work import further_accesses
from benchmarks.sources import Unavailable

#: `work` knows this GPU's units, and the bounds of these models' loops.
WEIGHED_GPU, WEIGHED_MODELS = "Mali-G610", ("MobileNetV2", "ResNet-50", "DeepLab")
HEADER = ("GPU", "Model", "Precision", "Kernels", "Most registers", "Spill", "Use private memory", "Cycles", "Weighed")


@click.command(help=__doc__)
@click.option("--gpu", "gpus", multiple=True, type=click.Choice(list(GPUS)), default=list(GPUS))
@click.option("--model", "models", multiple=True, type=click.Choice(MODELS), default=MODELS)
@click.option("--precision", "precisions", multiple=True, type=click.Choice(["fp32", "fp16"]), default=["fp32", "fp16"])
@click.option("--each", is_flag=True, help="List every kernel, and not only those that spill or use private memory.")
def main(gpus: list[str], models: list[str], precisions: list[str], each: bool) -> None:
    click.echo(f"| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
    try:
        sound = [_report(gpu, model, precision, each) for gpu in gpus for model in models for precision in precisions]
    except Unavailable as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"\nMesa {version_of(GPUS[gpus[0]].driver)}. Weighed cycles are in millions, over all work-items.")
    raise SystemExit(not all(sound))


def _report(gpu: str, model: str, precision: str, each: bool) -> bool:
    """Gives whether every kernel stays in its registers."""
    launches = launches_of(model, GPUS[gpu].target, precision)
    figures = figures_of(launches, GPUS[gpu])
    weighed = dict.fromkeys(figures, 0.0)
    if gpu.startswith(WEIGHED_GPU) and model in WEIGHED_MODELS:
        for name, source, _, items, arguments in launches:
            further = further_accesses(source, arguments, figures[name].loops)
            weighed[name] += items * (figures[name].cycles + further) / 1e6
    registers, spills, private_bytes, cycles, _ = zip(*figures.values())
    row = [gpu, model, precision, len(figures), max(registers), sum(map(bool, spills)), sum(map(bool, private_bytes))]
    row += [f"{sum(cycles):,.0f}", f"{sum(weighed.values()):,.1f}" if any(weighed.values()) else ""]
    click.echo(f"| {' | '.join(map(str, row))} |")
    for name, kernel in figures.items():
        if each or kernel.spills or kernel.private_bytes:
            click.echo(f"  {name}: {kernel}" + (f", weighed {weighed[name]:.2f}" if weighed[name] else ""), err=True)
    return not any(spills) and not any(private_bytes)


if __name__ == "__main__":
    main()

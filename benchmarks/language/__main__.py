"""`python -m benchmarks.language`: generating on the CPU, against llama.cpp and onnxruntime-genai."""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks import machine, page
from benchmarks.language import files
from benchmarks.sources import Unavailable, from_hub

PAGE = Path(__file__).parents[2] / "docs/language-models.md"
LENGTHS = (32, 1000)
OURS, LLAMA_CPP, GENAI = "ferrule", ("llama.cpp", "llama.cpp, flash"), "genai"
_KEY_COLUMNS = {"speed": 5, "loops": 4, "perplexity": 1}
_TEXTS, _TEXT_LENGTH = 4, 512

_Rows = Iterator[dict[str, object]]


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("suite", type=click.Choice(["speed", "loops", "perplexity", "files"]))
@click.option("--peers", "python", default=sys.executable, help="A Python with llama-cpp-python and onnxruntime-genai.")
@click.option(
    "-m", "--model", "models", multiple=True, type=click.Choice([files.SMOL, files.SEEDED]), help="Repeatable."
)
@click.option("-b", "--bits", multiple=True, type=click.Choice(["4", "8"]), default=["4", "8"], help="Repeatable.")
@click.option("-t", "--threads", multiple=True, type=click.IntRange(1), default=[1, 2], help="Repeatable.")
@click.option("-r", "--rounds", type=click.IntRange(1), default=3, help="Turns of each engine.")
@click.option("--record", is_flag=True, help="Write the rows that are measured into docs/language-models.md.")
def main(suite: str, python: str, models: Any, bits: Any, threads: Any, rounds: int, record: bool) -> None:
    """Measure speed and memory, loops through the stand-in, or perplexity, or only make the files that those need."""
    cases = list(product(models or (files.SMOL, files.SEEDED), map(int, bits)))
    try:
        if suite == "files":
            click.echo("\n".join(str(path) for case in cases for path in _paths(*case, python).values()))
            return
        rows = {
            "speed": _speeds(cases, threads, rounds, python),
            "loops": _loops(threads, rounds, python),
            "perplexity": _perplexities(max(threads), python),
        }[suite]
        for number, row in enumerate(rows):
            cells = {title: str(cell) for title, cell in row.items()}
            lines = [cells.keys(), ["---"] * len(cells), cells.values()]
            click.echo("\n".join(f"| {' | '.join(line)} |" for line in lines[2 if number else 0 :]))
            if record:
                key = dict(list(cells.items())[: _KEY_COLUMNS[suite]])
                page.update_row(PAGE, f"language {suite}", key, cells)
    except Unavailable as error:
        raise click.ClickException(str(error)) from error


def _turn(python: str, task: str, engine: str, *arguments: object) -> Any:
    chosen = sys.executable if engine.startswith(OURS) else python
    return json.loads(files.run_peer(chosen, files.WORKER, task, engine, *arguments).splitlines()[-1])


def _paths(model: str, bits: int, python: str) -> dict[str, Path]:
    """Ferrule reads the file that llama.cpp reads."""
    gguf = files.gguf_file(model, files.GGUF_TYPES[bits], python)
    return {**dict.fromkeys([OURS, *LLAMA_CPP], gguf), GENAI: files.genai_folder(model, bits, python)}


def bandwidth(threads: int) -> float:
    """The bytes a second that these threads read from memory, at best."""
    parts, took = np.array_split(np.ones(2**28, np.float32), threads), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.max, parts))
            took.append(time.perf_counter() - start)
    return 2**30 / min(took)


def _speeds(cases: Sequence[tuple[str, int]], counts: Sequence[int], rounds: int, python: str) -> _Rows:
    host, bandwidths = machine.describe(False), {threads: bandwidth(threads) for threads in counts}
    for (model, bits), threads in product(cases, counts):
        paths = _paths(model, bits, python)
        _turn(python, "speed", OURS, paths[OURS], threads, 0, LENGTHS[0])  # which fills its cache
        turns: dict[str, list[dict[str, float]]] = {engine: [] for engine in paths}
        for _, (engine, path) in product(range(rounds), paths.items()):
            turns[engine].append(_turn(python, "speed", engine, path, threads, time.time(), *LENGTHS))
        for length in LENGTHS:
            reply, prompt, peak = (_medians(turns, f"{name} {length}") for name in ("reply", "prompt", "peak"))
            first = _medians(turns, "first token")
            yield {
                "Machine": host.name,
                "Model": model,
                "Bits": bits,
                "Threads": threads,
                "After": length,
                "Reply": _three(reply, max, "{:.1f}"),
                "Reply, ratio": _ratio(reply),
                "Bandwidth": f"{reply[OURS] * paths[OURS].stat().st_size / bandwidths[threads]:.0%}",
                "Prompt": _three(prompt, max, "{:.0f}"),
                "Prompt, ratio": _ratio(prompt),
                "Peak (MB)": _three({engine: size / 1e6 for engine, size in peak.items()}, min, "{:.0f}"),
                "Start (s)": _three(first, min, "{:.2f}") if length == LENGTHS[0] else "",
            }


def _loops(counts: Sequence[int], rounds: int, python: str) -> _Rows:
    """One program, on onnxruntime and on the stand-in."""
    host = machine.describe(False)
    cases = [
        (f"{files.SMOL}, 4 bits", files.genai_folder(files.SMOL, 4, python) / "model.onnx", LENGTHS),
        ("whisper-tiny's decoder", from_hub("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"), (4,)),
    ]
    for (model, path, lengths), threads in product(cases, counts):
        turns: dict[str, list[dict[str, float]]] = {"ferrule.compat.onnxruntime": [], "onnxruntime": []}
        for _, module in product(range(rounds), turns):
            printed = files.run_peer(sys.executable, files.LOOPS, module, path, threads, *lengths)
            turns[module].append(json.loads(printed.splitlines()[-1]))
        for length in lengths:
            row: dict[str, object] = {"Machine": host.name, "Model": model, "Threads": threads, "After": length}
            for title in ("Reply", "Prompt"):
                ours, theirs = _medians(turns, f"{title.lower()} {length}").values()
                row |= {title: f"{ours:.0f} / {theirs:.0f}", f"{title}, ratio": f"{ours / theirs:.2f}"}
            yield row


def _medians(turns: dict[str, list[dict[str, float]]], name: str) -> dict[str, float]:
    return {engine: statistics.median(turn[name] for turn in own) for engine, own in turns.items()}


def _three(figures: dict[str, float], best: Any, form: str) -> str:
    return " / ".join(map(form.format, [figures[OURS], best(figures[name] for name in LLAMA_CPP), figures[GENAI]]))


def _ratio(figures: dict[str, float]) -> str:
    return f"{figures[OURS] / max(figure for engine, figure in figures.items() if engine != OURS):.2f}"


def _perplexities(threads: int, python: str) -> _Rows:
    """Of SmolLM2, on the language reference that comes with Python."""
    from pydoc_data.topics import topics

    from tokenizers import Tokenizer

    folder = files.safetensors_folder(files.SMOL)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = (tokenizer.encode(" ".join(text.split())).ids for _, text in sorted(topics.items()))
    listed = json.dumps([ids[:_TEXT_LENGTH] for ids in texts if len(ids) >= _TEXT_LENGTH][:_TEXTS])
    homes = {kind: (LLAMA_CPP[0], files.gguf_file(files.SMOL, kind, python)) for kind in ("Q8_0", "Q4_K_M", "Q4_0")}
    homes |= {f"genai int{bits}": (GENAI, files.genai_folder(files.SMOL, bits, python)) for bits in (8, 4)}
    theirs = {}

    def row(label: str, engine: str, path: Path, like: str | None) -> dict[str, object]:
        ours = _turn(python, "perplexity", engine, path, threads, listed)
        return {"Weights": label, "Ferrule": f"{ours:.2f}", "Home runtime": f"{theirs[like]:.2f}" if like else ""}

    yield row("bfloat16", OURS, folder, None)
    for label, (engine, path) in homes.items():
        theirs[label] = _turn(python, "perplexity", engine, path, threads, listed)
        yield row(label, OURS, path, label)
    for bits, kind in files.GGUF_TYPES.items():
        yield row(f'`weights="int{bits}"`, against {kind}', f"{OURS}, int{bits}", folder, kind)


if __name__ == "__main__":
    main()

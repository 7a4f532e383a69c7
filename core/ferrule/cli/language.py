"""What `ferrule bench` and `ferrule info` find out about a language model."""

from __future__ import annotations

import statistics
import time
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import ferrule
from ferrule.cli import display
from ferrule.cli.processes import peak_bytes
from ferrule.first_party import REFERENCE_BACKEND
from ferrule.graph.ir import Graph
from ferrule.language.package import find_package
from ferrule.registry.devices import Devices
from ferrule.runtime.failures import explaining
from ferrule.runtime.runner import Runner
from ferrule.settings import load_settings

if TYPE_CHECKING:
    from ferrule.cli.commands.bench import RunCounts

_USUAL_PROMPT, _USUAL_REPLY = 128, 32
_SAMPLE_CAPACITY = 16


@dataclass(frozen=True)
class GenerationTiming:
    """Medians. `first_token_seconds` is loading and a prompt of two tokens."""

    backend: str
    runs: int
    prompt_tokens: int
    generated_tokens: int
    prompt_tokens_per_second: float
    tokens_per_second: float
    first_token_seconds: float
    memory_bytes: int
    peak_process_bytes: int
    ran_on: dict[str, int]
    warnings: list[str]


def time_generation(
    model: str, backend: list[str], lengths: tuple[int | None, int | None], schedule: RunCounts, loading: dict[str, Any]
) -> GenerationTiming:
    """`lengths` are those of the prompt and the reply. The prompt is random, and no end token ends the reply."""
    with warnings.catch_warnings(record=True) as caught:
        start = time.perf_counter()
        with ferrule.load_language_model(model, backend=backend, **loading) as loaded:
            loaded._token_times([0, 0], 1)
            first_token = time.perf_counter() - start
            count = lengths[1] or min(_USUAL_REPLY, max(loaded.context // 2, 2))
            length = lengths[0] or min(_USUAL_PROMPT, max(loaded.context - count, 1))
            ids = np.random.default_rng(0).integers(loaded._outline.vocabulary_size, size=length).tolist()
            for _ in range(min(schedule.warmup, 1)):  # a run is long, and one compiles all that the others need
                loaded._token_times(ids, count)
            runs: list[list[float]] = []
            start = time.perf_counter()
            while schedule.wants_more(len(runs), time.perf_counter() - start):
                runs.append(loaded._token_times(ids, count))
            placed = Counter(record.backend for record in loaded.placement())
            memory = loaded.stats()["memory_bytes"]
    return GenerationTiming(
        backend=",".join(backend),
        runs=len(runs),
        prompt_tokens=length,
        generated_tokens=count,
        prompt_tokens_per_second=statistics.median(length / times[0] for times in runs),
        tokens_per_second=statistics.median((count - 1) / (times[-1] - times[0]) for times in runs),
        first_token_seconds=first_token,
        memory_bytes=memory,
        peak_process_bytes=peak_bytes(),
        ran_on=dict(placed),
        warnings=[str(warning.message) for warning in caught],
    )


def show_generation(timings: Sequence[GenerationTiming]) -> None:
    columns = [
        {
            "Reply (tokens a second)": f"{timing.tokens_per_second:,.1f}",
            "Prompt (tokens a second)": f"{timing.prompt_tokens_per_second:,.1f}",
            "Runs": timing.runs,
            "Loading and a first token (ms)": display.milliseconds(timing.first_token_seconds),
            "Backend's memory": display.bytes_text(timing.memory_bytes),
            "Process's peak memory": display.bytes_text(timing.peak_process_bytes),
            "Nodes": ", ".join(f"{count} on {name}" for name, count in timing.ran_on.items()),
        }
        for timing in timings
    ]
    title = f"{timings[0].generated_tokens} tokens after a prompt of {timings[0].prompt_tokens}"
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    display.table(title, ["", *(f">{timing.backend}" for timing in timings)], rows)


def describe_language_model(model: str, weights: str | None) -> tuple[dict[str, Any], list[Graph]]:
    """Its facts, and its graphs for one token. Nothing is compiled."""
    from ferrule.language.loading import LanguageRequest, bits_of

    request = LanguageRequest(find_package(model), load_settings(backend=REFERENCE_BACKEND), bits_of(weights))
    network = explaining(None, request.read)
    outline, (rules, defaults) = network.outline, network.text_side()
    facts = {
        "format": request.package.format,
        "architecture": outline.architecture,
        "layers": len(outline.caches) // 2,
        "vocabulary": outline.vocabulary_size,
        "context": outline.context,
        "weight_bytes": network.weight_bytes,
        "weight_bytes_by_type": dict(Counter(outline.weight_bytes).most_common()),
        "cache_bytes_per_token": sum(4 * heads * depth for heads, depth in outline.caches),
        "has_tokenizer": rules.tokenizer is not None,
        "has_chat_template": bool(rules.chat_template),
        "defaults": {name: value for name, value in vars(defaults).items() if name != "seed"},
    }
    sizes: dict[Any, Any] = {"tokens": 1, "rows": 1, "capacity": _SAMPLE_CAPACITY}
    shapes: list[Any] = [[sizes.get(size, size) for size in info.shape or ()] for info in network.inputs]
    arrays = [np.zeros(shape, info.dtype) for shape, info in zip(shapes, network.inputs)]
    names = [info.name for info in network.inputs]
    with closing(Devices(request.settings)) as devices:
        runner = Runner(lambda *tensors: network.trace(dict(zip(names, tensors)), ()), shapes, devices)
        return facts, explaining(None, runner.graphs, arrays)


def show_description(facts: dict[str, Any]) -> None:
    display.say(f"A language model: {facts['architecture']}, from {facts['format']}", "bold")
    display.say()
    by_type = (f"{display.bytes_text(size)} {name}" for name, size in facts["weight_bytes_by_type"].items())
    defaults = (f"{name} {value:g}" for name, value in facts["defaults"].items() if value is not None)
    rows = {
        "Layers": facts["layers"],
        "Vocabulary": f"{facts['vocabulary']:,} tokens" + ("" if facts["has_tokenizer"] else ", with no tokenizer"),
        "Context": f"{facts['context']:,} tokens, at {display.bytes_text(facts['cache_bytes_per_token'])} each",
        "Weights": ", ".join(by_type),
        "Arithmetic": f"{facts['multiply_adds'] / 1e6:,.1f} million multiply-adds a token",
        "Chat template": "yes" if facts["has_chat_template"] else "no",
        "Defaults": ", ".join(defaults),
    }
    display.table(None, ["Fact", "Value"], rows.items())

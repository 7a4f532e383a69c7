"""Records what the core asks of a device, so that the same programs can be run again in other ways."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ferrule.graph.ir import Graph
from ferrule.graph.symbolic import Symbols
from ferrule.plugin.contract import Program
from ferrule.registry.devices import Devices
from ferrule.testing.case import CASES, Case
from ferrule.testing.harness import draw_inputs, runner_for

_SAMPLED = ("graph-", "resized-")
_SAMPLE_STEP = 8


@dataclass
class Run:
    """`compiled` is the program, or else the range that gave it for `sizes`. `make_again` gives another like it."""

    program: Program
    compiled: Any
    sizes: tuple[int, ...] | None
    make_again: Callable[[], Program]
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


@dataclass
class Transcript:
    runs: list[Run] = field(default_factory=list)
    #: Each range, with the sizes that it was compiled with.
    ranges: list[tuple[Any, tuple[int, ...]]] = field(default_factory=list)


def transcripts(devices: Devices) -> Iterator[tuple[Case, Transcript]]:
    """A sample of the cases that the backend accepts. Each one's programs are open until the next is asked for."""
    sample = [case for place, case in enumerate(CASES) if case.name.startswith(_SAMPLED) or place % _SAMPLE_STEP == 0]
    found = False
    for cases in (sample, CASES):
        for case in cases:
            with _recorded(case, devices) as transcript:
                if transcript.runs:
                    found = True
                    yield case, transcript
        if found:
            return


@contextmanager
def _recorded(case: Case, devices: Devices) -> Iterator[Transcript]:
    input_sets = draw_inputs(case)
    device = devices.opened[devices.preferred[0]]
    with closing(runner_for(case.function, input_sets, devices)) as runner:
        with _Listener(device) as transcript:
            for inputs in input_sets:
                runner.run(inputs)
        yield transcript


class _Listener:
    """It replaces calls on the guards around a device and its programs, and leaves the plugin's objects alone."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self._compile, self._compile_range = device.compile, device.compile_range
        self._transcript = Transcript()
        self._is_listening = True

    def __enter__(self) -> Transcript:
        self._device.compile, self._device.compile_range = self._on_compile, self._on_compile_range
        return self._transcript

    def __exit__(self, *_: object) -> None:
        self._device.compile, self._device.compile_range = self._compile, self._compile_range
        self._is_listening = False

    def _on_compile(self, graph: Graph) -> Program:
        program = self._compile(graph)
        self._listen(program, program, None, lambda: self._compile(graph))
        return program

    def _on_compile_range(self, graph: Graph, symbols: Symbols) -> Any:
        compiled = self._compile_range(graph, symbols)
        self._transcript.ranges.append((compiled, tuple(symbols.hints)))
        bind = compiled.bind

        def on_bind(sizes: Sequence[int]) -> Program | None:
            program, kept = bind(sizes), tuple(sizes)
            if program is not None:
                self._listen(program, compiled, kept, lambda: bind(kept))
            return program

        compiled.bind = on_bind
        return compiled

    def _listen(self, program: Any, compiled: Any, sizes: tuple[int, ...] | None, again: Callable[[], Program]) -> None:
        run = program.run

        def on_run(inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
            run(inputs, outputs)
            if self._is_listening:
                copies = ([array.copy() for array in arrays] for arrays in (inputs, outputs))
                self._transcript.runs.append(Run(program, compiled, sizes, again, *copies))

        program.run = on_run

"""Seven models in fp16, against the faster of cuDNN and torch.compile, and the time to their first result.

torch.compile takes about a minute for each, so every row is prepared in a process of its own. They are timed one at a
time, once all are ready.
"""

from __future__ import annotations

import copy
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import seeded
from benchmarks.gpu_timing import alternate, check, on_the_device, spread

MODELS = (
    "mobilenet_v3_large",
    "efficientnet_b0",
    "resnet50",
    "convnext_tiny",
    "vit_b_16",
    "bert_base",
    "whisper_base",
)
BATCHES = (1, 16)

FIRST_RESULT = """
import json, sys, time
import numpy, ferrule
inputs = dict(numpy.load(sys.argv[2]))
started = time.perf_counter()
shapes = {name: array.shape for name, array in inputs.items()}
session = ferrule.load(sys.argv[1], backend="opencl", precision="fp16", shapes=shapes)
session.run(inputs)
print(json.dumps([time.perf_counter() - started, session.stats()["programs_built"]]))
"""


def _in_processes(count: int) -> ProcessPoolExecutor:
    # Each would otherwise start a thread or a compiler for every core.
    os.environ.update(OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1")
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def _prepared(name: str, batch: int) -> dict[str, Callable[[], Any]]:
    """Each engine's run, checked against PyTorch in fp32."""
    import torch

    from benchmarks.gpu_peer import Replay

    model = seeded.build(name)
    inputs = model.inputs(batch)
    with torch.no_grad():
        expected = (
            copy.deepcopy(model.module).cuda()(*(torch.from_numpy(x).cuda() for x in inputs.values())).cpu().numpy()
        )
    shapes = {key: array.shape for key, array in inputs.items()}
    ours, result, _ = on_the_device(
        model.file(batch), inputs, expected, precision="fp16", shapes=shapes, memory="normal"
    )
    check(result, expected, "fp16", f"Ferrule on {name}")
    takes_pictures = all(array.ndim == 4 for array in inputs.values())
    peers = {f"cuDNN {last}": Replay(model.module, inputs, "fp16", last) for last in {False, takes_pictures}}
    peers["compiled"] = Replay(model.module, inputs, "fp16", takes_pictures, compiled=True)
    for peer in peers.values():
        check(peer.from_host(), expected, "fp16", f"PyTorch on {name}")
    return {"Ferrule": ours} | {label: peer.on_device for label, peer in peers.items()}


def _times(name: str, batch: int, all_ready: Any, alone: Any) -> dict[str, list[float]]:
    try:
        runs = _prepared(name, batch)
    finally:
        all_ready.wait()
    with alone:
        return alternate(runs)


def compiled(_: object) -> Iterator[str]:
    yield "| Model | Batch | Ferrule, ms | cuDNN, ms | torch.compile, ms | Our speed over the faster |"
    yield "|---|---|---|---|---|---|"
    count = len(MODELS) * len(BATCHES)
    with multiprocessing.get_context("spawn").Manager() as manager, _in_processes(count) as pool:
        turns = manager.Barrier(count), manager.Lock()
        rows = {(name, batch): pool.submit(_times, name, batch, *turns) for batch in BATCHES for name in MODELS}
        for batch in BATCHES:
            ratios = []
            for name in MODELS:
                times = rows[name, batch].result()
                eager = min((times[label] for label in times if label.startswith("cuDNN")), key=statistics.median)
                figures = (times["Ferrule"], eager, times["compiled"])
                ours, *theirs = map(statistics.median, figures)
                ratios.append(min(theirs) / ours)
                yield f"| {name} | {batch} | {' | '.join(map(spread, figures))} | {ratios[-1]:.2f} |"
            yield f"| Geometric mean | {batch} | | | | {statistics.geometric_mean(ratios):.2f} |"


def _save(name: str, folder: Path) -> list[str]:
    model, files = seeded.build(name), (folder / f"{name}.onnx", folder / f"{name}.npz")
    files[0].write_bytes(model.file(1))
    np.savez(files[1], allow_pickle=False, **model.inputs(1))
    return list(map(str, files))


def cold(_: object) -> Iterator[str]:
    yield "| Model | `load` and the first `run`, s | `programs_built` |"
    yield "|---|---|---|"
    with tempfile.TemporaryDirectory() as folder:
        with _in_processes(len(MODELS)) as pool:
            saved = list(pool.map(_save, MODELS, [Path(folder)] * len(MODELS)))
        for name, files in zip(MODELS, saved):
            caches = {cache: f"{folder}/{name}/{cache}" for cache in ("FERRULE_CACHE_DIR", "CUDA_CACHE_PATH")}
            printed = subprocess.check_output([sys.executable, "-c", FIRST_RESULT, *files], env=os.environ | caches)
            seconds, built = json.loads(printed)
            yield f"| {name} | {seconds:.1f} | {built} |"

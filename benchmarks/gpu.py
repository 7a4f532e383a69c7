"""Ferrule's OpenCL backend against PyTorch with cuDNN, on one NVIDIA GPU: `python -m benchmarks.gpu`.

It needs torch, torchvision, transformers, onnx, onnxruntime, gguf and pyopencl. See docs/benchmarks.md.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

import ferrule
from benchmarks import agreement, page, peers, seeded, zoo
from benchmarks.gpu_compiled import cold, compiled
from benchmarks.gpu_language import language
from benchmarks.gpu_timing import alternate, check, gpu_queue, on_the_device, spread

PRECISIONS = ("fp32", "fp16")
STARTS = 3
LEAST_COSINE = 0.999
#: How far an int8 result may lie from the floats', over how far onnxruntime's does.
MOST_INTEGER_ERROR = 1.25

FIRST_RESULT = """
import json, sys, time
started = time.perf_counter()
import numpy, ferrule
imported = time.perf_counter()
session = ferrule.load(sys.argv[1], backend="opencl")
session.run(numpy.ones(session.inputs[0].shape, "float32"))
print(json.dumps([imported - started, time.perf_counter() - imported, session.stats()["programs_built"]]))
"""


def off_by(actual: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> float:
    return max(float(np.abs(actual[name] - array).max() / np.abs(array).max()) for name, array in expected.items())


def speed(models: list[seeded.Model]) -> Iterator[str]:
    import onnxruntime

    from benchmarks.gpu_peer import Replay

    yield "| Model | Batch | Data | Precision | Ferrule, ms | PyTorch, ms | Our speed over theirs |"
    yield "|---|---|---|---|---|---|---|"
    for model, batch in ((model, batch) for model in models for batch in (1, 32)):
        file, inputs = model.file(batch), model.inputs(batch)
        (expected,) = onnxruntime.InferenceSession(file).run(None, inputs)
        for precision in PRECISIONS:
            session = ferrule.load(file, backend="opencl", fallback=False, precision=precision)
            check(session.run(inputs)["output"], expected, precision, "Ferrule")
            runs: dict[str, Callable[[], Any]] = {"host": lambda: session.run(inputs)}  # noqa: B023
            if batch > 1:
                runs["device"], result, _ = on_the_device(file, inputs, expected, precision=precision)
                check(result, expected, precision, "Ferrule")
            places = list(runs)
            for channels_last in (False,) if model.name == "minilm" else (False, True):
                peer = Replay(model.module, inputs, precision, channels_last)
                check(peer.from_host(), expected, precision, "PyTorch")
                both = {"host": peer.from_host, "device": peer.on_device}
                runs |= {f"{place} peer {channels_last}": both[place] for place in places}
            times = alternate(runs)
            for place in places:
                theirs = min((times[name] for name in times if name.startswith(f"{place} peer")), key=statistics.median)
                ratio = statistics.median(theirs) / statistics.median(times[place])
                cells = (model.name, batch, place, precision, spread(times[place]), spread(theirs), f"{ratio:.2f}")
                yield f"| {' | '.join(map(str, cells))} |"
            session.close()


def batches(models: list[seeded.Model]) -> Iterator[str]:
    """A session in the caller's context never cuts a batch, so it shows what the pieces save."""
    yield "| Model | Batch | In pieces, ms | Whole, ms | Speed of pieces over whole |"
    yield "|---|---|---|---|---|"
    for model, batch in ((model, batch) for model in models if model.name != "minilm" for batch in (128, 512)):
        file, inputs = model.file(batch), model.inputs(batch)
        with (
            ferrule.load(file, backend="opencl", precision="fp16") as cutting,
            ferrule.load(file, backend="opencl", precision="fp16", config={"opencl": {"queue": gpu_queue()}}) as whole,
        ):
            check(cutting.run(inputs)["output"], whole.run(inputs)["output"], "fp16", "Ferrule")
            times = alternate({"pieces": partial(cutting.run, inputs), "whole": partial(whole.run, inputs)})
        ratio = statistics.median(times["whole"]) / statistics.median(times["pieces"])
        yield f"| {model.name} | {batch} | {spread(times['pieces'], 2)} | {spread(times['whole'], 2)} | {ratio:.2f} |"


def integers(models: list[seeded.Model]) -> Iterator[str]:
    """Each int8 model beside its float twin in fp16, with arrays on the device."""
    import onnxruntime

    yield "| Model | Batch | int8, ms | fp16, ms | int8's speed over fp16's | int8, MB | fp16, MB | int8's share |"
    yield "|---|---|---|---|---|---|---|---|"
    for model, batch in ((model, batch) for model in models if model.name != "minilm" for batch in (1, 32)):
        file, inputs, name = seeded.quantized(model, batch), model.inputs(batch), f"{model.name}, ONNX"
        (exact,), (theirs,) = (onnxruntime.InferenceSession(f).run(None, inputs) for f in (model.file(batch), file))
        runs, memory = {}, {}
        runs["fp16"], result, memory["fp16"] = on_the_device(model.file(batch), inputs, exact, precision="fp16")
        check(result, exact, "fp16", "Ferrule")
        runs[name], result, memory[name] = on_the_device(file, inputs, exact)
        # One step of difference grows through the layers, so two right engines end as far apart as either is off.
        if np.linalg.norm(result - exact) > MOST_INTEGER_ERROR * np.linalg.norm(theirs - exact):
            raise click.ClickException(f"{name} in int8 is further from the floats than onnxruntime's is")
        if (model.name, batch) == ("mobilenet_v2", 1):
            runs["mobilenet_v2, TFLite"], memory["mobilenet_v2, TFLite"] = _tflite_mobilenet()
        times = alternate(runs)
        for name in list(runs)[1:]:
            ratio = statistics.median(times["fp16"]) / statistics.median(times[name])
            sizes = (f"{memory[name] / 1e6:.1f}", f"{memory['fp16'] / 1e6:.1f}", f"{memory[name] / memory['fp16']:.2f}")
            cells = (name, batch, spread(times[name]), spread(times["fp16"]), f"{ratio:.2f}", *sizes)
            yield f"| {' | '.join(map(str, cells))} |"


def _tflite_mobilenet() -> tuple[Callable[[], None], int]:
    """The file takes no other batch than 1."""
    file, inputs = zoo.path("mobilenet_v2_int8.tflite").read_bytes(), zoo.inputs("mobilenet_v2_int8.tflite")
    with ferrule.load(file, backend="reference") as oracle:
        (expected,) = oracle.run(inputs).values()
    run, result, memory = on_the_device(file, inputs, expected)
    check(result, expected, "integer tflite", "Ferrule")
    return run, memory


def accuracy(models: list[seeded.Model]) -> Iterator[str]:
    yield "| Model | Input | fp32: off onnxruntime by, of the range | fp16: cosine with fp32 | Class in fp32, fp16 |"
    yield "|---|---|---|---|---|"
    photos = [(photo, zoo.inputs("mobilenet_v2.onnx", photo=photo)) for photo in zoo.PHOTO_CLASSES]
    yield from _compare("mobilenet_v2, trained", zoo.path("mobilenet_v2.onnx").read_bytes(), photos)
    faces = [("face.jpg", zoo.inputs("ultraface_rfb.onnx"))]
    yield from _compare("ultraface, trained", zoo.path("ultraface_rfb.onnx").read_bytes(), faces)
    for model in (seeded.build("resnet18"), *models):
        sizes = [(1, 128), (1, 37), (4, 128), (4, 37)] if model.name == "minilm" else [(1, 224)]
        cases = [(f"{batch} x {size}", model.inputs(batch, size)) for batch, size in sizes]
        yield from _compare(f"{model.name}, seeded", model.file(1), cases)


def _compare(name: str, file: bytes, cases: list[tuple[str, seeded.Arrays]]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(file)
        oracle = peers.oracle(path)
    sessions = [ferrule.load(file, backend="opencl", fallback=False, precision=precision) for precision in PRECISIONS]
    for label, inputs in cases:
        full, half = (session.run(inputs) for session in sessions)
        error = off_by(full, oracle(inputs))
        similarity = min(agreement.cosine(full[key], half[key]) for key in full)
        classes = [int(next(iter(outputs.values())).argmax()) for outputs in (full, half)]
        known = zoo.PHOTO_CLASSES.get(label)
        yield f"| {name} | {label} | {error:.1e} | {similarity:.6f} | {str(classes)[1:-1] if known else ''} |"
        if error > 1e-4 or similarity < LEAST_COSINE or (known and classes != [known, known]):
            raise click.ClickException(f"{name} is wrong on {label}")


def start(models: list[seeded.Model]) -> Iterator[str]:
    yield "| Caches | Importing numpy and Ferrule, s | `load` and the first `run`, s | Both, s | `programs_built` |"
    yield "|---|---|---|---|---|"
    command = [sys.executable, "-c", FIRST_RESULT, str(zoo.path("mobilenet_v2.onnx"))]
    results: dict[str, list[list[float]]] = {"all cold, the driver's too": [], "warm": []}
    for _ in range(STARTS):
        with tempfile.TemporaryDirectory() as folder:
            names = ("FERRULE_CACHE_DIR", "CUDA_CACHE_PATH", "POCL_CACHE_DIR")
            variables = os.environ | {name: f"{folder}/{name}" for name in names}
            for found in results.values():
                found.append(json.loads(subprocess.check_output(command, env=variables)))
    for caches, found in results.items():
        importing, rest, built = np.transpose(found)
        cells = (spread(list(seconds), digits=2) for seconds in (importing, rest, importing + rest))
        yield f"| {caches} | {' | '.join(cells)} | {built.max():.0f} |"


def lengths(models: list[seeded.Model]) -> Iterator[str]:
    yield "| Precision | First run at a new length, ms | A length run again, ms | New programs |"
    yield "|---|---|---|---|"
    (model,) = (model for model in models if model.name == "minilm")
    for precision in PRECISIONS:
        with ferrule.load(model.file(1), backend="opencl", fallback=False, precision=precision) as session:
            session.run(model.inputs(1))
            before = session.stats()
            first, again = [], []
            for inputs in (model.inputs(1, length) for length in range(10, 100)):
                first.append(_milliseconds(session, inputs))
                again.append(_milliseconds(session, inputs))
            new = sum(session.stats()[name] - before[name] for name in ("programs_built", "programs_from_cache"))
            yield f"| {precision} | {spread(first, digits=2)} | {spread(again, digits=2)} | {new} |"


def _milliseconds(session: ferrule.Session, inputs: seeded.Arrays) -> float:
    started = time.perf_counter()
    session.run(inputs)
    return 1000 * (time.perf_counter() - started)


TABLES = {
    "speed": speed,
    "batches": batches,
    "compiled": compiled,
    "cold": cold,
    "integers": integers,
    "start": start,
    "lengths": lengths,
    "accuracy": accuracy,
    "language": language,
}


@click.command()
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@click.option("--record", is_flag=True, help="Write each table into docs/benchmarks.md.")
def main(tables: tuple[str, ...], record: bool) -> None:
    """Print the named tables, or all of them, as Markdown. It stops at the first result that is wrong."""
    import torch

    device = next(backend for backend in ferrule.backends() if backend.name == "opencl").devices[:1]
    if not device or device[0].name != torch.cuda.get_device_name():
        raise click.ClickException(f"PyTorch has {torch.cuda.get_device_name()}, but Ferrule found {device}")
    versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{device[0].name}, {device[0].version}; {versions}")
    needs_models = not tables or not set(tables) <= {"start", "language", "compiled", "cold"}
    models = [seeded.build(name) for name in ("mobilenet_v2", "resnet50", "minilm") if needs_models]
    for name in tables or TABLES:
        print()
        lines = []
        for line in TABLES[name](models):
            print(line, flush=True)
            lines.append(line)
        if record:
            caption = f"{device[0].name}; {versions}; `python -m benchmarks.gpu {name}`."
            page.replace(page.RESULTS, f"gpu {name}", "\n".join([*lines, "", caption]))


if __name__ == "__main__":
    main()

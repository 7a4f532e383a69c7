"""What is measured, and on which models."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks import streams, zoo
from benchmarks.contest import Contest
from benchmarks.engines import FERRULE, FERRULE_COLD, FERRULE_LOW_MEMORY, FORMATS
from benchmarks.peers import Arrays
from benchmarks.results import COLD_EXIT, ONE_CALLER, PLANNING, SECOND_ARENA, Figure, Row

TURNS = 20


def fp32(contest: Contest) -> Iterator[Row]:
    inputs = zoo.inputs(contest.model)
    times = contest.steady([inputs], {})
    row = contest.row("fp32", lambda engine: Figure.of(times[engine], 1e3))
    if FERRULE in row.figures:
        row.flops = _flops(contest, inputs)
    yield row


def bf16(contest: Contest) -> Iterator[Row]:
    contest.precision = "bf16"
    times = contest.steady([zoo.inputs(contest.model)], {})
    yield contest.row("bf16", lambda engine: Figure.of(times[engine], 1e3))
    yield contest.row("bf16's error", lambda engine: Figure.of([contest.distances[engine]], 100))


def int8(contest: Contest) -> Iterator[Row]:
    times = contest.steady([zoo.inputs(contest.model)], {})
    yield contest.row("int8", lambda engine: Figure.of(times[engine], 1e3))


def stream(contest: Contest) -> Iterator[Row]:
    times = contest.steady([zoo.inputs(contest.model, index=index) for index in range(50)], {"stateN": "state"})
    yield contest.row("stream", lambda engine: Figure.of(times[engine], 1e6))


def shapes(contest: Contest) -> Iterator[Row]:
    draw = np.random.default_rng(0).integers
    if contest.model == "ppocr_rec.onnx":
        line = zoo.inputs(contest.model, width=1200)["x"]
        inputs = [{"x": line[..., :width].copy()} for width in draw(100, 1201, 200)]
        label = f"{contest.model}, 200 lines of 100 to 1,200 pixels"
    else:
        inputs = [zoo.inputs(contest.model, length=int(n), seed=seed) for seed, n in enumerate(draw(5, 129, 1000))]
        label = f"{contest.model}, 1,000 sentences of 5 to 128 tokens"
    size = len(inputs) // TURNS
    times = contest.changing([inputs[start : start + size] for start in range(0, len(inputs), size)])
    yield contest.row("shapes", lambda engine: Figure.of([sum(times[engine])]), label)


def planning(contest: Contest) -> Iterator[Row]:
    """Planning is what the first run of a length takes beyond the next three."""
    ranges = [range(25, 41), range(113, 129)]
    batches = [[zoo.inputs(contest.model, length=length)] * 4 for length in [64, *ranges[0], *ranges[1]]]
    # A batch's first run also refills the caches, so it is spent on a length that is already planned.
    times = contest.changing([[batches[0][0], *batch] for batch in batches])
    if FERRULE not in contest.engines:
        yield Row("planning", contest.model, contest.arena.threads, notes=contest.notes)
        return
    runs = np.reshape(times[FERRULE][1:], (-1, 5))[1:, 1:]
    for lengths, part in zip(ranges, np.split(runs, 2)):
        warm = np.median(part[:, 1:], axis=1)
        figures = {PLANNING: Figure.of(part[:, 0] - warm, 1e3), FERRULE: Figure.of(warm, 1e3)}
        label = f"{contest.model}, {lengths[0]} to {lengths[-1]} tokens"
        yield Row("planning", label, contest.arena.threads, figures=figures)


def sizes(contest: Contest) -> Iterator[Row]:
    words, make_stream = streams.NEW_SIZES[contest.model]
    means = contest.new_sizes(make_stream(), passes=3)
    yield contest.row("sizes", lambda engine: Figure.of(means[engine], 1e3), f"{contest.model}, {words}")


def callers(contest: Contest) -> Iterator[Row]:
    # The threads ask different things, so that one's result in the other's hands shows.
    other = {"seed": 1} if "input_ids" in zoo.inputs(contest.model) else {"photo": "hot_dog.jpg"}
    alone, together = contest.shared([zoo.inputs(contest.model), zoo.inputs(contest.model, **other)])
    speed = contest.row("callers", lambda engine: Figure.of([cost.seconds for cost in together[engine]], 1e3))
    peaks = {engine: max(cost.peak_bytes for cost in together[engine]) for engine in contest.engines}
    size = contest.row("callers' memory", lambda engine: Figure.of([peaks[engine]], 1e-6))
    if FERRULE in contest.engines:
        size.figures[ONE_CALLER] = Figure.of([alone[FERRULE].peak_bytes], 1e-6)
        arena = together[FERRULE][-1].counted_bytes - alone[FERRULE].counted_bytes
        size.figures[SECOND_ARENA] = Figure.of([arena], 1e-6)
    yield from (speed, size)


def data(contest: Contest) -> Iterator[Row]:
    words, make_stream = streams.DATA_DEPENDENT[contest.model]
    costs = contest.jobs(make_stream, rounds=3)
    label = f"{contest.model}, {words}"
    yield contest.row("data", lambda engine: Figure.of([cost.seconds for cost in costs[engine]]), label)
    yield contest.row("data's memory", lambda engine: Figure.of([cost.peak_bytes for cost in costs[engine]], 1e-6))


def start(contest: Contest) -> Iterator[Row]:
    contest.engines.insert(1, FERRULE_COLD)
    runs = contest.fresh(rounds=5)
    row = contest.row("start", lambda engine: Figure.of([run.first_result_seconds for run in runs[engine]], 1e3))
    if FERRULE_COLD in contest.engines:
        row.figures[COLD_EXIT] = Figure.of([run.exit_seconds for run in runs[FERRULE_COLD]], 1e3)
    yield row


def memory(contest: Contest) -> Iterator[Row]:
    contest.engines[1:1] = [FERRULE_COLD, FERRULE_LOW_MEMORY]
    runs = contest.fresh(rounds=1, more_runs=3, rehearse_all=False)
    yield contest.row("memory", lambda engine: Figure.of([run.peak_bytes for run in runs[engine]], 1e-6))


def idle(contest: Contest) -> Iterator[Row]:
    runs = contest.fresh(rounds=1, more_runs=3, idle_seconds=0.5, rehearse_all=False)
    yield contest.row("idle", lambda engine: Figure.of([run.idle_cpu_seconds for run in runs[engine]], 1e3))


def _flops(contest: Contest, inputs: Arrays) -> int:
    import ferrule
    from ferrule.cli.arithmetic import multiply_adds

    with ferrule.load(contest.file, backend="reference") as session:
        return 2 * multiply_adds(session._graphs({name: array.shape for name, array in inputs.items()}))


@dataclass(frozen=True)
class Suite:
    """`peers` run unless others are asked for, and only those in `able_peers` can be."""

    measure: Callable[[Contest], Iterator[Row]]
    models: tuple[str, ...]
    peers: tuple[str, ...] = tuple(FORMATS)
    able_peers: tuple[str, ...] = tuple(FORMATS)


#: OpenVINO is slower than the better of these to start and at new sizes, so there it runs only when it is asked for.
_QUICK_TO_PLAN = ("onnxruntime", "mnn")

SUITES = {
    "fp32": Suite(
        fp32,
        (
            "mobilenet_v2.onnx",
            "resnet18.onnx",
            "resnet50.onnx",
            "ultraface_rfb.onnx",
            "ppocr_det.onnx",
            "minilm.onnx",
            "deeplab_v3.tflite",
            "hand_landmark.tflite",
            "vit_b_16.onnx",
            "convnext_tiny.onnx",
            "efficientnet_b0.onnx",
            "densenet121.onnx",
            "regnet_y_800mf.onnx",
            "yolov8n.onnx",
            "upscaler.onnx",
            "whisper_tiny_encoder.onnx",
            "mobilenet_v1_025.tflite",
            "face_detection.tflite",
            "ppocr_cls.onnx",
            "mnist.onnx",
        ),
    ),
    "bf16": Suite(
        bf16,
        ("mobilenet_v2.onnx", "resnet18.onnx", "resnet50.onnx", "ultraface_rfb.onnx", "ppocr_det.onnx", "minilm.onnx"),
        ("openvino",),
        ("openvino",),
    ),
    "int8": Suite(int8, ("mobilenet_v2_int8.tflite", "minilm_int8.onnx")),
    # These streams are long, so the other peers run only when they are asked for.
    "shapes": Suite(shapes, ("minilm.onnx", "ppocr_rec.onnx"), ("onnxruntime",)),
    "stream": Suite(stream, ("silero_vad.onnx",)),
    "start": Suite(start, ("mobilenet_v2.onnx", "resnet50.onnx", "minilm.onnx", "ppocr_rec.onnx"), _QUICK_TO_PLAN),
    "sizes": Suite(sizes, tuple(streams.NEW_SIZES), _QUICK_TO_PLAN),
    "planning": Suite(planning, ("minilm.onnx",), (), ()),
    # The other peers need an object for each thread.
    "callers": Suite(
        callers, ("mobilenet_v2.onnx", "resnet50.onnx", "minilm.onnx"), ("onnxruntime",), ("onnxruntime",)
    ),
    "data": Suite(data, tuple(streams.DATA_DEPENDENT), _QUICK_TO_PLAN),
    "memory": Suite(memory, ("resnet50_free_batch.onnx", "dense_1gb.onnx"), ("onnxruntime",)),
    "idle": Suite(idle, ("resnet50.onnx",)),
}

"""Damaged models must be refused, with no `Defect`, or run right: python -m tests.stress.damage COUNT [FIRST]"""

import contextlib
import faulthandler
import functools
import itertools
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import ferrule
from benchmarks import sources
from ferrule.errors import Defect
from tests.readers.mnn.cases import CASES as MNN_CASES
from tests.readers.tflite.cases import CASES as TFLITE_CASES
from tests.readers.tflite.custom_cases import AUDIO, MEDIAPIPE
from tests.readers.tflite.describing import CLASSIFIER
from tests.readers.tnn.building import save_joined
from tests.readers.tnn.cases import CASES as TNN_CASES
from tests.stress.graph_maker import GraphMaker

READERS = ["onnx", "tflite", "mnn", "tnn"]
LIMITS = {"limits": {"tensor_bytes": 2**20, "nodes": 2000, "loop_trips": 50}, "cache_bytes": 0}
SECONDS_TO_A_HANG = 60
LARGEST_MODEL = 3000
CONVERTED_MODELS = 12
EDGES = [0, 1, 2, 3, 4, 7, 8, 0x10, 0x7F, 0x80, 0xFE, 0xFF]
WIDE_EDGES = [-1, -2, -(2**31), 2**31 - 1, 2**16, 2**24, 0x7FC00000, 0x7F800000]


@functools.cache
def sound_models(reader):
    """Models so small that most damage hits their structure and not their weights."""
    if reader == "tflite":
        custom = [model.bytes() for model in (MEDIAPIPE | AUDIO).values()]
        return [model.bytes() for _, model in TFLITE_CASES] + custom + [CLASSIFIER]
    if reader == "tnn":
        return [graph.joined() for _, graph in TNN_CASES.values()]
    if reader == "onnx":
        made = (GraphMaker(seed).build(free=seed % 3 == 0)[0] for seed in range(600))
        return [model for model in made if len(model) < LARGEST_MODEL]
    with tempfile.TemporaryDirectory() as folder:
        models = [Path(graph.save(Path(folder))).read_bytes() for _, graph in MNN_CASES]
        for number, model in enumerate(
            [model for model in sound_models("onnx") if b"Conv" in model][:CONVERTED_MODELS]
        ):
            path = Path(folder, "small.onnx")
            path.write_bytes(model)
            models.append(sources.to_mnn(path, list(sources.MNN_WEIGHTS)[number % 3]).read_bytes())
    return models


def damaged(reader, seed):
    random = np.random.default_rng(seed)
    models = sound_models(reader)
    return damage(models[random.integers(len(models))], random)


def damage(model, random):
    """A few changes that leave the rest of the bytes where they are, so that most offsets and lengths still hold."""
    data = bytearray(model)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        at, other, length, how = *random.integers(len(data), size=2), random.integers(1, 17), random.integers(20)
        if how < 7:
            data[at] = random.choice(EDGES)
        elif how < 12:
            data[at] = (data[at] + int(random.choice([-4, -2, -1, 1, 2, 4]))) % 256
        elif how < 14:
            data[at] ^= 1 << int(random.integers(8))
        elif how < 17:
            data[at & ~3 : (at & ~3) + 4] = int(random.choice(WIDE_EDGES)).to_bytes(4, "little", signed=True)
        elif how < 19:
            data[at : at + length] = data[other : other + length]
        else:
            del data[at + 1 :]
    return bytes(data)


def inputs_for(session, nudge=0.0):
    """None if the model asks for more than the limits allow."""
    random, inputs = np.random.default_rng(0), {}
    for info in session.inputs:
        shape = [size if isinstance(size, int) else 5 for size in info.shape or ()]
        if np.prod(np.maximum(shape, 1), dtype=float) > 2**18 or len(shape) > 32:
            return None
        inputs[info.name] = np.asarray(random.uniform(0, 2, shape) + nudge * random.normal(size=shape)).astype(
            info.dtype
        )
    return inputs


def compare_with_reference(model, session, outputs):
    """Whether every output could be compared. Damage often leaves weights of 1e38, whose sums have no one value."""
    graphs = session._runner.latest[0].trace.graphs()
    values = [value for graph in graphs for node in graph.nodes for value in (*node.inputs, *node.outputs)]
    constants = [value.data for value in values if value.data is not None and value.dtype.kind == "f"]
    is_random = any(node.attrs.get("varies") for graph in graphs for node in graph.nodes)
    may_round = any(node.attrs.get("rounds") for graph in graphs for node in graph.nodes)
    if is_random or may_round or not all((np.abs(data) < 1e3).all() for data in constants):
        return False
    with ferrule.load(model, backend="reference", config=LIMITS) as reference:
        expected = reference.run(inputs_for(reference))
        reference.reset()
        nudged = reference.run(inputs_for(reference, 1e-6))
    roundings = sum(node.kind in ("quantize", "quantized") for graph in graphs for node in graph.nodes)
    compared = [compare(name, outputs[name], wanted, nudged[name], roundings) for name, wanted in expected.items()]
    return all(compared)


def compare(name, actual, wanted, nudged, roundings):
    """Whether the output has one value. A tie may round either way, and later layers spread that."""
    dtype = getattr(wanted, "dtype", np.dtype(object))
    is_float = dtype.kind == "f"
    if dtype.kind not in "biuf" or roundings > (0 if is_float else 1) or not np.isfinite([wanted, nudged]).all():
        return False
    actual, wanted, nudged = (array.astype(np.float64) for array in (actual, wanted, nudged))
    limit = max(1e-3, 4 * np.finfo(dtype).eps) * max(np.abs(wanted).max(initial=0), 1) if is_float else roundings
    np.testing.assert_allclose(actual, wanted, 0, limit + 10 * np.abs(nudged - wanted).max(initial=0), err_msg=name)
    return True


@contextlib.contextmanager
def loadable(model, reader):
    """The bytes of a TNN model stand for two files."""
    if reader == "tnn":
        with tempfile.TemporaryDirectory() as folder:
            yield save_joined(model, folder)
    else:
        yield model


def check_model(data, reader=None):
    """How it ended: "refused", "agreed" or "ran unchecked". Anything else raises."""
    with warnings.catch_warnings(), loadable(data, reader) as model:
        warnings.simplefilter("ignore")
        try:
            session = ferrule.load(model, threads=1, config=LIMITS)
            if (inputs := inputs_for(session)) is None:
                return "refused"
            outputs = session.run(inputs)
            session._model.annotations()
        except Defect:
            raise
        except ferrule.FerruleError:
            return "refused"
        return "agreed" if compare_with_reference(model, session, outputs) else "ran unchecked"


def main(count, first=0):
    endings, failed = Counter(), []
    faulthandler.enable()
    for reader in READERS:
        sound_models(reader)
    for seed, reader in itertools.product(range(int(first), int(first) + int(count)), READERS):
        faulthandler.dump_traceback_later(SECONDS_TO_A_HANG, exit=True)
        print(f"\r{seed} {reader:6}", end="", file=sys.stderr)  # a crash leaves its seed on the screen
        try:
            endings[check_model(damaged(reader, seed), reader)] += 1
        except Exception:
            failed.append((reader, seed))
            print(f"\nSeed {seed} of {reader}:\n{traceback.format_exc(limit=-3)}", flush=True)
    print(f"\n{count} damaged models of each format: {dict(endings)}, {len(failed)} failed: {failed}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

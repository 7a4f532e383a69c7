"""Records TNN's own results for the tests: python -m tests.readers.tnn.recording RUNNER

TNN has no package, so RUNNER is built from its source (github.com/Tencent/TNN, at f0cb08129). Compile `runner.cc` with
every .cc file of source/tnn's core, device/cpu, extern_wrapper, interpreter, layer, memory_manager, optimizer and
utils:

    g++ -std=c++11 -w -fpermissive -include cstdint -include limits -include stdexcept -D_SOURCE_DIR_LEN=0 \\
        -Iinclude -Isource FILES -lpthread -o runner
"""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import ferrule
from benchmarks import sources
from tests.readers.tnn.building import TYPES, Graph
from tests.readers.tnn.cases import CASES, DEFINED
from tests.readers.tnn.seeding import with_seeded_weights

RECORDED = Path(__file__).with_name("recorded.npz")
#: Of a real model's output, one value in so many is kept.
THINNING = 7
REAL_MODELS = ("blazeface", "flowpilot_f3_no_weights")


@functools.cache
def _recorded():
    with np.load(RECORDED) as arrays:
        return dict(arrays)


def recorded(case):
    return {key.partition("|")[2]: array for key, array in _recorded().items() if key.partition("|")[0] == case}


def real_model(name, folder):
    proto = sources.from_corpus(f"tnn/{name}.tnnproto")
    if proto.with_suffix(".tnnmodel").exists():
        return proto
    return with_seeded_weights(proto, folder, {"pad": np.zeros((1, 2), np.float32)})  # flowpilot's one constant


def feeds_for(session):
    graph = Graph()
    return {info.name: graph.uniform(*info.shape, low=-1, high=1) for info in session.inputs}


def on_tnn(runner, proto, feeds):
    dtypes = {str(number): name for name, number in TYPES.items()}
    with tempfile.TemporaryDirectory() as folder:
        for number, name in enumerate(sorted(feeds)):
            feeds[name].tofile(Path(folder, f"in{number}.bin"))
        command = [runner, proto, proto.with_suffix(".tnnmodel"), folder]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        outputs = [line.split()[1:] for line in printed.splitlines() if line.startswith("output ")]
        return {
            name: np.fromfile(Path(folder, f"out{number}.bin"), dtypes[dtype]).reshape([*map(int, shape)])
            for number, (name, dtype, *shape) in enumerate(outputs)
        }


def main(runner):
    arrays = {}
    with tempfile.TemporaryDirectory() as folder:
        for case in sorted(CASES.keys() - DEFINED.keys()):
            _, graph = CASES[case]
            arrays |= {f"{case}|{name}": y for name, y in on_tnn(runner, graph.save(folder), graph.feeds).items()}
        for model in REAL_MODELS:
            proto = real_model(model, folder)
            results = on_tnn(runner, proto, feeds_for(ferrule.load(proto)))
            arrays |= {f"{model}|{name}": y.ravel()[::THINNING] for name, y in results.items()}
    np.savez_compressed(RECORDED, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])

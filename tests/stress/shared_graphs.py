"""Random graphs through a warm cache and from four threads: python -m tests.stress.shared_graphs COUNT FIRST BACKEND"""

import sys
import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ferrule
from tests.onnx_builder import oracle
from tests.stress.graph_maker import GraphMaker
from tests.stress.graph_oracle import GraphOracle
from tests.stress.random_graphs import fits, other_sizes, run_if_defined

CALLERS = 4
CACHE_BYTES = 2**28


def run_at_once(session, inputs, first_shape):
    """Each input with its result. Every caller runs them all, and starts at another."""
    start = threading.Barrier(CALLERS)

    def call(first):
        start.wait()
        turned = [inputs[(first + step) % len(inputs)] for step in range(len(inputs))]
        return [(x, run_if_defined(session, x, first_shape)) for x in turned]

    with ThreadPoolExecutor(CALLERS) as callers:
        return [pair for pairs in callers.map(call, range(CALLERS)) for pair in pairs]


def check_shared(seed, backend, folder):
    """Three sessions of one file follow one another, and the later ones come from the cache.

    The first two meet sizes and counts that are new to them, so callers compile while others run.
    """
    maker = GraphMaker(seed)
    model, shape = maker.build(free=seed % 4 != 0)
    (path := folder / "model.onnx").write_bytes(model)
    onnxruntime, judge = oracle(model), GraphOracle(model, maker)
    shapes = [other_sizes(maker, shape) if seed % 4 and place % 3 else shape for place in range(6)]
    inputs = [x for x in (maker.floats(*sizes) for sizes in shapes) if fits(onnxruntime, x)]
    config = {"cache_dir": folder / "cache", "cache_bytes": CACHE_BYTES}
    judged, has_compiled = set(), False
    for given in (inputs[: len(inputs) // 2], inputs, inputs):
        with ferrule.load(path, backend=backend, fallback=False, threads=1 + seed % 3, config=config) as session:
            assert session._prepared.is_from_cache or not has_compiled
            results = run_at_once(session, given, shape)
        for x, actual in results:
            if actual is None:
                continue
            has_compiled |= any(array.size for array in actual.values())
            contents = (id(x), *((array.shape, array.tobytes()) for array in actual.values()))
            if contents not in judged:
                judge.check(x, actual)
                judged.add(contents)


def main(count, first, backend):
    failed = []
    for seed in range(int(first), int(first) + int(count)):
        try:
            with tempfile.TemporaryDirectory() as folder:
                check_shared(seed, backend, Path(folder))
        except Exception:
            failed.append(seed)
            print(f"Seed {seed}:\n{traceback.format_exc(limit=-3)}", flush=True)
    print(f"{count} graphs, {len(failed)} failed: {failed}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

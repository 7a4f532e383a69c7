"""Holds backends to onnxruntime on random graphs: python -m tests.stress.random_graphs COUNT [FIRST] [BACKEND ...]"""

import re
import sys
import traceback

import numpy as np
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import ferrule
from tests.onnx_builder import oracle
from tests.stress.graph_maker import GraphMaker
from tests.stress.graph_oracle import GraphOracle, assert_close


def assert_special_value_spreads_alike(special, actual, expected, spread):
    """Whatever NaN or inf does not reach must be right, and NaN must not be lost.

    An infinity can give 0 * inf, as GELU does at -inf. That has no one value, so a kernel may give the limit.
    """
    masks = {name: np.isfinite(wanted) for name, wanted in expected.items()}
    for name, finite in masks.items() if np.isnan(special) else ():
        assert np.isnan(actual[name][~finite]).all(), name
    assert_close(*({name: np.where(masks[name], y[name], 0) for name in y} for y in (actual, expected)), spread)


def other_sizes(maker, shape):
    """Smaller ones too: a size that was traced as a symbol may later be 1."""
    return tuple(n if axis == 1 else maker.pick([n, n + 1, n + 6, max(n - 1, 1), 1]) for axis, n in enumerate(shape))


def fits(onnxruntime, x):
    """Whether the graph's constants and windows suit these sizes."""
    try:
        onnxruntime({"x": x})
    except (Fail, InvalidArgument, RuntimeException):
        return False
    return True


def check_special_value(model, sessions, x, spread, maker):
    # Behind a comparison, nothing shows where an infinity has given a result that has no one value.
    specials = [np.nan] if maker.hides_nan else [np.nan, np.inf, -np.inf]
    x.flat[maker.random.integers(x.size)] = special = maker.pick(specials)
    expected = ferrule.load(model, backend="reference").run(x)  # onnxruntime's kernels drop NaN in places
    for session in sessions:
        assert_special_value_spreads_alike(special, session.run(x), expected, spread)


def run_if_defined(session, x, first_shape):
    """None if a pool's window does not fit even once. onnxruntime runs that, but ONNX defines no value for it."""
    try:
        return session.run(x)
    except ferrule.InputError as error:
        if x.shape == first_shape or not re.search(r"Pool\): window .* larger than the padded input", str(error)):
            raise
    return None


def check_graph(seed, backends, config=None):
    """Each graph runs on three inputs, for every third of other sizes. Every fifth also gets NaN or inf."""
    maker, free = GraphMaker(seed), seed % 3 == 0
    model, shape = maker.build(free)
    onnxruntime, judge = oracle(model), GraphOracle(model, maker)
    options = {"fallback": False, "threads": 1 + seed % 2, "config": config}
    sessions = [ferrule.load(model, backend=name, **options) for name in backends]
    first = maker.floats(*shape)
    later = [maker.floats(*(other_sizes(maker, shape) if free else shape)) for _ in range(2)]
    for x in [first, *(x for x in later if fits(onnxruntime, x))]:
        for session in sessions:
            if (actual := run_if_defined(session, x, shape)) is not None:
                judge.check(x, actual)
    if seed % 5 == 0 and not maker.grids:  # NaN has no integer
        check_special_value(model, sessions, first, judge.spread(first, {}), maker)
    for session in sessions:
        session.close()


def main(count, first=0, *backends):
    failed = []
    for seed in range(int(first), int(first) + int(count)):
        try:
            check_graph(seed, backends or ("reference", "cpu", "opencl"))
        except Exception:
            failed.append(seed)
            print(f"Seed {seed}:\n{traceback.format_exc(limit=-3)}", flush=True)
    print(f"{count} graphs, {len(failed)} failed: {failed}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

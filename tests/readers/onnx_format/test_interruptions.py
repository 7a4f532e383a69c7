"""What a caller's signal handler raises comes out as itself, and the session goes on."""

import signal

import numpy as np
import pytest
from onnx.helper import make_node as node

from ferrule import InputError
from ferrule.readers.onnx.operators import control
from ferrule.readers.onnx.operators.ml import votes
from tests.readers.onnx_format.graphs import load, model
from tests.readers.onnx_format.ml.test_trees import SIGNS, stump
from tests.readers.onnx_format.test_control import X, loop_model

AVERAGED = stump(SIGNS, aggregate_function="AVERAGE")  # a plain sum runs no Python


class Cancelled(Exception):
    pass


CASES = {
    "between trips": (control, "check_trip", loop_model("count", {}), {"x": X, "count": np.array(3)}),
    "tracing a body": (control, "_as_declared", loop_model("count", {}), {"x": X, "count": np.array(3)}),
    "no trips": (control, "_declared_nothing", loop_model("count", {}), {"x": X, "count": np.array(0)}),
    "trees": (votes.Votes, "finished", AVERAGED.built(), AVERAGED.feeds),
    "a determinant": (np.linalg, "det", model([node("Det", ["x"], ["y"])], {"x": X[:, :2]}, ["y"]), {"x": X[:, :2]}),
}


@pytest.mark.parametrize(
    "kind", [KeyboardInterrupt, SystemExit, TimeoutError, ValueError, KeyError, MemoryError, InputError, Cancelled]
)
@pytest.mark.parametrize("case", CASES)
def test_a_handlers_exception_comes_out_as_itself(case, kind, monkeypatch):
    owner, name, built, feeds = CASES[case]
    raised, function = kind("enough"), getattr(owner, name)
    pending = [signal.SIGUSR1]

    def handler(*_):
        raise raised

    def interrupted(*arguments):
        if pending:
            signal.raise_signal(pending.pop())
        return function(*arguments)

    expected = load(built).run(feeds)
    monkeypatch.setattr(owner, name, interrupted)
    session, before = load(built), signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(kind) as caught:
            session.run(feeds)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert caught.value is raised and raised.args == ("enough",)
    np.testing.assert_equal(session.run(feeds), expected)

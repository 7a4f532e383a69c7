"""Exact nodes on a driver that takes every liberty that OpenCL allows."""

import numpy as np
import pytest

from ferrule_opencl.compiler.codegen import exact
from tests.opencl.sketch import Sketch, opened

WHOLE = np.arange(1, 1025, dtype=np.float32)
SPECIAL = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1, -3, 1e30])


def check_exactly(sketch, device):
    for node in sketch.nodes:
        node.exact = True
    sketch.check(device, tolerance=0)


@pytest.fixture
def rough_device(monkeypatch):
    """Its quotients and roots are a few units off in the last place."""
    rough = exact._CORRECTED.replace("= a / b;", "= a / b * 1.0000003f;").replace(
        "= sqrt(a);", "= sqrt(a) * 0.9999998f;"
    )
    monkeypatch.setattr(exact, "_CORRECTED", rough)
    with opened(exact_division=False) as device:
        yield device


def test_whole_quotients_roots_and_means(rough_device):
    s = Sketch()
    s.map("div", s.given(WHOLE * WHOLE[::-1]), s.given(WHOLE))
    s.map("sqrt", s.given(WHOLE * WHOLE))
    s.node("reduce", s.given(WHOLE[:, None].repeat(41, 1)), op="mean", axes=(1,))
    check_exactly(s, rough_device)


def test_zeros_and_infinities_need_no_correction(rough_device):
    s = Sketch()
    s.map("div", s.given(SPECIAL[:5, None]), s.given(SPECIAL[None]))
    s.map("div", s.given(SPECIAL[:, None]), s.given(SPECIAL[None, :5]))
    s.map("sqrt", s.given(SPECIAL[:7]))
    check_exactly(s, rough_device)


def test_a_count_is_not_stored_as_a_half():
    s = Sketch()
    counts = s.node("matmul", s.given(np.ones((8, 2051), np.float32)), s.constant(np.ones((2051, 8), np.float32)))
    s.node("matmul", counts, s.constant(np.eye(8, dtype=np.float32)))
    with opened("fp16") as device:
        check_exactly(s, device)

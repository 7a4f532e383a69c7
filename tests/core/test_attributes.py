"""Each kind's attributes are typed and checked, and are still a whole mapping."""

import copy
import dataclasses
import importlib.util
import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from ferrule import ModelError, ops
from ferrule.graph.symbolic import Sizes, Symbols
from ferrule.kinds import KINDS, attributes, typed_attrs
from ferrule.kinds.scalar import SCALAR_OPS
from ferrule.ops.builder import Builder
from ferrule.plugin import (
    ClipAttrs,
    ConvAttrs,
    MapAttrs,
    Node,
    ScanAttrs,
    SliceAttrs,
    Strided,
    Value,
    WindowAttrs,
    evaluate,
)
from tests.support import require

FLOAT = np.dtype(np.float32)
WINDOW = {"strides": (1, 1), "dilations": (1, 1), "pads": ((0, 1), (1, 0))}
CONV = {**WINDOW, "groups": 1}
SCAN = {"op": "sum", "axis": 0, "exclusive": False, "reverse": False}
RESIZE = {"shape": (4,), "mode": "linear", "coordinates": "asymmetric", "rounding": "floor", "scales": (None,)}
GOOD = [
    ("conv", CONV),
    ("conv_transpose", CONV),
    ("matmul", {}),
    ("pool", {**WINDOW, "op": "max", "window": (2, 2), "counted": ((0, 0), (0, 0))}),
    ("resize", {**RESIZE, "roi": ((0.0, 1.0),), "cubic_a": -0.5, "exclude_outside": False, "antialias": True}),
    ("map", {"op": "add"}),
    ("map", {"op": "cast", "dtype": FLOAT}),
    ("map", {"op": "clip", "min": 0.0, "max": 6.0}),
    ("map", {"op": "elu", "alpha": 1.0}),
    ("map", {"op": "hard_sigmoid", "alpha": 0.2, "beta": 0.5}),
    ("reduce", {"op": "sum", "axes": (0,)}),
    ("argreduce", {"op": "max", "axis": 0, "last": False}),
    ("scan", SCAN),
    ("sort", {"axis": 0, "descending": True, "k": 2}),
    ("view", {"op": "reshape", "shape": (2, 3)}),
    ("view", {"op": "transpose", "shape": (2, 3), "perm": (1, 0)}),
    ("view", {"op": "slice", "shape": (2,), "starts": (1,), "steps": (2,)}),
    ("concat", {"axis": 0}),
    ("pad", {"pads": ((1, 1),), "mode": "constant", "value": 2**63 - 1}),
    ("gather", {"axis": 0}),
    ("scatter", {"op": "set"}),
    ("softmax", {"axis": 0, "log": False}),
    ("norm", {"axes": (1,), "epsilon": 1e-5, "center": True}),
    ("attention", {"scale": 0.5}),
    ("masked_attention", {"scale": 0.5}),
    ("rotary", {"interleaved": True}),
    ("cache_write", {"capacity": 4}),
    ("sink_attention", {"scale": 0.5, "softcap": 0.0, "causal": False, "window": 0}),
    ("cached_attention", {"scale": 0.5, "softcap": 30.0, "causal": True, "window": 8}),
    ("rnn", {"cell": "gru", "reverse": False, "linear_before_reset": True}),
    (
        "custom_rnn",
        {"cell": "tanh", "functions": (("elu", 1.0, 0.0),)}
        | dict.fromkeys(["reverse", "linear_before_reset", "coupled"], False)
        | dict.fromkeys(["gate_bound", "memory_bound", "projection_bound", "norm_epsilon"], 3.0)
        | {"gate_grids": (None,) * 4, "hidden_grid": None, "state_grid": None}
        | dict.fromkeys(["peepholes", "projects", "normalizes", "lengths"], False),
    ),
    ("indexed_pool", {**WINDOW, "window": (2, 2), "column_major": False}),
    ("fourier", {"length": 8, "hop": 2, "inverse": False, "onesided": True}),
    ("gather_elements", {"axis": 0}),
    ("scatter_elements", {"op": "add", "axis": 0}),
    ("bilinear", {"padding": "zeros"}),
    ("suppress", {"most": 3}),
    ("forest", {"op": "sum", "targets": 2}),
    ("block_matmul", {"bits": 4, "block": 32, "zero": 8, "shift": "none", "group": 0, "rounds": True, "levels": ()}),
    (
        "block_gather",
        {"bits": 2, "block": 16, "zero": 0, "shift": "offsets", "group": 256, "rounds": False, "levels": ()},
    ),
    ("quantize", {}),
    ("dequantize", {}),
    ("dynamic_quantize", {}),
    ("quantized", {"kind": "conv", "attrs": CONV, "clip": (0.0, 6.0)}),
    ("host", {"function": len, "varies": False, "gives_new_arrays": False, "results": ((FLOAT, (2,)),)}),
]
each_kind = pytest.mark.parametrize(("kind", "given"), GOOD, ids=[given.get("op", kind) for kind, given in GOOD])


def node_of(kind, attrs):
    return Node(kind, (Value(FLOAT, (3,)),), (Value(FLOAT, (3,)),), attrs, "tested")


def test_every_kind_and_op_is_covered():
    assert {kind for kind, _ in GOOD} == set(KINDS)
    assert set(get_args(attributes.MapOp)) == set(SCALAR_OPS)


@each_kind
def test_attributes_are_fields_and_a_mapping(kind, given):
    attrs = typed_attrs(kind, given)
    assert attrs == given
    assert {name: getattr(attrs, name) for name in attrs} == {**attrs} == given
    assert attrs.get("absent") is None
    for clone in (pickle.loads(pickle.dumps(node_of(kind, attrs))).attrs, copy.deepcopy(attrs)):
        assert type(clone) is type(attrs)
        assert clone == given


@each_kind
def test_an_unknown_attribute_is_an_error(kind, given):
    with pytest.raises(ModelError, match="has no attribute 'colour'"):
        typed_attrs(kind, {**given, "colour": 1})


@each_kind
def test_an_ill_typed_attribute_or_unknown_choice_is_an_error(kind, given):
    for name in given:
        for wrong in (object(), [object()], *(["maximum"] if name != "value" else [])):
            with pytest.raises(ModelError, match=f"the attribute '{name}' of .* must be"):
                typed_attrs(kind, {**given, name: wrong})


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        ("scan", {**SCAN, "op": "max"}, "'op' of scan must be one of sum, prod, not 'max'"),
        ("scan", {**SCAN, "axis": True}, "must be an integer, not True"),
        ("scan", {**SCAN, "axis": 0.0}, "must be an integer, not 0.0"),
        ("scan", {"op": "sum"}, "scan needs the attribute 'axis'"),
        ("map", {"op": "clip", "min": 0}, "clip needs the attribute 'max'"),
        ("map", {"op": "clip", "min": 0, "max": np.nan}, "NaN"),
        ("map", {"op": "exp", "alpha": 1.0}, "map has no attribute 'alpha'"),
        ("view", {"op": "transpose", "shape": (3, 1), "perm": (0, 0)}, "not an order of the axes"),
        ("view", {"op": "slice", "shape": (3,), "starts": (0,), "steps": (0,)}, "a step of 0"),
        ("conv", {**CONV, "pads": ((0, 0, 0), (0, 0))}, "'pads' of conv"),
        ("quantized", {"kind": "reduce", "attrs": {"op": "avg", "axes": (0,)}, "clip": (0, 1)}, "not 'avg'"),
        ("convolution", {}, "'convolution' is not a kind"),
    ],
)
def test_a_node_with_wrong_attributes_does_not_run(kind, given, message):
    with pytest.raises(ModelError, match=message):
        evaluate(node_of(kind, given), [np.ones(3, FLOAT)])


@pytest.mark.parametrize("computed", [False, True])
@pytest.mark.parametrize(
    "build",
    [
        lambda x: ops.scan("max", x, 0),
        lambda x: ops.argreduce("maximum", x, 1),
        lambda x: ops.reduce("avg", x, [1]),
        lambda x: ops.reduce("avg", x, [0]),  # an axis of one needs no node
        lambda x: ops.pool("min", x, (2, 2)),
        lambda x: ops.pool("min", x, (4, 4)),  # nor does a whole window need a pool
        lambda x: ops.elementwise("plus", x, x),
        lambda x: ops.pad(x, [(0, 1)] * 4, "mirror"),
        lambda x: ops.resize(x, (1, 8, 8, 2), "area"),
    ],
)
def test_the_op_library_refuses_an_unknown_op(build, computed):
    with Builder(), pytest.raises(ModelError, match="must be one of"):
        build(ops.Tensor(Value(FLOAT, (1, 4, 4, 2))) if computed else ops.tensor(np.ones((1, 4, 4, 2), FLOAT)))


def test_an_unknown_view_is_not_taken_for_a_reshape():
    with pytest.raises(ModelError, match="not 'flip'"):
        Strided.of(node_of("view", {"op": "flip", "shape": (3,)}))


def test_a_node_made_with_a_plain_dict_runs():
    node = node_of("scan", {**SCAN, "axis": np.int64(0), "reverse": np.True_})
    assert evaluate(node, [np.array([1, 2, 3], FLOAT)])[0].tolist() == [6, 5, 3]
    assert json.loads(json.dumps(ScanAttrs.of(node))) == {**SCAN, "reverse": True}


def test_a_backend_can_test_itself_on_a_node_that_does_not_exist_yet():
    assert node_of("map", {"op": "future", "knob": 1}).attrs["knob"] == 1


def test_the_class_follows_the_op():
    assert type(MapAttrs.of(node_of("map", {"op": "clip", "min": 0, "max": 1}))) is ClipAttrs
    assert type(WindowAttrs.of(node_of("conv", {**CONV, "strides": [1, 1]}))) is ConvAttrs
    with pytest.raises(ModelError, match="belong in ClipAttrs"):
        MapAttrs(op="clip")
    with pytest.raises(ModelError, match="must be one of clip"):
        ClipAttrs.of(node_of("map", MapAttrs(op="add")))


def test_attributes_are_read_only():
    attrs = ConvAttrs(**CONV)
    for change in (lambda: attrs.update(groups=2), lambda: attrs.pop("groups"), lambda: setattr(attrs, "groups", 2)):
        with pytest.raises(TypeError, match="read-only"):
            change()
    assert attrs.replace(groups=2) == attrs | {"groups": 2} == {**CONV, "groups": 2}
    assert dataclasses.asdict(node_of("conv", attrs))["attrs"] == attrs == CONV


def test_symbolic_sizes_pass_without_a_guard():
    symbols = Symbols()
    n = symbols.fresh(5)
    attrs = SliceAttrs(shape=(n, 2), starts=(n - 1, 0), steps=(-1, 1))
    assert not any(symbols.guards.values())
    sized = Sizes(symbols, [7]).of(attrs)
    assert (type(sized), sized.shape, sized.starts) == (SliceAttrs, (7, 2), (6, 0))
    with pytest.raises(ModelError, match="'axis' of scan"):
        ScanAttrs(**{**SCAN, "axis": n})


@each_kind
def test_the_manual_names_every_attribute(kind, given):
    page = (Path(__file__).parents[2] / "docs" / "graph.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"`(\w+)`", page))
    assert kind in documented
    assert kind == "host" or set(typed_attrs(kind, given)) <= documented
    assert set(get_args(attributes.MapOp)) <= documented


BACKEND_WITH_MISTAKES = """
from ferrule.plugin import ClipAttrs, ConvAttrs, MapAttrs, Node, ScanAttrs

def lower(node: Node) -> None:
    strides: tuple[int, ...] = ConvAttrs.of(node).strides
    attrs = MapAttrs.of(node)
    if isinstance(attrs, ClipAttrs):
        low: float = attrs.min
    attrs.min  # wrong
    ConvAttrs.of(node).stride  # wrong
    groups: str = ConvAttrs.of(node).groups  # wrong
    ScanAttrs(op="sum", axis=0, exclusive=False, reverse=False)
    ScanAttrs(op="max", axis=0, exclusive=False, reverse=False)  # wrong
    ScanAttrs(op="sum", axis=0)  # wrong
    ClipAttrs(min=0, max=1).max = 2  # wrong
"""


@pytest.mark.slow
def test_mypy_finds_mistakes_in_a_backend(tmp_path):
    require(importlib.util.find_spec("mypy"), "mypy is not installed")
    (tmp_path / "backend.py").write_text(BACKEND_WITH_MISTAKES)
    environment = {**os.environ, "MYPYPATH": str(Path(ops.__file__).parents[2])}
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "backend.py"]
    report = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    found = {int(number) for number in re.findall(r"backend.py:(\d+): error", report)}
    lines = enumerate(BACKEND_WITH_MISTAKES.splitlines(), 1)
    assert found == {number for number, line in lines if line.endswith("# wrong")}, report

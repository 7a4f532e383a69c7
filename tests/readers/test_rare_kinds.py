"""The operators page says which operators leave some backend. Each format's cases must bear that out."""

import runpy
from collections import defaultdict
from pathlib import Path

import pytest

import ferrule
from tests.readers.mnn import cases as mnn
from tests.readers.onnx_format import node_cases
from tests.readers.tflite import cases as tflite
from tests.readers.tnn import cases as tnn
from tests.support import slow

PAGE = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_operators.py"))


def onnx_cases(_):
    for case in node_cases.cases().values():
        node, *others = case.model.graph.node
        if not others and not node.domain.endswith(".training"):
            feeds = zip(case.model.graph.input, case.data_sets[0][0])
            operator = f"{node.domain}.{node.op_type}".lstrip(".")
            yield operator, case.model.SerializeToString(), {info.name: node_cases.plain(x) for info, x in feeds}


def tflite_cases(_):
    return ((name, model.bytes(), model.main.feeds) for name, model in tflite.CASES)


def mnn_cases(folder):
    return ((name, graph.save(folder), graph.feeds) for name, graph in mnn.CASES)


def tnn_cases(folder):
    return ((name, graph.save(folder), graph.feeds) for name, graph in tnn.CASES.values())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "cases"), [slow("ONNX", onnx_cases), ("TFLite", tflite_cases), ("MNN", mnn_cases), ("TNN", tnn_cases)]
)
def test_the_page_knows_which_operators_build_rare_kinds(name, cases, tmp_path):
    kinds = PAGE["KINDS"]
    places = {kind: {PAGE["support"](kind, backend) for backend in PAGE["WHOLE"]} for kind in kinds}
    rare = {kind for kind in kinds if places[kind] & {"falls back", "host"}}
    built = defaultdict(set)
    for operator, model, feeds in cases(tmp_path):
        with ferrule.load(model, backend="reference") as session:
            session.run(feeds)
            built[operator] |= {place.op for place in session.placement()} & rare
    for operator, found in built.items():
        listed = PAGE["rare_kind"](name, operator)
        may_use_host = listed in (PAGE["SOMETIMES_HOST"], "forest", "suppress")  # for their last step
        assert found <= {listed, "host" if may_use_host else listed}, operator
        assert listed != "host" or found, operator

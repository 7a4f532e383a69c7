"""The faults are put into the graphs that the real CPU backend compiles."""

from dataclasses import replace
from pathlib import Path

import pytest

from ferrule_cpu.device import CpuDevice
from tests.models.support import zoo_path

CHAIN = "(float[8] x) => (float[8] y) { a = Abs(x)\n b = Exp(a)\n c = Tanh(b)\n d = Neg(c)\n y = Add(d, b) }"


@pytest.fixture
def break_tanh(monkeypatch):
    compile_rightly = CpuDevice.compile

    def install(when):
        def compile_wrongly(self, graph):
            nodes = [
                replace(node, attrs={"op": "neg"}) if node.attrs.get("op") == "tanh" and when(node, graph) else node
                for node in graph.nodes
            ]
            return compile_rightly(self, replace(graph, nodes=nodes))

        monkeypatch.setattr(CpuDevice, "compile", compile_wrongly)

    return install


def test_backends_that_agree(command, write_model):
    found = command("compare", write_model(CHAIN), "--json")
    assert [side["backend"] for side in found["sides"]] == [["cpu"], ["reference"]]
    assert (found["agrees"], found["node"], found["tolerance"]) == (True, None, 1e-3)


def test_the_first_wrong_node_is_named(command, write_model, break_tanh):
    break_tanh(lambda node, graph: True)
    printed = command("compare", write_model(CHAIN), "-b", "cpu", "-b", "reference", status=1)
    assert "first part at node 'make_c', in tensor 'c'" in printed


def test_a_fault_that_only_fusion_shows_is_found(command, write_model, break_tanh):
    break_tanh(lambda node, graph: node.inputs[0] not in graph.outputs)
    assert command("compare", write_model(CHAIN), "--json", status=1)["node"] == "make_c"


def test_two_precisions(command, write_model):
    Path("x.txt").write_text("1 " * 8)
    found = command(
        "compare", write_model(CHAIN), "-i", "x.txt", "--precision", "fp16", "--precision", "fp32", "--json"
    )
    assert found["sides"] == [{"backend": ["cpu"], "precision": precision} for precision in ("fp16", "fp32")]
    assert found["tolerance"] == 3e-2


@pytest.mark.slow
def test_right_answers_of_a_quantised_model_agree(command):
    found = command("compare", zoo_path("keyword_spotting_int8.tflite"), "--json")
    assert (found["agrees"], found["tolerance"]) == (True, 0.2)

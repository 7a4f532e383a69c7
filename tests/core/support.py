"""Backends that accept what a test tells them to, and compute it with the reference."""

from collections import Counter

from ferrule.plugin import Declined, decline_each
from ferrule.reference import ReferenceDevice, ReferenceProgram
from ferrule.registry import devices
from ferrule.runtime.runner import Runner
from ferrule.settings import load_settings


class ChoosyDevice(ReferenceDevice):
    def __init__(self, accepts=lambda node: True, compiles=lambda node: True):
        self.accepts, self.compiles = accepts, compiles
        self.graphs, self.open_programs, self.closed = [], 0, False

    def declines(self, graph):
        return decline_each(graph, lambda node: None if self.accepts(node) else f"no {label(node)} here")

    def compile(self, graph):
        if refused := [node.id for node in graph.nodes if not self.compiles(node)]:
            raise Declined(refused, "the compiler gave up")
        self.graphs.append(graph)
        self.open_programs += 1
        program = ReferenceProgram(graph)
        program.close = lambda: setattr(self, "open_programs", self.open_programs - 1)
        return program

    def close(self):
        self.closed = True


def use_device(monkeypatch, device):
    """Make `device`, named choosy, the backend that every session asks for."""
    monkeypatch.setattr(devices, "open_preferred", lambda settings: {"choosy": device})
    return device


def reference_runner(function, inputs):
    """Runs a function of that many tensors, written with the op library."""
    return Runner(function, [None] * inputs, devices.Devices(load_settings(backend="reference")))


def label(node):
    return node.attrs["op"] if node.kind in ("map", "view") else node.kind


def node_counts(session, shapes=None):
    """The optimised graph's nodes by kind or op, without reshapes, which move nothing."""
    labels = (label(node) for graph in session._graphs(shapes) for node in graph.nodes)
    return Counter(name for name in labels if name != "reshape")

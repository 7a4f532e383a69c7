"""A backend to hand to `load` as an object, which computes with the reference."""

from ferrule.plugin import Backend
from ferrule.reference import ReferenceDevice
from tests.onnx_builder import OnnxBuilder


class Acme(Backend):
    name = "acme"

    def __init__(self, device=ReferenceDevice, **attributes):
        self.device = device
        vars(self).update(attributes)

    def open(self, settings):
        self.section = dict(settings.section(self.name))
        return self.device()


def negation(size=3):
    m = OnnxBuilder()
    return m.finish(m.Neg(m.input("x", [size])))

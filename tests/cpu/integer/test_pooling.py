import pytest

from ferrule_cpu.integer import pooling
from tests.cpu.general.test_layers import geometry
from tests.cpu.integer.operands import check_quantized, operand


@pytest.mark.parametrize("op", ["max", "average"])
def test_pool(device, rng, op):
    for channels in [1, 3, 8, 16, 17, 33, 63, 64, 65, 130] * 2:
        sizes, window, attrs = geometry(rng, 2)
        counted = attrs["pads"] if min(window) < 3 or rng.random() < 0.5 else ((0, 0), (0, 0))
        attrs = {"op": op, "window": window, "counted": counted, **attrs}
        check_quantized(device, rng, "pool", [operand(rng, (2, *sizes, channels))], attrs)


@pytest.mark.parametrize("largest_window", [pooling.LARGEST_WINDOW, 10])
def test_mean_of_an_image(device, rng, monkeypatch, largest_window):
    monkeypatch.setattr(pooling, "LARGEST_WINDOW", largest_window)
    check_quantized(device, rng, "reduce", [operand(rng, (2, 7, 9, 70))], {"op": "mean", "axes": (1, 2)})

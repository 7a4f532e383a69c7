"""The conformance cases whose kernels differ on a phone, with those kernels, on the default device."""

from contextlib import closing
from dataclasses import replace

import pytest

from ferrule.registry.devices import Devices
from ferrule.settings import load_settings
from ferrule.testing.all_cases import CASES
from ferrule.testing.harness import check_case
from tests.models.support import require_backend
from tests.opencl.sketch import VENDOR, pretending
from tests.support import slow

QUICK = ["block_matmul-4-bit-many-rows", "conv-depthwise-odd-strided"]
NAMES = [
    *("block_matmul-odd-block", "block_matmul-5-bit-many-rows", "block_matmul-resized", "attention-2x9x9x3x3x32x32"),
    *("conv-pointwise-odd", "conv-stem-7x7", "conv-grouped", "conv-depthwise-dilated", "conv_transpose-overlapping"),
    *("matmul-1x67-130", "matmul-transposed", "matmul-computed-3x9x17-3x17x19", "quantized-int8-pointwise"),
    *("graph-inverted-residual-large-2", "resized-encoder", "resized-inverted-residual"),
]


@pytest.mark.parametrize("precision", ["fp32", slow("fp16")])
@pytest.mark.parametrize("name", [*QUICK, *map(slow, NAMES)])
def test_agrees_with_the_reference(name, precision):
    require_backend("opencl")
    (case,) = [case for case in CASES if case.name == name]
    # So few work-items fill it that small cases get the tiles of large ones.
    mali = replace(VENDOR["mali"], busy_items=8)
    settings = load_settings(backend=["opencl", "reference"], fallback=False, precision=precision)
    with (
        pretending(vendor=mali, compute_units=1, tensor_cores=False, chains=False),
        closing(Devices(settings)) as devices,
    ):
        check_case(case, devices, Devices(load_settings(backend="reference")))

import os
import subprocess
import sys
from dataclasses import replace

import pytest

import ferrule
from ferrule_opencl import device as device_module
from ferrule_opencl.compiler.images import wants_images
from ferrule_opencl.runtime.describe import describe_target
from tests.onnx_builder import assert_same, oracle
from tests.opencl.sketch import opened
from tests.stress.networks import convolutions, picture

MODEL = convolutions(2)
pytestmark = pytest.mark.usefixtures("device")


def load(storage, **options):
    return ferrule.load(MODEL, backend="opencl", config={"opencl": {"storage": storage}}, **options)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 3e-2)])
def test_activations_are_held_in_images(precision, tolerance):
    session = load("image", precision=precision)
    for inputs in (picture(20, 21), picture(5, 4), picture(40, 37)):
        assert_same(session.run(inputs), oracle(MODEL)(inputs), tolerance)
    assert 0 < session.stats()["image_bytes"] < session.stats()["memory_bytes"]


def test_a_tensor_too_large_for_an_image_stays_a_buffer(monkeypatch):
    monkeypatch.setattr(device_module, "describe_target", lambda *given: replace(describe_target(*given), image_rows=2))
    session = load("image")
    assert_same(session.run(picture(20, 21)), oracle(MODEL)(picture(20, 21)))
    assert session.stats()["image_bytes"] == 0
    assert_same(session.run(picture(16, 16)), oracle(MODEL)(picture(16, 16)))
    assert session.stats()["image_bytes"] > 0


def test_auto_goes_by_the_device():
    with opened() as device:
        target = device.target
    names = {"QUALCOMM Adreno(TM) 640": True, "Mali-T860": True, "Mali-G52 r1": True, "Mali-G72": True}
    for name, wanted in (names | {"Mali-G610 r0p0": False, "Mali-G720": False, "NVIDIA H100": False}).items():
        assert wants_images("auto", replace(target, name=name)) == wanted, name
        assert not wants_images("buffer", replace(target, name=name))
    with pytest.raises(ferrule.ConfigError, match="has no images"):
        wants_images("image", replace(target, image_rows=0))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.timeout(2400)
def test_the_conformance_suite_passes_with_images():
    command = [sys.executable, "-m", "pytest", "-q", "--pyargs", "ferrule.testing", "--backend", "opencl"]
    done = subprocess.run(command, env=os.environ | {"FERRULE_OPENCL_STORAGE": "image"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]

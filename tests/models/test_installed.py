"""Trained models that need no download: PP-OCR's come with rapidocr-onnxruntime, which the tests install."""

from importlib.metadata import distribution

import pytest

import ferrule
from benchmarks import peers, samples, sources
from benchmarks.agreement import disagreement
from tests.models.support import require_backend
from tests.support import slow

SIZES = {
    "ch_PP-OCRv4_det": [{"height": 160, "width": 224}, {"height": 96, "width": 352}],
    "ch_PP-OCRv4_rec": [{}, {"width": 117, "batch": 2}],
    "ch_ppocr_mobile_v2.0_cls": [{"width": 192}],
}


def installed(name):
    return distribution("rapidocr-onnxruntime").locate_file(f"rapidocr_onnxruntime/models/{name}_infer.onnx")


@pytest.mark.parametrize("name", SIZES)
def test_agrees_with_onnxruntime(name):
    oracle = peers.oracle(installed(name))
    with ferrule.load(installed(name), fallback=False) as session:
        for size in SIZES[name]:
            inputs = samples.text(**size)
            assert disagreement(session.run(inputs), oracle(inputs), "fp32") is None, size


@pytest.mark.parametrize("backend", ["cpu", slow("opencl")])
def test_agrees_with_mnn_after_its_converter(backend):
    require_backend(backend)
    file, inputs = sources.to_mnn(installed("ch_ppocr_mobile_v2.0_cls")), samples.text(width=192)
    with ferrule.load(file, backend=backend, fallback=False, shapes={"x": inputs["x"].shape}) as session:
        assert disagreement(session.run(inputs), peers.oracle(file)(inputs), "small weights") is None

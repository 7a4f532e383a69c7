"""Models from the corpus, against TNN's recorded results or the ONNX file that they were made from."""

import numpy as np
import onnxruntime
import pytest

import ferrule
from benchmarks import sources
from tests.models.support import fetched, require_backend
from tests.readers.tnn.recording import REAL_MODELS, THINNING, feeds_for, real_model, recorded

pytestmark = [pytest.mark.parametrize("backend", ["cpu", "opencl"]), pytest.mark.slow, pytest.mark.timeout(600)]


def run(path, backend):
    require_backend(backend)
    with ferrule.load(path, backend=backend, fallback=False) as session:
        feeds = feeds_for(session)
        return feeds, session.run(feeds)


def assert_close(actual, wanted):
    np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5 * np.abs(wanted).max())


def test_ultraface_is_the_onnx_model_that_it_was_made_from(backend):
    path = fetched(sources.from_corpus, "tnn/ultraface_slim.tnnproto")
    feeds, results = run(path, backend)
    expected = onnxruntime.InferenceSession(path.with_suffix(".onnx")).run(list(results), feeds)
    for actual, wanted in zip(results.values(), expected):
        assert_close(actual, wanted[..., None])


@pytest.mark.parametrize("name", REAL_MODELS)
def test_a_real_graph_gives_what_tnn_gives(name, backend, tmp_path):
    _, results = run(fetched(real_model, name, tmp_path), backend)
    assert results.keys() == recorded(name).keys()
    for output, wanted in recorded(name).items():
        assert_close(results[output].ravel()[::THINNING], wanted)

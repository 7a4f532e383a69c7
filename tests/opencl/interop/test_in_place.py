"""Kernels take the caller's buffers as they are, and must neither change an input nor hold on to the wrong one."""

import numpy as np
import onnx.parser
import pyopencl as cl
import pyopencl.array as cla
import pytest

import ferrule
from tests.opencl.interop.models import load

#: Its later tensors share the input's slot, and its first output is read again.
MODEL = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
g (float[n, 8] x) => (float[n, 8] a, float[n, 8] d) {
    a = Softmax(x) b = Softmax<axis = 0>(a) c = Softmax(b) d = Softmax<axis = 0>(c)
}""").SerializeToString()


def drawn(rows, seed):
    return np.random.default_rng(seed).standard_normal((rows, 8), np.float32) * 4


def check(results, x):
    with ferrule.load(MODEL, backend="reference") as oracle:
        for name, expected in oracle.run(x).items():
            found = results[name]
            np.testing.assert_allclose(found if isinstance(found, np.ndarray) else found.get(), expected, rtol=1e-4)


def test_runs_on_other_arrays_sizes_and_the_host_take_turns(queue):
    session, kept = load(MODEL, queue), []
    for seed, (rows, on_host) in enumerate([(4, False), (4, False), (4, True), (9, False), (4, False), (4, True)]):
        x = drawn(rows, seed)
        given = x if on_host else cla.to_device(queue, x)
        out = {} if on_host else {name: cla.empty_like(given) for name in "ad"}
        for _ in range(3):
            results = session.run(given, out=out)
        session.profile(given)
        kept.append((x, given, results))
    for x, given, results in kept:
        check(results, x)
        np.testing.assert_array_equal(given if given is x else given.get(), x)


def test_buffers_that_kernels_may_not_read_are_copied_to(queue):
    x = drawn(4, 0)
    written = cla.Array(queue, x.shape, x.dtype, data=cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, x.nbytes))
    check(load(MODEL, queue).run(cla.to_device(queue, x), out={"a": written}), x)


def test_an_array_that_is_released_after_a_run_is_refused(queue):
    session, x = load(MODEL, queue), cla.to_device(queue, drawn(4, 0))
    session.run(x)
    x.base_data.release()
    with pytest.raises(ferrule.InputError, match="released"):
        session.run(x)

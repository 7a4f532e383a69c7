"""What shares a kernel, and what plans share."""

import ml_dtypes
import numpy as np
import pytest

from ferrule.plugin import Value
from ferrule_opencl.driver.binding import ffi
from ferrule_opencl.runtime import transfers
from tests.opencl.sketch import VENDOR, Sketch, opened


def ops_of(sketch):
    with opened() as device:
        steps = sketch.run(sketch.check(device), "profile")
    assert all(step.seconds >= 0 and step.global_size[0] % step.local_size[0] == 0 for step in steps)
    assert {name for step in steps for name in step.nodes} == {node.name for node in sketch.nodes}
    return [step.op for step in steps]


def test_a_residual_block_is_one_kernel_for_each_convolution():
    s = Sketch()
    x = s.conv(s.transpose(s.input(1, 3, 4, 4), 0, 2, 3, 1), 8)
    y = s.conv(x, 8)
    s.reshape(s.relu(s.map("add", s.map("mul", y, s.map("sigmoid", y)), x)), 16, 8)
    assert ops_of(s) == ["conv", "conv"]


def test_embeddings_are_looked_up_inside_the_norm():
    s = Sketch()
    words, kinds = (s.node("gather", s.weights(9, 8), s.input(5, dtype=np.int64), axis=0) for _ in range(2))
    s.node("norm", s.map("add", words, kinds), s.weights(1, 8), s.weights(1, 8), axes=(1,), epsilon=1e-5, center=True)
    assert ops_of(s) == ["norm"]


def test_a_very_long_chain_of_maps_is_cut_into_kernels_that_devices_take():
    s = Sketch()
    x = s.input(4)
    for _ in range(60):
        x = s.map("add", x, s.weights(4))
    assert ops_of(s) == ["map"] * 3


def test_the_projections_of_an_attention_are_one_matmul():
    s = Sketch()
    x = s.input(1, 5, 8)
    s.node("attention", *(s.reshape(s.dense(x, 8), 1, 5, 2, 4) for _ in range(3)), scale=0.5)
    assert ops_of(s) == ["matmul", "attention"]
    with opened() as device:
        s.check(device)
        s.check(device)
        assert device.stats()["weight_bytes"] == 3 * (8 * 8 + 8) * 4


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_constants_of_16_bits_stay_so_and_lose_nothing(dtype):
    s, sizes = Sketch(), []

    def widened(*shape):
        sizes.append(np.prod(shape))
        return Value(np.dtype(np.float32), shape, s.weights(*shape).data.astype(dtype))

    x = s.node("gather", widened(64, 64), s.input(1, 5, dtype=np.int64), axis=0)
    heads = [s.reshape(s.node("matmul", x, widened(64, 64)), 1, 5, 8, 8) for _ in range(3)]
    s.conv(s.node("attention", *heads, scale=0.5), 64, taps=3, pad=1, weights=widened(3, 3, 8, 64))
    with opened() as device:
        s.check(device)
        bias = 64 * 4
        assert device.stats()["weight_bytes"] == 2 * sum(sizes) + bias


def test_a_tied_embedding_is_held_once():
    s = Sketch()
    table = s.weights(11, 8)
    x = s.node("gather", table, s.given(np.array([10, 0, -3])), axis=0)
    s.node("matmul", x, s.constant(table.data.T))
    with opened() as device:
        s.check(device)
        assert device.stats()["weight_bytes"] == 12 * 8 * 4


def test_a_tied_table_in_blocks_is_held_once_and_in_its_own_bits():
    s = Sketch()
    pieces = s.constant(s.random.integers(0, 256, (11, 16), np.uint8)), s.constant(s.draw((11, 1), np.float16))
    x = s.node("block_gather", s.given(np.array([10, 0, -3])), *pieces, bits=4, block=32, zero=8)
    s.node("block_matmul", x, *pieces, bits=4, block=32, zero=8)
    with opened() as device:
        s.check(device)
        assert device.stats()["weight_bytes"] == 11 * (16 + 2)


def test_a_cache_that_the_device_holds_is_written_in_place_and_freed_when_dropped():
    s = Sketch()
    s.node("cache_write", s.input(1, 2, 512, 4), s.input(1, 1, 2, 4), s.given(np.int32([0])), capacity=512)
    cache, entries, _ = s.arrays.values()
    with opened(config={"memory": "low"}) as device:
        program, held = device.compile(s.graph()), device.hold(cache)
        for position in (7, 511, 2):
            program.run([held, entries, np.int32([position])], [held])
            cache[:, :, position] = entries[:, 0]
        device.download(held, read_back := np.empty_like(cache))
        np.testing.assert_array_equal(read_back, cache)
        assert cache.nbytes < device.stats()["memory_bytes"] < 1.1 * cache.nbytes
        del held
        assert device.stats()["memory_bytes"] < 0.1 * cache.nbytes


def test_tensors_take_turns_in_buffers_which_go_with_their_program():
    s = Sketch()
    x = s.input(1, 32, 32, 4)
    for _ in range(8):
        x = s.node("softmax", x, axis=3, log=False)
    with opened(config={"memory": "low"}, chains=False) as device:
        program = s.check(device)
        assert device.stats()["memory_bytes"] == 2 * x.nbytes
        program.close()
        assert device.stats()["memory_bytes"] == 0


def test_a_session_leaves_no_copy_of_its_library_behind():
    """cffi keeps about 12 kB for good each time that it opens one."""
    counts = []
    for _ in range(2):
        with opened():
            counts.append(len(ffi._libraries))
    assert counts[0] == counts[1]


def test_projections_merge_although_one_has_no_bias():
    s = Sketch()
    x = s.input(2, 5, 8)
    q, k, v = s.dense(x, 8), s.node("matmul", x, s.weights(8, 8)), s.dense(x, 8)
    s.node("attention", *(s.reshape(each, 2, 5, 2, 4) for each in (q, k, v)), scale=0.5)
    with opened() as device:
        assert len(s.kernels(s.check(device))) == 2


def test_a_matmul_reads_rows_that_were_transposed_and_then_merged():
    s = Sketch()
    s.dense(s.reshape(s.transpose(s.input(3, 5, 2, 4), 1, 0, 2, 3), 15, 8), 12)
    with opened() as device:
        assert len(s.kernels(s.check(device))) == 1


def test_large_arrays_pass_through_pinned_memory_in_pieces(monkeypatch):
    monkeypatch.setattr(transfers, "PIECE_BYTES", 1024)
    s = Sketch()
    s.relu(s.input(37, 101))
    with opened(vendor=VENDOR["amd"], tensor_cores=False, chains=False) as device:
        s.check(device)


@pytest.mark.parametrize("failing", [0, 7 * 1024, 14 * 1024])
def test_a_piece_that_cannot_be_sent_fails_the_run_on_whichever_thread(monkeypatch, failing):
    monkeypatch.setattr(transfers, "PIECE_BYTES", 1024)
    write = transfers.StagedPort._write_piece

    def write_or_fail(port, start, nbytes):
        if start == failing:
            raise transfers.CallFailed("clEnqueueWriteBuffer", -5)
        write(port, start, nbytes)

    s = Sketch()
    s.relu(s.input(37, 101))
    with opened(vendor=VENDOR["amd"], tensor_cores=False, chains=False) as device:
        program = s.check(device)
        with monkeypatch.context() as patch:
            patch.setattr(transfers.StagedPort, "_write_piece", write_or_fail)
            with pytest.raises(transfers.CallFailed, match="clEnqueueWriteBuffer"):
                s.run(program)
        s.compare(program)

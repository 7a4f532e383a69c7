"""Weights in blocks, against their definition worked out bit by bit."""

from contextlib import closing

import numpy as np
import pytest

from ferrule import ModelError, ops
from ferrule.ops.builder import Builder
from ferrule.registry.devices import Devices
from ferrule.settings import load_settings
from ferrule.testing.harness import runner_for

random = np.random.default_rng(0)


def bit_stream(codes, bits):
    each_bit = (codes[..., None] >> np.arange(bits, dtype=np.uint8)) & 1
    return np.packbits(each_bit.reshape(len(codes), -1), axis=1, bitorder="little")


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("depth", [8, 12, 40])
def test_codes_are_one_stream_with_the_lowest_bits_first(bits, depth):
    codes = random.integers(0, 2**bits, (3, depth), np.uint8)
    packed = ops.pack_codes(codes, bits)
    np.testing.assert_array_equal(packed, bit_stream(codes, bits))
    with Builder():
        np.testing.assert_array_equal(ops.unpack_codes(ops.tensor(packed), bits).data[:, :depth], codes)


def grouped_weights():
    codes = random.integers(0, 32, (5, 64), np.uint8)
    scales, offsets = random.integers(0, 64, (2, 5, 4), np.uint8)
    scale_factors, offset_factors = random.normal(size=(2, 5, 2)).astype(np.float16)
    factors = {"scale_factors": scale_factors, "offset_factors": offset_factors}
    weights = ops.block_weights(
        bit_stream(codes, 5), scales, bits=5, block=16, zero=3, offsets=offsets, group=32, **factors
    )
    scale = scales.repeat(16, 1) * scale_factors.repeat(32, 1).astype(np.float64)
    offset = offsets.repeat(16, 1) * offset_factors.repeat(32, 1).astype(np.float64)
    return weights, (codes - 3.0) * scale + offset


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_product_and_a_gather_follow_the_definition(backend):
    weights, matrix = grouped_weights()
    inputs = [random.normal(size=(2, 60)).astype(np.float32), np.array([[4, -5, 2]])]

    def function(x, indices):
        return ops.block_matmul(x, weights), ops.block_gather(weights, indices)

    devices = Devices(load_settings(backend=backend))
    with closing(devices), closing(runner_for(function, [inputs], devices)) as runner:
        product, rows = runner.run(inputs)
        assert {"block_matmul", "block_gather"} <= {record.op for record in runner.placement(inputs)}
    np.testing.assert_allclose(product, inputs[0] @ matrix[:, :60].T, rtol=1e-4, atol=1e-2)
    np.testing.assert_allclose(rows, matrix[inputs[1]], rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"codes": np.zeros((3, 15), np.uint8)}, "the codes are"),
        ({"scales": np.zeros((3, 1), np.int8)}, "the scales cannot be int8"),
        ({"offsets": np.zeros((2, 1), np.float32)}, "the offsets are"),
        ({"zero": 16}, "code for zero"),
        ({"bits": 9}, "9 bits"),
        ({"group": 32}, "scale_factors"),
    ],
)
def test_pieces_that_do_not_fit_are_refused(changes, message):
    good = {"codes": np.zeros((3, 16), np.uint8), "scales": np.ones((3, 1), np.float32), "bits": 4, "block": 32}
    with Builder(), pytest.raises(ModelError, match=message):
        ops.block_matmul(ops.tensor(np.ones((1, 32), np.float32)), ops.block_weights(**{**good, **changes}))

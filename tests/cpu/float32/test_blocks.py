"""Products with weights in blocks and in halves, against float64, for each way to multiply that the processor has."""

import numpy as np
import pytest

from ferrule.plugin import Value
from ferrule.testing.narrow_cases import HALF_DTYPES
from ferrule_cpu.float32 import strip_products
from tests.cpu.float32.nets import RELU, Net

FORMS = [
    *({"bits": bits, "block": block, "zero": 2**bits // 2} for bits in range(1, 9) for block in (16, 32)),
    {"bits": 4, "block": 96, "shift": "zero_points"},
    {"bits": 8, "block": 64, "shift": "offsets", "dtype": np.float32},
    {"bits": 5, "block": 32, "shift": "offsets", "group": 96},
    {"bits": 6, "block": 16, "zero": 32, "group": 64},
    {"bits": 2, "block": 16, "shift": "offsets", "group": 32},
]


@pytest.fixture
def each_kernel(device, monkeypatch):
    def choose():
        for name in strip_products.usable_block_kernels(device.kernels):
            monkeypatch.setattr(strip_products, "usable_block_kernels", lambda kernels, name=name: [name])
            yield name

    return choose


def constant(net, array):
    value = Value(array.dtype, array.shape, array)
    net.arrays[value] = array
    return value


def add_product(net, x, rows, bits, block, zero=0, shift="none", group=0, dtype=np.float16, rounds=False, codes=None):
    """The node's result is replaced by one worked out here, from the rounded input if it may round."""
    random, depth = net.random, x.shape[-1]
    if rounds:
        move_off_ties(net.arrays[x])
    codes = random.integers(0, 2**bits, (rows, depth), np.uint8) if codes is None else codes
    each_bit = (codes[..., None] >> np.arange(bits, dtype=np.uint8)) & 1
    pieces = [np.packbits(each_bit.reshape(rows, -1), axis=1, bitorder="little")]
    numbers, factors = [], []
    for is_zero_point in [False] + [shift == "zero_points"] * (shift != "none"):
        if is_zero_point:
            pieces.append(random.integers(0, 2**bits, (rows, depth // block), np.uint8))
        elif group:
            pieces.append(random.integers(-128, 128, (rows, depth // block)).astype(np.uint8 if numbers else np.int8))
            factors.append(random.normal(0, 0.01, (rows, depth // group)).astype(dtype))
        else:
            pieces.append(random.normal(0, 1, (rows, depth // block)).astype(dtype))
        numbers.append(pieces[-1].astype(np.float64).repeat(block, 1) * (factors[-1].repeat(group, 1) if group else 1))
    matrix = (codes - (numbers[1] if shift == "zero_points" else float(zero))) * numbers[0]
    matrix += numbers[1] if shift == "offsets" else 0
    attrs = {"bits": bits, "block": block, "zero": zero, "shift": shift, "group": group, "rounds": rounds}
    y = net.add("block_matmul", x, *(constant(net, piece) for piece in pieces + factors), **attrs)
    net.arrays[y] = ((rounded(net.arrays[x]) if rounds else net.arrays[x]) @ matrix.T).astype(np.float32)
    return y


def step_of(x):
    """For each number, a 127th of the largest in its chunk."""
    chunks = np.pad(x, [(0, 0), (0, -x.shape[1] % 32)]).reshape(len(x), -1, 32)
    return np.abs(chunks).max(-1).repeat(32, 1)[:, : x.shape[1]].astype(np.float64) / 127


def move_off_ties(x):
    """Halfway between two steps either is right, and processors that fuse a multiply and an add take the other."""
    x[np.abs(x / step_of(x) % 1 - 0.5) < 1e-4] *= 0.999


def rounded(x):
    return np.rint(x / step_of(x)) * step_of(x)


@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize("form", FORMS, ids=lambda form: "-".join(map(str, form.values()))[:20])
def test_each_form(device, each_kernel, form, rounds):
    for kernel in each_kernel():
        for rows, depth, columns in [(1, 192, 19), (2, 576, 70), (7, 1152, 35), (53, 192, 81)]:
            net = Net()
            y = add_product(net, net.tensor([rows, depth]), columns, rounds=rounds, **form)
            assert net.check(device, y)[-1] == kernel


@pytest.mark.parametrize("rounds", [False, True])
def test_edges_of_rows_and_columns(device, each_kernel, rounds):
    for _ in each_kernel():
        for rows, columns in [*((rows, 33) for rows in range(1, 14)), *((5, n) for n in (1, 7, 16, 17, 63, 65, 130))]:
            net = Net()
            net.check(device, add_product(net, net.tensor([rows, 64]), columns, 4, 32, 8, rounds=rounds))
        net = Net()
        net.check(device, add_product(net, net.tensor([520, 1024]), 9, 4, 32, 8, rounds=rounds))


@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize(("depth", "block"), [(48, 16), (16, 16), (2, 2), (300, 300), (1000, 1000)])
def test_rows_that_end_inside_a_chunk(device, depth, block, rounds):
    for rows in (1, 6, 50):
        net = Net()
        net.check(device, add_product(net, net.tensor([rows, depth]), 21, 4, block, shift="offsets", rounds=rounds))


@pytest.mark.parametrize("bits", [4, 5, 6, 8])
def test_the_largest_products_do_not_overflow(device, each_kernel, bits):
    codes = np.uint8([[2**bits - 1], [0]]).repeat(64, 1)
    for _ in each_kernel():
        for rows in (2, 6):
            net = Net()
            x = net.given(np.resize([1, -1], (rows, 1)).repeat(64, 1))
            net.check(device, add_product(net, x, 2, bits, 32, rounds=True, codes=codes))


@pytest.mark.parametrize("rows", [1, 4, 9])
def test_nan_and_infinity_stay_in_their_rows(device, rows):
    for poison in (np.inf, np.nan):
        net = Net()
        array = net.random.standard_normal((rows, 64))
        array[0, 37] = poison
        with np.errstate(invalid="ignore"):
            x = net.given(array)
            exact, rough = (add_product(net, x, 20, 4, 32, 8, rounds=rounds) for rounds in (False, True))
        net.check(device, exact)
        (result,), _ = net.run(device, [rough])
        assert np.isnan(result[0]).all() and np.isfinite(result[1:]).all()


@pytest.mark.parametrize("rows", [1, 11, 53])
def test_what_follows_is_fused(device, rows):
    net = Net()
    y = add_product(net, net.tensor([rows, 1280]), 45, 4, 32, 8, rounds=True)
    y = net.add("map", net.add("map", y, net.tensor([rows, 45]), op="add"), **RELU)
    y = net.add("map", y, net.tensor([1, 45], constant=True), op="mul")
    assert len(net.check(device, y)) == 2


def test_products_of_one_input_round_it_once_for_each_form(device):
    net = Net()
    x = net.tensor([6, 64])
    results = [add_product(net, x, 20, 4, block, 8, rounds=True) for block in (32, 16, 64)]
    assert net.check(device, *results).count("round_rows") == 2


def test_matrices_that_share_their_codes_keep_their_own_scales(device):
    net = Net()
    x = net.tensor([1, 64])
    codes = constant(net, net.random.integers(0, 256, (300, 32), np.uint8))
    results = [net.add("block_matmul", x, codes, net.tensor([300, 2], constant=True), bits=4, block=32) for _ in "ab"]
    net.check(device, *results)


@pytest.mark.parametrize("dtype", HALF_DTYPES, ids=str)
@pytest.mark.parametrize("order", ["C", "F"])
def test_halves(device, dtype, order):
    for rows, depth, columns in [(1, 257, 261), (2, 1030, 65), (3, 64, 1025), (29, 601, 111), (64, 2050, 33)]:
        net = Net()
        halves = (net.random.standard_normal((depth, columns)) * 10.0 ** net.random.integers(-7, 3, columns)).astype(
            dtype
        )
        weights = Value(np.dtype(np.float32), halves.shape, np.asarray(halves, order=order))
        net.arrays[weights] = halves
        y = net.add("matmul", net.tensor([rows, depth]), weights, net.tensor([columns], 1e-7, constant=True))
        (result,), kernels = net.run(device, [y])
        assert kernels == ["half_matmul"]
        assert (np.abs(result - net.arrays[y]) <= 1e-4 * np.abs(halves.astype(np.float32)).max(0)).all()

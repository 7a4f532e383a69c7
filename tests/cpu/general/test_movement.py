import numpy as np
import pytest

from ferrule.plugin import InputError
from tests.cpu.float32.nets import Net
from tests.cpu.general.nodes import check, draw, make_node, run_node

WIDTHS = ["uint8", "int16", "float32", "int64"]


def some_shape(rng, sizes=(1, 2, 3, 4, 7, 18)):
    return tuple(rng.choice(sizes, rng.integers(1, 5)).tolist())


def transpose(device, x, perm):
    check(device, "view", [x], op="transpose", perm=perm, shape=x.transpose(perm).shape)


@pytest.mark.parametrize("dtype", [*WIDTHS, "complex128"])
def test_views(device, rng, dtype):
    for _ in range(25):
        x = draw(rng, some_shape(rng), dtype)
        transpose(device, x, tuple(rng.permutation(x.ndim).tolist()))
        starts = tuple(int(rng.integers(size)) for size in x.shape)
        steps = tuple(rng.choice([1, 1, 1, 2, -1, -3], x.ndim).tolist())
        shape = x[tuple(slice(start, None, step) for start, step in zip(starts, steps))].shape
        check(device, "view", [x], op="slice", starts=starts, steps=steps, shape=shape)
        check(device, "view", [x], op="broadcast", shape=tuple(5 if size == 1 else size for size in x.shape))
        check(device, "view", [x], op="reshape", shape=(x.size,))


def test_transposes_at_every_edge_of_a_tile(device, rng):
    sizes = [1, 2, 3, 4, 5, 31, 33, 66, 67, 131]
    for shape in [
        *((rows, columns) for rows in sizes for columns in sizes),
        (3, 2100),
        (2100, 3),
        (2, 2100),
        (2100, 2),
    ]:
        transpose(device, draw(rng, (2, *shape), "float32"), (0, 2, 1))


@pytest.mark.parametrize("dtype", WIDTHS)
def test_concat_and_pad(device, rng, dtype):
    for mode in ["constant", "constant", "reflect", "symmetric", "edge", "wrap"] * 4:
        shape = some_shape(rng, (1, 2, 3, 9))
        axis = int(rng.integers(len(shape)))
        parts = [draw(rng, (*shape[:axis], size, *shape[axis + 1 :]), dtype) for size in (1, 20, 3)]
        check(device, "concat", parts, constants=[2], axis=axis)
        pads = tuple(map(tuple, rng.choice([0, 0, 1, 4], (len(shape), 2)).tolist()))
        check(device, "pad", [draw(rng, shape, dtype)], pads=pads, mode=mode, value=3)


def test_gather_rows_of_every_length(device, rng):
    for length in range(1, 140):
        check(device, "gather", [draw(rng, (2, 5, length), "uint8"), np.int32([[4, -5], [0, 2]])], axis=1)
    check(device, "gather", [draw(rng, (4, 3), "float32"), np.array(-1, np.int64)], axis=1)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float32"])
@pytest.mark.parametrize("op", ["set", "add", "mul", "max", "min"])
def test_scatter_with_repeated_rows(device, rng, op, dtype):
    for row in [(), (3,), (2, 101)]:
        arrays = [draw(rng, (4, *row), dtype), np.int64([1, -1, 1, 3, 0]), draw(rng, (5, *row), dtype)]
        check(device, "scatter", arrays, op=op)


@pytest.mark.parametrize("index", [4, -5, 1 << 32, -(1 << 63)])
def test_an_index_out_of_range_is_an_input_error(device, index):
    x, indices = np.zeros((4, 2), np.float32), np.int64([0, index])
    for kind, arrays, attrs in [("gather", [x, indices], {"axis": 0}), ("scatter", [x, indices, x[:2]], {"op": "set"})]:
        with pytest.raises(InputError, match=f"{index} is out of range for an axis of size 4"):
            run_node(device, make_node(kind, arrays, attrs), arrays)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(device, rng, mode):
    for _ in range(40):
        x = draw(rng, some_shape(rng, (1, 3, 5, 16, 21)), rng.choice(WIDTHS) if mode == "nearest" else "float32")
        attrs = {
            "shape": tuple(int(rng.choice([size, size, 1, 2, 11])) for size in x.shape),
            "coordinates": rng.choice(["half_pixel", "align_corners", "asymmetric"]),
            "antialias": rng.random() < 0.3,
            "scales": (None,) * x.ndim,
            "roi": ((0, 1),) * x.ndim,
        }
        check(device, "resize", [x], 1e-5, mode=mode, rounding="floor", cubic_a=-0.75, exclude_outside=False, **attrs)


def test_nearest_resizes_are_written_straight_into_a_concat(device):
    net = Net()
    attrs = {"mode": "nearest", "coordinates": "asymmetric", "rounding": "floor", "scales": (None,) * 4}

    def resized(height, width, channels):
        x = net.tensor((2, height, width, channels))
        return net.add("resize", x, shape=(2, 6, 10, channels), roi=((0, 1),) * 4, **attrs)

    only_wider, layer = resized(6, 5, 8), net.conv(net.tensor((2, 6, 10, 3)), 16)
    parts = [resized(3, 5, 9), net.tensor((2, 6, 10, 3)), only_wider, layer, resized(2, 13, 40)]
    assert net.check(device, net.add("concat", *parts, axis=3)).count("pick") == 2

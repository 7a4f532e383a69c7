import numpy as np
import pytest

from ferrule.kinds.scalar import ACTIVATIONS, SCALAR_OPS
from tests.cpu.general.nodes import FLOATS, INTEGERS, check, draw

OPS = {name: op for name, op in SCALAR_OPS.items() if name not in ACTIVATIONS and "cast" not in name}
SMALL = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        return np.array([0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 0.3, 7, np.inf, -np.inf, np.nan], dtype)
    info = np.iinfo(dtype)
    values = [info.min, info.max, 0, 1, 2, 3, info.bits - 1, info.bits, 100, -1, -2, -7]
    return np.array([value for value in values if value >= info.min], dtype)


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_every_op_on_every_pair_of_edge_values(device, dtype):
    values, letter = edges(dtype), np.dtype(dtype).kind.replace("u", "i")
    operands = [np.arange(len(values))[None] % 2 == 0, values[None], values[:, None]]
    for name, op in OPS.items():
        if op.takes == "*" or letter in op.takes:
            check(device, "map", operands[-op.arity :], 1e-6 if dtype == "float32" else 1e-14, op=name)


def test_broadcasts(device, rng):
    for _ in range(40):
        shape = rng.choice([1, 2, 3, 5, 17], rng.integers(0, 5))
        shapes = [tuple(np.where(rng.random(len(shape)) < 0.4, 1, shape).tolist()) for _ in range(3)]
        dtypes = ["bool", *[rng.choice(INTEGERS)] * 2]
        check(device, "map", [draw(rng, shape, dtype) for shape, dtype in zip(shapes, dtypes)], op="where")
    check(device, "map", [draw(rng, (3, 1, 2500), "int64"), draw(rng, (1, 2, 2500), "int64")], op="sub")
    check(device, "map", [draw(rng, (1,), "int64"), draw(rng, (5000,), "int64")], op="sub")


def test_a_constant_square(device, rng):
    check(device, "map", [draw(rng, (37,), "float32"), np.float32([2])], 1e-6, constants=[1], op="pow")


def test_casts_between_numpy_dtypes(device, rng):
    names = ["bool", "float16", *INTEGERS, *FLOATS]
    for source in names:
        for target in names:
            x = draw(rng, (67,), source)
            if x.dtype.kind == "f":
                x = np.abs(x * 20) if target.startswith("u") else x * 20
            check(device, "map", [x], op="cast", dtype=np.dtype(target))


def around_every_half(dtype):
    """Each value of a 16-bit float, each midpoint, and their neighbours."""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(dtype)
    with np.errstate(all="ignore"):
        points = np.concatenate([halves, (halves[1:] + halves[:-1]) / 2, np.array([65520, 1e9, 1e-30], dtype)])
        return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


def test_float16_rounds_as_numpy_does(device):
    check(device, "map", [np.arange(1 << 16, dtype=np.uint16).view(np.float16)], op="cast", dtype=np.dtype("float32"))
    for source in FLOATS:
        check(device, "map", [around_every_half(source)], op="cast", dtype=np.dtype("float16"))


def test_the_dtypes_of_ml_dtypes(device):
    import ml_dtypes  # .ci/arm leaves this test out, since 32-bit Arm has no build of it

    values = around_every_half("float32")[::3]
    for dtype in (np.dtype(getattr(ml_dtypes, name)) for name in ["bfloat16", *SMALL]):
        check(device, "map", [values], op="cast", dtype=dtype)
        with np.errstate(all="ignore"):
            check(device, "map", [values.astype(dtype)], op="cast", dtype=np.dtype("float32"))
            check(device, "map", [values[::50].astype(dtype)], op="cast", dtype=np.dtype("float16"))
    nibbles = np.arange(-8, 8)
    for source in ("int8", "int64", "float32", "float16"):
        check(device, "map", [nibbles.astype(source)], op="cast", dtype=np.dtype(ml_dtypes.int4))
        check(device, "map", [nibbles.astype(ml_dtypes.int4)], op="cast", dtype=np.dtype(source))


def test_bitcast(device, rng):
    check(device, "map", [draw(rng, (9,), "float32")], op="bitcast", dtype=np.dtype("int32"))

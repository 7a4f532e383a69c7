"""Outputs as pictures."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ferrule import InputError, Quantization
from ferrule.cli.drawing import save_picture

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
PLANES = PIXELS.transpose(2, 0, 1)[None]
CLASSES = PIXELS[..., 0] % 5


def drawn(array, steps=None, span=None, bgr=False):
    save_picture({"y": array, "scores": np.ones((1, 9))}, {"y": steps}, Path("y.png"), span, bgr)
    return np.asarray(Image.open("y.png"))


@pytest.mark.parametrize(
    ("array", "how", "expected"),
    [
        (PIXELS, {}, PIXELS),
        (PLANES / 255, {}, PIXELS),
        (PLANES / 127.5 - 1, {}, PIXELS),
        (np.float32(PIXELS[None]), {"bgr": True}, PIXELS[..., ::-1]),
        (PLANES / 25.5, {"span": (0, 10)}, PIXELS),
        ((PLANES - 128.0).astype(np.int8), {"steps": Quantization(1 / 255, -128)}, PIXELS),
        (PLANES[:, :1] / 255, {}, PIXELS[..., 0]),
        (CLASSES > 2, {}, (CLASSES > 2) * 255),
        (np.uint8(CLASSES > 2), {}, (CLASSES > 2) * 255),
        (np.float32([[5, 7], [15, np.nan]]), {}, [[0, 51], [255, 0]]),
        (np.int64(CLASSES[None]), {}, CLASSES),
        (np.eye(5)[CLASSES][None], {}, CLASSES),
        (np.eye(5)[CLASSES].transpose(2, 0, 1)[None], {}, CLASSES),
    ],
)
def test_what_is_drawn(array, how, expected):
    np.testing.assert_array_equal(drawn(array, **how), expected)


@pytest.mark.parametrize("shape", [(1, 1000), (1, 1000, 1, 1), (2, 3, 6, 8), ()])
def test_what_is_no_picture(shape):
    with pytest.raises(InputError, match="npz"):
        drawn(np.zeros(shape))
    assert not os.listdir()


def test_the_command(command, write_model):
    model = write_model("(float[1,3,h,w] x) => (float[1,3,h,w] y, float[1,3,h,w] z) { y = Relu(x)\n z = Neg(x) }")
    Image.fromarray(PIXELS).save("in.png")
    running = "run", model, "-i", "in.png", "--scale", "1/255"
    assert "--tensor" in command(*running, "-o", "out.png", status=2)
    assert "white at 1" in command(*running, "--tensor", "y", "-o", "out.png")
    np.testing.assert_array_equal(Image.open("out.png"), PIXELS)
    command(*running, "--tensor", "z", "--range", "0,-1", "-o", "out.bmp")
    np.testing.assert_array_equal(Image.open("out.bmp"), PIXELS)
    assert "would replace" in command(*running, "-o", "in.png", status=2)
    assert "no picture" in command(*running, "--range", "0,1", status=2)
    assert "different numbers" in command(*running, "--range", "1", "-o", "out.png", status=2)

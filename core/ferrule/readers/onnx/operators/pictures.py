"""ImageDecoder, by Pillow."""

from __future__ import annotations

import io

import numpy as np

from ferrule import ops
from ferrule.errors import InputError
from ferrule.graph.limits import check_tensor_bytes
from ferrule.interruptions import is_interruption
from ferrule.ops import Tensor
from ferrule.readers.onnx.table import operator

_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_CHANNELS = {"RGB": 3, "BGR": 3, "Grayscale": 1}
_UINT8 = np.dtype(np.uint8)


def _decoded(stream: bytes, channels: int, most_bytes: int) -> np.ndarray:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(stream), formats=_FORMATS) as opened:
            check_tensor_bytes(_UINT8, (opened.height, opened.width, channels), most_bytes)
            picture: Image.Image = opened
            if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
                picture = Image.fromarray((np.asarray(picture).clip(0, 2**16 - 1) >> 8).astype(_UINT8))
            return np.atleast_3d(np.array(picture.convert("L" if channels == 1 else "RGB")))
    except Image.DecompressionBombError as error:
        raise InputError(f"{error} Scale the picture down first") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:  # how Pillow's decoders report damage
        if is_interruption(error):
            raise
        return np.empty((0, 0, channels), _UINT8)


@operator("ImageDecoder", needs="pillow")
def image_decoder(stream: Tensor, *, pixel_format: str = "RGB") -> Tensor:
    """What cannot be decoded gives an empty picture, as the specification asks."""
    ops.check(pixel_format in _CHANNELS, "its pixel_format is {!r}, not one of {}", pixel_format, list(_CHANNELS))
    ops.check(stream.dtype == _UINT8, "it takes bytes, not {}", stream.dtype)
    most_bytes = ops.limits().tensor_bytes

    def decode(array: np.ndarray) -> list[np.ndarray]:
        pixels = _decoded(array.tobytes(), _CHANNELS[pixel_format], most_bytes)
        return [np.ascontiguousarray(pixels[..., ::-1]) if pixel_format == "BGR" else pixels]

    return ops.host(decode, [stream])[0]

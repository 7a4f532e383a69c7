"""An OpenGL ES texture as an input or an output, and the copy through the host that works on any driver."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from ferrule.plugin import DeviceError, InputError, TensorInfo
from ferrule_opencl.interop import gles
from ferrule_opencl.interop.gles import ffi, gl
from ferrule_opencl.interop.pixels import PixelLayout, checked_layout

_PIXEL_TYPES = {gles.RGBA: np.uint8, gles.RGBA8: np.uint8, gles.RGBA16F: np.float32, gles.RGBA32F: np.float32}


class Texture:
    """The 2-D RGBA texture with this name, in the OpenGL ES 3.1 context that is current on the calling thread.

    After a run, `shared` says whether OpenCL used the texture itself. If not, it was copied, and `reason` says why.
    """

    def __init__(self, name: int) -> None:
        self.name = int(name)
        self.shared: bool | None = None
        self.reason: str | None = None
        self._why_unwritable: str | None = None


@contextmanager
def _bound(texture: Texture) -> Iterator[ExitStack]:
    """Whatever state of the caller's changes inside is put back."""
    if not gles.egl().eglGetCurrentContext():
        raise InputError("A texture was given, but no EGL context is current on this thread")
    if not gl().glIsTexture(texture.name):
        raise InputError(f"{texture.name} is not a texture of the current context, or it has been deleted")
    if pending := gl().glGetError():
        raise InputError(
            f"An earlier OpenGL call left the error {pending:#x}, so the texture may not be what you meant"
        )
    with ExitStack() as restore:
        restore.callback(gl().glBindTexture, gles.TEXTURE_2D, gles.integer(gles.TEXTURE_BINDING_2D))
        gl().glBindTexture(gles.TEXTURE_2D, texture.name)
        if gl().glGetError():
            raise InputError(f"Texture {texture.name} is not a GL_TEXTURE_2D")
        yield restore
    if error := gl().glGetError():
        raise DeviceError(f"OpenGL gave the error {error:#x} for texture {texture.name}")


def _measure(texture: Texture) -> tuple[int, int, np.dtype]:
    """The height, width and pixel type of the texture that is bound."""
    found = ffi.new("int[3]")
    for position, name in enumerate((gles.TEXTURE_HEIGHT, gles.TEXTURE_WIDTH, gles.TEXTURE_INTERNAL_FORMAT)):
        gl().glGetTexLevelParameteriv(gles.TEXTURE_2D, 0, name, found + position)
    if found[2] not in _PIXEL_TYPES:
        raise InputError(f"Texture {texture.name} has the format {found[2]:#x}. Use RGBA8, RGBA16F or RGBA32F")
    return found[0], found[1], np.dtype(_PIXEL_TYPES[found[2]])


def describe(texture: Texture, info: TensorInfo) -> tuple[np.dtype, tuple[int, ...]]:
    with _bound(texture):
        height, width, pixel_type = _measure(texture)
    if info.dtype == np.uint8 and pixel_type != np.uint8:
        raise InputError(f"{info.name!r} is uint8, so its texture must be RGBA8")
    return info.dtype, checked_layout(info, height, width, 4).shape


@contextmanager
def _transfer(texture: Texture, tensor: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, ExitStack]]:
    """Room for the texture's pixels, and the tensor as [H, W, C]."""
    with _bound(texture) as restore:
        for name, dense in gles.DENSE_ROWS.items():
            restore.callback(gl().glPixelStorei, name, gles.integer(name))
            gl().glPixelStorei(name, dense)
        for name, target in gles.PIXEL_BUFFERS.items():
            restore.callback(gl().glBindBuffer, target, gles.integer(name))
            gl().glBindBuffer(target, 0)
        height, width, pixel_type = _measure(texture)
        layout = PixelLayout.of(tensor.shape, height, width)
        assert layout is not None
        yield np.zeros((height, width, 4), pixel_type), layout.as_pixels(tensor), restore


def _rectangle(pixels: np.ndarray) -> tuple[object, ...]:
    pixel_type = gles.UNSIGNED_BYTE if pixels.dtype == np.uint8 else gles.FLOAT
    return 0, 0, pixels.shape[1], pixels.shape[0], gles.RGBA, pixel_type, ffi.from_buffer(pixels)


def read(texture: Texture, tensor: np.ndarray) -> None:
    with _transfer(texture, tensor) as (pixels, picture, restore):
        framebuffer = ffi.new("unsigned *")
        gl().glGenFramebuffers(1, framebuffer)
        restore.callback(gl().glDeleteFramebuffers, 1, framebuffer)
        restore.callback(gl().glBindFramebuffer, gles.READ_FRAMEBUFFER, gles.integer(gles.READ_FRAMEBUFFER_BINDING))
        gl().glBindFramebuffer(gles.READ_FRAMEBUFFER, framebuffer[0])
        gl().glFramebufferTexture2D(gles.READ_FRAMEBUFFER, gles.COLOR_ATTACHMENT0, gles.TEXTURE_2D, texture.name, 0)
        gl().glReadPixels(*_rectangle(pixels))
        used = pixels[..., : picture.shape[2]]
        picture[...] = used if pixels.dtype == tensor.dtype else used / np.float32(255)


def write(tensor: np.ndarray, texture: Texture) -> None:
    with _transfer(texture, tensor) as (pixels, picture, _):
        pixels[..., 3] = 255 if pixels.dtype == np.uint8 else 1
        same_type = pixels.dtype == tensor.dtype
        pixels[..., : picture.shape[2]] = picture if same_type else np.rint(np.nan_to_num(picture).clip(0, 1) * 255)
        gl().glTexSubImage2D(gles.TEXTURE_2D, 0, *_rectangle(pixels))

"""Textures that OpenCL uses in place, through cl_khr_gl_sharing or cl_khr_egl_image."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyopencl

from ferrule.plugin import DeviceError
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.binding import NULL, Handle, as_function, as_integer
from ferrule_opencl.driver.queues import CommandQueue
from ferrule_opencl.interop import gles
from ferrule_opencl.interop.borrowed import Borrowed, DispatchedLibrary, handle_of
from ferrule_opencl.interop.texture import Texture

_GL_CONTEXT, _EGL_DISPLAY = 0x2008, 0x2009
_CONTEXT_PROPERTIES = 0x1082
_EGL_GL_TEXTURE_2D, _EGL_IMAGE_PRESERVED, _EGL_NONE = 0x30B1, 0x30D2, 0x3038


def gl_context(device: Any) -> Any:
    """A pyopencl context on `device` that shares textures with the current EGL context.

    pyopencl's wheels are built without OpenGL, so they cannot make one.
    """
    egl = gles.egl()
    if not egl.eglGetCurrentContext():
        raise DeviceError("No EGL context is current on this thread. Make yours current first")
    if "cl_khr_gl_sharing" not in device.extensions.split():
        raise DeviceError(f"{device.name} lacks cl_khr_gl_sharing. Use an ordinary context")
    current, display = (as_integer(h) for h in (egl.eglGetCurrentContext(), egl.eglGetCurrentDisplay()))
    properties = [cl.CONTEXT_PLATFORM, device.platform.int_ptr, _GL_CONTEXT, current, _EGL_DISPLAY, display, 0]
    library = DispatchedLibrary(handle_of(device))
    handle = library.create("clCreateContext", properties, 1, [handle_of(device)], NULL, NULL)
    return pyopencl.Context.from_int_ptr(as_integer(handle), retain=False)


def _egl_function(name: bytes, signature: str) -> Any:
    address = gles.egl().eglGetProcAddress(name)
    if not address:
        raise DeviceError(f"EGL lacks {name.decode()}")
    return as_function(address, signature)


class GLSharing:
    """A texture is wrapped for each use, since the caller may delete or redefine it between runs."""

    def __init__(self, queue: CommandQueue, borrowed: Borrowed) -> None:
        self._queue, self._context, self._library = queue, queue.context, queue.context.library
        self._extensions = borrowed.device.extensions.split()
        self._has_acquired = False

    def offer(self, texture: Texture) -> bool:
        """Whether the driver shares this texture, if only for reading. The texture keeps the answer and the reason."""
        texture._why_unwritable = self._why_not(texture, cl.MEM_READ_WRITE)
        # cl_khr_egl_image promises no more than reading.
        texture.reason = texture._why_unwritable and self._why_not(texture, cl.MEM_READ_ONLY)
        texture.shared = texture.reason is None
        return texture.shared

    def _why_not(self, texture: Texture, flags: int) -> str | None:
        try:
            with ExitStack() as release:
                image, kind = self._wrap(texture, flags, release)
                if not self._has_acquired:
                    self._acquire(image, kind, release)
            self._has_acquired = True
        except DeviceError as error:
            return str(error)
        return None

    @contextmanager
    def acquired(self, texture: Texture, for_reading: bool) -> Iterator[Any]:
        """The texture as a pyopencl image."""
        with ExitStack() as release:
            image, kind = self._wrap(texture, cl.MEM_READ_ONLY if for_reading else cl.MEM_WRITE_ONLY, release)
            self._acquire(image, kind, release)
            yield pyopencl.Image.from_int_ptr(as_integer(image))

    def _acquire(self, image: Handle, kind: str, release: ExitStack) -> None:
        """Neither extension orders the two APIs, so each finishes before the other."""
        gles.gl().glFinish()
        objects = (self._queue.handle, 1, [image], 0, NULL, NULL)
        self._library.call(f"clEnqueueAcquire{kind}", *objects)
        release.callback(self._queue.finish)
        release.callback(self._library.call, f"clEnqueueRelease{kind}", *objects)

    def _wrap(self, texture: Texture, flags: int, release: ExitStack) -> tuple[Handle, str]:
        context, library = self._context.handle, self._library
        # PoCL crashes when it is asked for the properties of a context that has none, so ask only where it matters.
        offered = "cl_khr_gl_sharing" in self._extensions
        if (
            offered
            and _GL_CONTEXT in library.numbers("intptr_t", "clGetContextInfo", context, _CONTEXT_PROPERTIES)[::2]
        ):
            image = library.create("clCreateFromGLTexture", context, flags, gles.TEXTURE_2D, 0, texture.name)
            kind = "GLObjects"
        elif "cl_khr_egl_image" in self._extensions:
            display = gles.egl().eglGetCurrentDisplay()
            egl_image = self._egl_image(display, texture, release)
            image = library.create("clCreateFromEGLImageKHR", context, display, egl_image, flags, NULL)
            kind = "EGLObjectsKHR"
        elif offered:
            raise DeviceError("the OpenCL context was not made for sharing. Make it with ferrule_opencl.gl_context()")
        else:
            raise DeviceError("the device has neither cl_khr_gl_sharing nor cl_khr_egl_image")
        release.callback(library.call, "clReleaseMemObject", image)
        return image, kind

    def _egl_image(self, display: Handle, texture: Texture, release: ExitStack) -> Handle:
        create = _egl_function(b"eglCreateImageKHR", "ptr(ptr, ptr, u32, uintptr_t, int *)")
        attributes = [_EGL_IMAGE_PRESERVED, 1, _EGL_NONE]
        image = create(display, gles.egl().eglGetCurrentContext(), _EGL_GL_TEXTURE_2D, texture.name, attributes)
        if not image:
            raise DeviceError(
                "EGL made no image of the texture. It needs all of its levels, or a filter without mipmaps"
            )
        release.callback(_egl_function(b"eglDestroyImageKHR", "u32(ptr, ptr)"), display, image)
        return image

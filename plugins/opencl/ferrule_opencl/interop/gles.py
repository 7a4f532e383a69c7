"""The few calls of EGL and OpenGL ES that textures need."""

from __future__ import annotations

import functools
from typing import Any

import cffi

from ferrule.plugin import DeviceError, is_android

ffi = cffi.FFI()
ffi.cdef("""
void *eglGetCurrentContext(void);
void *eglGetCurrentDisplay(void);
void *eglGetProcAddress(char *);
unsigned glGetError(void);
unsigned char glIsTexture(unsigned);
void glFinish(void);
void glGetIntegerv(unsigned, int *);
void glPixelStorei(unsigned, int);
void glBindTexture(unsigned, unsigned);
void glBindBuffer(unsigned, unsigned);
void glGetTexLevelParameteriv(unsigned, int, unsigned, int *);
void glTexSubImage2D(unsigned, int, int, int, int, int, unsigned, unsigned, void *);
void glGenFramebuffers(int, unsigned *);
void glDeleteFramebuffers(int, unsigned *);
void glBindFramebuffer(unsigned, unsigned);
void glFramebufferTexture2D(unsigned, unsigned, unsigned, unsigned, int);
void glReadPixels(int, int, int, int, unsigned, unsigned, void *);
""")

TEXTURE_2D, TEXTURE_BINDING_2D = 0x0DE1, 0x8069
TEXTURE_WIDTH, TEXTURE_HEIGHT, TEXTURE_INTERNAL_FORMAT = 0x1000, 0x1001, 0x1003
RGBA, RGBA8, RGBA16F, RGBA32F = 0x1908, 0x8058, 0x881A, 0x8814
UNSIGNED_BYTE, FLOAT = 0x1401, 0x1406
READ_FRAMEBUFFER, READ_FRAMEBUFFER_BINDING, COLOR_ATTACHMENT0 = 0x8CA8, 0x8CAA, 0x8CE0
#: Each binding point of a pixel buffer, by the name under which it is read back.
PIXEL_BUFFERS = {0x88ED: 0x88EB, 0x88EF: 0x88EC}
#: Row lengths, skips and alignments for packing and unpacking, with the values for dense RGBA rows.
DENSE_ROWS = {0x0D02: 0, 0x0D03: 0, 0x0D04: 0, 0x0D05: 4, 0x0CF2: 0, 0x0CF3: 0, 0x0CF4: 0, 0x0CF5: 4}


def _open(name: str) -> Any:
    try:
        return ffi.dlopen(name)
    except OSError as error:
        raise DeviceError(f"Textures need {name} (Debian: libegl1 and libgles2): {error}") from None


@functools.cache
def egl() -> Any:
    return _open("libEGL.so" if is_android() else "libEGL.so.1")


@functools.cache
def gl() -> Any:
    return _open("libGLESv3.so" if is_android() else "libGLESv2.so.2")


def integer(name: int) -> int:
    found = ffi.new("int *")
    gl().glGetIntegerv(name, found)
    return found[0]

"""Textures in a real OpenGL ES context with no window, made here through ctypes."""

import ctypes
from ctypes import byref, c_int, c_uint, c_void_p

import numpy as np
import pyopencl as cl
import pytest

import ferrule
import ferrule_opencl
from ferrule_opencl.driver.binding import ffi
from ferrule_opencl.interop import gl_sharing
from tests.opencl.interop.models import assert_close, inverter, load
from tests.support import require

TEXTURE_2D, RGBA, FRAMEBUFFER = 0x0DE1, 0x1908, 0x8D40
FORMATS = {np.uint8: (0x8058, 0x1401), np.float32: (0x8814, 0x1406)}
PIXELS = np.random.default_rng(0).integers(256, size=(5, 7, 4), dtype=np.uint8)
INVERTED = np.dstack([255 - PIXELS[..., :3], np.full((5, 7), 255, np.uint8)])


def open_display(egl, on_gpu):
    egl.eglGetPlatformDisplay.restype = egl.eglGetProcAddress.restype = c_void_p
    if not on_gpu:
        return c_void_p(egl.eglGetPlatformDisplay(0x31DD, None, None))  # Mesa's surfaceless platform
    query = ctypes.CFUNCTYPE(c_uint, c_int, c_void_p, c_void_p)(egl.eglGetProcAddress(b"eglQueryDevicesEXT"))
    first = c_void_p()
    query(1, byref(first), byref(c_int()))
    return c_void_p(egl.eglGetPlatformDisplay(0x313F, first, None))


@pytest.fixture(scope="module")
def gl(device):
    try:
        egl, gles = ctypes.CDLL("libEGL.so.1"), ctypes.CDLL("libGLESv2.so.2")
    except OSError as error:
        require(False, f"no OpenGL ES (Debian: libegl1 libgles2 libgl1-mesa-dri): {error}")
    display = open_display(egl, device.type & cl.device_type.GPU)
    require(egl.eglInitialize(display, None, None), "EGL has no display (Debian: libgl1-mesa-dri)")
    egl.eglCreateContext.restype = c_void_p
    context = c_void_p(egl.eglCreateContext(display, None, None, (c_int * 5)(0x3098, 3, 0x30FB, 1, 0x3038)))
    assert egl.eglMakeCurrent(display, None, None, context)
    yield gles
    egl.eglMakeCurrent(display, None, None, None)
    egl.eglDestroyContext(display, context)


def new_texture(gl, pixels):
    name, (internal, element) = c_uint(), FORMATS[pixels.dtype.type]
    gl.glGenTextures(1, byref(name))
    gl.glBindTexture(TEXTURE_2D, name)
    gl.glTexParameteri(TEXTURE_2D, 0x2801, 0x2600)
    gl.glTexParameteri(TEXTURE_2D, 0x2800, 0x2600)
    gl.glTexImage2D(TEXTURE_2D, 0, internal, 7, 5, 0, RGBA, element, c_void_p(pixels.ctypes.data))
    return ferrule_opencl.Texture(name.value)


def pixels_of(gl, name, dtype=np.uint8):
    framebuffer, pixels = c_uint(), np.empty((5, 7, 4), dtype)
    gl.glGenFramebuffers(1, byref(framebuffer))
    gl.glBindFramebuffer(FRAMEBUFFER, framebuffer)
    gl.glFramebufferTexture2D(FRAMEBUFFER, 0x8CE0, TEXTURE_2D, name, 0)
    gl.glReadPixels(0, 0, 7, 5, RGBA, FORMATS[dtype][1], c_void_p(pixels.ctypes.data))
    return pixels


@pytest.mark.parametrize(("shape", "dtype"), [([1, 5, 7, 3], np.uint8), ([1, 3, "height", "width"], np.float32)])
def test_textures_are_copied_where_they_cannot_be_shared(gl, queue, shape, dtype):
    for session in (ferrule.load(inverter(shape, dtype), backend="opencl"), load(inverter(shape, dtype), queue)):
        source, target = new_texture(gl, PIXELS), new_texture(gl, np.zeros_like(PIXELS))
        assert session.run(source, out={"Sub0": target})["Sub0"] is target
        np.testing.assert_array_equal(pixels_of(gl, target.name), INVERTED)
        assert (source.shared, target.shared) == (False, False)
        assert source.reason


def test_float_textures_and_the_callers_state(gl, queue):
    pixels = PIXELS.astype(np.float32)
    source, target = new_texture(gl, pixels), new_texture(gl, np.zeros_like(pixels))
    bystander, state = new_texture(gl, PIXELS), (c_int * 2)()
    gl.glPixelStorei(0x0CF2, 99)
    load(inverter([1, 5, 7, 4]), queue).run(source, out={"Sub0": target})
    gl.glGetIntegerv(0x8069, state)
    gl.glGetIntegerv(0x0CF2, byref(state, 4))
    gl.glPixelStorei(0x0CF2, 0)
    assert list(state) == [bystander.name, 99]
    assert_close(pixels_of(gl, target.name, np.float32), 1 - pixels)


def test_wrong_textures(gl, queue):
    session = load(inverter([1, 6, 7, 3]), queue)
    with pytest.raises(ferrule.InputError, match="not a texture"):
        session.run(ferrule_opencl.Texture(9999))
    with pytest.raises(ferrule.InputError, match="7 wide and 5 high"):
        session.run(new_texture(gl, PIXELS))


def test_textures_are_shared_where_the_driver_can(gl, device):
    if "cl_khr_gl_sharing" not in device.extensions:
        with pytest.raises(ferrule.DeviceError, match="lacks cl_khr_gl_sharing"):
            ferrule_opencl.gl_context(device)
        return
    session = load(inverter([1, 3, 5, 7]), cl.CommandQueue(ferrule_opencl.gl_context(device)))
    source, target = new_texture(gl, PIXELS), new_texture(gl, np.zeros_like(PIXELS))
    session.run(source, out={"Sub0": target})
    np.testing.assert_array_equal(pixels_of(gl, target.name), INVERTED)
    assert (source.shared, target.shared, source.reason) == (True, True, None)


@pytest.mark.parametrize(
    ("refuses", "shared"), [(None, (True, True)), ("writing", (True, False)), ("acquiring", (False, False))]
)
def test_egl_images_on_a_stand_in(gl, queue, monkeypatch, refuses, shared):
    """The EGL images are real. The stand-in for OpenCL's side copies pixels when one is acquired and released."""
    session = load(inverter([1, 5, 7, 3]), queue)
    opened = session._devices.opened["opencl"]
    form, images, names = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNORM_INT8), [], []
    whole, egl_image = {"origin": (0, 0), "region": (7, 5)}, gl_sharing.GLSharing._egl_image

    def create(context, display, egl_image, flags, properties, status):
        if refuses == "writing" and flags != cl.mem_flags.READ_ONLY:
            status[0] = cl.status_code.INVALID_OPERATION
            return ffi.NULL
        images.append(cl.create_image(queue.context, flags, form, (7, 5)))
        opened.context.library.call("clRetainMemObject", handle := ffi.cast("ptr", images[-1].int_ptr))
        return handle

    def acquire(*_):
        cl.enqueue_copy(queue, images[-1], pixels_of(gl, names[-1]), **whole)
        return cl.status_code.INVALID_OPERATION if refuses == "acquiring" else 0

    def release(*_):
        cl.enqueue_copy(queue, pixels := np.empty_like(PIXELS), images[-1], **whole)
        gl.glBindTexture(TEXTURE_2D, names[-1])
        gl.glTexSubImage2D(TEXTURE_2D, 0, 0, 0, 7, 5, RGBA, 0x1401, c_void_p(pixels.ctypes.data))

    def remember(self, display, texture, release):
        names.append(texture.name)
        return egl_image(self, display, texture, release)

    monkeypatch.setattr(gl_sharing.GLSharing, "_egl_image", remember)
    opened._objects.exchange._sharing._extensions = ["cl_khr_egl_image"]
    opened.context.library._functions.update(
        clCreateFromEGLImageKHR=create, clEnqueueAcquireEGLObjectsKHR=acquire, clEnqueueReleaseEGLObjectsKHR=release
    )
    source, target = new_texture(gl, PIXELS), new_texture(gl, np.zeros_like(PIXELS))
    session.run(source, out={"Sub0": target})
    assert (source.shared, target.shared) == shared
    assert all(texture.shared or "CL_INVALID_OPERATION" in texture.reason for texture in (source, target))
    np.testing.assert_array_equal(pixels_of(gl, target.name), INVERTED)

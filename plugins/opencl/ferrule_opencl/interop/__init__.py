"""The caller's own context, queue, arrays and textures. See docs/gpu-interop.md.

Only a session that is given a context or a queue imports pyopencl.
"""

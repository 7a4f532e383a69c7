"""Probes for the finder's tests, in a module that a child imports quickly."""

import os

import cffi

from ferrule.plugin import open_library


def ask(path, stage):
    ffi = cffi.FFI()
    ffi.cdef("int answer(void);")
    library = open_library(ffi, path, ["answer"])
    stage("asking")
    return {"answer": library.answer(), "pid": os.getpid()}

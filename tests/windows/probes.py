"""What the tests' child processes run."""

import subprocess
import sys

import cffi

from ferrule.plugin import open_library


def call(function, path, stage):
    ffi = cffi.FFI()
    ffi.cdef(f"int {function}(void);")
    library = open_library(ffi, path, [function])
    stage("answering")
    return {"answer": getattr(library, function)()}


def start_another(receive, send):
    """It keeps a file open for as long as it lives."""
    program = "import sys, time; file = open(sys.argv[1]); print(flush=True); time.sleep(600)"
    process = subprocess.Popen(
        [sys.executable, "-c", program, receive()], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )
    process.stdout.readline()
    send("open")
    receive()

"""What a child of `build_pool.py` does. Nothing here may import numpy, which takes longer than most builds.

Any failure just ends the child: the parent then builds that source itself, and reports what is wrong.
"""

from __future__ import annotations

import base64
from collections.abc import Callable
from typing import Any

from ferrule_opencl.driver import programs
from ferrule_opencl.driver.binding import NULL, Library


def serve(receive: Callable[[], Any], send: Callable[[Any], None]) -> None:
    path, platform_index, device_index = receive()
    library = Library(path)
    device = library.devices(library.platforms()[platform_index])[device_index]
    context = library.create("clCreateContext", NULL, 1, [device], NULL, NULL)
    send("ready")
    while True:
        text, options = receive()
        program = programs.from_text(library, context, text)
        programs.build(library, program, device, options)
        if programs.needs_second_build(text):
            first = program
            program = programs.from_binary(
                library, context, device, programs.uncovered(programs.binary_of(library, first))
            )
            programs.build(library, program, device, options)
            library.call("clReleaseProgram", first)
        send(base64.b64encode(programs.binary_of(library, program)).decode())
        library.call("clReleaseProgram", program)

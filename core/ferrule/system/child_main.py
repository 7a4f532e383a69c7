"""The program that a `Child` runs. It finds Ferrule only once it has been told where, so it imports none of it.

Messages are lines of JSON. Those to the parent are marked, since Python may print before this file runs.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from typing import Any

MARK = b"ferrule-child:"


def main() -> None:
    # Drivers print, so messages keep this descriptor to themselves.
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # A crash here is expected, and must leave neither a dialog nor a core file.
    if sys.platform == "win32":
        import msvcrt

        msvcrt.SetErrorMode(msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def receive() -> Any:
        line = sys.stdin.buffer.readline()
        if not line:
            os._exit(0)
        return json.loads(line)

    def send(message: Any) -> None:
        channel.write(b"\n" + MARK + json.dumps(message).encode() + b"\n")
        channel.flush()

    start = receive()
    sys.path[:] = start["sys_path"]
    serve = getattr(importlib.import_module(start["module"]), start["function"])
    serve(receive, send)
    # Drivers' exit handlers can hang, and nothing here needs them.
    os._exit(0)


if __name__ == "__main__":
    main()

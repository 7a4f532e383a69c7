"""Runs under the emulator: `guest.py ENGINE PRECISION MODEL INPUTS.npz OUTPUTS.npz`. The second run is counted."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import numpy as np

from benchmarks import peers


def main(engine: str, precision: str, model: str, inputs_file: str, outputs_file: str) -> None:
    if engine == "ferrule":
        import ferrule

        run = ferrule.load(model, backend="cpu", fallback=False, threads=1, precision=precision).run
    else:
        run = peers.PEERS[engine](Path(model), 1)
    inputs = dict(np.load(inputs_file))
    run(inputs)
    os.getsid(0)  # count.c watches for this call
    outputs = run(inputs)
    os.getsid(0)
    np.savez(outputs_file, **outputs)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Restores saved programs in a new process, where an address that was saved by mistake means nothing."""

from __future__ import annotations

import io
import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ferrule.plugin.contract import Device
from ferrule.registry.discovery import open_backend
from ferrule.settings import load_settings

_ALIGNMENT = 64


class Job(NamedTuple):
    """A run to repeat. `saved` is from `stored`, and `sizes` are those to bind if it is a range."""

    saved: bytes
    sizes: tuple[int, ...] | None
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, np.ndarray) and not item.dtype.hasobject:
            return _as_if_mapped, (item.tobytes(), item.dtype, item.shape)
        return NotImplemented


def _as_if_mapped(content: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    block = np.empty(len(content) + _ALIGNMENT, np.uint8)
    aligned = block[-block.ctypes.data % _ALIGNMENT :][: len(content)]
    aligned[:] = np.frombuffer(content, np.uint8)
    array = aligned.view(dtype).reshape(shape)
    array.flags.writeable = False
    return array


def stored(saved: Any) -> bytes:
    content = io.BytesIO()
    _Pickler(content).dump(saved)
    return content.getvalue()


def run_elsewhere(backend: str, jobs: Sequence[Job], folder: Path) -> tuple[str | None, list[list[np.ndarray]]]:
    """The other process's `saved_format`, and the outputs of each job there."""
    file = folder / "jobs"
    file.write_bytes(pickle.dumps(jobs))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-m", __name__, backend, file], env=environment, capture_output=True, errors="replace"
    )
    assert done.returncode == 0, f"restoring in a new process ended with status {done.returncode}:\n{done.stderr}"
    return pickle.loads(file.read_bytes())


def _run(device: Device, job: Job) -> list[np.ndarray]:
    with ExitStack() as opened:
        program: Any = opened.enter_context(closing(device.restore(pickle.loads(job.saved))))
        if job.sizes is not None:
            program = program.bind(job.sizes)
            assert program is not None, f"a restored range refuses sizes that it took before: {job.sizes}"
            opened.callback(program.close)
        outputs = [np.zeros_like(array) for array in job.outputs]
        program.run(job.inputs, outputs)
        return outputs


def _main(backend: str, file: Path) -> None:
    with closing(open_backend(backend, load_settings())) as device:
        results = [_run(device, job) for job in pickle.loads(file.read_bytes())]
        file.write_bytes(pickle.dumps((device.saved_format, results)))


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]))

"""Ferrule and its peers, each set up in its fastest way for a model."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks import peers

FERRULE = "ferrule"
FERRULE_COLD = "ferrule, cold"
FERRULE_LOW_MEMORY = "ferrule, memory low"
BASELINE = "baseline"  # Ferrule from another checkout
HOME = {".onnx": "onnxruntime", ".tflite": "litert", ".mnn": "mnn"}
#: The formats that each peer runs. MNN runs the other two through its converter.
FORMATS = {
    "onnxruntime": {".onnx"},
    "openvino": {".onnx", ".tflite"},
    "mnn": {".onnx", ".tflite", ".mnn"},
    "litert": {".tflite"},
}


class Setup(NamedTuple):
    """One engine on one file. `shapes` is None when the input shapes will change. `cache` is Ferrule's folder."""

    engine: str
    file: Path
    threads: int
    shapes: dict[str, tuple[int, ...]] | None
    cache: Path
    checkout: Path | None = None
    precision: str = "fp32"

    def load(self) -> peers.Runner:
        if self.engine not in FORMATS:
            return self._ferrule()
        if self.engine == "openvino":
            return peers.openvino(self.file, self.threads, shapes=self.shapes, precision=self.precision)
        if self.engine == "mnn":
            return peers.mnn(self.file, self.threads, fixed_shapes=self.shapes is not None)
        return peers.PEERS[self.engine](self.file, self.threads)

    def _ferrule(self) -> peers.Runner:
        os.environ["FERRULE_CACHE_DIR"] = str(self.cache)
        if self.checkout:
            _import_from(self.checkout)
        import ferrule

        options = {"precision": self.precision, "memory": "low" if self.engine == FERRULE_LOW_MEMORY else "normal"}
        return ferrule.load(self.file, backend="cpu", fallback=False, threads=self.threads, **options).run


def _import_from(checkout: Path) -> None:
    sys.path[:0] = [str(checkout / "core"), *map(str, checkout.glob("plugins/*"))]
    for name in ("ferrule", "ferrule_cpu"):
        if not Path(__import__(name).__file__ or "").is_relative_to(checkout):
            raise ImportError(f"{checkout} is no checkout of Ferrule: it lacks {name}")

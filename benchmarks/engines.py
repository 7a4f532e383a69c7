"""Ferrule and its peers, each set up in its fastest way for a model."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from benchmarks import peers

FERRULE = "ferrule"
FERRULE_LOW_MEMORY = "ferrule, memory low"
HOME = {".onnx": "onnxruntime", ".tflite": "litert", ".mnn": "mnn"}
#: The formats that each peer runs. MNN runs the other two through its converter.
FORMATS = {
    "onnxruntime": {".onnx"},
    "openvino": {".onnx", ".tflite"},
    "mnn": {".onnx", ".tflite", ".mnn"},
    "litert": {".tflite"},
}


@dataclass(frozen=True)
class Setup:
    """One engine on one file. `shapes` is None when the input shapes will change."""

    engine: str
    file: Path
    threads: int
    shapes: dict[str, tuple[int, ...]] | None

    def load(self) -> peers.Runner:
        if self.engine in (FERRULE, FERRULE_LOW_MEMORY):
            import ferrule

            memory = "low" if self.engine == FERRULE_LOW_MEMORY else "normal"
            return ferrule.load(self.file, backend="cpu", fallback=False, threads=self.threads, memory=memory).run
        if self.engine == "openvino":
            return peers.openvino(self.file, self.threads, shapes=self.shapes)
        if self.engine == "mnn":
            return peers.mnn(self.file, self.threads, fixed_shapes=self.shapes is not None)
        return peers.PEERS[self.engine](self.file, self.threads)

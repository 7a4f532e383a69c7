"""PyTorch at its fastest: cuDNN's tuned algorithms, replayed as a CUDA graph, with pinned memory for the copies."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch

torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.matmul.allow_tf32 = False


class Replay:
    """Inputs and outputs are float32 and NCHW in both precisions, as Ferrule's are."""

    def __init__(
        self, module: Any, inputs: dict[str, np.ndarray], precision: str, channels_last: bool, compiled: bool = False
    ) -> None:
        dtype = torch.float16 if precision == "fp16" else torch.float32
        layout = torch.channels_last if channels_last else torch.contiguous_format
        self._module = copy.deepcopy(module).to("cuda", dtype).to(memory_format=layout)
        self._arrays = list(inputs.values())
        self._pinned = [torch.from_numpy(array).pin_memory() for array in self._arrays]
        self._staged = [tensor.numpy() for tensor in self._pinned]
        self._inputs = [tensor.cuda() for tensor in self._pinned]

        def in_floats(*given: Any) -> Any:
            converted = [x.to(dtype, memory_format=layout) if x.is_floating_point() else x for x in given]
            return self._module(*converted).float()

        forward = torch.compile(in_floats) if compiled else in_floats
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
            for _ in range(3):
                forward(*self._inputs)
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph), torch.no_grad():
            self._output = forward(*self._inputs)
        self._result = self._output.cpu().pin_memory()
        self._stream = torch.cuda.current_stream()

    def on_device(self) -> None:
        self._graph.replay()
        self._stream.synchronize()

    def from_host(self) -> np.ndarray:
        for array, staged, pinned, target in zip(self._arrays, self._staged, self._pinned, self._inputs):
            staged[...] = array
            target.copy_(pinned, non_blocking=True)
        self._graph.replay()
        self._result.copy_(self._output, non_blocking=True)
        self._stream.synchronize()
        return self._result.numpy().copy()

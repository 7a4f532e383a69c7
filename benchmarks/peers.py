"""Other engines behind one call: `oracle(file)` for the right answer, and `PEERS[name](file, threads)` for timing.

Each gives a function from a dict of input arrays to a dict of output arrays that belong to the caller.
Nothing here reports usage, and an engine is imported only when it is asked for.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Runner = Callable[[Arrays], Arrays]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def onnxruntime(file: Path, threads: int, *, exact: bool = False) -> Runner:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if exact:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs)))


def openvino(
    file: Path, threads: int, *, shapes: dict[str, tuple[int, ...]] | None = None, precision: str = "fp32"
) -> Runner:
    """With `shapes`, the model is compiled for those alone, which is OpenVINO's faster way."""
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # Importing it reports usage.
    import openvino as ov

    core = ov.Core()
    model = core.read_model(file)
    if shapes and model.is_dynamic():
        model.reshape({name: list(shape) for name, shape in shapes.items()})
    # Left to itself, it computes in bf16 on some processors.
    hint = precision.replace("fp", "f")
    config = {"INFERENCE_PRECISION_HINT": hint, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    compiled = core.compile_model(model, "CPU", config)
    request = compiled.create_infer_request()
    names = [output.any_name for output in compiled.outputs]
    return lambda inputs: dict(zip(names, request.infer(inputs, share_inputs=True).to_tuple()))


def litert(file: Path, threads: int, *, exact: bool = False, outputs: Sequence[str] | None = None) -> Runner:
    """XNNPACK, or the reference kernels when `exact`. Every run starts from fresh variables."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        str(file),
        num_threads=threads,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF if exact else OpResolverType.BUILTIN,
        experimental_preserve_all_tensors=outputs is not None,
    )
    interpreter.allocate_tensors()
    sources = {tensor["name"]: tensor["index"] for tensor in interpreter.get_input_details()}
    results = {tensor["name"]: tensor["index"] for tensor in interpreter.get_output_details()}
    if outputs is not None:
        every = {tensor["name"]: tensor["index"] for tensor in interpreter.get_tensor_details()}
        results = {name: every[name] for name in outputs}

    def run(inputs: Arrays) -> Arrays:
        if exact:
            interpreter.reset_all_variables()
        for name, index in sources.items():
            interpreter.set_tensor(index, inputs[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in results.items()}

    return run


def mnn(file: Path, threads: int, *, outputs: Sequence[str] | None = None, fixed_shapes: bool = False) -> Runner:
    """MNN's Module API with `precision` high and default memory. It runs .mnn files only."""
    import MNN
    from MNN import expr

    runtime = MNN.nn.create_runtime_manager(({"backend": "CPU", "precision": "high", "numThread": threads},))
    module = MNN.nn.load_module_from_file(
        str(file), [], list(outputs or []), runtime_manager=runtime, shape_mutable=not fixed_shapes
    )
    info = module.get_info()
    declared = {name: (var.data_format, var.dtype) for name, var in zip(info["inputNames"], info["inputs"])}

    def to_mnn(array: np.ndarray, layout: Any, dtype: Any) -> Any:
        if array.dtype == np.int64:
            array = array.astype(np.int32)
        if layout != expr.NC4HW4:
            return expr.const(array, list(array.shape), layout, dtype)
        return expr.convert(expr.const(array, list(array.shape), expr.NCHW, dtype), layout)

    def from_mnn(var: Any) -> np.ndarray:
        plain = expr.convert(var, expr.NCHW) if var.data_format == expr.NC4HW4 else var
        return np.array(plain.read())

    def run(inputs: Arrays, _alive: Any = runtime) -> Arrays:
        results = module.forward([to_mnn(inputs[name], *form) for name, form in declared.items()])
        if not results:
            raise RuntimeError(f"MNN cannot run {file.name}")
        return dict(zip(info["outputNames"], map(from_mnn, results)))

    return run


PEERS: dict[str, Callable[..., Runner]] = {
    "onnxruntime": onnxruntime,
    "openvino": openvino,
    "mnn": mnn,
    "litert": litert,
}


def oracle(file: Path, outputs: Sequence[str] | None = None) -> Runner:
    """The file's home runtime, at its most literal. For .tflite and .mnn, `outputs` may name inner tensors."""
    if file.suffix == ".tflite":
        # The reference kernels lack MediaPipe's custom operator, and XNNPACK has it.
        return litert(file, 1, exact=b"Convolution2DTransposeBias" not in file.read_bytes(), outputs=outputs)
    if file.suffix == ".mnn":
        return mnn(file, 1, outputs=outputs)
    if outputs is not None:
        raise ValueError("onnxruntime returns only a model's own outputs")
    return onnxruntime(file, 1, exact=True)

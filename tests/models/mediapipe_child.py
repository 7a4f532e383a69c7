"""Runs MediaPipe's own code, in a process with the old numpy that it needs. See `mediapipe_oracle.py`."""

import pickle
import runpy
import sys
import types
from pathlib import Path

INFERENCE = """
input_stream: "x" input_side_packet: "content"
node { calculator: "TensorConverterCalculator" input_stream: "MATRIX:x" output_stream: "TENSORS:given" }
node { calculator: "TfLiteCustomOpResolverCalculator" output_side_packet: "OP_RESOLVER:operators" }
node { calculator: "TfLiteModelCalculator" input_side_packet: "MODEL_BLOB:content" output_side_packet: "MODEL:model" }
node {
  calculator: "InferenceCalculator" input_stream: "TENSORS:given" output_stream: "TENSORS:results"
  input_side_packet: "MODEL:model" input_side_packet: "OP_RESOLVER:operators"
  options { [mediapipe.InferenceCalculatorOptions.ext] { delegate { tflite {} } } }
}
"""


def _splitting(count):
    """The nodes that give each result as a list of floats, in a stream `y_NUMBER`."""
    streams = " ".join(f'output_stream: "result_{n}"' for n in range(count))
    ranges = " ".join(f"ranges {{ begin: {n} end: {n + 1} }}" for n in range(count))
    options = f"options {{ [mediapipe.SplitVectorCalculatorOptions.ext] {{ {ranges} }} }}"
    nodes = [f'calculator: "SplitTensorVectorCalculator" input_stream: "results" {streams} {options}']
    for n in range(count):
        ends = f'input_stream: "TENSORS:result_{n}" output_stream: "FLOATS:y_{n}"'
        nodes.append(f'calculator: "TensorsToFloatsCalculator" {ends}')
    return "".join(f"node {{ {node} }}" for node in nodes)


def infer(site, content, values, count):
    """The flat outputs of a model with one float input."""
    # The packages' own __init__ files would import OpenCV, JAX and matplotlib.
    for name in ("mediapipe", "mediapipe.python"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(site.joinpath(*name.split(".")))]
    import numpy as np
    from mediapipe.python._framework_bindings import _packet_creator, _packet_getter, calculator_graph

    graph, results = calculator_graph.CalculatorGraph(graph_config=INFERENCE + _splitting(count)), {}
    for number in range(count):
        graph.observe_output_stream(
            f"y_{number}", lambda name, packet: results.update({name: _packet_getter.get_float_list(packet)})
        )
    graph.start_run({"content": _packet_creator.create_string(content)})
    graph.add_packet_to_input_stream("x", _packet_creator.create_matrix(np.frombuffer(values, "f4")[:, None]).at(0))
    graph.close()
    return [results[f"y_{number}"] for number in range(count)]


def bundle(site, members, target):
    bundler = site / "mediapipe/tasks/python/metadata/metadata_writers/model_asset_bundle_utils.py"
    runpy.run_path(str(bundler))["create_model_asset_bundle"](members, target)


if __name__ == "__main__":
    site, exchange = map(Path, sys.argv[1:])
    sys.path.insert(0, str(site))
    function, *arguments = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps(globals()[function](site, *arguments)))

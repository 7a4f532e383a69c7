import json

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner

from ferrule.cli import main


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command():
    """Runs `ferrule ...` and checks its exit status. Gives its JSON if it was asked for, else all that it printed."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        if "--json" in arguments and status < 2:
            return json.loads(result.stdout, parse_constant=pytest.fail)
        return result.output

    return run


@pytest.fixture
def write_model():
    """Saves a graph in ONNX's text syntax as model.onnx. Each node is named for its output."""

    def write(graph, rename=None, **weights):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {graph}')
        for name, array in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array, np.float32), name))
        rename = rename or {}
        for node in model.graph.node:
            for names in (node.input, node.output):
                names[:] = [rename.get(name, name) for name in names]
            node.name = f"make_{node.output[0]}"
        for value in (*model.graph.input, *model.graph.output):
            value.name = rename.get(value.name, value.name)
        onnx.save(model, "model.onnx")
        return "model.onnx"

    return write

"""The program that test_freezing.py builds. It prints what it found, as JSON."""

import json
import os
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile

import ferrule


def run(model, backend):
    with ferrule.load(model, backend=[backend, "cpu"]) as session:
        (output,) = session.run(np.load("x.npy")).values()
        return {
            "output": output.tolist(),
            "backends": sorted({node.backend for node in session.placement()}),
            "is_warm": "ferrule.runtime.tracing" not in sys.modules,
            "built": session.stats()["programs_built"],
        }


def survey():
    found = {info.name: info for info in ferrule.backends()}
    return {
        name: [info.available, info.reason, [tried.outcome for tried in info.tried]] for name, info in found.items()
    }


def stand_in():
    try:
        onnxruntime.InferenceSession("absent.onnx")
    except NoSuchFile:
        session = onnxruntime.InferenceSession(Path(__file__).with_name("carried.onnx"))
        return [metadata.version("onnxruntime"), session.run(None, {"x": np.load("x.npy")})[0].tolist()]


def describe(model):
    return [info.name for info in ferrule.load(model).outputs]


with open(os.environ["STARTS"], "a") as starts:
    print("started", file=starts)
print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))

"""MediaPipe itself, as the oracle for its models, operators and bundles. It is installed in the cache folder."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import sources
from tests.models.support import fetched

#: A release that holds the models, with the numpy and the protobuf that it was built for.
REQUIREMENTS = ["mediapipe==0.10.14", "numpy==1.26.4", "protobuf==4.25.8"]


def _install(target):
    options = ["--no-deps", "--no-compile", "--only-binary=:all:", "--target", str(target)]
    done = subprocess.run([sys.executable, "-m", "pip", "install", *options, *REQUIREMENTS], capture_output=True)
    if done.returncode:
        raise sources.Unavailable(f"cannot install MediaPipe: {done.stderr.decode(errors='replace').strip()}")


def site():
    return fetched(sources.cached, f"mediapipe-0.10.14/{sys.implementation.cache_tag}", _install)


def _call(*request):
    with tempfile.TemporaryDirectory() as scratch:
        exchange = Path(scratch, "exchange")
        exchange.write_bytes(pickle.dumps(request))
        child = Path(__file__).with_name("mediapipe_child.py")
        done = subprocess.run([sys.executable, "-I", "-S", child, site(), exchange], capture_output=True)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return pickle.loads(exchange.read_bytes())


def infer(content, x, count):
    """The outputs, flat, of a model with one input. All are float32."""
    return [np.float32(values) for values in _call("infer", content, np.float32(x).tobytes(), count)]


def bundle(members, target):
    _call("bundle", members, str(target))
    return target

"""The ONNX reader: protobuf is parsed once into plain objects, which an interpreter traces with the op library.

Distributions and pinned packages often put an old protobuf in place, so it is checked before anything imports it.
"""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from ferrule.errors import ModelError
from ferrule.readers.model import Model
from ferrule.readers.origin import Origin
from ferrule.settings import Limits

#: Older ones cannot make classes from a schema, or crash on the classes that they made.
OLDEST_PROTOBUF = (4, 25)


def _require_protobuf() -> None:
    try:
        from google.protobuf import __version__ as version
    except ImportError:
        version = None
    if version is None or tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_PROTOBUF:
        oldest = ".".join(map(str, OLDEST_PROTOBUF))
        found = "none is installed" if version is None else f"the installed protobuf, {version}, is too old"
        raise ModelError(
            f"reading ONNX needs protobuf {oldest} or later, and {found}. Run `pip install -U 'protobuf>={oldest}'`"
        )


def read(origin: Origin, limits: Limits) -> Model:
    _require_protobuf()
    from ferrule.readers.onnx.model import parse_model

    return parse_model(origin, limits)


def read_tensor(path: Path) -> tuple[str, np.ndarray]:
    """The name and the contents of a .pb file of one tensor, as ONNX's test data has them."""
    with Origin(path) as origin:
        try:
            _require_protobuf()
            from ferrule.readers.onnx.model import parse_tensor

            return parse_tensor(origin)
        except ModelError as error:
            raise ModelError(f"Cannot read {origin.label} as an ONNX tensor: {error}") from None

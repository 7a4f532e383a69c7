"""Our own backends: how to install each, and what users of other engines call it. No other part names a plugin."""

from __future__ import annotations

from typing import NamedTuple


class FirstParty(NamedTuple):
    package: str
    #: The package's folder in a checkout.
    folder: str
    #: The plugin, if it comes with the core. It is then opened with no search of the installed packages.
    module: str | None = None
    #: Its number among MNN's forward types, and its name among onnxruntime's execution providers.
    forward_type: str | None = None
    provider: str | None = None
    #: What other engines call their backends for a GPU, if this is ours.
    gpu_words: tuple[str, ...] = ()
    #: The package whose arrays live on its devices.
    arrays: str | None = None


DEFAULT_BACKEND = "cpu"
REFERENCE_BACKEND = "reference"

FIRST_PARTY = {
    DEFAULT_BACKEND: FirstParty("ferrule", ".", "ferrule_cpu", forward_type="0", provider="CPUExecutionProvider"),
    REFERENCE_BACKEND: FirstParty("ferrule", ".", "ferrule.reference"),
    "opencl": FirstParty(
        "ferrule-opencl",
        "./plugins/opencl",
        forward_type="3",
        provider="OpenCLExecutionProvider",
        gpu_words=("gpu", "cuda", "vulkan", "metal", "opengl"),
        arrays="pyopencl",
    ),
    "nnapi": FirstParty("ferrule-nnapi", "./plugins/nnapi", forward_type="5", provider="NnapiExecutionProvider"),
}

"""The plain records that the public interface hands out."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ferrule.frozen import frozen

if TYPE_CHECKING:
    import numpy as np


@frozen
class Quantization:
    """An integer `q` stands for `(q - zero_point) * scale`. Both are numbers, or tuples along `axis`."""

    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...]
    axis: int | None = None


@frozen
class TensorInfo:
    """A model's input or output. A free dimension is a string or None; an unknown rank is a shape of None."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str | None, ...] | None
    quantization: Quantization | None = None


@frozen
class Placement:
    """Where one node runs. `reason` says why a preferred backend declined it."""

    node: str
    op: str
    backend: str
    precision: str
    reason: str | None


@frozen
class StepTime:
    """The time of one step: a kernel, or whatever else a backend runs as one piece.

    `nodes` are the model's names for the nodes that the step computes, and `op` is the kind of the main one.
    """

    nodes: tuple[str, ...]
    op: str
    backend: str
    seconds: float
    kernel: str | None = None
    global_size: tuple[int, ...] | None = None
    local_size: tuple[int, ...] | None = None


@frozen
class Attempt:
    """One library that was tried, and what happened."""

    path: str
    outcome: str


@frozen
class DeviceInfo:
    """A device. `kind` is "cpu", "gpu", "accelerator" or "other"; an emulated one is never preferred to `cpu`."""

    name: str
    kind: str
    emulated: bool = False
    version: str | None = None


@frozen
class BackendInfo:
    """A backend, usable or not. The first of `devices` is the one that a session would use."""

    name: str
    available: bool
    reason: str | None
    tried: list[Attempt]
    fix: str | None
    devices: list[DeviceInfo]

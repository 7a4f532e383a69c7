"""The plain arrangement of a product's weights on the device."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ferrule_opencl.compiler.codegen.kernel import DeviceTensor


def by_group(weights: np.ndarray, groups: int, depth_multiple: int, column_multiple: int) -> np.ndarray:
    """Weights as [groups, depth, columns], padded with zeros."""
    matrices = weights.reshape(-1, groups, weights.shape[-1] // groups).transpose(1, 0, 2)
    spare = [(0, 0), (0, -matrices.shape[1] % depth_multiple), (0, -matrices.shape[2] % column_multiple)]
    return np.pad(matrices, spare) if any(after for _, after in spare) else matrices


def in_column_vectors(weights: DeviceTensor, groups: int) -> DeviceTensor:
    """Each row is padded to a multiple of four columns."""
    return replace(weights, packing=(by_group, (groups, 1, 4)))

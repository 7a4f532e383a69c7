"""The constants of a device. Each is uploaded once, for all graphs, sizes and lanes."""

from __future__ import annotations

import weakref
from collections.abc import Hashable

import numpy as np

from ferrule.plugin import DeviceError, Value, let_go
from ferrule_opencl.compiler.schedule import StoredConstant
from ferrule_opencl.compiler.target import Target
from ferrule_opencl.driver import cl
from ferrule_opencl.driver.context import Context, MemoryObject, Purpose


class DeviceWeights:
    def __init__(self, context: Context, target: Target) -> None:
        self._context, self._target = context, target
        self._uploaded: weakref.WeakKeyDictionary[Value, dict[Hashable, MemoryObject]] = weakref.WeakKeyDictionary()

    def buffer_of(self, constant: StoredConstant) -> MemoryObject:
        first, *others = constant.sources
        forms = self._uploaded.setdefault(first, {})
        form = (constant.dtype, constant.packing, *map(weakref.ref, others))
        if form not in forms:
            data = _as_stored(constant)
            check_allocation(data.nbytes, constant.node, self._target)
            forms[form] = self._context.filled_buffer(data, Purpose.WEIGHTS, cl.MEM_READ_ONLY)
            for source in constant.sources:
                let_go(source)
        return forms[form]


def check_allocation(nbytes: int, node: str, target: Target) -> None:
    if nbytes > target.max_allocation:
        raise DeviceError(
            f"A tensor of node {node!r} takes {nbytes:,} bytes, and the largest allocation on "
            f"{target.name} is {target.max_allocation:,}. Use smaller inputs or another backend."
        )


def _as_stored(constant: StoredConstant) -> np.ndarray:
    parts = [np.asarray(source.data) for source in constant.sources]
    data = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
    if data.dtype != constant.dtype:
        # numpy reports an overflow only between its own dtypes.
        data = data.astype(np.float32, copy=False)
    try:
        with np.errstate(over="raise", under="ignore"):
            data = data.astype(constant.dtype, copy=False)
    except FloatingPointError:
        raise DeviceError(
            f'The weights of node {constant.node!r} are too large for fp16. Use precision="fp32".'
        ) from None
    if constant.packing is None:
        return data
    pack, arguments = constant.packing
    return pack(data, *arguments)

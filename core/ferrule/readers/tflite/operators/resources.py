"""Variables and hash tables. The value of a resource tensor is a key into the interpreter's state."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.graph.dtypes import INT64
from ferrule.ops import Tensor, check
from ferrule.readers.tflite.call import Call, operator
from ferrule.readers.tflite.interpreter import state_key
from ferrule.readers.tflite.subgraph import Operation


def variable_key(handle: Operation) -> str:
    return state_key(handle.options.container, handle.options.name)


def _key(call: Call) -> str:
    check(call.spec(0).is_resource, "input 0 is not a resource")
    return call.values[0]


def _contents(call: Call) -> Tensor:
    check(_key(call) in call.interpreter.state, "it reads {!r}, which has no value yet", call.spec(0).name)
    return call.interpreter.state[_key(call)]


@operator("CALL_ONCE")
def _call_once(call: Call) -> list[Tensor]:
    return []  # it ran when the model was read, and gave the state its first values


@operator("VAR_HANDLE")
def _var_handle(call: Call) -> str:
    return variable_key(call.operation)


@operator("READ_VARIABLE")
def _read_variable(call: Call) -> Tensor:
    return _contents(call)


@operator("ASSIGN_VARIABLE")
def _assign_variable(call: Call) -> list[Tensor]:
    call.interpreter.state[_key(call)] = call.raw(1)
    return []


@operator("HASHTABLE")
def _hashtable(call: Call) -> str:
    return state_key(call.options.id)


@operator("HASHTABLE_IMPORT")
def _hashtable_import(call: Call) -> list[Tensor]:
    def fill(keys: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
        pairs = zip(keys.ravel().tolist()[::-1], values.ravel().tolist()[::-1], strict=True)  # the first one wins
        return [ops.box(dict(pairs))]

    (table,) = ops.host(fill, [call.raw(1), call.raw(2)], [(object, ())])
    call.interpreter.state.setdefault(_key(call), table)
    return []


@operator("HASHTABLE_FIND")
def _hashtable_find(call: Call) -> Tensor:
    def find(table: np.ndarray, keys: np.ndarray, default: np.ndarray) -> list[np.ndarray]:
        entries, missing = table.item(), default.flat[0]
        found = [entries.get(key, missing) for key in keys.ravel().tolist()]
        return [np.array(found, default.dtype).reshape(keys.shape)]

    keys, default = call.raw(1), call.raw(2)
    return ops.host(find, [_contents(call), keys, default], [(default.dtype, keys.shape)])[0]


@operator("HASHTABLE_SIZE")
def _hashtable_size(call: Call) -> Tensor:
    return ops.host(lambda table: [np.array([len(table.item())], INT64)], [_contents(call)], [(INT64, [1])])[0]

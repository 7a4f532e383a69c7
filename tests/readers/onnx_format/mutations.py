"""Changes attributes, shapes and small inputs of ONNX's node tests, which between them reach every operator.

`python -m tests.readers.onnx_format.mutations COUNT` runs that many, and fails unless each gives results or is
refused, with no `Defect` and within a cap on memory and time.
"""

import collections
import faulthandler
import random
import resource
import sys
import traceback
import warnings

import numpy as np
import onnx
from onnx import helper

import ferrule
from ferrule.errors import Defect
from tests.readers.onnx_format.node_cases import cases

NUMBERS = [0, 1, -1, 2, 3, -2, 7, 100, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 1e-30, 1e30, float("inf"), float("nan")]
LIMITS = {"tensor_bytes": 2**22, "nodes": 5000, "loop_trips": 200}
SECONDS = 120


def _change_attribute(rng, node):
    declared = onnx.defs.get_schema(node.op_type, domain=node.domain).attributes
    if not declared:
        return
    name = rng.choice(sorted(declared))
    old = next((item for item in node.attribute if item.name == name), None)
    ints = list(old.ints) if old and old.ints else [1] * rng.choice([1, 2, 4])
    ints[rng.randrange(len(ints))] = rng.choice(NUMBERS)
    values = {"INT": rng.choice(NUMBERS), "INTS": ints, "FLOAT": rng.choice(REALS)}
    if old:
        node.attribute.remove(old)
    if rng.random() < 0.9:
        value = values.get(declared[name].type.name) if rng.random() < 0.9 else None
        node.attribute.append(
            helper.make_attribute(name, rng.choice([*values.values(), "x"]) if value is None else value)
        )


def _changed_array(rng, array):
    way = rng.randrange(6)
    if way < 2 and array.size and array.dtype.kind in "iuf":
        array = array.copy()
        array.flat[rng.randrange(array.size)] = np.array(
            rng.choice(REALS if array.dtype.kind == "f" else NUMBERS)
        ).astype(array.dtype)
        return array
    if way < 4 and array.ndim:
        axis = rng.randrange(array.ndim)
        return array.take(range(min(array.shape[axis], rng.randrange(3))), axis)
    if way == 4 and array.dtype.kind in "iufb":
        return array.astype(rng.choice([np.float32, np.int64, np.uint8, bool]))
    return array[None] if rng.random() < 0.5 else array.ravel()


def mutant(seed, by_operator):
    rng = random.Random(seed)
    case = rng.choice(rng.choice(by_operator))
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    (node,), feeds = model.graph.node, dict(zip([value.name for value in model.graph.input], case.data_sets[0][0]))
    for _ in range(rng.randint(1, 2)):
        way = rng.random()
        arrays = [value for value in model.graph.input if isinstance(feeds[value.name], np.ndarray | np.generic)]
        if way < 0.4 or not arrays:
            _change_attribute(rng, node)
        elif way < 0.45:
            node.input[rng.randrange(len(node.input))] = ""
        else:
            value = rng.choice(arrays)
            array = feeds[value.name] = np.asarray(_changed_array(rng, np.asarray(feeds[value.name])))
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            value.CopyFrom(helper.make_tensor_value_info(value.name, code, array.shape))
    feeds = {name: onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for name, x in feeds.items()}
    return case.name, model, feeds


def cases_by_operator():
    grouped = collections.defaultdict(list)
    for case in cases().values():
        if len(case.model.graph.node) == 1:
            grouped[case.model.graph.node[0].op_type].append(case)
    return list(grouped.values())


def ending_of(seed, by_operator):
    name, model, feeds = mutant(seed, by_operator)
    try:
        with ferrule.load(model.SerializeToString(), threads=1, config={"limits": LIMITS}) as session:
            session.run(feeds)
    except Exception as error:
        if isinstance(error, ferrule.FerruleError) and not isinstance(error, Defect):
            return "refused"
        print(seed, name, traceback.format_exc(-1), flush=True)
        return "escaped"
    return "ran"


def main(count, first=0):
    warnings.simplefilter("ignore")
    by_operator = cases_by_operator()
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))
    faulthandler.enable()
    tally = collections.Counter()
    for seed in range(first, first + count):
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        tally[ending_of(seed, by_operator)] += 1
    print(dict(tally))
    return bool(tally["escaped"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

"""Well-formed TFLite, MNN and TNN files whose operators get the wrong ranks, types, options or numbers of inputs.

Damage to bytes seldom makes those. `python -m tests.readers.misfits READER COUNT [FIRST]` fails unless each runs or is
refused, with no `Defect`.
"""

import copy
import random
import sys
import tempfile
import traceback
import warnings
from collections import Counter

import numpy as np

import ferrule
from ferrule.errors import Defect
from tests.readers.mnn.cases import CASES as MNN_CASES
from tests.readers.tflite.building import type_number
from tests.readers.tflite.cases import CASES as TFLITE_CASES
from tests.readers.tnn.cases import CASES as TNN_CASES
from tests.stress.damage import LIMITS, inputs_for, loadable

NUMBERS = [0, 1, 2, 3, -1, -2, 7, 100]


def changed_shape(rng, shape):
    shape = [*map(int, shape)]
    way = rng.randrange(5)
    if way == 0 or not shape:
        return [1, *shape]
    if way == 1:
        return [int(np.prod(shape))]
    if way == 2:
        return shape[: rng.randrange(len(shape))]
    shape[rng.randrange(len(shape))] = rng.randrange(3)
    return shape


def changed_list(rng, items, choices):
    items = list(items)
    way = rng.randrange(3)
    if way == 0 or not items:
        return [*items, rng.choice(choices)]
    if way == 1:
        return items[: rng.randrange(len(items))]
    items[rng.randrange(len(items))] = rng.choice(choices)
    return items


def change_option(rng, fields):
    """One number or list of numbers, however deep it lies."""
    name = rng.choice(sorted(fields)) if fields else None
    value = fields.get(name)
    if isinstance(value, dict):
        change_option(rng, value)
    elif isinstance(value, bool):
        fields[name] = not value
    elif isinstance(value, int | float):
        fields[name] = rng.choice(NUMBERS)
    elif isinstance(value, list | tuple | np.ndarray) and all(np.isreal(item) for item in np.ravel(value).tolist()):
        fields[name] = changed_list(rng, np.ravel(value).tolist(), NUMBERS)


def tflite_misfit(rng):
    model = copy.deepcopy(rng.choice(TFLITE_CASES)[1])
    graph = model.main.table
    for _ in range(rng.randint(1, 2)):
        operator, tensor, way = rng.choice(graph.operators), rng.choice(graph.tensors), rng.randrange(8)
        buffer = model.table.buffers[tensor.buffer]
        if way < 3:
            tensor.shape = changed_shape(rng, tensor.shape)
        elif way == 3:
            tensor.type = type_number(rng.choice([np.float32, np.int32, np.uint8, bool]))
        elif way == 4:
            operator.inputs = changed_list(rng, operator.inputs, [-1, *graph.inputs])
        elif way == 5 and tensor.buffer and len(buffer.data) % 4 == 0:
            buffer.data = np.int32(changed_list(rng, buffer.data.view(np.int32), NUMBERS)).view(np.uint8)
        elif operator.builtinOptions:
            change_option(rng, vars(operator.builtinOptions))
    return model.bytes()


def mnn_misfit(rng):
    graph = copy.deepcopy(rng.choice(MNN_CASES)[1])
    for _ in range(rng.randint(1, 2)):
        operator, way = rng.choice(graph.operators), rng.randrange(4)
        options = operator.get("main", {})
        if operator["type"] == "Input" and way == 0:
            options["dtype"] = rng.choice(["DT_FLOAT", "DT_INT32", "DT_UINT8"])
        elif operator["type"] in ("Input", "Const") and way < 3:
            options["dims"] = changed_shape(rng, options["dims"])
        elif way == 0:
            operator["inputIndexes"] = changed_list(rng, operator["inputIndexes"], [-1, 0])
        else:
            change_option(rng, options)
    with tempfile.TemporaryDirectory() as folder:
        return graph.save(folder).read_bytes()


def changed_array(rng, array):
    if rng.randrange(3):
        return np.resize(array, changed_shape(rng, array.shape))
    return array.astype(rng.choice([np.float32, np.int32, np.int8]))


def tnn_misfit(rng):
    graph = copy.deepcopy(rng.choice([*TNN_CASES.values()])[1])
    graph.version = 2
    for _ in range(rng.randint(1, 2)):
        layer, way = rng.choice(graph.layers), rng.randrange(8)
        if way < 2:
            arrays = graph.constants if way and graph.constants else graph.feeds
            name = rng.choice([*arrays])
            arrays[name] = changed_array(rng, arrays[name])
        elif way == 2:
            layer[2] = changed_list(rng, layer[2], [*graph.feeds])
        elif way == 3 and graph.entries:
            entry = rng.choice(graph.entries)
            for place in [place for place, item in enumerate(entry) if isinstance(item, np.ndarray)]:
                entry[place] = entry[place] if rng.randrange(2) else changed_array(rng, entry[place])
        elif way == 4:
            layer[0] = rng.choice([*TNN_CASES.values()])[0]
        else:
            layer[4] = changed_list(rng, layer[4], [*NUMBERS, 2**31 - 1, 0.5, "inf", "nan"])
    return graph.joined()


def misfit(reader, seed):
    """None if the change is one that the format cannot hold, such as a negative number in an unsigned field."""
    try:
        return {"tflite": tflite_misfit, "mnn": mnn_misfit, "tnn": tnn_misfit}[reader](random.Random(seed))
    except (TypeError, AssertionError):
        return None


def ending(data, reader):
    """Whether it ran or was refused. Anything else raises."""
    try:
        with (
            warnings.catch_warnings(),
            loadable(data, reader) as model,
            ferrule.load(model, threads=1, config=LIMITS) as session,
        ):
            warnings.simplefilter("ignore")
            session.run(inputs_for(session))
    except Defect:
        raise
    except ferrule.FerruleError:
        return "refused"
    return "ran"


def main(reader, count, first=0):
    endings = Counter()
    for seed in range(int(first), int(first) + int(count)):
        try:
            if model := misfit(reader, seed):
                endings[ending(model, reader)] += 1
        except Exception:
            endings["failed"] += 1
            print(f"Seed {seed}:\n{traceback.format_exc(limit=-3)}", file=sys.stderr, flush=True)
    print(dict(endings))
    return bool(endings["failed"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

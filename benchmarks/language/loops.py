"""A user's own loop, with the cache passed as arrays, on whichever module is named. It prints a line of JSON."""

import importlib
import json
import sys
import time

import numpy as np

REPLY = 33
#: What Whisper's encoder makes of 30 seconds.
_FRAMES = 1500
#: A prompt after which the reply meets none of the lengths that are timed.
_WARM_UP = 70


def _empty_cache(session):
    """Exporters name the size of a head where they do not give it."""
    caches = [each for each in session.get_inputs() if each.name.startswith("past_key_values")]
    shapes = {
        each.name: (1, each.shape[1], 0, each.shape[3] if isinstance(each.shape[3], int) else 64) for each in caches
    }
    return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}


def token_times(session, ids):
    """From the start to each greedy token."""
    inputs, outputs = {each.name: each for each in session.get_inputs()}, [each.name for each in session.get_outputs()]
    feeds, held, times = _empty_cache(session), 0, []
    if heard := inputs.get("encoder_hidden_states"):
        feeds[heard.name] = np.random.default_rng(0).standard_normal((1, _FRAMES, heard.shape[2]), np.float32)
    start = time.perf_counter()
    for step in range(REPLY):
        feeds["input_ids"], feeds["use_cache_branch"] = np.int64([ids]), np.array([step > 0])
        feeds["attention_mask"] = np.ones((1, held + len(ids)), np.int64)
        feeds["position_ids"] = np.arange(held, held + len(ids))[None]
        logits, *presents = session.run(None, {name: feeds[name] for name in inputs})
        for name, present in zip(outputs[1:], presents):
            if step == 0 or ".encoder." not in name:  # those are made once
                feeds[name.replace("present", "past_key_values")] = present
        held, ids = held + len(ids), [int(logits[0, -1].argmax())]
        times.append(time.perf_counter() - start)
    return times


def main(module, path, threads, *lengths):
    runtime = importlib.import_module(module)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    random, found = np.random.default_rng(0), {}
    token_times(session, random.integers(100, 40000, _WARM_UP).tolist())
    for length in map(int, lengths):
        times = token_times(session, random.integers(100, 40000, length).tolist())
        found[f"prompt {length}"] = length / times[0]
        found[f"reply {length}"] = (REPLY - 1) / (times[-1] - times[0])
    return found


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

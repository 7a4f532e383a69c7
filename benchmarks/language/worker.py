"""One engine's turn, in a process of its own. It prints a line of JSON, and imports only that engine and numpy."""

import json
import sys
import time

import numpy as np

REPLY = 33
_VOCABULARY = 49152


class Ferrule:
    def __init__(self, path, threads, context, all_logits, weights=None):
        import ferrule

        self._model = ferrule.load_language_model(path, threads=threads, weights=weights)
        self.token_times, self.logits = self._model._token_times, self._model.logits


class LlamaCpp:
    """The loop around llama.cpp is its greedy choice and nothing else, where Ferrule's also makes the text."""

    def __init__(self, path, threads, context, all_logits, flash=False):
        import llama_cpp

        options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash, "logits_all": all_logits}
        self._model = llama_cpp.Llama(path, n_ctx=context, verbose=False, **options)

    def token_times(self, ids, count):
        import llama_cpp

        model, times, start = self._model, [], time.perf_counter()
        model.reset()
        for _ in range(count):
            model.eval(ids)
            ids = [int(np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (_VOCABULARY,)).argmax())]
            times.append(time.perf_counter() - start)
        return times

    def logits(self, ids):
        self._model.eval(ids)
        return self._model.scores[: len(ids)]


class Genai:
    def __init__(self, path, threads, context, all_logits):
        import onnxruntime_genai as genai

        genai.disable_telemetry_events()
        config = genai.Config(path)
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
        self._genai, self._model = genai, genai.Model(config)

    def _generator(self, length):
        options = self._genai.GeneratorParams(self._model)
        options.set_search_options(do_sample=False, min_length=length, max_length=length + 1)
        return self._genai.Generator(self._model, options)

    def token_times(self, ids, count):
        generator, times, start = self._generator(len(ids) + count), [], time.perf_counter()
        generator.append_tokens(np.int32(ids))
        for _ in range(count):
            generator.generate_next_token()
            times.append(time.perf_counter() - start)
        return times

    def logits(self, ids):
        generator = self._generator(len(ids))
        generator.append_tokens(np.int32(ids))
        return generator.get_output("logits")[0]


ENGINES = {
    "ferrule": Ferrule,
    "ferrule, int4": lambda *arguments: Ferrule(*arguments, weights="int4"),
    "ferrule, int8": lambda *arguments: Ferrule(*arguments, weights="int8"),
    "llama.cpp": LlamaCpp,
    "llama.cpp, flash": lambda *arguments: LlamaCpp(*arguments, flash=True),
    "genai": Genai,
}


def speed(engine, path, threads, started, *lengths):
    """`started` is the time at which the process was asked for."""
    lengths = [*map(int, lengths)]
    model = ENGINES[engine](path, int(threads), max(lengths) + REPLY, False)
    ids = np.random.default_rng(0).integers(100, _VOCABULARY, max(lengths)).tolist()
    model.token_times(ids[: lengths[0]], 1)
    found = {"first token": time.time() - float(started)}
    model.token_times(ids[: lengths[0]], 4)
    for length in lengths:
        times = model.token_times(ids[:length], REPLY)
        found[f"prompt {length}"] = length / times[0]
        found[f"reply {length}"] = (REPLY - 1) / (times[-1] - times[0])
        found[f"peak {length}"] = _peak_bytes()
    return found


def _peak_bytes():
    """`getrusage` would count what the parent held when it started this process."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def perplexity(engine, path, threads, listed):
    texts, losses = json.loads(listed), []
    model = ENGINES[engine](path, int(threads), len(texts[0]), True)
    for ids in texts:
        if isinstance(model, LlamaCpp):
            model._model.reset()
        logits = model.logits(ids)[:-1]
        logits = logits - logits.max(axis=1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), ids[1:]])
    return float(np.exp(np.mean(losses)))


def quantize(source, target, kind):
    import ctypes

    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(source.encode(), target.encode(), ctypes.byref(options)):
        sys.exit(f"llama.cpp could not quantise {source}")


if __name__ == "__main__":
    task, *given = sys.argv[1:]
    print(json.dumps({"speed": speed, "perplexity": perplexity, "quantize": quantize}[task](*given)))

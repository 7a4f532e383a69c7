"""python -m tests.stress.language_damage COUNT [FIRST]

Damaged language models must be refused, with no `Defect`, or run.
Each target is one file of a small model. JSON is damaged in its values, and any other file in its bytes.
"""

import faulthandler
import json
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import gguf
import numpy as np

import ferrule
from ferrule.errors import Defect
from tests.language import exports, seeded
from tests.stress.damage import SECONDS_TO_A_HANG, damage

LIMITS = {"limits": {"tensor_bytes": 2**24, "nodes": 5000}, "cache_bytes": 0}
SMALL = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
ODD_VALUES = [
    None,
    True,
    0,
    1,
    2,
    3,
    -1,
    7,
    2**31 - 1,
    2**64,
    10**400,
    0.5,
    1e-320,
    1e300,
    float("nan"),
    "",
    "x",
    "\ud800",
]
ODD_VALUES += [[], [0], [[]], ["x"], {}, {"x": None}]


def _folder(case):
    def write(folder):
        seeded.write_folder(folder, case, **{**SMALL, "num_hidden_layers": 2})
        sampling = {"do_sample": True, "temperature": 0.7, "top_k": 9, "top_p": 0.9, "repetition_penalty": 1.1}
        (folder / "generation_config.json").write_text(json.dumps({**sampling, "eos_token_id": [2]}))
        added = {"added_tokens_decoder": {"0": {"content": seeded.SPECIAL[0], "special": True}}}
        named = {"chat_template": [{"name": "default", "template": seeded.TEMPLATE}], "eos_token": {"content": "a"}}
        (folder / "tokenizer_config.json").write_text(json.dumps(added | named))

    return write


def _with_template(folder):
    (seeded.write_folder(folder, **SMALL) / "chat_template.jinja").write_text(seeded.TEMPLATE)


def _pieces(writer):
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", "▁", "a", "▁a", "s", "e", "se", "sea"])
    writer.add_token_scores([float(-place) for place in range(10)])
    writer.add_token_types([2, 3, 3] + [1] * 7)
    writer.add_chat_template("{{ bos_token + messages[0].content }}")


def _gguf(case, **options):
    def encode(values):
        return gguf.quantize(values, gguf.GGMLQuantizationType.Q4_0), gguf.GGMLQuantizationType.Q4_0

    return lambda folder: seeded.write_gguf(folder / "m.gguf", case, encode, **SMALL, **options)


def _mnn(tokenizer):
    def write(folder):
        exports.write_mnn(folder, "int4")
        (folder / "tokenizer.mtok").write_bytes(exports.mnn_tokenizer(tokenizer))
        config = json.loads((folder / "llm_config.json").read_text())
        (folder / "llm_config.json").write_text(json.dumps({**config, "jinja": {"chat_template": seeded.TEMPLATE}}))

    return write


#: How each model is written, and the file that is damaged.
TARGETS = {
    "gguf": (_gguf("phi3-long", write_tokens=_pieces, vocab_size=10), "m.gguf"),
    "gguf-gemma": (_gguf("gemma3", write_tokens=_pieces, vocab_size=10), "m.gguf"),
    "gguf-llama": (_gguf("llama3"), "m.gguf"),
    "safetensors": (_folder("qwen2"), "model.safetensors"),
    **{
        f"config-{case}": (_folder(case), "config.json")
        for case in ("gemma3-capped", "phi3-long", "qwen3-yarn", "llama3")
    },
    **{name: (_folder("llama"), f"{name}.json") for name in ("generation_config", "tokenizer_config", "tokenizer")},
    "template": (_with_template, "chat_template.jinja"),
    "genai": (lambda folder: exports.write_onnx(folder, True), "genai_config.json"),
    "optimum": (lambda folder: exports.write_onnx(folder, False), "config.json"),
    "llm_config": (_mnn("pipeline"), "llm_config.json"),
    **{f"mnn-{kind}": (_mnn(kind), "tokenizer.mtok") for kind in ("pipeline", "merges", "ranks")},
}


def _changed(value, random):
    """One value somewhere inside is dropped or replaced."""
    if not isinstance(value, dict | list) or not value or random.random() < 0.1:
        return ODD_VALUES[random.integers(len(ODD_VALUES))]
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key, value = keys[random.integers(len(keys))], value.copy()
    if random.random() < 0.15:
        del value[key]
    else:
        value[key] = _changed(value[key], random)
    return value


class Target:
    def __init__(self, name, folder):
        write, file = TARGETS[name]
        folder.mkdir(parents=True, exist_ok=True)
        write(folder)
        self._path = folder / file
        self.sound = self._path.read_bytes()
        self._structure = gguf.GGUFReader(self._path).data_offset if file.endswith(".gguf") else len(self.sound)

    def damaged(self, seed):
        random, sound = np.random.default_rng(seed), self.sound
        if self._path.suffix == ".json":
            return json.dumps(_changed(json.loads(sound), random)).encode()
        if self._path.suffix != ".safetensors":
            return damage(sound[: self._structure], random) + sound[self._structure :]
        end = 8 + int.from_bytes(sound[:8], "little")
        header = json.dumps(_changed(json.loads(sound[8:end]), random)).encode()
        return (len(header).to_bytes(8, "little") + header if seed % 2 else damage(sound[:end], random)) + sound[end:]

    def check(self, contents):
        """How it ended: "refused" or "ran". Anything else raises."""
        self._path.write_bytes(contents)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                with ferrule.load_language_model(self._path.parent, threads=1, config=LIMITS) as model:
                    model.decode(model.encode(seeded.MIXED_TEXT))
                    list(model.generate([{"role": "user", "content": "a sea"}], max_tokens=2, seed=0))
            except Defect:
                raise
            except ferrule.FerruleError:
                return "refused"
        return "ran"


def main(count, first=0):
    endings, failed = Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        targets = [(name, Target(name, Path(folder, name))) for name in TARGETS]
        for seed in range(int(first), int(first) + int(count)):
            faulthandler.dump_traceback_later(SECONDS_TO_A_HANG, exit=True)
            name, target = targets[seed % len(targets)]
            try:
                endings[target.check(target.damaged(seed // len(targets)))] += 1
            except Exception:
                failed.append(seed)
                print(f"Seed {seed}, {name}:\n{traceback.format_exc(limit=-3)}", flush=True)
    print(f"{count} damaged models: {dict(endings)}, {len(failed)} failed: {failed}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

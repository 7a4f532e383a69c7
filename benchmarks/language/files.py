"""The models, in each engine's format. `python` is the interpreter that has the peers, which make their own files."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np

from benchmarks.sources import Unavailable, cached, from_hub

SMOL, SEEDED = "smollm2-135m", "seeded-1b"
GGUF_TYPES = {4: "Q4_0", 8: "Q8_0"}
WORKER = Path(__file__).with_name("worker.py")
LOOPS = Path(__file__).with_name("loops.py")

_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TEXT_FILES = ("tokenizer.json", "tokenizer_config.json", "generation_config.json")
#: The layers of Llama 3.2 1B, with SmolLM2's tokens.
_SEEDED_SIZES = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "torch_dtype": "float16",
}


def run_peer(python: str, *arguments: object) -> str:
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([python, *map(str, arguments)], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable((done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1])
    return done.stdout


def safetensors_folder(model: str) -> Path:
    if model == SEEDED:
        return cached(f"language/{model}", _write_seeded)
    for name in (*_TEXT_FILES, "model.safetensors"):
        from_hub(_REPOSITORY, name)
    return from_hub(_REPOSITORY, "config.json").parent


def gguf_file(model: str, kind: str, python: str) -> Path:
    def quantize(target: Path) -> None:
        halves = cached(f"language/{model}-F16.gguf", lambda path: _write_gguf(safetensors_folder(model), path))
        run_peer(python, WORKER, "quantize", halves, target, kind)

    return cached(f"language/{model}-{kind}.gguf", quantize)


def genai_folder(model: str, bits: int, python: str) -> Path:
    def build(target: Path) -> None:
        options = ["-i", safetensors_folder(model), "-o", target, "-c", target.with_name("scratch")]
        run_peer(python, "-m", "onnxruntime_genai.models.builder", *options, "-p", f"int{bits}", "-e", "cpu")

    return cached(f"language/{model}-genai-int{bits}", build)


def _write_seeded(folder: Path) -> None:
    from safetensors.numpy import save_file

    folder.mkdir()
    for name in _TEXT_FILES:
        shutil.copyfile(from_hub(_REPOSITORY, name), folder / name)
    config = {**json.loads(from_hub(_REPOSITORY, "config.json").read_bytes()), **_SEEDED_SIZES}
    (folder / "config.json").write_text(json.dumps(config))
    width, hidden = config["hidden_size"], config["intermediate_size"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        **{f"self_attn.{name}_proj": (rows, width) for name, rows in zip("qkvo", (width, keys, keys, width))},
        **{"mlp.gate_proj": (hidden, width), "mlp.up_proj": (hidden, width), "mlp.down_proj": (width, hidden)},
        **dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (width,)),
    }
    shapes = {"embed_tokens": (config["vocab_size"], width), "norm": (width,)}
    shapes |= {
        f"layers.{at}.{name}": shape for at in range(config["num_hidden_layers"]) for name, shape in layer.items()
    }
    # Each matrix is another stretch of one series, since drawing a billion numbers takes long.
    series = (
        np.random.default_rng(0).standard_normal(config["vocab_size"] * width + len(shapes), np.float32) / 50
    ).astype("<f2")
    weights = {
        f"model.{name}.weight": series[start:][: np.prod(shape)].reshape(shape) if shape[1:] else np.ones(shape, "<f2")
        for start, (name, shape) in enumerate(shapes.items())
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def _write_gguf(folder: Path, path: Path) -> None:
    """A Llama with SmolLM2's tokenizer, as llama.cpp's converter writes it."""
    import gguf
    import ml_dtypes  # noqa: F401  (it teaches numpy bfloat16)
    from safetensors.numpy import load_file

    config, tokenizer = (json.loads((folder / name).read_bytes()) for name in ("config.json", "tokenizer.json"))
    depth, vocabulary = config["hidden_size"] // config["num_attention_heads"], tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([3 if token in special else 1 for token in range(len(vocabulary))])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in load_file(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:
            values = values.reshape(-1, 2, depth // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        stored = values.astype(np.float16 if values.ndim == 2 else np.float32, copy=False)
        writer.add_tensor(names.get_name(name, (".weight",)), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

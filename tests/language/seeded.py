"""Small language models with seeded weights, as safetensors folders and as GGUF files. It imports no Ferrule."""

import functools
import json

import gguf
import numpy as np
import tokenizers
from safetensors.numpy import save_file

VOCABULARY, WIDTH, HIDDEN, HEADS = 320, 64, 96, 4
IDS = np.random.RandomState(1).randint(3, VOCABULARY, 24).tolist()
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MIXED_TEXT = "Hello, wörld!  你好 Привет مرحبا 👩‍👩‍👧 🙂\n\tdef f(x):\r\n    return x**2 + 12345  # it's done\n\n"

_LONGROPE = {"type": "longrope", "short_factor": [1, 1.1, 1.2, 1.3, 1.4, 1.5], "long_factor": [1, 2, 3, 5, 8, 13]}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_GEMMA = {"model_type": "gemma3_text", "head_dim": 32, "query_pre_attn_scalar": 32, "tie_word_embeddings": True}
CONFIGS = {
    "llama": {"model_type": "llama", "tie_word_embeddings": True},
    "llama3": {"model_type": "llama", "rope_scaling": {**_LLAMA3, "original_max_position_embeddings": 64}},
    "llama-biases": {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "head_dim": 24},
    "mistral": {"model_type": "mistral", "sliding_window": 7},
    "qwen2": {"model_type": "qwen2", "rope_theta": 1e6, "sliding_window": 5, "use_sliding_window": False},
    "qwen2-windows": {"model_type": "qwen2", "sliding_window": 5, "use_sliding_window": True, "max_window_layers": 1},
    "qwen3": {"model_type": "qwen3", "head_dim": 32},
    "qwen3-yarn": {
        "model_type": "qwen3",
        "head_dim": 16,
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 4.0,
            "original_max_position_embeddings": 128,
            "rope_theta": 500,
        },
    },
    "gemma3": {
        **_GEMMA,
        "sliding_window": 6,
        "sliding_window_pattern": 2,
        "rope_theta": 1e6,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "gemma3-capped": {
        **_GEMMA,
        "query_pre_attn_scalar": 20,
        "final_logit_softcapping": 2.0,
        "sliding_window": 6,
        "layer_types": ["full_attention", "sliding_attention"],
        "rope_parameters": {
            "full_attention": {"rope_type": "default", "rope_theta": 3e5},
            "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
        },
    },
    "phi3": {"model_type": "phi3", "num_key_value_heads": 4, "sliding_window": 9},
    "phi3-long": {
        "model_type": "phi3",
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 16,
        "rope_scaling": _LONGROPE,
    },
}


def config_of(case, **changes):
    sizes = {"vocab_size": VOCABULARY, "hidden_size": WIDTH, "intermediate_size": HIDDEN, "num_hidden_layers": 2}
    heads = {"num_attention_heads": HEADS, "num_key_value_heads": 2, "max_position_embeddings": 512}
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "tie_word_embeddings": False}
    return {**sizes, **heads, **tokens, "rms_norm_eps": 1e-5, **CONFIGS[case], **changes}


def _layer_shapes(config):
    kind, width, hidden = config["model_type"], config["hidden_size"], config["intermediate_size"]
    depth = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = config["num_attention_heads"] * depth, config["num_key_value_heads"] * depth
    products = {"self_attn.o_proj": (width, queries), "mlp.down_proj": (width, hidden)}
    if kind == "phi3":
        products |= {"self_attn.qkv_proj": (queries + 2 * keys, width), "mlp.gate_up_proj": (2 * hidden, width)}
    else:
        products |= {f"self_attn.{name}_proj": (rows, width) for name, rows in zip("qkv", (queries, keys, keys))}
        products |= {"mlp.gate_proj": (hidden, width), "mlp.up_proj": (hidden, width)}
    norms = dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (width,))
    if kind in ("qwen3", "gemma3_text"):
        norms |= dict.fromkeys(["self_attn.q_norm", "self_attn.k_norm"], (depth,))
    if kind == "gemma3_text":
        norms |= dict.fromkeys(["pre_feedforward_layernorm", "post_feedforward_layernorm"], (width,))
    biased = [f"self_attn.{name}_proj" for name in "qkv"] if kind == "qwen2" else []
    biases = {f"{name}.bias": products[name][:1] for name in (products if config.get("mlp_bias") else biased)}
    return {**{f"{name}.weight": shape for name, shape in (products | norms).items()}, **biases}


def weights_of(config):
    table = (config["vocab_size"], config["hidden_size"])
    shapes = {"model.embed_tokens.weight": table, "model.norm.weight": table[1:]}
    for layer in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in _layer_shapes(config).items()}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = table
    random, weights = np.random.RandomState(0), {}  # whose series numpy never changes
    for name, shape in shapes.items():
        values = random.standard_normal(shape) * (1.5 / shape[-1] ** 0.5 if len(shape) == 2 else 0.3)
        is_around_one = "norm" in name and config["model_type"] != "gemma3_text"
        weights[name] = (values + is_around_one).astype(np.float32)
    return weights


@functools.cache
def tokenizer_json():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([MIXED_TEXT, "the user and the assistant talk of the salty sea"] * 2, trainer)
    return tokenizer.to_str()


def write_text_files(folder, config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(tokenizer_json(), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE, "eos_token": SPECIAL[2]}))


def write_folder(folder, case="llama", weights=None, **changes):
    config = config_of(case, **changes)
    write_text_files(folder, config)
    save_file(weights or weights_of(config), folder / "model.safetensors", {"format": "pt"})
    return folder


def write_byte_pairs(writer):
    model = json.loads(tokenizer_json())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(model["vocab"], key=model["vocab"].get))
    writer.add_token_types([3] * len(SPECIAL) + [1] * (VOCABULARY - len(SPECIAL)))
    writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template(TEMPLATE)


def _write_rotation(writer, config, depth):
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    base, method = rope.get("rope_theta", config.get("rope_theta", 1e4)), rope.get("rope_type", rope.get("type"))
    writer.add_rope_freq_base(base)
    writer.add_rope_dimension_count(int(depth * config.get("partial_rotary_factor", 1)))
    if method in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(method))
        writer.add_rope_scaling_factor(rope["factor"])
    if trained := config.get("original_max_position_embeddings", rope.get("original_max_position_embeddings")):
        writer.add_rope_scaling_orig_ctx_len(trained)
    if method == "llama3":
        turns = trained * base ** -(np.arange(0, depth, 2) / depth) / (2 * np.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        writer.add_tensor("rope_freqs.weight", np.float32(1 / ((1 - kept) / rope["factor"] + kept)))
    if method == "longrope":
        stretch = config["max_position_embeddings"] / trained
        writer.add_rope_scaling_attn_factors(float(np.sqrt(1 + np.log(stretch) / np.log(trained))))
        for length in ("short", "long"):
            writer.add_tensor(f"rope_factors_{length}.weight", np.float32(rope[f"{length}_factor"]))


def write_gguf(path, case="llama", encode=None, write_tokens=write_byte_pairs, parts=None, **changes):
    """As llama.cpp's converter would. `encode` gives a matrix's bytes and their type."""
    config = config_of(case, **changes)
    name, layers = config["model_type"].removesuffix("_text"), config["num_hidden_layers"]
    depth = config.get("head_dim", config["hidden_size"] // config["num_attention_heads"])
    writer = gguf.GGUFWriter(path, name, split_max_tensors=parts or 0)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(depth)
    writer.add_value_length(depth)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if name == "gemma3":
        writer.add_sliding_window(config["sliding_window"])
        writer.add_sliding_window_pattern(config["sliding_window_pattern"])
    _write_rotation(writer, config, depth)
    write_tokens(writer)
    known = {text: number for number, text in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(known[name], layers)
    for key, values in weights_of(config).items():
        if name == "llama" and ("q_proj" in key or "k_proj" in key):
            values = values.reshape(-1, 2, depth // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        if name == "gemma3" and "norm" in key:
            values = values + 1
        if name == "gemma3":  # other architectures give this name to the norm before the feed-forward block
            key = key.replace("model.layers.", "blk.") if "post_attention" in key else key
        stored, kind = encode(values) if encode and values.ndim == 2 else (values, None)
        renamed = names.get_name(key, (".weight", ".bias")) or key.replace("_layernorm", "_norm")
        writer.add_tensor(renamed, stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

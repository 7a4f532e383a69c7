"""Generating on an NVIDIA GPU: seeded weights of 4 bits in Ferrule, against fp16 in transformers as a CUDA graph."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ferrule

PROMPTS = (32, 1000)
TOKENS = 24


class LlamaShape(NamedTuple):
    width: int
    hidden: int
    layers: int
    heads: int
    key_heads: int
    vocabulary: int


#: Those of Qwen2.5 0.5B and of Llama 2 7B.
SHAPES = {"0.5 B": LlamaShape(896, 4864, 24, 14, 2, 151936), "7 B": LlamaShape(4096, 11008, 32, 32, 32, 32000)}


def write_gguf(shape: LlamaShape, path: Path) -> None:
    """In Q4_0, with random codes. Time does not depend on what they are."""
    import gguf
    from tokenizers.pre_tokenizers import ByteLevel

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(shape.layers)
    writer.add_context_length(4096)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    tokens = [*sorted(ByteLevel.alphabet()), "ab"]
    tokens += [f"word{number}" for number in range(shape.vocabulary - len(tokens))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_merges(["a b"])

    matrices = _matrices(shape)
    most_blocks = max(rows * depth for rows, depth in matrices.values()) // 32 + len(matrices)
    random = np.random.default_rng(0)
    blocks = random.integers(0, 256, (most_blocks, 18), np.uint8)
    scales = random.choice(np.float16([-0.004, 0.004]), (most_blocks, 1))
    blocks[:, :2] = scales.view(np.uint8)
    for start, (name, (rows, depth)) in enumerate(matrices.items()):
        stored = blocks[start : start + rows * depth // 32].reshape(rows, -1)
        writer.add_tensor(f"{name}.weight", stored, raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    norms = [f"blk.{layer}.{part}_norm" for layer in range(shape.layers) for part in ("attn", "ffn")]
    for name in (*norms, "output_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(shape.width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _matrices(shape: LlamaShape) -> dict[str, tuple[int, int]]:
    width, keys = shape.width, shape.width // shape.heads * shape.key_heads
    layer = {
        "attn_q": (width, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, width),
        "ffn_gate": (shape.hidden, width),
        "ffn_up": (shape.hidden, width),
        "ffn_down": (width, shape.hidden),
    }
    layers = {f"blk.{number}.{name}": sizes for number in range(shape.layers) for name, sizes in layer.items()}
    return {"token_embd": (shape.vocabulary, width), "output": (shape.vocabulary, width), **layers}


def our_seconds(model: Any, prompt_length: int) -> tuple[float, float]:
    """To the first token, and for each later one. It is the second time that counts, when the programs are built."""
    for seed in range(2):
        prompt = np.random.default_rng(seed).integers(0, 256, prompt_length).tolist()
        moments = [time.perf_counter()]
        moments += [time.perf_counter() for _ in model.generate(prompt, max_tokens=TOKENS, temperature=0)]
    first, *later = np.diff(moments)
    return first, statistics.median(later)


def peer_model(shape: LlamaShape) -> Any:
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(
        hidden_size=shape.width,
        intermediate_size=shape.hidden,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.key_heads,
        vocab_size=shape.vocabulary,
    )
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()


def peer_seconds(model: Any, prompt_length: int) -> float:
    """For one token, chosen on the GPU, with a static cache that is no larger than it must be."""
    import torch
    from transformers import StaticCache

    capacity = -(-(prompt_length + TOKENS + 8) // 64) * 64
    cache = StaticCache(config=model.config, max_cache_len=capacity)
    token = torch.zeros((1, 1), dtype=torch.long, device="cuda")
    position = torch.tensor([prompt_length], device="cuda")
    mask = (torch.arange(capacity, device="cuda") <= position).view(1, 1, 1, capacity)

    @torch.no_grad()
    def step() -> None:
        places = {"position_ids": position[None], "cache_position": position}
        token.copy_(model(token, attention_mask=mask, past_key_values=cache, **places).logits.argmax(-1))

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    moments = [time.perf_counter()]
    for _ in range(TOKENS):
        graph.replay()
        token.item()
        moments.append(time.perf_counter())
    return statistics.median(np.diff(moments))


def language(_: object) -> Iterator[str]:
    yield "| Shape | Prompt | First token, ms | Tokens a second | transformers | Our speed over theirs |"
    yield "|---|---|---|---|---|---|"
    for name, shape in SHAPES.items():
        peer = peer_model(shape)
        theirs = {length: peer_seconds(peer, length) for length in PROMPTS}
        del peer
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.gguf")
            write_gguf(shape, path)
            with ferrule.load_language_model(path, backend="opencl", fallback=False, precision="fp16") as model:
                for length in PROMPTS:
                    first, each = our_seconds(model, length)
                    speeds = f"{1 / each:.0f} | {1 / theirs[length]:.0f} | {theirs[length] / each:.2f}"
                    yield f"| {name} | {length} | {1000 * first:.1f} | {speeds} |"

"""Small graphs with the interfaces that onnxruntime-genai, optimum and MNN's llmexport give theirs."""

import base64
import json
import struct

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnxruntime

from tests.language import seeded
from tests.readers.mnn.building import Fed, Graph, ints

WIDTH, HEADS, DEPTH = 32, 2, 16
_PAST = 'float[1, 2, past, 16] "past_key_values.0.key", float[1, 2, past, 16] "past_key_values.0.value"'
_PRESENT = 'float[1, 2, total, 16] "present.0.key", float[1, 2, total, 16] "present.0.value"'
_GROUPED = """
    one = Constant<value_ints = [1]>()
    count = ReduceSum<keepdims = 0>(attention_mask, one)
    last = Sub(count, one)
    last32 = Cast<to = 6>(last)
    length = Shape<start = 1>(attention_mask)
    length32 = Cast<to = 6>(length)
    y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(
        q, k, v, "past_key_values.0.key", "past_key_values.0.value", last32, length32)
"""
_APPENDING = """
    y, "present.0.key", "present.0.value" = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(
        q, k, v, "", "past_key_values.0.key", "past_key_values.0.value")
"""


_SWITCH = """
    shape = Shape(attention_mask)
    axis = Constant<value = int64 {1}>()
    so_far = Gather(shape, axis)
    bound = Constant<value = int64 {12}>()
    is_long = Greater(so_far, bound)
    angles = If(is_long) <
        then_branch = long () => (float[512, 32] slowed) { slowed = Neg(positions) },
        else_branch = short () => (float[512, 32] usual) { usual = Identity(positions) }>
"""


def write_onnx(folder, is_genai, switches=False):
    """With `switches`, a sequence of more than 12 tokens has other positions, as a long one has in Phi-3."""
    inputs = f"int64[1, n] input_ids, int64[1, total] attention_mask, int64[1, n] position_ids, {_PAST}"
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
        decoder ({inputs}) => (float[1, n, 320] logits, {_PRESENT}) {{
            tokens = Gather(table, input_ids)
            {_SWITCH if switches else "angles = Identity(positions)"}
            places = Gather(angles, position_ids)
            x = Add(tokens, places)
            q = MatMul(x, wq)
            k = MatMul(x, wk)
            v = MatMul(x, wv)
            {_GROUPED if is_genai else _APPENDING}
            tied = Transpose(table)
            logits = MatMul(y, tied)
        }}""")
    random = np.random.default_rng(0)
    for name, rows in {"table": seeded.VOCABULARY, "positions": 512, "wq": WIDTH, "wk": WIDTH, "wv": WIDTH}.items():
        values = random.standard_normal((rows, WIDTH), np.float32) * (0.2 if rows == WIDTH else 1)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    seeded.write_text_files(folder, seeded.config_of("llama"))
    if is_genai:
        about = {"type": "llama", "context_length": 512, "vocab_size": 320, "decoder": {"filename": "model.onnx"}}
        (folder / "genai_config.json").write_text(json.dumps({"model": about, "search": {"do_sample": False}}))
    onnx.save(model, folder / "model.onnx")
    return folder


def onnxruntime_logits(folder):
    session = onnxruntime.InferenceSession(folder / "model.onnx")

    def logits(ids):
        feeds = {f"past_key_values.0.{part}": np.zeros((1, HEADS, 0, DEPTH), np.float32) for part in ("key", "value")}
        feeds |= {"input_ids": np.int64([ids]), "position_ids": np.arange(len(ids))[None]}
        return session.run(["logits"], {**feeds, "attention_mask": np.ones((1, len(ids)), np.int64)})[0][0]

    return logits


def _text(text, length="H"):
    return struct.pack(f"<{length}", len(text.encode())) + text.encode()


def mnn_tokenizer(kind):
    """The seeded tokenizer as a file of MNN's: "pipeline", "merges" or "ranks"."""
    model = json.loads(seeded.tokenizer_json())["model"]
    ids, merges = model["vocab"], model["merges"]
    tokens = sorted(ids, key=ids.get)
    start = f"430 {dict(pipeline=4, merges=3, ranks=1)[kind]}\n3 1 0\n0 1 2 2\n".encode()  # noqa: C408
    if kind == "merges":
        return start + "\n".join([f"{len(tokens)} {len(merges)}", *tokens, *map(" ".join, merges), ""]).encode()
    if kind == "ranks":
        unprintable = [*range(33), *range(127, 161), 173]
        raw = [bytes(unprintable[code - 256] if code > 255 else code for code in map(ord, token)) for token in tokens]
        return start + b"\n".join([b"%d" % len(raw), *map(base64.b64encode, raw), b""])
    parts = [start, bytes([0, 1, 1, 0]), struct.pack("<IBBI", len(ids), 0, 0, len(merges))]
    parts += [_text(token) + struct.pack("<I", ids[token]) for token in sorted(ids)]
    parts += sorted(struct.pack("<III", ids[first], ids[second], rank) for rank, (first, second) in enumerate(merges))
    parts += [b"\0", struct.pack("<I", len(seeded.SPECIAL))]
    parts += [struct.pack("<IBBB", ids[token], 1, 0, 0) + _text(token) for token in seeded.SPECIAL]
    return b"".join([*parts, _text(seeded.TEMPLATE, "I"), _text(seeded.SPECIAL[2]), b"\0", _text("")])


def write_mnn(folder, embeddings="bfloat16", is_fused=True, is_quantized=False):
    """Gives the graph's path, and the table that its embeddings mean."""
    random, graph = np.random.default_rng(0), Graph()
    folder.mkdir(exist_ok=True)
    head = random.standard_normal((seeded.VOCABULARY, WIDTH), np.float32)
    table, about = (head, {}) if embeddings == "tied" else _write_embeddings(folder, embeddings, random)
    names = {"input_ids": np.zeros((24, 1, WIDTH), np.float32), "position_ids": np.zeros((1, 24), np.int32)}
    if is_fused:
        names["logits_index"] = np.zeros(1, np.int32)
    for name, array in names.items():
        graph.tensors[graph.add(Fed(array))] = name

    def shaped(x, *shape):
        return graph.apply("Reshape", [x], Reshape={"dims": shape, "dimType": "NCHW"})[0]

    def laid_out(x, source, dest):
        return graph.apply("ConvertTensor", [x], TensorConvertInfo={"source": source, "dest": dest})[0]

    q = k = v = shaped(0, 1, -1, HEADS, DEPTH)
    if is_fused:
        (places,) = graph.apply("Cast", [shaped(1, 1, -1, 1, 1)], CastParam={"dstT": "DT_FLOAT"})
        (angles,) = graph.apply(
            "BinaryOp", [places, np.float32([*0.5 ** np.arange(8)] * 2)], BinaryOp={"opType": "MUL"}
        )
        cos, sin = (graph.apply("UnaryOp", [angles], UnaryOp={"opType": name})[0] for name in ("COS", "SIN"))
        v = laid_out(shaped(0, -1, WIDTH, 1, 1), "NCHW", "NC4HW4")
        sizes = {"num_head": HEADS, "kv_num_head": HEADS, "head_dim": DEPTH}
        q, k = graph.apply("RoPE", [v, v, cos, sin], count=2, RoPEParam=sizes)
    (rows,) = graph.apply("Attention", [q, k, v, np.float32(0)], AttentionParam={"output_c4": is_fused})
    if not is_fused:
        rows = laid_out(shaped(rows, -1, WIDTH, 1, 1), "NCHW", "NC4HW4")
    else:
        (rows,) = graph.apply(
            "StridedSlice", [rows, 2, ints(2**30), ints(0), ints(1)], StridedSliceParam={"fromType": 1}
        )
    window = {"outputCount": seeded.VOCABULARY, "inputCount": WIDTH}
    product = {"common": window, "weight": head.ravel(), "bias": np.zeros(len(head), np.float32)}
    if is_quantized:
        steps = np.round(head * 20).astype(np.int8).ravel()
        packed = {"type": 4, "buffer": steps, "alpha": np.full(len(head), 0.05, np.float32), "quantScale": 1.0}
        product.update(weight=[], quanParameter=packed)
    (scores,) = graph.apply("Convolution", [rows], Convolution2D=product)
    logits = shaped(laid_out(scores, "NC4HW4", "NCHW"), 1, -1, seeded.VOCABULARY)
    if not is_fused:  # as exports were before they had `logits_index`
        (logits,) = graph.apply(
            "StridedSlice", [logits, ints(-1), ints(2**30), ints(1), ints(1)], StridedSliceParam={"fromType": 1}
        )
    graph.tensors[logits] = "logits"
    whole = graph.save(folder).rename(folder / "whole.mnn")
    if embeddings == "tied":
        product.update(weight=[], bias=[], external=[64, head.nbytes, 4 * len(head)])
        (folder / "llm.mnn.weight").write_bytes(bytes(64) + head.tobytes() + bytes(4 * len(head)))
        about = {"tie_embeddings": {"weight_offset": 64}}
    graph.save(folder).rename(folder / "llm.mnn")
    (folder / "llm_config.json").write_text(json.dumps({"model_type": "llama", "hidden_size": WIDTH, **about}))
    (folder / "config.json").write_text(json.dumps({"embedding_file": "table.bin", "tokenizer_file": "tokenizer.mtok"}))
    (folder / "tokenizer.mtok").write_bytes(mnn_tokenizer("pipeline"))
    (folder / "model.json").unlink()
    return whole, table


def _write_embeddings(folder, kind, random):
    if kind == "bfloat16":
        table = random.standard_normal((seeded.VOCABULARY, WIDTH)).astype(ml_dtypes.bfloat16)
        (folder / "table.bin").write_bytes(table.tobytes())
        return table.astype(np.float32), {}
    bits = int(kind[-1])
    codes = random.integers(0, 2**bits, (seeded.VOCABULARY, 2, 16), np.uint8)
    numbers = np.float32(random.uniform(0.5, 1, (seeded.VOCABULARY, 2, 2 if bits == 4 else 1)) * 4 / 2**bits)
    stored = codes if bits == 8 else codes[..., ::2] << 4 | codes[..., 1::2]
    (folder / "table.bin").write_bytes(stored.tobytes() + numbers.tobytes())
    table = (codes - np.float32(2 ** (bits - 1))) * numbers[..., -1:] + (numbers[..., :1] if bits == 4 else 0)
    return table.reshape(-1, WIDTH), {"tie_embeddings": [0, stored.nbytes, numbers.nbytes, bits, 16]}

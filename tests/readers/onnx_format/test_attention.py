"""The rarer options of the attention operators, against onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from tests.readers.onnx_format.graphs import (
    DRAWS,
    MICROSOFT,
    Case,
    Draw,
    Fed,
    assert_agrees,
    check_draws,
    load,
    model,
    oracle,
)

DEPTH = 32
GROUP_INPUTS = ["q", "k", "v", "past_k", "past_v", "last", "total", "cos", "sin", "positions", "bias", "sinks"]
GROUP_INPUTS += ["k_scale", "v_scale", "q_norm", "k_norm", "counts"]


def case(operator, inputs, attributes=None, outputs=1):
    return Case(operator, inputs, attributes or {}, outputs, MICROSOFT, declares_floats=True)


def tables(draw, pairs=DEPTH // 2):
    angles = draw.uniform(0, 6, 40, pairs)
    return [np.cos(angles), np.sin(angles)]


def standard(draw):
    (batch, groups, sharing), queries, held = draw.ints(1, 2, 3), draw.choice(1, 3, 30), draw.choice(0, 0, 4)
    new = queries + draw.int(0, 3)
    q, k, v = (Fed(draw.floats(batch, *sizes, 8)) for sizes in [(groups * sharing, queries), *[(groups, new)] * 2])
    past = [Fed(draw.floats(batch, groups, held, 8)) if held else None for _ in range(2)]
    lengths = None if held else draw.maybe(Fed(draw.integers(np.int64, batch, low=1, high=new)))
    scores = draw.floats(*draw.choice((), (batch, 1)), queries, held + new)
    mask = draw.choice(None, Fed(scores > 0), Fed(np.where(scores > 0, scores, -np.inf)))
    attributes = {"is_causal": draw.flag(), "softcap": draw.choice(None, None, 2.0)}
    attributes |= {"left_window_size": draw.maybe(draw.int(0, 5)), "right_window_size": draw.maybe(draw.int(0, 5))}
    return Case("Attention", [q, k, v, mask, *past, lengths], attributes, 3 if held else 1)


def packed_mask(draw):
    batch, length = draw.ints(2, 5, 2)
    ends = draw.integers(np.int32, batch, low=1, high=length)
    offsets = np.arange(batch + 1, dtype=np.int32) * length
    mask, x = Fed(np.concatenate([ends, offsets, offsets])), Fed(draw.floats(batch, length, 8))
    return draw.choice(
        case("MultiHeadAttention", [x, x, x, None, mask], {"num_heads": 2}),
        case("Attention", [x, draw.floats(8, 24), draw.floats(24), mask], {"num_heads": 2}),
    )


def scores_as_an_output(draw):
    (batch, heads), queries, held = draw.ints(1, 3, 2), draw.int(1, 5), draw.choice(0, 3)
    q, k, v = (Fed(draw.floats(batch, queries, heads * 4)) for _ in range(3))
    past = [Fed(draw.floats(batch, heads, held, 4)) for _ in range(2 if held else 0)]
    bias = draw.maybe(Fed(draw.floats(batch, heads, queries, queries + held)))
    return case("MultiHeadAttention", [q, k, v, None, None, bias, *past], {"num_heads": heads}, 4)


def causal_scores_as_an_output(draw):
    plain = scores_as_an_output(draw)
    plain.attributes["unidirectional"] = 1
    return plain


def causal_with_other_keys_than_queries(draw):
    (queries, new), held = draw.choice((3, 5), (5, 3), (1, 4), (2, 1)), draw.choice(0, 2)
    q, k, v = (Fed(draw.floats(2, count, 8)) for count in (queries, new, new))
    past = [None, None, None, *(Fed(draw.floats(2, 2, held, 4)) for _ in range(2))] if held else []
    return case("MultiHeadAttention", [q, k, v, *past], {"num_heads": 2, "unidirectional": 1}, 4 if held else 1)


def beam_search(draw):
    (requests, width, heads), held, capacity = draw.ints(1, 3, 3), draw.int(1, 5), 7
    batch = requests * width
    q, k, v = (Fed(draw.floats(batch, 1, heads * 8)) for _ in range(3))
    past = [*(Fed(draw.floats(batch, heads, capacity, 8)) for _ in range(2)), Fed(np.int32([held]))]
    beams = Fed(draw.integers(np.int32, requests, width, capacity, low=0, high=width - 1))
    bias, score_bias = draw.maybe(draw.floats(3 * heads * 8)), draw.maybe(Fed(draw.floats(1, heads, 1, held + 1)))
    mask = draw.maybe(Fed(draw.integers(np.int32, batch, held + 1, low=0, high=1) | np.int32(np.arange(held + 1) == 0)))
    attributes = {"num_heads": heads, "past_present_share_buffer": 1}
    searching = draw.choice([None, None], [Fed(np.int32([width])), beams])
    encoded = [Fed(draw.floats(batch, heads, 5, 8)) for _ in range(2)]
    decoder = "DecoderMaskedMultiHeadAttention"
    return draw.choice(
        case("MultiHeadAttention", [q, k, v, bias, mask, score_bias, *past, beams], {"num_heads": heads}, 3),
        case(decoder, [q, k, v, mask, score_bias, *past, *searching, bias], attributes, 3),
        case(decoder, [q, *encoded, *[None] * 7, bias], {"num_heads": heads, "output_qk": 1}, (0, 3)),
    )


def rotary(draw):
    x, sections = (
        Fed(draw.floats(*draw.choice((2, 5, 32), (2, 2, 5, 16)))),
        draw.choice([4, 2, 2], [2, 3, 3], [3, 1, 0]),
    )
    attributes = {"interleaved": draw.flag(), "scale": draw.maybe(0.5), "is_packed_batching": draw.flag()}
    attributes |= {"rotary_embedding_dim": 8, "num_heads": 2} if sum(sections) == 4 else {}
    positions, angles = draw.integers(np.int64, 3, 2, 5, low=0, high=39), tables(draw, sum(sections))
    multimodal = {"mrope_section": sections, "mrope_layout": draw.flag(), "is_packed_batching": 0, "num_heads": 2}
    return draw.choice(
        case("RotaryEmbedding", [x, Fed(positions[0]), *angles], attributes),
        case("MRotaryEmbedding", [x, Fed(positions), *angles], attributes | multimodal),
    )


def linear(draw):
    (q, k, v), (a, b) = (map(Fed, draw.floats(count, 2, 3, width, scale=0.4)) for count, width in ((3, 8), (2, 2)))
    rule = draw.choice("linear", "gated", "delta", "gated_delta")
    gates = [a if "gated" in rule else None, b if "delta" in rule else None]
    attributes = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": rule}
    return draw.choice(
        case("LinearAttentionGate", [a, draw.floats(2), draw.floats(2), b], outputs=2),
        case("LinearAttention", [q, k, v, draw.maybe(Fed(draw.floats(2, 2, 4, 4))), *gates], attributes, 2),
    )


@pytest.mark.parametrize(
    "make",
    [
        standard,
        packed_mask,
        scores_as_an_output,
        causal_scores_as_an_output,
        causal_with_other_keys_than_queries,
        beam_search,
        rotary,
        linear,
    ],
)
def test_options(make, backend):
    check_draws(make, backend, opset=25)


def grouped(draw, shapes=((2, 5, 0), (2, 1, 4), (1, 3, 4), (1, 20, 9))):
    """The feeds and attributes of a step, to which each option below adds."""
    (groups, sharing), (batch, queries, held) = draw.ints(1, 2, 2), draw.choice(*shapes)
    heads, total = groups * sharing, queries + held
    feeds = {name: draw.floats(batch, queries, count * DEPTH) for name, count in zip("qkv", (heads, groups, groups))}
    capacity = draw.choice(held, total + 2)
    feeds |= {name: draw.floats(batch, groups, capacity, DEPTH) for name in ("past_k", "past_v")}
    feeds |= {"last": np.full(batch, total - 1, np.int32), "total": np.array(total, np.int32)}
    feeds["last"][0] -= draw.flag() * (queries == 1)
    attributes = {"num_heads": heads, "kv_num_heads": groups, "softcap": draw.choice(0.0, 0.0, 2.0)}
    if draw.flag():
        feeds["cos"], feeds["sin"] = tables(draw)
        attributes["do_rotary"] = 1
    if draw.flag():
        feeds["bias"] = draw.floats(draw.choice(1, batch), draw.choice(1, heads), queries, total)
    feeds |= draw.choice({}, {"sinks": draw.floats(heads)})
    return feeds, attributes | {"smooth_softmax": draw.flag(), "local_window_size": draw.choice(-1, 3)}


def both_ways(draw):
    feeds, attributes = grouped(draw)
    return feeds, attributes | {"causal": 0, "local_window_size": -1}


def with_scores(draw):
    feeds, attributes = draw.choice(grouped, grouped, both_ways)(draw)
    return feeds, attributes | {"qk_output": draw.int(1, 2)}


def quantized(draw):
    (feeds, attributes), bits, layout = grouped(draw), draw.choice(4, 8), draw.choice("PER_TENSOR", "PER_CHANNEL")
    batch, groups, capacity, _ = feeds["past_k"].shape
    for name in "kv":
        shape = (1,) if layout == "PER_TENSOR" else (1, groups, 1, DEPTH)
        feeds[f"{name}_scale"] = draw.uniform(3, 6, *shape) / 2**bits
        dtype = np.int8 if bits == 8 else np.uint8
        feeds[f"past_{name}"] = draw.integers(dtype, batch, groups, capacity, DEPTH * bits // 8)
    return feeds, attributes | {"kv_cache_bit_width": bits, "k_quant_type": layout, "v_quant_type": layout}


def padded_chunk(draw):
    feeds, attributes = grouped(draw, [(2, 1, 4), (3, 5, 6)])
    (batch, queries, _), total = feeds["q"].shape, int(feeds["total"])
    feeds["counts"] = draw.integers(np.int32, batch, low=0, high=queries)
    feeds["last"] = draw.integers(np.int32, batch, low=1, high=total - queries) + feeds["counts"] - 1
    feeds |= {name: draw.floats(batch, attributes["kv_num_heads"], total, DEPTH) for name in ("past_k", "past_v")}
    return feeds, attributes


def sliding_cache(draw):
    feeds, attributes = draw.choice(grouped, padded_chunk, quantized)(draw)
    capacity, (batch, groups, _, depth) = draw.int(3, 6), feeds["past_k"].shape
    for name in ("past_k", "past_v"):
        feeds[name] = draw.uniform(0, 3, batch, groups, capacity, depth).astype(feeds[name].dtype)
    return feeds, attributes | {"sliding_window_cache": 1, "local_window_size": 3}


def borrowed_cache(draw):
    """A layer that reads the cache of another has no keys of its own."""
    feeds, attributes = grouped(draw, [(2, 1, 4), (1, 3, 4)])
    batch, groups = feeds["past_k"].shape[:2]
    feeds |= {name: feeds[name][:, :0] for name in "kv"}
    return feeds | {f"past_{name}": draw.floats(batch, groups, feeds["total"], DEPTH) for name in "kv"}, attributes


def group_query_model(feeds, attributes):
    inputs = [name if name in feeds else "" for name in GROUP_INPUTS]
    outputs = ["y", "present_k", "present_v", *["scores"] * ("qk_output" in attributes)]
    node = helper.make_node("GroupQueryAttention", inputs, outputs, domain=MICROSOFT, **attributes)
    return model([node], feeds, outputs)


def specified(outputs, feeds, attributes):
    """Without the padding of each sequence, and the entries past its end."""
    for sequence, last in enumerate(feeds["last"]):
        held, capacity = last + 1, outputs["present_k"].shape[2]
        while held > capacity:
            held -= capacity - attributes["local_window_size"] + 1
        yield outputs["y"][sequence, : feeds["counts"][sequence] if "counts" in feeds else None]
        yield from (outputs[name][sequence, :, :held] for name in ("present_k", "present_v"))
        if "scores" in outputs:
            yield outputs["scores"][sequence]


@pytest.mark.parametrize(
    "make", [grouped, both_ways, with_scores, quantized, padded_chunk, sliding_cache, borrowed_cache]
)
def test_group_query(make, backend):
    for seed in range(DRAWS // (10 if backend == "opencl" else 3)):
        feeds, attributes = make(Draw(seed))
        built = group_query_model(feeds, attributes)
        with load(built, backend) as session:
            results = session.run(feeds), oracle(built)(feeds)
        assert results[0]["present_k"].shape == results[1]["present_k"].shape
        for number, pair in enumerate(zip(*(specified(result, feeds, attributes) for result in results))):
            assert_agrees(*pair, f"part {number} of seed {seed}, with {attributes} and {[*feeds]}")


def test_group_query_normalises_heads_before_it_turns_them(backend):
    """onnxruntime's CPU lacks this, so it is given heads that are normalised already."""
    draw = Draw(0)
    feeds, attributes = grouped(draw)
    feeds["cos"], feeds["sin"] = tables(draw)
    attributes["do_rotary"], weights, plain = 1, {}, dict(feeds)
    for name, epsilon in (("q", 0.5), ("k", 0.1)):
        heads, weights[f"{name}_norm"] = feeds[name].reshape(-1, DEPTH), draw.floats(DEPTH)
        normal = heads / np.sqrt(np.square(heads).mean(1, keepdims=True) + epsilon) * weights[f"{name}_norm"]
        plain[name] = normal.reshape(feeds[name].shape)
    built = group_query_model(feeds | weights, attributes | {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.1})
    with load(built, backend) as session:
        assert_agrees(session.run(feeds | weights)["y"], oracle(group_query_model(plain, attributes))(plain)["y"])


def run_in_place(built, feeds):
    """onnxruntime takes some operators only with one buffer for the past and the present."""
    session = onnxruntime.InferenceSession(built.SerializeToString())
    binding, values = session.io_binding(), {}
    for name, array in feeds.items():
        values[name] = onnxruntime.OrtValue.ortvalue_from_numpy(array.copy())
        binding.bind_ortvalue_input(name, values[name])
    binding.bind_output("y")
    for name in "kv":
        binding.bind_ortvalue_output(f"present_{name}", values[f"past_{name}"])
    session.run_with_iobinding(binding)
    return dict(zip(["y", "present_k", "present_v"], binding.copy_outputs_to_cpu()))


@pytest.mark.parametrize(("queries", "held"), [(14, 0), (1, 13)])
def test_sparse_attention(queries, held, backend):
    draw = Draw(0)
    feeds = {name: draw.floats(2, queries, heads * DEPTH) for name, heads in zip("qkv", (4, 2, 2))}
    feeds |= {name: draw.floats(2, 2, 16, DEPTH) for name in ("past_k", "past_v")}
    feeds["rows"] = np.int32([[0, 1, 3, 5, 7], [0, 1, 2, 4, 6]])
    feeds["columns"] = np.int32([[0, 0, 1, 0, 2, 2, 3], [0, 1, 1, 2, 0, 3, 0]])
    feeds |= {"total": np.array(14, np.int32), "lengths": np.int32([14, 14 if queries > 1 else 10])}
    feeds["cos"], feeds["sin"] = tables(draw)
    attributes = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 4, "do_rotary": 1}
    outputs = ["y", "present_k", "present_v"]
    built = model([helper.make_node("SparseAttention", feeds, outputs, domain=MICROSOFT, **attributes)], feeds, outputs)
    with load(built, backend) as session:
        actual = session.run(feeds)
    for sequence, length in enumerate(feeds["lengths"]):  # onnxruntime mixes up the weights of unequal sequences
        own = {name: feeds[name][sequence:][:1] for name in ("q", "k", "v", "past_k", "past_v", "lengths")}
        alone = feeds | own | {"total": np.array(length)}
        for name, expected in run_in_place(model(built.graph.node, alone, outputs), alone).items():
            assert_agrees(actual[name][sequence], expected[0], name)


@pytest.mark.parametrize("operator", ["Attention", "MultiHeadAttention"])
def test_a_shared_buffer_gives_what_a_growing_cache_does(operator, backend):
    """Megatron's mask is held to the same rows of a usual one."""
    draw, outputs = Draw(0), ["y", "present"]
    x, past, mask = draw.floats(2, 3, 8), draw.floats(2, 2, 2, 9, 4), draw.integers(np.int32, 2, 1, 9, 9, low=0, high=1)
    mask[..., 0] = 1
    shared = {"x": x, "w": draw.floats(8, 24), "b": draw.floats(24), "mask": mask, "length": np.int32([4])}
    shared |= {"past": past, "past_k": past[0], "past_v": past[1]}
    growing = shared | {name: shared[name][..., :4, :] for name in ("past", "past_k", "past_v")}
    growing["mask"], attributes = mask[:, 0, 4:7, :7], {}
    if operator == "Attention":
        inputs, attributes = ["x", "w", "b", "mask", "past", ""], {"past_present_share_buffer": 1}
    else:
        inputs, outputs = ["x", "x", "x", "b", "mask", "", "past_k", "past_v"], [*outputs, "present_v"]

    def built(inputs, feeds, **more):
        node = helper.make_node(operator, inputs, outputs, domain=MICROSOFT, num_heads=2, unidirectional=1, **more)
        return model([node], feeds, outputs)

    expected = oracle(built(inputs, growing))(growing)
    with load(built([*inputs, "length"], shared, **attributes), backend) as session:
        actual = session.run(shared)
    assert_agrees(actual["y"], expected["y"])
    assert_agrees(actual["present"][..., :7, :], expected["present"])
    assert actual["present"].shape[-2] == 9


def long_prompt(name, length):
    draw = Draw(0)
    feeds = {name: draw.floats(1, length, 4 * DEPTH) for name in "qkv"}
    if name in ("sinks", "bias"):
        feeds |= {"last": np.int32([length - 1]), "total": np.array(length, np.int32), "sinks": draw.floats(4)}
        feeds |= {"bias": draw.floats(1, 1, length, length)} if name == "bias" else {}
        return group_query_model(feeds, {"num_heads": 4, "kv_num_heads": 4}), feeds
    feeds |= {"mask": draw.floats(length, length)} if name == "mask" else {}
    rule = {"is_causal": 1} if name == "mask" else {"left_window_size": 9, "right_window_size": 4}
    node = helper.make_node("Attention", feeds, ["y"], q_num_heads=4, kv_num_heads=4, **rule)
    return model([node], feeds, ["y"], opset=25), feeds


@pytest.mark.parametrize("name", ["sinks", "bias", "mask", "window"])
def test_no_square_is_held_beside_the_mask(name, backend):
    """No tensor that is computed may be as large as a square of bytes."""
    built, feeds = long_prompt(name, 600)
    with load(built, backend) as session:
        assert_agrees(session.run(feeds)["y"], oracle(built)(feeds)["y"])
        _, plans = session._runner.latest
    parts = [part for plan in plans.values() for part in plan.source.variant.parts]
    made = [node for part in parts for node in part.graph.nodes if node.attrs.get("op") != "reshape"]
    assert max(node.output.size for node in made) < 600 * 600

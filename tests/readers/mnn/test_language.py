"""The fused operators of language models, against MNN."""

from contextlib import closing

import numpy as np
import pytest

import ferrule
from benchmarks import peers
from ferrule import ops
from ferrule.readers import read_model
from ferrule.readers.mnn.conversation import Conversation
from ferrule.registry.devices import Devices
from ferrule.runtime.runner import Runner
from ferrule.runtime.state import State
from ferrule.settings import load_settings
from tests.readers.mnn.building import Fed, Graph, agree, normal

HEADS, KEY_HEADS, DEPTH = 4, 2, 16
each_backend = pytest.mark.parametrize("backend", ["reference", "cpu"])


def rows(graph, tokens, width):
    """As a projection gives them."""
    layouts = {"source": "NCHW", "dest": "NC4HW4"}
    return graph.apply("ConvertTensor", [Fed(normal(tokens, width, 1, 1))], TensorConvertInfo=layouts)[0]


def angles(graph, tokens, turned, halves):
    if not halves:
        return Fed(normal(1, tokens, 1, turned))
    half = graph.add(Fed(normal(1, tokens, 1, turned // 2)))
    return graph.apply("Concat", [half, half], Axis={"axis": -1})[0]


def rope(graph, tokens, turned=DEPTH, halves=True, **norms):
    inputs = [rows(graph, tokens, heads * DEPTH) for heads in (HEADS, KEY_HEADS)]
    inputs += [angles(graph, tokens, turned, halves) for _ in range(2)]
    sizes = {"rope_cut_head_dim": turned, "num_head": HEADS, "kv_num_head": KEY_HEADS, "head_dim": DEPTH}
    return graph.apply("RoPE", inputs, count=2, RoPEParam={**sizes, **norms})


def layer(tokens, mask, gives_rows=False, sinks=()):
    graph = Graph()
    inputs = [*rope(graph, tokens), rows(graph, tokens, KEY_HEADS * DEPTH), *([] if mask is None else [Fed(mask)])]
    graph.apply("Attention", [*inputs, *sinks], AttentionParam={"output_c4": gives_rows})
    return graph


def band(tokens, window):
    behind = np.arange(tokens)[:, None] - np.arange(tokens)
    return np.where((behind >= 0) & (behind < window), 0, np.finfo(np.float32).min).astype(np.float32)[None, None]


@each_backend
@pytest.mark.parametrize(("turned", "halves"), [(DEPTH, True), (DEPTH, False), (8, True), (8, False)])
def test_rope(backend, turned, halves):
    graph = Graph()
    rope(graph, 5, turned, halves)
    session = agree(graph, backend=backend)
    assert sum(record.op == "rotary" for record in session.placement()) == (2 if halves else 4)


def test_rope_normalises_heads():
    graph, norm = Graph(), {"axis": [-1], "epsilon": 1e-3, "gamma": normal(DEPTH)}
    rope(graph, 3, q_norm={**norm, "useRMSNorm": True}, k_norm={**norm, "beta": normal(DEPTH)})
    agree(graph)


@each_backend
@pytest.mark.parametrize("gives_rows", [False, True])
@pytest.mark.parametrize("mask", [None, np.float32(0), band(7, 3), normal(1, 1, 7, 7)], ids=range(4))
def test_attention(backend, mask, gives_rows):
    agree(layer(7, mask, gives_rows), backend=backend)


@each_backend
@pytest.mark.parametrize("mask", [np.float32(0), band(7, 7), band(7, 3)], ids=range(3))
def test_attention_with_sinks(backend, mask):
    agree(layer(7, mask, sinks=[normal(HEADS)]), backend=backend)


@each_backend
def test_a_norm_that_adds_first(backend):
    graph = Graph()
    options = {"axis": [-1], "epsilon": 1e-5, "gamma": normal(24), "beta": normal(24), "useRMSNorm": True}
    graph.apply("LayerNorm", [rows(graph, 5, 24), rows(graph, 5, 24)], count=2, layout="NC4HW4", LayerNorm=options)
    agree(graph, backend=backend)


def test_operators_that_read_nothing_are_dropped_unless_they_are_needed(tmp_path):
    graph = Graph()
    (y,) = graph.apply("TanH", [Fed(normal(3))])
    graph.tensors.append("fused away")
    (dead,) = graph.apply("TanH", graph.apply("TanH", [len(graph.tensors) - 1]))
    (result,) = ferrule.load(graph.save(tmp_path, [y])).run(graph.feeds).values()
    np.testing.assert_allclose(result, np.tanh(*graph.feeds.values()), atol=1e-6)
    with pytest.raises(ferrule.ModelError, match="no operator computes tensor 'fused away'"):
        ferrule.load(graph.save(tmp_path, [y, dead]))


@each_backend
@pytest.mark.parametrize("window", [0, 4])
def test_a_conversation_in_pieces_gives_what_mnn_gives_at_once(backend, window, tmp_path):
    graph = layer(12, band(12, window or 12))
    path = graph.save(tmp_path)
    (expected,) = peers.oracle(path)(graph.feeds).values()
    settings = load_settings(backend=backend)
    model, (*names, mask_name) = read_model(path), graph.feeds

    def step(*tensors):
        *given, positions, keys, values = tensors
        conversation = Conversation(positions, [keys, values])
        inputs = {**dict(zip(names, given)), mask_name: ops.full([1, 1, 1, 1], window, np.float32)}
        return [*model.trace_in(conversation, inputs, [model.outputs[0].name]), *conversation.caches]

    with closing(Devices(settings)) as devices, closing(Runner(step, [None] * (len(names) + 3), devices)) as runner:
        state = State(runner, model.cache_shapes(), limit=20)
        for start, stop in [(0, 7), (7, 8), (8, 12)]:
            arrays = [graph.feeds[name] for name in names]
            pieces = [np.take(array, range(start, stop), array.shape.index(12)) for array in arrays]
            (y,) = state.run([*pieces, np.int32([start])], stop)
            np.testing.assert_allclose(y, expected[:, start:stop], atol=5e-4 * np.abs(expected).max())

"""Files that are damaged, incomplete or beyond Ferrule get an error that says so."""

import numpy as np
import pytest

import ferrule
from tests.readers.mnn.building import Fed, Graph, blob, normal, single


def refused(path, words, error=ferrule.ModelError, **settings):
    with pytest.raises(error, match=words) as caught:
        ferrule.load(path, backend="reference", **settings)
    return str(caught.value)


def convolution(**layer):
    common = {"outputCount": 2, "inputCount": 3}
    return single("Convolution", [Fed(normal(1, 3, 2, 2), "NC4HW4")], Convolution2D={"common": common, **layer})


def test_stripped_weights(tmp_path):
    refused(convolution().save(tmp_path), "weights were stripped")


def test_missing_operators_are_listed_together(tmp_path):
    graph = Graph()
    (first,) = graph.apply("Svd", [Fed(normal(2, 2))])
    graph.apply("Extra", [first], Extra={"type": "Mystery"})
    message = refused(graph.save(tmp_path), "lacks", ferrule.UnsupportedOperator)
    assert "'Svd', in 't1'" in message
    assert "'Extra Mystery', in 't2'" in message


@pytest.mark.parametrize(
    ("inputs", "words"), [([7], "tensor 7, and has 2"), ([-2], "tensor -2"), ([1], "before it is read")]
)
def test_tensor_numbers(inputs, words, tmp_path):
    graph = single("TanH", [Fed(normal(2))])
    graph.operators[-1]["inputIndexes"] = inputs
    refused(graph.save(tmp_path), words)


@pytest.mark.parametrize(("dims", "words"), [([4], "3 values"), ([-3], "shape"), ([2**30] * 3, "tensor_bytes")])
def test_constants_must_fill_their_shapes(dims, words, tmp_path):
    refused(single("Const", [], Blob={**blob(normal(3)), "dims": dims}).save(tmp_path), words)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ({"weight": normal(5)}, "cannot reshape"),
        ({"weight": normal(4)}, "do not fit|cannot multiply"),
        ({"weight": normal(6), "bias": normal(1)}, "bias"),
        ({"quanParameter": {"type": 3, "buffer": [0] * 11}}, "cut short"),
        ({"quanParameter": {"type": 7, "buffer": [0] * 6}}, "encoding 7"),
        ({"quanParameter": {"type": 1, "buffer": [2, 2, 0, 3, 0, 2, 0, 1]}}, "cut short"),
        ({"quanParameter": {"type": 1, "buffer": [2, 2, 0, 3, 0, 3, 0, 1, 2, -1, -1]}}, "palette"),
        ({"quanParameter": {"type": 1, "buffer": [4, *[-1] * 8]}}, "limit"),
        ({"quanParameter": {"type": 2, "buffer": [2, 2, 0, 3, 0, 1, 0, 0, 0, 8, 9, 1, 5, 0]}}, "outside their shape"),
        ({"quanParameter": {"type": 4, "buffer": [1] * 6, "alpha": [1] * 4, "quantScale": 1}}, "4 scales"),
        ({"quanParameter": {"index": [6], "alpha": [1], "weightSize": 6}}, "do not fit their shape"),
    ],
)
def test_damaged_weights(layer, words, tmp_path):
    refused(convolution(**layer).save(tmp_path), words)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "secret").write_bytes(normal(6).tobytes())
    return tmp_path / "model"


def test_a_weights_file_may_be_named(folder):
    graph, weights = convolution(external=[4, 24, 0]), normal(7)
    graph.operators[-1]["externalPath"] = "weights.bin"
    (folder / "weights.bin").write_bytes(weights.tobytes())
    (y,) = ferrule.load(graph.save(folder), backend="reference").run(graph.feeds).values()
    np.testing.assert_allclose(y, np.einsum("oc,nchw->nohw", weights[1:].reshape(2, 3), graph.feeds["t0"]), atol=1e-6)


def test_weights_stay_inside_the_folder(folder):
    graph = convolution(external=[0, 24, 0])
    for name in ("../secret", str(folder.parent / "secret")):
        graph.operators[-1]["externalPath"] = name
        refused(graph.save(folder), "outside the model's folder")
    del graph.operators[-1]["externalPath"]
    (folder / "model.mnn.weight").symlink_to(folder.parent / "secret")
    refused(graph.save(folder), "outside the model's folder")


def test_a_weights_file_that_is_missing_or_short(folder):
    path = convolution(external=[0, 24, 0]).save(folder)
    refused(path, r"model\.mnn\.weight' is missing")
    refused(path.read_bytes(), "from its path")
    (folder / "model.mnn.weight").write_bytes(bytes(23))
    refused(path, "which has 23")
    refused(convolution(external=[-8, 8, 0]).save(folder), "at -8")


def nested(depth, last_calls):
    graphs = [Graph(f"g{level}") for level in range(depth + 1)]
    for level, graph in enumerate(graphs):
        callee = f"g{level + 1}" if level < depth else last_calls
        if callee:
            graph.apply("If", [np.int32(1)], IfParam={"then_graph": callee, "else_graph": callee})
        else:
            graph.add(normal(2))
    graphs[0].subgraphs = [graph.subgraph([], graph.operators[-1]["outputIndexes"]) for graph in graphs[1:]]
    return graphs[0]


def test_subgraphs(tmp_path):
    refused(nested(2, "g1").save(tmp_path), "calls itself")
    refused(nested(2, "nowhere").save(tmp_path), "no subgraph 'nowhere'")
    refused(nested(4, None).save(tmp_path), "nesting", config={"limits": {"nesting": 3}})
    assert len(ferrule.load(nested(3, None).save(tmp_path), config={"limits": {"nesting": 3}}).run({})) == 1


def test_every_truncation_is_refused_or_harmless(tmp_path):
    graph = convolution(weight=normal(6), bias=normal(2))
    content = graph.save(tmp_path).read_bytes()
    (expected,) = ferrule.load(content, backend="reference").run(graph.feeds).values()
    for length in range(len(content)):
        try:
            (y,) = ferrule.load(content[:length], backend="reference").run(graph.feeds).values()
        except ferrule.ModelError:
            continue
        np.testing.assert_array_equal(y, expected)

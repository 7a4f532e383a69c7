"""Each operator against MNN."""

import numpy as np
import pytest

import ferrule
from ferrule.readers.mnn import OPERATORS
from tests.readers.mnn.building import Fed, Graph, agree, blob, ints, normal, single
from tests.readers.mnn.cases import CASES

TESTED_ELSEWHERE = """
    ConvolutionDepthwise DeconvolutionDepthwise ConvInt8 DepthwiseConvInt8 EltwiseInt8 FloatToInt8 Int8ToFloat
    Im2Col Col2Im DynamicQuant If While TensorArrayConcat TensorArrayErase TensorArrayInsert TensorArraySplit
    RandomUniform RandomNormal SpaceToBatchND BatchToSpaceND Moments InstanceNorm GroupNorm
"""


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize(("name", "graph"), CASES, ids=[name for name, _ in CASES])
def test_operator_agrees_with_mnn(name, graph, backend):
    agree(graph, backend=backend)


def test_every_operator_has_a_test():
    used = {operator["type"] for _, graph in CASES for operator in graph.operators}
    assert set(OPERATORS) == used | set(TESTED_ELSEWHERE.split())


@pytest.mark.parametrize(("name", "mean", "deviation"), [("RandomUniform", 2, 12**-0.5 * 2), ("RandomNormal", 1, 3)])
def test_random_numbers_follow_their_distribution_and_change(name, mean, deviation, tmp_path):
    graph = single(name, [ints(200, 200)], RandomUniform={"seed": 1, "low": 1, "high": 3})
    session = ferrule.load(graph.save(tmp_path), backend="reference")
    (first,), (second,) = session.run({}).values(), session.run({}).values()
    assert first.shape == (200, 200)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.06)
    assert not np.array_equal(first, second)


def test_a_seeded_series_goes_on_in_a_new_trace(tmp_path):
    path = single("RandomUniform", [Fed(ints(1))], RandomUniform={"seed": 1, "low": 1, "high": 3}).save(tmp_path)
    session = ferrule.load(path, backend="reference")
    drawn = [y for size in (1, 9, 0, 1) for y in session.run(ints(size)).values()]
    (at_once,) = ferrule.load(path, backend="reference").run(ints(11)).values()
    np.testing.assert_array_equal(np.concatenate(drawn), at_once)


# MNN's wheel lacks the operators below, or leaves part of their results unwritten. They are held to their definitions.


def result_of(graph, folder):
    (y,) = ferrule.load(graph.save(folder), backend="reference").run(graph.feeds).values()
    return y


def test_blocks_move_to_the_batch_and_back(tmp_path):
    x, blocks, pads = normal(1, 2, 3, 4), ints(2, 3), ints(1, 0, 0, 2).reshape(2, 2)
    graph, given = Graph(), {"blockShape": blob(blocks), "padding": blob(pads)}
    (moved,) = graph.apply("SpaceToBatchND", [Fed(x, "NC4HW4")], SpaceBatch=given)
    padded = np.pad(x, [(0, 0), (0, 0), *pads])
    expected = np.concatenate([padded[..., row::2, column::3] for row in range(2) for column in range(3)])
    np.testing.assert_array_equal(result_of(graph, tmp_path), expected)
    graph.apply("BatchToSpaceND", [moved, blocks, pads], SpaceBatch={})
    np.testing.assert_array_equal(result_of(graph, tmp_path), x)


def normalised(x, groups, scale, bias):
    rows = x.reshape(len(x), groups, -1)
    rows = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 0.01)
    return rows.reshape(x.shape) * scale[:, None, None] + bias[:, None, None]


def test_instance_norm(tmp_path):
    x, scale, bias, graph = normal(2, 4, 3, 5), ints(1, 2, 3, -4), ints(0, 1, 5, 2), Graph()
    image = graph.add(Fed(x, "NC4HW4"))
    moments = graph.apply("Moments", [image], 2, MomentsParam={"dim": [2, 3]})
    graph.apply("InstanceNorm", [image, *moments], BatchNorm={"slopeData": scale, "biasData": bias, "epsilon": 0.01})
    np.testing.assert_allclose(result_of(graph, tmp_path), normalised(x, 4, scale, bias), atol=1e-5)


def test_group_norm(tmp_path):
    x, scale, bias = normal(2, 4, 3, 5), ints(1, 2, 3, -4), ints(0, 1, 5, 2)
    graph = single("GroupNorm", [Fed(x)], GroupNorm={"gamma": scale, "beta": bias, "group": 2, "epsilon": 0.01})
    np.testing.assert_allclose(result_of(graph, tmp_path), normalised(x, 2, scale, bias), atol=1e-5)


def test_integer_eltwise_is_a_sum_though_its_function_is_left_out(tmp_path):
    a, b = (Fed(np.int8(steps).reshape(1, 2, 1, 2), "NC4HW4") for steps in ([10, -20, 30, 100], [4, 8, -12, 100]))
    scales = {"inputQuan0": [0.5, 1], "inputQuan1": [0.25, 0.25], "outputQuan": [1, 2]}
    graph = single("EltwiseInt8", [a, b], EltwiseInt8={key: {"tensorScale": scale} for key, scale in scales.items()})
    assert result_of(graph, tmp_path).ravel().tolist() == [6, -8, 54, 127]

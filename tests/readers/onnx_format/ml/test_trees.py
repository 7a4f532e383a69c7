"""Tree ensembles, in the layouts of before and after opset 5."""

import operator
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper

from ferrule import FerruleError
from ferrule.readers.onnx.operators.ml import trees
from tests.readers.onnx_format.graphs import Draw, assert_agrees, load, model, oracle
from tests.readers.onnx_format.ml.nodes import NUMBERS, TRANSFORMS, Single, labels, listed, sweep

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
WIDTH = 4


def rows(draw, dtype, count=None):
    """Few values, so that many fall on a threshold."""
    x = draw.integers(np.int64, count or draw.int(1, 20), WIDTH, low=-3, high=3).astype(dtype)
    if x.dtype.kind == "f":
        odd = draw.generator.choice([np.nan, np.nan, np.inf, -np.inf, -0.0, 0.5], x.shape)
        x = np.where(draw.uniform(0, 1, *x.shape) < 0.2, odd, x).astype(dtype)
    return x


def threshold(draw):
    return draw.choice(-2.0, -1.0, 0.0, 0.0, 0.5, 1.0, 2.0, np.inf, -np.inf)


def listed_nodes(draw, count):
    """The nodes of some trees, and each leaf's tree and id."""
    nodes, leaves, modes = defaultdict(list), [], draw.choice(MODES, MODES[:4], (draw.choice(*MODES),))

    def grow(tree, depth):
        at = len(nodes["modes"])
        number, is_leaf = nodes["treeids"].count(tree), depth > 5 or draw.int(0, 9) < 1 + depth
        entries = {"treeids": tree, "nodeids": number, "featureids": draw.int(0, WIDTH - 1), "values": threshold(draw)}
        entries |= {"modes": "LEAF" if is_leaf else f"BRANCH_{draw.choice(*modes)}", "hitrates": 1.0}
        entries |= {"truenodeids": 0, "falsenodeids": 0, "missing_value_tracks_true": draw.flag()}
        for name, value in entries.items():
            nodes[name].append(value)
        if is_leaf:
            leaves.append((tree, number))
        else:
            nodes["truenodeids"][at], nodes["falsenodeids"][at] = grow(tree, depth + 1), grow(tree, depth + 1)
        return number

    for tree in range(count):
        grow(tree, 0)
    nodes["missing_value_tracks_true"] = draw.maybe(nodes["missing_value_tracks_true"])
    return {f"nodes_{name}": values for name, values in nodes.items()}, leaves


def listed_votes(prefix, leaves, targets_of, weight):
    votes = [(tree, node, target, weight()) for tree, node in leaves for target in targets_of(tree)]
    return {f"{prefix}_{name}": list(part) for name, part in zip(("treeids", "nodeids", "ids", "weights"), zip(*votes))}


def some_of(draw, count):
    return draw.generator.permutation(count)[: draw.choice(1, 1, 1, 2, count)].tolist()


def in_doubles(draw, single):
    """Version 3 may hold its numbers in tensors."""
    if single.inputs[0].dtype != np.float64 or draw.flag():
        return replace(single, version=draw.choice(1, 3))
    reals = ("nodes_values", "nodes_hitrates", "base_values", "class_weights", "target_weights")
    moved = [name for name in reals if single.attributes.get(name)]
    tensors = {f"{name}_as_tensor": np.float64(single.attributes[name]) for name in moved}
    return replace(single, attributes=single.attributes | dict.fromkeys(moved) | tensors)


def regressor(draw):
    (nodes, leaves), targets = listed_nodes(draw, draw.int(1, 5)), draw.choice(1, 2, 3, 12)
    base = draw.maybe(listed(draw, targets, 0.3))

    def targets_of(tree):
        """onnxruntime drops the base value of a target that gets no vote."""
        return range(targets) if base and tree == 0 else some_of(draw, targets)

    attributes = {
        "n_targets": targets,
        "aggregate_function": draw.choice(None, "SUM", "AVERAGE", "MIN", "MAX"),
        "base_values": base,
        "post_transform": draw.choice(None, *TRANSFORMS),
        **listed_votes("target", leaves, targets_of, lambda: float(draw.floats(scale=0.3))),
    }
    x = rows(draw, draw.choice(np.float32, np.float64))
    return in_doubles(draw, Single("TreeEnsembleRegressor", [x], nodes | attributes))


def classifier(draw):
    (nodes, leaves), classes, lowest = listed_nodes(draw, draw.int(1, 5)), draw.choice(3, 4, 12), draw.choice(-1, 0)
    attributes = {
        "base_values": draw.maybe(listed(draw, classes, 0.3)),
        "post_transform": draw.choice(None, *TRANSFORMS),
        **listed_votes("class", leaves, lambda _: some_of(draw, classes), lambda: float(draw.uniform(lowest, 0.4))),
        **labels(draw, classes, "classlabels_int64s"),
    }
    return in_doubles(draw, Single("TreeEnsembleClassifier", [rows(draw, draw.choice(*NUMBERS))], nodes | attributes))


def binary_classifier(draw):
    (nodes, leaves), lowest, target = listed_nodes(draw, draw.int(1, 5)), draw.choice(-0.4, 0), draw.choice(0, 0, 1)
    votes = listed_votes("class", leaves, lambda _: [target], lambda: float(draw.uniform(lowest, 0.4)))
    are_margins = min(votes["class_weights"]) < 0
    attributes = {
        "base_values": None if target else draw.maybe(listed(draw, 1, 0.3)),
        "post_transform": draw.choice(None, "SOFTMAX", "SOFTMAX_ZERO", "LOGISTIC" if are_margins else "NONE"),
        **votes,
        **labels(draw, 2, "classlabels_int64s"),
    }
    return in_doubles(draw, Single("TreeEnsembleClassifier", [rows(draw, draw.choice(*NUMBERS))], nodes | attributes))


def ensemble(draw):
    dtype, targets = draw.choice(np.float32, np.float64), draw.choice(1, 2, 3, 12)
    nodes, sets, weights, modes = defaultdict(list), {}, [], draw.choice(range(7), (0, 6), (draw.int(0, 5),))

    def grow(depth):
        if depth > 5 or (depth and draw.int(0, 9) < 1 + depth):
            weights.append(float(draw.floats(scale=0.3)))
            return len(weights) - 1, 1
        at, mode = len(nodes["modes"]), draw.choice(*modes)
        entries = {"modes": mode, "featureids": draw.int(0, WIDTH - 1), "splits": threshold(draw)}
        entries |= dict.fromkeys(("truenodeids", "trueleafs", "falsenodeids", "falseleafs"), 0)
        for name, value in (entries | {"missing_value_tracks_true": draw.flag()}).items():
            nodes[name].append(value)
        if mode == 6:
            sets[at] = [*set(draw.ints(-3, 3, draw.int(1, 5))), np.nan]
        for side in ("true", "false"):
            nodes[f"{side}nodeids"][at], nodes[f"{side}leafs"][at] = grow(depth + 1)
        return at, 0

    roots = [grow(0)[0] for _ in range(draw.int(1, 4))]
    nodes |= {"modes": np.uint8(nodes["modes"]), "splits": np.array(nodes["splits"], dtype)}
    attributes = {
        **{f"nodes_{name}": values for name, values in nodes.items()},
        "tree_roots": roots,
        "membership_values": np.concatenate([*sets.values()]).astype(dtype) if sets else None,
        "leaf_weights": np.array(weights, dtype),
        "leaf_targetids": draw.ints(0, targets - 1, len(weights)),
        "n_targets": targets,
        "aggregate_function": draw.maybe(draw.int(0, 3)),
        "post_transform": draw.maybe(draw.int(0, 4)),
    }
    # onnxruntime takes 0.5 for a member of {0}.
    return Single("TreeEnsemble", [rows(draw, dtype).round()], attributes, 5)


def for_onnxruntime(single):
    """It has the numbers of `TreeEnsemble`'s SOFTMAX and LOGISTIC the wrong way round."""
    transform = single.attributes["post_transform"]
    return replace(single, attributes=single.attributes | {"post_transform": {1: 2, 2: 1}.get(transform, transform)})


MAKERS = [regressor, classifier, binary_classifier, ensemble]


@sweep
@pytest.mark.parametrize("make", MAKERS)
def test_draws_agree_with_onnxruntime(make, seeds):
    for seed in seeds:
        single = make(Draw(seed))
        single.assert_agrees(f"seed {seed}", for_onnxruntime(single))


@pytest.mark.parametrize("make", [regressor, classifier, ensemble])
def test_a_batch_of_many_blocks(make):
    single = make(Draw(3))
    single.inputs = [rows(Draw(0), single.inputs[0].dtype, 40_000).round()]
    single.assert_agrees(stand_in=for_onnxruntime(single))


def stump(x, prefix="target", **changes):
    """One test of feature 0, with a vote for target 0 of 1 if it holds, else of 2."""
    attributes = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [0.0] * 3,
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        f"{prefix}_treeids": [0, 0],
        f"{prefix}_nodeids": [1, 2],
        f"{prefix}_ids": [0, 0],
        f"{prefix}_weights": [1.0, 2.0],
    }
    name = "TreeEnsembleRegressor" if prefix == "target" else "TreeEnsembleClassifier"
    return Single(name, [np.asarray(x).reshape(-1, 1)], attributes | changes)


SIGNS = np.float32([-1, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", MODES)
def test_each_comparison_is_exact_at_the_edges_of_the_floats(mode, dtype):
    limits = np.finfo(dtype)
    sizes = np.array([0, limits.smallest_subnormal, 1, 1 + limits.eps, limits.max, np.inf, np.nan], dtype)
    x = np.concatenate([sizes, -sizes])
    compare = getattr(operator, {"LEQ": "le", "GTE": "ge", "NEQ": "ne"}.get(mode, mode.lower()))
    for value in x[[0, 2, 4, 5, 6, 7, 8, 12]]:
        for tracks in (0, 1):
            changes = {"nodes_values": None, "nodes_values_as_tensor": np.full(3, value)}
            changes |= {"nodes_modes": [f"BRANCH_{mode}", "LEAF", "LEAF"]}
            single = stump(x, nodes_missing_value_tracks_true=[tracks] * 3, **changes)
            holds = compare(x, value) | (np.isnan(x) & bool(tracks))
            assert single.run()["y"].ravel().tolist() == np.where(holds, 1, 2).tolist(), (value, tracks)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_regressor_takes_integers(dtype):
    assert stump(np.array([0, 1], dtype), nodes_values=[0.5] * 3).run()["y"].tolist() == [[1], [2]]


def test_an_ensemble_takes_halves():
    single = next(made for seed in range(50) if (made := ensemble(Draw(seed))).inputs[0].dtype == np.float32)

    def rounded(dtype):
        def convert(value):
            is_real = isinstance(value, np.ndarray) and value.dtype == np.float32
            return value.astype(np.float16).astype(dtype) if is_real else value

        attributes = {name: convert(value) for name, value in single.attributes.items()}
        return replace(single, inputs=[convert(single.inputs[0])], attributes=attributes)

    peer = for_onnxruntime(rounded(np.float32))
    expected = oracle(peer.built())(peer.feeds)["y"].astype(np.float16)
    assert_agrees(rounded(np.float16).run()["y"], expected)


def test_ids_may_be_any_numbers_in_any_order():
    changes = {
        "nodes_treeids": [-5] * 3,
        "nodes_nodeids": [2**40, 7, -1],
        "nodes_modes": ["LEAF", "BRANCH_LEQ", "LEAF"],
    }
    changes |= {"nodes_truenodeids": [0, 2**40, 0], "nodes_falsenodeids": [0, -1, 0]}
    single = stump(SIGNS, target_treeids=[-5] * 2, target_nodeids=[2**40, -1], **changes)
    assert single.run()["y"].tolist() == [[1], [2]]


def test_a_target_with_no_vote_keeps_its_base_value():
    assert stump(SIGNS, n_targets=2, base_values=[10.0, 20]).run()["y"].tolist() == [[11, 20], [12, 20]]


@pytest.mark.parametrize(("transform", "chances"), [(1, [0.75, 0.25]), (2, [0.75, 0.5])])
def test_membership_is_exact_and_transforms_have_the_specifications_numbers(transform, chances):
    nodes = {"nodes_modes": np.uint8([6]), "nodes_splits": np.float32([0]), "nodes_featureids": [0], "tree_roots": [0]}
    nodes |= {"nodes_truenodeids": [0], "nodes_falsenodeids": [1], "nodes_trueleafs": [1], "nodes_falseleafs": [1]}
    leaves = {"leaf_targetids": [0, 1], "leaf_weights": np.log(np.float32([3, 3])), "post_transform": transform}
    attributes = nodes | leaves | {"membership_values": np.float32([0, 2.5])}
    results = Single("TreeEnsemble", [np.float32([[0], [0.5], [2.5]])], attributes, 5).run()
    assert_agrees(results["y"], np.float32([chances, chances[::-1], chances]))


def test_all_the_votes_of_a_leaf_count():
    votes = {"target_treeids": [0] * 3, "target_nodeids": [1, 2, 2], "target_ids": [0] * 3}
    assert stump(SIGNS, target_weights=[1.0, 2, 4], **votes).run()["y"].tolist() == [[1], [6]]


def test_of_two_classes_with_their_own_scores_the_higher_wins():
    votes = {"class_treeids": [0] * 4, "class_nodeids": [1, 1, 2, 2], "class_ids": [0, 1, 0, 1]}
    results = stump(SIGNS, "class", class_weights=[0.75, 0.25, 0.25, 0.75], classlabels_int64s=[5, 7], **votes).run()
    assert (results["label"].tolist(), results["y"].tolist()) == ([5, 7], [[0.75, 0.25], [0.25, 0.75]])


def test_a_small_positive_margin_wins_whatever_the_signs_of_the_other_leaves():
    results = stump(SIGNS, "class", class_weights=[0.1, 2], classlabels_int64s=[5, 7], post_transform="LOGISTIC").run()
    assert (results["label"].tolist(), results["y"].argmax(1).tolist()) == ([7, 7], [1, 1])


@pytest.mark.parametrize("count", [1, 2])
def test_half_of_the_votes_is_no_majority(count):
    """The tenths add up to one half in floats, and to more in doubles."""
    trees = range(50)
    nodes = {"nodes_treeids": [*trees], "nodes_modes": ["LEAF"] * 50, "nodes_values": [0.0] * 50}
    nodes |= {f"nodes_{name}": [0] * 50 for name in ("nodeids", "featureids", "truenodeids", "falsenodeids")}
    votes = {"class_treeids": [*trees], "class_nodeids": [0] * 50, "class_ids": [0] * 50}
    for weights in ([0.1] * 5 + [0.0] * 45, [0.01] * 50):
        stump(
            SIGNS[:count], "class", class_weights=weights, classlabels_int64s=[0, 1], **nodes, **votes
        ).assert_agrees()


@sweep
def test_chains_of_equalities_that_share_their_children(seeds):
    for seed in seeds:
        draw, count = Draw(seed), 12
        same = draw.choice([0] * count, draw.ints(0, 1, count))
        nodes = {"modes": np.uint8([draw.choice(4, 4, 4, 4, 5, 0) for _ in same]), "splits": draw.floats(count).round()}
        nodes |= {"featureids": same, "missing_value_tracks_true": draw.choice([0] * count, [1] * count, same[::-1])}
        nodes |= {"truenodeids": [draw.int(0, 3) // 3 for _ in same], "trueleafs": [1] * count}
        nodes |= {"falsenodeids": [*range(1, count), 2], "falseleafs": [0] * (count - 1) + [1]}
        attributes = {f"nodes_{name}": values for name, values in nodes.items()}
        attributes |= {"leaf_targetids": [0] * 3, "leaf_weights": np.float32([1, 20, 400]), "n_targets": 1}
        roots, x = [0, draw.int(1, count - 1)], rows(draw, np.float32, 30)

        def reached(row, at, nodes=nodes):
            value, mode = row[nodes["featureids"][at]], nodes["modes"][at]
            holds = {0: operator.le, 4: operator.eq, 5: operator.ne}[mode](value, nodes["splits"][at])
            if holds or (np.isnan(value) and nodes["missing_value_tracks_true"][at]):
                return 20 ** nodes["truenodeids"][at]
            return 400 if nodes["falseleafs"][at] else reached(row, at + 1)

        actual = Single("TreeEnsemble", [x], attributes | {"tree_roots": roots}, 5).run()["y"]
        assert actual.tolist() == [[sum(reached(row, root) for root in roots)] for row in x], seed


def test_a_very_deep_tree():
    depth = 2000
    nodes = {"nodes_modes": np.zeros(depth, np.uint8), "nodes_splits": np.arange(depth, dtype=np.float32)}
    nodes |= {"nodes_featureids": [0] * depth, "nodes_truenodeids": [*range(depth)], "nodes_trueleafs": [1] * depth}
    nodes |= {"nodes_falsenodeids": [*range(1, depth + 1)], "nodes_falseleafs": [0] * (depth - 1) + [1]}
    leaves = {"leaf_targetids": [0] * (depth + 1), "leaf_weights": np.arange(depth + 1, dtype=np.float32)}
    x = np.arange(0, depth + 1, 25, np.float32)[:, None]
    assert_agrees(Single("TreeEnsemble", [x], nodes | leaves | {"tree_roots": [0]}, 5).run()["y"], x)


def test_the_tables_are_built_once_for_all_batch_sizes(monkeypatch):
    built, forest = [], trees.Forest
    monkeypatch.setattr(trees, "Forest", lambda *arguments: built.append(arguments) or forest(*arguments))
    session = load(stump(SIGNS).built())
    assert [session.run(np.ones((count, 1), np.float32))["y"].shape for count in (1, 5, 0)] == [(1, 1), (5, 1), (0, 1)]
    assert len(built) == 1


def test_a_classifier_gives_labels_and_maps():
    names = ["low", "middle", "high"]
    single = stump(SIGNS, "class", class_ids=[0, 2], classlabels_strings=names)
    zipped = helper.make_node("ZipMap", ["y"], ["chances"], domain="ai.onnx.ml", classlabels_strings=names)
    chances = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    declared = helper.make_value_info("chances", helper.make_sequence_type_proto(chances))
    built = model([*single.built().graph.node, zipped], single.feeds, ["label", declared])
    actual, expected = load(built).run(single.feeds), oracle(built)(single.feeds)
    assert (actual["label"].tolist(), actual["chances"]) == (["low", "high"], expected["chances"])
    built.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    assert load(built).run(np.zeros((0, 1), np.float32))["chances"] == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "does not have"),
        ({"target_nodeids": [1, 9]}, "does not have"),
        ({"nodes_nodeids": [0, 1, 1]}, "same id"),
        ({"nodes_featureids": [1, 0, 0]}, "2 features"),
        ({"nodes_featureids": [-1, 0, 0]}, "negative"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"nodes_modes": ["BRANCH_NEAR", "LEAF", "LEAF"]}, "BRANCH_NEAR"),
        ({"target_ids": [0, 1], "n_targets": 1}, "none of its 1 targets"),
        ({"n_targets": 2**60}, "targets"),
        ({"base_values": [1.0, 2.0]}, "base values"),
    ],
)
def test_a_damaged_tree_is_refused(change, message):
    with pytest.raises(FerruleError, match=f"culprit.*{message}"):
        stump(SIGNS, **change).run()

import numpy as np
import pytest

import graphkit as gk
from graphkit.ops.ml import trees as tree_operators
from tests.ops.ml.estimators import (
    MODES,
    TRANSFORMS,
    check,
    labels,
    named_trees,
    one_node,
    positioned_trees,
    rows,
    run,
)

AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"]


def classes(count, as_strings=False):
    return labels(count, as_strings, "classlabels_int64s")


@pytest.mark.parametrize("modes", [MODES, *([mode] for mode in MODES)], ids="+".join)
@pytest.mark.parametrize("missing", [False, True])
def test_each_comparison_with_and_without_gaps(modes, missing):
    trees = named_trees("target", [0], modes=modes, missing=missing)
    check("TreeEnsembleRegressor", rows(gaps=True), n_targets=1, **trees)


@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize(("targets", "votes"), [(1, 1), (3, 1), (3, 3), (11, 2)])
def test_votes_are_aggregated(aggregate, targets, votes):
    base = np.linspace(1, 2, targets, dtype=np.float32)
    attributes = named_trees("target", range(targets), votes)
    attributes |= {"n_targets": targets, "aggregate_function": aggregate}
    plain = check("TreeEnsembleRegressor", rows(), **attributes)
    # ONNX Runtime forgets the base value of a target that got no vote.
    runner = check if votes == targets else lambda *args, **named: run(*args, **named)["y"]
    based = runner("TreeEnsembleRegressor", rows(), base_values=base.tolist(), **attributes)
    np.testing.assert_allclose(based, plain + base, 1e-6)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("targets", [1, 4])
def test_a_regressor_is_transformed(transform, targets):
    trees = named_trees("target", range(targets), max(targets - 1, 1), low=0.01)
    check("TreeEnsembleRegressor", rows(), n_targets=targets, post_transform=transform, **trees)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("count", "votes"), [(3, 3), (9, 1)])
def test_many_classes(transform, count, votes):
    attributes = named_trees("class", range(count), votes, low=0.01) | classes(count, votes == 1)
    base = [0.01 * (index + 1) for index in range(count)] if transform == "PROBIT" else None
    check(
        "TreeEnsembleClassifier", rows(), post_transform=transform, base_values=base, **attributes
    )


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("low", [0.01, -0.2])
@pytest.mark.parametrize(("voted", "base"), [([0], None), ([0], [0.1]), ([1], None)], ids=str)
def test_two_classes_with_one_score(voted, base, low, transform):
    attributes = named_trees("class", voted, len(voted), low=low) | classes(2)
    check(
        "TreeEnsembleClassifier", rows(), post_transform=transform, base_values=base, **attributes
    )


def test_two_classes_with_a_score_each_are_like_more():
    # ONNX Runtime answers 0 or 1 here, whatever the labels, and ignores the first score.
    trees = named_trees("class", [0, 1], 2, low=0.01)
    two = run("TreeEnsembleClassifier", rows(), **trees, **classes(2))
    scores = check("TreeEnsembleClassifier", rows(), **trees, **classes(3))
    np.testing.assert_array_equal(two["y"], scores[:, :2])
    np.testing.assert_array_equal(two["label"], np.array([2, 5])[scores.argmax(axis=1)])


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int32])
def test_other_input_types(dtype):
    check(
        "TreeEnsembleClassifier",
        rows(dtype=dtype),
        **named_trees("class", range(3), 3),
        **classes(3),
    )


def test_splits_given_as_doubles_keep_their_precision():
    trees = named_trees("target", [0], modes=["BRANCH_LEQ"])
    for name in ("nodes_values", "target_weights"):
        trees[f"{name}_as_tensor"] = np.array(trees.pop(name)) - 1e-12
    check("TreeEnsembleRegressor", rows(dtype=np.float64), n_targets=1, **trees)


@pytest.mark.parametrize("aggregate", range(4))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("targets", [1, 6])
def test_version_five(aggregate, dtype, targets):
    trees = positioned_trees(targets, dtype)
    check("TreeEnsemble", rows(dtype=dtype, gaps=True), aggregate_function=aggregate, **trees)


@pytest.mark.parametrize("transform", [0, 3, 4])
def test_version_five_with_sets(transform):
    trees = positioned_trees(2, modes=[0, 6])
    check("TreeEnsemble", rows(), post_transform=transform, **trees)


def test_version_five_numbers_its_transforms_as_specified():
    # ONNX Runtime exchanges these two.
    plain, softmax, logistic = (
        run("TreeEnsemble", rows(), post_transform=code, **positioned_trees(3))["y"]
        for code in range(3)
    )
    np.testing.assert_allclose(softmax, np.exp(plain) / np.exp(plain).sum(1, keepdims=True), 1e-5)
    np.testing.assert_allclose(logistic, 1 / (1 + np.exp(-plain)), 1e-5)


def test_a_vector_is_one_row_and_a_batch_may_be_empty_or_long():
    attributes = named_trees("class", range(3), 3) | classes(3)
    assert run("TreeEnsembleClassifier", rows()[0], **attributes)["y"].shape == (1, 3)
    assert run("TreeEnsembleClassifier", rows(0), **attributes)["y"].shape == (0, 3)
    check("TreeEnsembleClassifier", rows(20_000), **attributes)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_truenodeids", 999, "nodes_truenodeids names a node"),
        ("nodes_featureids", 5, "read 6 features, but the input has 5"),
        ("nodes_featureids", -1, "negative"),
        ("nodes_modes", "BRANCH", "'BRANCH' is not a node's mode"),
        ("nodes_nodeids", 1, "same id"),
        ("target_ids", 1, "target that is not among"),
    ],
)
def test_broken_trees_are_refused(name, value, message, provider):
    trees = named_trees("target", [0])
    trees[name][0] = value
    model, feeds = one_node("TreeEnsembleRegressor", rows(), n_targets=1, **trees)
    with pytest.raises(gk.RunError, match=message):
        gk.Session(model, providers=[provider]).run(feeds)


def test_lists_of_unequal_lengths_are_refused():
    trees = named_trees("target", [0]) | {"nodes_values": [0.5]}
    with pytest.raises(gk.GraphError, match="nodes_values has 1 items"):
        run("TreeEnsembleRegressor", rows(), n_targets=1, **trees)


def test_a_new_batch_size_reuses_the_tables(provider, monkeypatch):
    made, make = [], tree_operators.Forest
    monkeypatch.setattr(tree_operators, "Forest", lambda *args: made.append(1) or make(*args))
    model, _ = one_node("TreeEnsembleRegressor", rows(), n_targets=1, **named_trees("target", [0]))
    session = gk.Session(model, providers=[provider])
    assert [len(session.run([rows(count)])["y"]) for count in (3, 4, 70)] == [3, 4, 70]
    assert len(made) == 1


def test_the_batch_can_be_set():
    attributes = named_trees("class", range(3), 3) | classes(3)
    model, _ = one_node("TreeEnsembleClassifier", rows(), **attributes)
    model.set_dims({"N": 1}).set_batch("B", verify=True)
    assert [value.shape for value in model.graph.outputs] == [("B",), ("B", 3)]

import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.ops.ml.estimators import labels, named_trees, one_node, positioned_trees, rows, strings
from tests.support import assert_close, run_onnxruntime

X = rows(gaps=True)
NODES = {
    "regressor 1": (
        "TreeEnsembleRegressor",
        X,
        {"version": 1, "n_targets": 1, **named_trees("target", [0])},
    ),
    "classifier 3": (
        "TreeEnsembleClassifier",
        X,
        named_trees("class", range(3), 3) | labels(3, as_strings=True),
    ),
    "ensemble 5": ("TreeEnsemble", X, positioned_trees(3) | {"aggregate_function": 0}),
    "sets 5": ("TreeEnsemble", X, positioned_trees(2, modes=[1, 6]) | {"post_transform": 3}),
    "encoder 1": (
        "LabelEncoder",
        strings("b", "z", "a"),
        {"version": 1, "classes_strings": ["a", "b"], "default_int64": 9},
    ),
    "decoder 1": ("LabelEncoder", np.array([1, 5]), {"version": 1, "classes_strings": ["a", "b"]}),
    "encoder 2": (
        "LabelEncoder",
        np.array([1, 5]),
        {"version": 2, "keys_int64s": [5], "values_floats": [0.5]},
    ),
    "encoder 4": (
        "LabelEncoder",
        np.array([1, 5]),
        {"version": 4, "keys_tensor": np.array([5]), "values_tensor": np.array([0.5])},
    ),
    "binarizer 5": ("Binarizer", rows(), {"version": 5}),
}


def named(name, prefix):
    op_type, x, attributes = NODES[name]
    model, _ = one_node(op_type, x, **attributes)
    for value in (*model.graph.inputs, *model.graph.outputs):
        value.rename(prefix + value.name)
    return model, {f"{prefix}x0": x}


def assert_composes(first, second, version):
    both = gk.compose(first[0], second[0], {})
    assert gk.Opset("ai.onnx.ml", version) in both.opsets
    onnx.checker.check_model(both.to_proto(), full_check=True)
    feeds, expected = first[1] | second[1], run_onnxruntime(*first) | run_onnxruntime(*second)
    assert_close(run_onnxruntime(both, feeds), expected, 1e-6)
    assert_close(both.into_session(providers=["numpy"]).run(feeds), expected, 1e-6)
    return both


@pytest.mark.parametrize(
    ("first", "second", "version"),
    [
        ("regressor 1", "classifier 3", 3),
        ("encoder 1", "encoder 2", 2),
        ("encoder 4", "decoder 1", 4),
        ("encoder 2", "encoder 4", 4),
        ("encoder 1", "ensemble 5", 5),
        ("regressor 1", "binarizer 5", 1),
        ("regressor 1", "ensemble 5", 1),
        ("sets 5", "classifier 3", 3),
    ],
)
def test_versions_are_reconciled(first, second, version):
    assert_composes(named(first, "a"), named(second, "b"), version)


def test_a_version_between_the_two_may_be_the_only_one():
    encoder, trees = named("encoder 4", "a"), named("ensemble 5", "b")
    newer = assert_composes(encoder, trees, 5), encoder[1] | trees[1]
    assert_composes(newer, named("regressor 1", "c"), 4)


def test_trees_in_double_precision_are_not_narrowed():
    double, _ = one_node("TreeEnsemble", rows(dtype=float), **positioned_trees(2, np.float64))
    with pytest.raises(gk.GraphError, match="TreeEnsembleRegressor and TreeEnsemble"):
        gk.compose(double, named("regressor 1", "a")[0], {})

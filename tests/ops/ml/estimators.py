"""Seeded estimators of ai.onnx.ml, and a check of one node against ONNX Runtime."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

import graphkit as gk
from tests.ops.oracle import assert_same
from tests.support import run_onnxruntime

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
FEATURES = 5


def one_node(op_type, *inputs, version=3, domain="ai.onnx.ml", **attributes):
    """A model of one node, whose inputs' first sizes are named, and its feeds."""
    feeds = {f"x{index}": np.asarray(value) for index, value in enumerate(inputs)}
    outputs = ["label", "y"] if op_type.endswith("Classifier") else ["y"]
    attributes = {
        name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for name, value in attributes.items()
        if value is not None
    }
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            ["N", *x.shape[1:]] if x.ndim > 1 else x.shape,
        )
        for name, x in feeds.items()
    ]
    node = helper.make_node(op_type, list(feeds), outputs, domain=domain, **attributes)
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    opsets = [helper.make_opsetid(*pair) for pair in ({"": 17} | {domain: version}).items()]
    graph = helper.make_graph([node], op_type, declared, results)
    return gk.load(helper.make_model(graph, opset_imports=opsets, ir_version=10)), feeds


def run(op_type, *inputs, **attributes):
    """A node's outputs on numpy, which must have the types that its rule states."""
    model, feeds = one_node(op_type, *inputs, **attributes)
    results = gk.Session(model, providers=["numpy"]).run(feeds)
    for value in model.graph.outputs:
        actual = results[value.name]
        stated = [len(feeds["x0"]) if dim == "N" else dim for dim in value.shape]
        assert value.dtype == actual.dtype
        assert all(dim in (None, size) for dim, size in zip(stated, actual.shape, strict=True))
    return results


def check(op_type, *inputs, **attributes):
    """Assert that numpy agrees with ONNX Runtime, and return the last output."""
    actual = run(op_type, *inputs, **attributes)
    expected = run_onnxruntime(*one_node(op_type, *inputs, **attributes))
    # ONNX Runtime's PROBIT is the root of a difference of two floats near 4, so it is noisy near 0.
    atol = 1e-3 if attributes.get("post_transform") in ("PROBIT", 4) else 2e-5
    assert_same(list(actual.values()), list(expected.values()), 1e-4, atol)
    return actual["y"]


def strings(*rows):
    return np.array(rows, object)


def rows(count=40, dtype=np.float32, gaps=False):
    """Small whole numbers, so that they often equal a tree's splits."""
    rng = np.random.default_rng(count)
    x = rng.integers(-3, 4, (count, FEATURES)).astype(dtype)
    return np.where(rng.random(x.shape) < 0.2, np.nan, x).astype(dtype) if gaps else x


def reals(count=40):
    return np.random.default_rng(count).normal(size=(count, FEATURES)).astype(np.float32)


def labels(count, as_strings=False, integers="classlabels_ints"):
    if as_strings:
        return {"classlabels_strings": [f"class {index}" for index in range(count)]}
    return {integers: [3 * index + 2 for index in range(count)]}


def named_trees(voters, targets, votes=1, trees=7, depth=4, modes=MODES, missing=True, low=-0.1):
    """Uneven trees, as listed before version 5. Each leaf votes for `votes` of the `targets`."""
    rng = np.random.default_rng([len(targets), votes, trees, depth])
    nodes, ballots = [], []

    def grow(tree, ids, level):
        own = next(ids)
        node = [tree, own, "LEAF", 0, 0.0, 0, 0, 0]
        nodes.append(node)
        if level < depth and (len(nodes) == 1 or rng.random() < 0.85):
            node[2:5] = str(rng.choice(modes)), rng.integers(FEATURES), float(rng.integers(-2, 3))
            node[5:] = *(grow(tree, ids, level + 1) for _ in "tf"), rng.integers(1 + missing)
        else:
            for target in np.sort(rng.choice(targets, votes, replace=False)):
                ballots.append((tree, own, target, rng.uniform(low, 1 / trees)))
        return own

    for tree in range(trees):
        grow(tree, itertools.count(), 0)
    names = ["treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"]
    names = [f"nodes_{name}" for name in (*names, "missing_value_tracks_true")]
    names += [f"{voters}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*ballots, strict=True)]
    return dict(zip(names, map(list, columns), strict=True))


def positioned_trees(targets, dtype=np.float32, modes=range(6), trees=5, branches=7):
    """Full trees, as listed from version 5."""
    rng = np.random.default_rng([targets, trees])
    size, leaves = trees * branches, trees * (branches + 1)
    tree, place = np.divmod(np.arange(size), branches)
    kinds = rng.choice(modes, size).astype(np.uint8)
    attributes = {
        "version": 5,
        "n_targets": targets,
        "tree_roots": list(range(0, size, branches)),
        "nodes_modes": kinds,
        "nodes_featureids": rng.integers(FEATURES, size=size).tolist(),
        "nodes_splits": rng.integers(-2, 3, size).astype(dtype),
        "nodes_missing_value_tracks_true": rng.integers(2, size=size).tolist(),
        "leaf_targetids": rng.integers(targets, size=leaves).tolist(),
        "leaf_weights": rng.uniform(0.01, 0.19, leaves).astype(dtype),
    }
    for side, child in (("true", 2 * place + 1), ("false", 2 * place + 2)):
        is_leaf = child >= branches
        ids = np.where(is_leaf, tree * (branches + 1) + child - branches, tree * branches + child)
        attributes[f"nodes_{side}nodeids"] = ids.tolist()
        attributes[f"nodes_{side}leafs"] = is_leaf.astype(int).tolist()
    if sets := [[*rng.choice(4, 2, replace=False), np.nan] for kind in kinds if kind == 6]:
        attributes["membership_values"] = np.array(sets, dtype).ravel()
    return attributes


def machine(counts, kernel="RBF", probabilities=False, degree=3):
    """An SVMClassifier with this many support vectors in each class, less its labels."""
    rng = np.random.default_rng(counts)
    total, pairs = sum(counts), len(counts) * (len(counts) - 1) // 2
    return {
        "kernel_type": kernel,
        "kernel_params": [0.25, 0.5, float(degree)],
        "vectors_per_class": list(counts),
        "support_vectors": rng.normal(size=total * FEATURES).tolist(),
        "coefficients": rng.normal(size=total * (len(counts) - 1)).tolist(),
        "rho": rng.normal(size=pairs).tolist(),
        "prob_a": rng.uniform(-2, -0.5, pairs).tolist() if probabilities else None,
        "prob_b": rng.normal(size=pairs).tolist() if probabilities else None,
    }


def regression_machine(vectors, kernel="RBF", **options):
    attributes = machine([vectors, 0], kernel, **options)
    return attributes | {"n_supports": vectors, "vectors_per_class": None}

"""The tree ensembles, and the two ways in which their attributes list trees."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.ml import estimators
from graphkit.ops.ml.estimators import TRANSFORMS, Attributes, Estimator, Verdict, floats
from graphkit.ops.ml.forest import AGGREGATES, LEAF, MEMBER, MODES, Forest, Nodes, Trees, Votes
from graphkit.ops.schema import Trait, define
from graphkit.ops.schema.opset import ML_DOMAIN
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.costs import Work
from graphkit.ops.support.lookup import ABSENT, Lookup
from graphkit.types import BOOL, FLOAT32, INT64, STRING, Array, Tensor, TensorType

_MISSING = "nodes_missing_value_tracks_true"
_BRANCH_LISTS = ("nodes_modes", "nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids")
_CODES = {"post_transform": range(len(TRANSFORMS)), "aggregate_function": range(len(AGGREGATES))}
_TRAITS = Trait.PREPARED | Trait.BRANCHES


def _length(attributes: Attributes, name: str) -> int:
    value = attributes.get(f"{name}_as_tensor", attributes.get(name, ()))
    return math.prod(value.shape) if isinstance(value, Tensor) else len(value)


def _check_parallel(attributes: Attributes, first: str, others: Iterable[str]) -> None:
    wanted = _length(attributes, first)
    for name in others:
        size = _length(attributes, name)
        if size != wanted and (size or name != _MISSING):
            raise GraphError(f"{name} has {size} items, but {first} has {wanted}.")


def _integers(attributes: Attributes, name: str) -> Array:
    values = attributes.get(name, ())
    return np.fromiter(values, INT64, len(values))


def _missing_is_true(attributes: Attributes, size: int) -> Array:
    return (
        np.array(attributes[_MISSING], BOOL) if attributes.get(_MISSING) else np.zeros(size, BOOL)
    )


def _target_count(call: Call) -> int:
    if "n_targets" not in call.attrs:
        raise GraphError("it needs n_targets.")
    return call.positive_attribute("n_targets")


def _cost(work: Work) -> int:
    """A comparison for each level and a sum at the leaf, as if the trees were balanced."""
    trees = len(work.attrs.get("tree_roots") or set(work.attrs.get("nodes_treeids", ())))
    nodes = len(work.attrs.get("nodes_featureids", ())) + len(work.attrs.get("leaf_targetids", ()))
    return estimators.rows_in(work) * trees * (nodes // max(trees, 1)).bit_length()


# Before version 5, a node is named by the ids of its tree and of itself, and leaves are nodes.


def _check_named(attributes: Attributes, voters: str, columns: int) -> None:
    lists = (*_BRANCH_LISTS, "nodes_treeids", "nodes_values", _MISSING)
    _check_parallel(attributes, "nodes_nodeids", lists)
    vote_lists = (f"{voters}_treeids", f"{voters}_nodeids", f"{voters}_weights")
    _check_parallel(attributes, f"{voters}_ids", vote_lists)
    bases = _length(attributes, "base_values")
    if bases not in (0, columns) and (voters, bases, columns) != ("class", 1, 2):
        raise GraphError(f"it has {bases} base values for {columns} columns of scores.")


def _named_forest(attributes: Attributes, voters: str, columns: int, aggregate: str) -> Forest:
    trees, ids = _integers(attributes, "nodes_treeids"), _integers(attributes, "nodes_nodeids")
    tree_number, id_number = Lookup(np.unique(trees)), Lookup(np.unique(ids))

    def key(trees: Array, ids: Array) -> Array:
        result: Array = tree_number(trees) * (len(modes) + 1) + id_number(ids)
        return result

    def positions(trees: Array, name: str, is_needed: Array | bool = True) -> Array:
        found = position(key(trees, _integers(attributes, name)))
        if ((found == ABSENT) & is_needed).any():
            raise ValueError(f"{name} names a node that its tree does not have")
        return found

    modes = Lookup(np.array(MODES, STRING))(np.array(attributes.get("nodes_modes", ()), STRING))
    if (is_unknown := np.isin(modes, (ABSENT, MEMBER))).any():
        raise ValueError(f"{attributes['nodes_modes'][is_unknown.argmax()]!r} is not a node's mode")
    position = Lookup(key(trees, ids))
    if (positions(trees, "nodes_nodeids") != np.arange(len(ids))).any():
        raise ValueError("two nodes of one tree have the same id")
    nodes = Nodes(
        modes,
        _integers(attributes, "nodes_featureids"),
        floats(attributes, "nodes_values"),
        _missing_is_true(attributes, len(modes)),
        positions(trees, "nodes_truenodeids", modes != LEAF),
        positions(trees, "nodes_falsenodeids", modes != LEAF),
    )
    votes = Votes(
        positions(_integers(attributes, f"{voters}_treeids"), f"{voters}_nodeids"),
        _integers(attributes, f"{voters}_ids"),
        floats(attributes, f"{voters}_weights"),
    )
    roots = np.sort(np.unique(trees, return_index=True)[1])  # A tree's first node is its root.
    base = floats(attributes, "base_values")
    return Forest(Trees(nodes, roots), votes, np.pad(base, (0, columns - len(base))), aggregate)


def _infer_regressor(call: Call) -> Inferred:
    targets = _target_count(call)
    _check_named(call.attrs, "target", targets)
    return TensorType(FLOAT32, (estimators.sample_count(call), targets))


@define(
    "TreeEnsembleRegressor", domain=ML_DOMAIN, rule=_infer_regressor, cost=_cost, traits=_TRAITS,
    axes=estimators.row_axes,
    choices={"post_transform": TRANSFORMS, "aggregate_function": AGGREGATES},
)  # fmt: skip
def tree_ensemble_regressor(
    *, n_targets: int, aggregate_function: str, post_transform: str, **attributes: Any
) -> Estimator:
    """The leaves' votes for each target, on top of its base value."""
    forest = _named_forest(attributes, "target", n_targets, aggregate_function)
    return Estimator(forest, Verdict.of(n_targets, post_transform))


def _infer_classifier(call: Call) -> list[TensorType]:
    labels = estimators.class_labels(call.attrs)
    _check_named(call.attrs, "class", len(labels))
    return estimators.classified(estimators.sample_count(call), labels, len(labels))


@define(
    "TreeEnsembleClassifier", domain=ML_DOMAIN, rule=_infer_classifier, cost=_cost, traits=_TRAITS,
    axes=estimators.row_axes, choices={"post_transform": TRANSFORMS},
)  # fmt: skip
def tree_ensemble_classifier(*, post_transform: str, **attributes: Any) -> Estimator:
    """The class with the most weight.

    Where there are two classes and the leaves vote for only one, the score is the second class's:
    a probability if no weight is negative, and otherwise a margin.
    """
    labels = estimators.class_labels(attributes)
    forest = _named_forest(attributes, "class", len(labels), "SUM")
    voted = set(attributes.get("class_ids", ()))
    if len(labels) != 2 or len(voted) != 1:
        return Estimator(forest, Verdict.of(len(labels), post_transform, labels=labels))
    lone, is_probability = voted.pop(), bool((floats(attributes, "class_weights") >= 0).all())
    choice = {"labels": labels, "threshold": (lone, 0.5 if is_probability else 0)}
    if lone == 0 and _length(attributes, "base_values") < 2:
        return Estimator(forest, Verdict.of_second(post_transform, is_probability, **choice))
    return Estimator(forest, Verdict.of(2, post_transform, **choice))


# From version 5, branches and leaves are listed apart, and named by their positions.


def _infer_ensemble(call: Call) -> Inferred:
    lists = (*_BRANCH_LISTS, "nodes_trueleafs", "nodes_falseleafs", _MISSING)
    _check_parallel(call.attrs, "nodes_splits", lists)
    _check_parallel(call.attrs, "leaf_weights", ["leaf_targetids"])
    data, splits = call.tensor(0), call.attrs["nodes_splits"].dtype
    if splits != data.dtype:
        raise GraphError(f"its input is {data}, but nodes_splits holds {splits}.")
    return TensorType(data.dtype, (estimators.sample_count(call), _target_count(call)))


def _positioned_trees(attributes: Attributes, leaves: int) -> Trees:
    """The trees, with the leaves numbered after the branches."""
    modes = attributes["nodes_modes"].ravel().astype(INT64)
    branches = len(modes)

    def checked(name: str, positions: Array, limit: Array | int) -> Array:
        if ((positions < 0) | (positions >= limit)).any():
            raise ValueError(f"{name} holds a number that is out of range")
        return positions

    def children(side: str) -> Array:
        name, is_leaf = f"nodes_{side}nodeids", _integers(attributes, f"nodes_{side}leafs") != 0
        limits = np.where(is_leaf, leaves, branches)
        found: Array = checked(name, _integers(attributes, name), limits) + is_leaf * branches
        return found

    columns = (
        _integers(attributes, "nodes_featureids"),
        attributes["nodes_splits"].ravel(),
        _missing_is_true(attributes, branches),
        children("true"),
        children("false"),
    )
    nodes = Nodes(
        np.pad(checked("nodes_modes", modes, LEAF), (0, leaves), constant_values=LEAF),
        *(np.pad(column, (0, leaves)) for column in columns),
    )
    roots = checked("tree_roots", _integers(attributes, "tree_roots"), branches)
    return Trees(nodes, roots, attributes.get("membership_values"))


@define(
    "TreeEnsemble", domain=ML_DOMAIN, rule=_infer_ensemble, cost=_cost, traits=_TRAITS,
    axes=estimators.row_axes, choices=_CODES,
)  # fmt: skip
def tree_ensemble(
    *, n_targets: int, aggregate_function: int, post_transform: int, **attributes: Any
) -> Estimator:
    """The leaves' votes for each target, in the input's precision."""
    weights, branches = attributes["leaf_weights"].ravel(), attributes["nodes_modes"].size
    size, dtype = branches + len(weights), attributes["nodes_splits"].dtype
    votes = Votes(np.arange(branches, size), _integers(attributes, "leaf_targetids"), weights)
    trees = _positioned_trees(attributes, len(weights))
    forest = Forest(trees, votes, np.zeros(n_targets, FLOAT32), AGGREGATES[aggregate_function])
    return Estimator(forest, Verdict.of(n_targets, TRANSFORMS[post_transform], dtype=dtype))

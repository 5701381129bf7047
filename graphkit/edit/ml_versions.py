"""Takes nodes of ai.onnx.ml to another version of that domain."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

from graphkit.errors import GraphError
from graphkit.ir import Node
from graphkit.ir.doors import editing
from graphkit.ops import ML_DOMAIN, AttrRef, as_attributes, prepare_kernel, standard_schema
from graphkit.ops.ml.estimators import TRANSFORMS
from graphkit.ops.ml.forest import AGGREGATES, MEMBER, MODES
from graphkit.types import FLOAT32

Conversion = Callable[[Node], None]
_ONLY_GAINED_ATTRIBUTES = ("LabelEncoder", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
_NODE_LISTS = (
    "treeids", "nodeids", "modes", "featureids", "values", "missing_value_tracks_true",
    "truenodeids", "falsenodeids",
)  # fmt: skip
_VOTE_LISTS = ("treeids", "nodeids", "ids", "weights")


def conversion(node: Node, version: int) -> Conversion | None:
    """What keeps a node's meaning at a version where its operator differs, if anything does."""
    old, new = node.schema, standard_schema(ML_DOMAIN, node.op_type, version)
    if old is None or not old.is_built_in or old.domain != ML_DOMAIN:
        return None
    is_known = not any(isinstance(value, AttrRef) for value in node.attrs.stored.values())
    if node.op_type == "TreeEnsemble":
        # The older operators give nothing but float.
        is_float = is_known and node.attrs["nodes_splits"].dtype == FLOAT32
        return _to_regressor if is_float else None
    if new is None or new.deprecated or node.op_type not in _ONLY_GAINED_ATTRIBUTES:
        return None
    if node.op_type == "LabelEncoder" and old.since_version == 1:
        return _to_category_mapper if is_known else None
    return _leave if set(node.attrs) <= set(new.attributes) else None


def _leave(node: Node) -> None:
    pass


def _become(node: Node, op_type: str, attributes: Mapping[str, Any]) -> None:
    editing.set_operator(node, op_type, ML_DOMAIN)
    schema = standard_schema(ML_DOMAIN, op_type, 1)
    editing.set_attributes(node, as_attributes(schema, attributes))


def _to_category_mapper(node: Node) -> None:
    others = dict(node.attrs)
    classes = others.pop("classes_strings", ())
    table = {"cats_strings": classes, "cats_int64s": range(len(classes))}
    _become(node, "CategoryMapper", table | others)


def _to_regressor(node: Node) -> None:
    assert node.schema is not None
    try:
        prepare_kernel(node.schema, node.attrs.stored)
    except ValueError as error:
        raise GraphError(f"Node {node.label!r} (TreeEnsemble): {error}.") from None
    given = node.attrs.with_defaults()
    nodes, votes = _named_rows(given)
    attributes = {
        "n_targets": given["n_targets"],
        "aggregate_function": AGGREGATES[given["aggregate_function"]],
        "post_transform": TRANSFORMS[given["post_transform"]],
    }
    for prefix, names, rows in (("nodes", _NODE_LISTS, nodes), ("target", _VOTE_LISTS, votes)):
        attributes |= {f"{prefix}_{n}": [row[at] for row in rows] for at, n in enumerate(names)}
    _become(node, "TreeEnsembleRegressor", attributes)


def _named_rows(given: Mapping[str, Any]) -> tuple[list[tuple[Any, ...]], list[tuple[Any, ...]]]:
    """Each node and each vote, as the older lists have them. A set becomes a chain of tests."""
    modes, weights = given["nodes_modes"].ravel().tolist(), given["leaf_weights"].ravel().tolist()
    missing = given.get("nodes_missing_value_tracks_true") or [0] * len(modes)
    splits = _splits(given, modes)
    nodes: list[tuple[Any, ...]] = []
    votes: list[tuple[Any, ...]] = []
    for tree, root in enumerate(given["tree_roots"]):
        # A place is whether it is a leaf, its position, and for a branch which of its splits.
        places, ids = [(False, root, 0)], {(False, root, 0): 0}
        for own, (is_leaf, at, step) in enumerate(places):
            if is_leaf:
                nodes.append((tree, own, "LEAF", 0, 0.0, 0, 0, 0))
                votes.append((tree, own, given["leaf_targetids"][at], weights[at]))
                continue
            children = [
                (bool(given[f"nodes_{side}leafs"][at]), given[f"nodes_{side}nodeids"][at], 0)
                for side in ("true", "false")
            ]
            if step + 1 < len(splits[at]):
                children[1] = (False, at, step + 1)
            for child in children:
                if ids.setdefault(child, len(places)) == len(places):
                    places.append(child)
            mode = "BRANCH_EQ" if modes[at] == MEMBER else MODES[modes[at]]
            test = mode, given["nodes_featureids"][at], splits[at][step], missing[at]
            nodes.append((tree, own, *test, *map(ids.get, children)))
    return nodes, votes


def _splits(given: Mapping[str, Any], modes: list[int]) -> list[list[float]]:
    """For each branch, its split or the members of its set. Nothing equals NaN."""
    members = iter(given["membership_values"].ravel().tolist() if MEMBER in modes else ())
    return [
        [*itertools.takewhile(lambda value: not math.isnan(value), members)] or [math.nan]
        if mode == MEMBER
        else [split]
        for mode, split in zip(modes, given["nodes_splits"].ravel().tolist(), strict=True)
    ]

"""Decision trees as flat tables, which all rows descend together, a level at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from graphkit.ops.ml.estimators import in_blocks
from graphkit.ops.support.lookup import ABSENT, Lookup
from graphkit.types import FLOAT32, INT64, Array

MODES = (
    "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ",
    "BRANCH_MEMBER", "LEAF",
)  # fmt: skip
"""In the order of TreeEnsemble's codes, which have none for a leaf."""
MEMBER, LEAF = MODES.index("BRANCH_MEMBER"), MODES.index("LEAF")
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
"""In the order of TreeEnsemble's codes."""

_COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
_MOST_DENSE_WASTE = 4


class Nodes(NamedTuple):
    """Every node of every tree, leaves included, with a position for its number."""

    modes: Array
    features: Array
    splits: Array
    missing_is_true: Array
    if_true: Array
    if_false: Array


class Votes(NamedTuple):
    """The weights that leaves give to targets. A leaf may have any number."""

    leaves: Array
    targets: Array
    weights: Array


class Trees:
    """Finds the leaf that each row reaches in each tree."""

    def __init__(self, nodes: Nodes, roots: Array, members: Array | None = None) -> None:
        """`members` are the sets of the MEMBER nodes, in order, each ended by NaN."""
        self.nodes, self.roots = nodes, roots
        self._modes, self._splits = nodes.modes, nodes.splits
        self._is_branch = nodes.modes != LEAF
        self._used_modes: list[int] = np.unique(nodes.modes[self._is_branch]).tolist()
        self._features = np.where(self._is_branch, nodes.features, 0)
        if self._features.min(initial=0) < 0:
            raise ValueError("nodes_featureids holds a negative number")
        self._width = int(nodes.features[self._is_branch].max(initial=-1)) + 1
        self._missing_is_true = nodes.missing_is_true if nodes.missing_is_true.any() else None
        # A leaf leads to itself, so that rows which have arrived can ride along for a while.
        self._children = np.where(
            self._is_branch[:, None],
            np.stack([nodes.if_false, nodes.if_true], axis=1),
            np.arange(len(nodes.modes))[:, None],
        )
        self._check_acyclic()
        if MEMBER in self._used_modes:
            self._is_member = _Sets(np.flatnonzero(nodes.modes == MEMBER), members)

    def __len__(self) -> int:
        return len(self.roots)

    def _check_acyclic(self) -> None:
        parents = np.bincount(self._children[self._is_branch].ravel(), minlength=len(self._modes))
        level = np.flatnonzero(parents == 0)
        while level.size:
            below = self._children[level[self._is_branch[level]]].ravel()
            np.subtract.at(parents, below, 1)
            level = np.unique(below[parents[below] == 0])
        if parents.any():
            raise ValueError("its nodes form a cycle, so they are not trees")

    def check_width(self, width: int) -> None:
        """Raise unless rows with this many features have all that the trees read."""
        if width < self._width:
            raise ValueError(f"the trees read {self._width} features, but the input has {width}")

    def descend(self, x: Array) -> Array:
        """The leaves, as [trees, rows]."""
        rows, width = x.shape
        self.check_width(width)
        values = x.ravel()
        missing_is_true = self._missing_is_true if np.isnan(values).any() else None
        leaves = np.repeat(self.roots, rows)
        nodes, places = leaves, np.arange(leaves.size)
        starts = np.tile(np.arange(rows) * width, len(self))
        while travelling := np.count_nonzero(is_branch := self._is_branch.take(nodes)):
            if 2 * travelling < nodes.size:
                leaves[places] = nodes
                kept = np.flatnonzero(is_branch)
                nodes, places, starts = nodes.take(kept), places.take(kept), starts.take(kept)
            tested = values.take(self._features.take(nodes) + starts)
            passes = self._test(nodes, tested)
            if missing_is_true is not None:
                passes |= np.isnan(tested) & missing_is_true.take(nodes)
            nodes = self._children.take(2 * nodes + passes)
        leaves[places] = nodes
        return leaves.reshape(len(self), rows)

    def _test(self, nodes: Array, values: Array) -> Array:
        splits = self._splits.take(nodes)
        results: list[Array] = [
            self._is_member(nodes, values) if mode == MEMBER else _COMPARISONS[mode](values, splits)
            for mode in self._used_modes
        ]
        if len(results) == 1:
            return results[0]
        modes = self._modes.take(nodes)
        return np.select([modes == mode for mode in self._used_modes], results, False)


class _Sets:
    """Tells whether values are in their nodes' sets."""

    def __init__(self, owners: Array, members: Array | None) -> None:
        members = np.zeros(0) if members is None else members
        is_end = np.isnan(members)
        sets, values = np.cumsum(is_end)[~is_end], members[~is_end]
        count = is_end.sum() + (not is_end[-1:].all())
        if count != len(owners):
            raise ValueError(f"membership_values has {count} sets for {len(owners)} nodes")
        self._number, self._base = Lookup(values), len(values) + 1
        self._pairs = Lookup(owners[sets] * self._base + self._number(values))

    def __call__(self, nodes: Array, values: Array) -> Array:
        is_member: Array = self._pairs(nodes * self._base + self._number(values)) != ABSENT
        return is_member


class Forest:
    """Gathers the votes of the leaves that rows reach, as [rows, targets].

    `weights` has a row for each leaf, in the nodes' order. Its columns are the targets, unless
    `targets` names each one's.
    """

    def __init__(self, trees: Trees, votes: Votes, base: Array, aggregate: str) -> None:
        """`base` is added to the scores, and has a value for each target."""
        if ((votes.targets < 0) | (votes.targets >= len(base))).any():
            raise ValueError(f"a leaf votes for a target that is not among the {len(base)}")
        self.trees, self.base, self.aggregate = trees, base, aggregate
        # NaN stands for no vote where zero would count as one.
        extremes: dict[str, Any] = {"MIN": np.fmin, "MAX": np.fmax}
        self._combine = extremes.get(aggregate, np.add)
        self._nothing = np.nan if aggregate in extremes else 0
        is_leaf = trees.nodes.modes == LEAF
        self.leaf_rows = np.cumsum(is_leaf) - 1
        """For each node that is a leaf, its row of `weights`."""
        voters, targets, weights = (column[is_leaf[votes.leaves]] for column in votes)
        leaves, size = self.leaf_rows[voters], np.count_nonzero(is_leaf)
        dtype = np.result_type(weights, FLOAT32)
        most = np.bincount(leaves).max(initial=1)
        self.targets: Array | None = None
        if len(base) <= _MOST_DENSE_WASTE * most:
            self.weights = np.full((size, len(base)), self._nothing, dtype)
            self._combine.at(self.weights, (leaves, targets), weights)
        else:  # Boosted trees each vote for one class of many, so list a leaf's own targets.
            order = np.argsort(leaves, kind="stable")
            leaves = leaves[order]
            slots = leaves, np.arange(len(leaves)) - np.searchsorted(leaves, leaves)
            self.weights = np.full((size, most), self._nothing, dtype)
            self.targets = np.zeros((size, most), INT64)
            self.weights[slots], self.targets[slots] = weights[order], targets[order]

    def __call__(self, x: Array) -> Array:
        rows = x if x.dtype == np.float64 else x.astype(FLOAT32, copy=False)
        scores = in_blocks(self._score, rows, len(self.trees) * max(self.weights.shape[1] // 4, 2))
        if self.aggregate == "AVERAGE":
            scores /= len(self.trees)
        elif self.aggregate != "SUM":
            scores[np.isnan(scores)] = 0
        scores += self.base
        return scores

    def _score(self, x: Array) -> Array:
        leaves = self.leaf_rows.take(self.trees.descend(x))
        # Ties between classes come out as in ONNX Runtime only at the input's precision.
        dtype, count = np.result_type(x, self.weights), len(self.base)
        weights = self.weights.take(leaves, axis=0).astype(dtype, copy=False)
        if self.targets is None:
            scores: Array = self._combine.reduce(weights, axis=0, initial=self._nothing)
            return scores
        scores = np.full(len(x) * count, self._nothing, dtype)
        cells = self.targets.take(leaves, axis=0) + np.arange(len(x))[:, None] * count
        self._combine.at(scores, cells.ravel(), weights.ravel())
        return scores.reshape(len(x), count)

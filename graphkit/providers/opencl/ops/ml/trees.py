"""Tree ensembles, whose nodes are laid out as kernels_cl/ml/descent.cl describes."""

from __future__ import annotations

import attrs
import numpy as np

from graphkit.ir import Node
from graphkit.ops import ML_DOMAIN
from graphkit.ops.ml.estimators import Estimator
from graphkit.ops.ml.forest import LEAF, MEMBER, Forest
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, round_up
from graphkit.providers.opencl.codegen.sources import KernelSource, kernel_source
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import input_of, shape_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.ml.estimators import (
    conclude,
    prepared,
    samples,
    table,
    takes_floats,
)
from graphkit.types import FLOAT32

_LESS, _EQUAL, _GREATER, _MISSING = 1, 2, 4, 8
_OUTCOMES = np.array(
    [_LESS | _EQUAL, _LESS, _GREATER | _EQUAL, _GREATER, _EQUAL, _LESS | _GREATER | _MISSING]
)
"""Those that pass each of the comparing MODES."""
_FEATURE_BITS, _NODE_INTS = 27, 4
_CPU_BLOCK, _CPU_ROWS, _GPU_BLOCK = 32, 8, 16
# Windows resets a GPU whose kernel runs for two seconds.
_GPU_TREES_PER_LAUNCH = 256


@attrs.frozen
class _Tables:
    forest: Forest
    nodes: View
    roots: View
    weights: View
    targets: View | None
    base: View
    always: int
    sometimes: int

    def source(self, file: str, **defines: int) -> KernelSource:
        return kernel_source(
            "ml/descent.cl", file, ALWAYS=self.always, SOMETIMES=self.sometimes,
            VOTES=self.weights.shape[1], NAMES_TARGETS=self.targets is not None,
            **{f"AGGREGATE_{self.forest.aggregate}": 1}, **defines,
        )  # fmt: skip


def _upload(ctx: Context, estimator: Estimator) -> _Tables:
    forest = estimator.score
    assert isinstance(forest, Forest)
    nodes, leaves = forest.trees.nodes, len(forest.weights)
    is_branch = nodes.modes != LEAF
    places = np.where(is_branch, np.cumsum(is_branch) - 1, -1 - forest.leaf_rows)
    offsets = places * _NODE_INTS

    modes, splits = nodes.modes[is_branch], nodes.splits[is_branch].astype(FLOAT32)
    tests = _OUTCOMES[modes] | _MISSING * nodes.missing_is_true[is_branch]
    # Every value compares with a NaN split as a gap does, and only BRANCH_NEQ passes that.
    is_nan = np.isnan(splits)
    passes_all = (_OUTCOMES[modes] & _MISSING) != 0
    tests = np.where(is_nan, np.where(passes_all, tests | _EQUAL, tests & _MISSING), tests)
    splits[is_nan] = 0
    always = int(np.bitwise_and.reduce(tests, initial=15))
    sometimes = int(np.bitwise_or.reduce(tests, initial=0)) & ~always

    words = np.zeros((len(places), _NODE_INTS), np.int32)
    words[places + leaves, 2:] = offsets[:, None]
    words[leaves:, 0] = nodes.features[is_branch] | (tests & sometimes) << _FEATURE_BITS
    words[leaves:, 1] = splits.view(np.int32)
    words[leaves:, 2] = offsets[nodes.if_false[is_branch]]
    words[leaves:, 3] = offsets[nodes.if_true[is_branch]]

    weights, targets = forest.weights, forest.targets
    if targets is None and ctx.target.family == "cpu":
        if len(forest.base) <= 2:  # A vector would be mostly padding.
            targets = np.broadcast_to(np.arange(len(forest.base)), weights.shape)
        else:
            weights = np.pad(weights, ((0, 0), (0, -len(forest.base) % ctx.target.width)))
    return _Tables(
        forest,
        attrs.evolve(table(ctx, words, np.int32), offset=leaves * _NODE_INTS),
        table(ctx, offsets[forest.trees.roots], np.int32),
        table(ctx, weights),
        None if targets is None else table(ctx, targets, np.int32),
        table(ctx, forest.base),
        always,
        sometimes,
    )


def _is_supported(node: Node, target: Target) -> bool:
    """Comparisons in single precision. Other providers take sets and doubles."""
    stored = node.attrs.stored
    if node.op_type == "TreeEnsemble" and MEMBER in node.attrs["nodes_modes"]:
        return False
    numbers = [stored[name] for name in stored if name.endswith(("_as_tensor", "leaf_weights"))]
    return (
        takes_floats(node)
        and all(tensor.dtype != np.float64 for tensor in numbers)
        and bool(stored.get("tree_roots") or stored.get("nodes_treeids"))
        and 0 < shape_of(input_of(node))[-1] <= 1 << _FEATURE_BITS
    )


@lowers(
    "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor",
    domain=ML_DOMAIN, supports=_is_supported,
)  # fmt: skip
def _lower_trees(ctx: Context, node: Node) -> None:
    estimator, tables = prepared(ctx, node, _upload)
    forest, x, is_cpu = tables.forest, samples(ctx, node), ctx.target.family == "cpu"
    rows, features = x.shape
    forest.trees.check_width(features)
    trees, columns = len(forest.trees), len(forest.base)
    block = _CPU_BLOCK if is_cpu else min(_GPU_BLOCK, ctx.target.group_size)
    pitch = tables.weights.shape[1] if tables.targets is None else columns
    scores = ctx.empty((round_up(rows, block), pitch), FLOAT32)

    def arguments(end_tree: int) -> list[Argument]:
        votes = tables.weights.storage, (tables.targets or tables.roots).storage
        forest = tables.nodes, tables.roots.storage, end_tree
        return [x, features, rows, *forest, *votes, scores.storage, pitch]

    if is_cpu:
        source = tables.source("ml/trees_cpu.cl", BLOCK=block, ROWS=_CPU_ROWS)
        ctx.launch_items(source, arguments(trees), blocks_in(rows, block))
    else:
        source = tables.source("ml/trees_gpu.cl", BLOCK=block)
        for first in range(0, trees, _GPU_TREES_PER_LAUNCH):
            args = [*arguments(min(first + _GPU_TREES_PER_LAUNCH, trees)), first]
            ctx.launch(source, args, blocks_in(rows, block), [ctx.target.group_size])
    conclude(
        ctx,
        node,
        estimator.verdict,
        View(scores.storage, FLOAT32, (rows, columns), (pitch, 1)),
        base=tables.base,
        divisor=trees if forest.aggregate == "AVERAGE" else 1,
        has_gaps=forest.aggregate in ("MIN", "MAX"),
    )

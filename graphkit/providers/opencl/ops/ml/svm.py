"""Support vector machines: weighted likenesses to spans of vectors, and then the duels."""

from __future__ import annotations

import attrs
import numpy as np

from graphkit.ir import Node
from graphkit.ops import ML_DOMAIN
from graphkit.ops.ml.estimators import Estimator
from graphkit.ops.ml.svm import COUPLING_ROUNDS, COUPLING_TOLERANCE, LEAST_PROBABILITY, Duels
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, round_up
from graphkit.providers.opencl.codegen.sources import kernel_source
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.ml.estimators import (
    conclude,
    prepared,
    samples,
    table,
    takes_floats,
)
from graphkit.types import FLOAT32

_VECTORS = 2
# More spans keep more of the device busy, but each has a sum for every row and other class.
_LEAST_PANELS_IN_SPAN, _MOST_SPANS = 8, 32
_MOST_MULTIPLIED_DEGREE = 16


@attrs.frozen
class _Tables:
    duels: Duels
    panels: View
    weights: View
    span_starts: View
    class_starts: View
    terms: View


def _upload(ctx: Context, estimator: Estimator) -> _Tables:
    duels, width = estimator.score, _VECTORS * ctx.target.width
    assert isinstance(duels, Duels)
    longest = max(blocks_in(len(duels.vectors), width * _MOST_SPANS), _LEAST_PANELS_IN_SPAN)
    vectors, weights, class_starts, panels = [], [], [0], 0
    span_starts: list[int] = []
    for own in duels.spans:
        if count := blocks_in(own.stop - own.start, width):
            # A repeated vector of no weight adds nothing, where zeros might give a NaN.
            padding = ((0, (own.start - own.stop) % width), (0, 0))
            vectors.append(np.pad(duels.vectors[own], padding, "edge"))
            weights.append(np.pad(duels.weights[own], padding))
            span_starts.extend(range(panels, panels + count, longest))
            panels += count
        class_starts.append(len(span_starts))
    in_panels = [np.concatenate(each).reshape(panels, width, -1) for each in (vectors, weights)]
    return _Tables(
        duels,
        table(ctx, in_panels[0].swapaxes(1, 2)),
        table(ctx, in_panels[1].swapaxes(1, 2)),
        table(ctx, np.array([*span_starts, panels]), np.int32),
        table(ctx, np.array(class_starts), np.int32),
        table(ctx, np.concatenate([duels.offsets, duels.slopes, duels.shifts])),
    )


def _is_supported(node: Node, target: Target) -> bool:
    """Without support vectors it is a small matrix product, which numpy does as well."""
    has_vectors = node.attrs.get("n_supports") or any(node.attrs.get("vectors_per_class", ()))
    return bool(has_vectors) and takes_floats(node)


@lowers("SVMClassifier", "SVMRegressor", domain=ML_DOMAIN, supports=_is_supported)
def _lower_svm(ctx: Context, node: Node) -> None:
    estimator, tables = prepared(ctx, node, _upload)
    sums = _weighted_likeness(ctx, tables, samples(ctx, node))
    rows, classes, couples = sums.shape[-1], tables.duels.classes, tables.duels.slopes.size > 0
    pairs, pitch = len(tables.duels.offsets), round_up(rows, ctx.target.width)
    work = ctx.empty((pairs + classes * (4 if couples else 1), pitch), FLOAT32)
    source = kernel_source(
        "ml/duels.cl", COUPLES=couples, ROUNDS=COUPLING_ROUNDS,
        TOLERANCE=f"{COUPLING_TOLERANCE}f", LEAST=f"{LEAST_PROBABILITY}f",
    )  # fmt: skip
    args: list[Argument] = [sums.storage, rows, tables.class_starts.storage, classes]
    args += [tables.terms.storage, work.storage, pitch]
    ctx.launch_items(source, args, blocks_in(rows, ctx.target.width))

    def slots(first: int, count: int) -> View:
        return View(work.storage, FLOAT32, (rows, count), (1, pitch), first * pitch)

    scores = slots(classes + pairs, classes) if couples else slots(classes, pairs)
    conclude(ctx, node, estimator.verdict, scores, ranks=slots(0, classes))


def _weighted_likeness(ctx: Context, tables: _Tables, x: View) -> View:
    duels, (rows, features) = tables.duels, x.shape
    spans, others = tables.span_starts.size - 1, duels.classes - 1
    sums = ctx.empty((spans, others, rows), FLOAT32)
    rows_each = ctx.target.registers // (2 * _VECTORS)
    is_multiplied = duels.kind == "POLY" and duels.degree in range(_MOST_MULTIPLIED_DEGREE + 1)
    source = kernel_source(
        "ml/support_vectors.cl", ROWS=rows_each, VECTORS=_VECTORS,
        WHOLE_DEGREE=int(duels.degree) if is_multiplied else 0, **{f"KIND_{duels.kind}": 1},
    )  # fmt: skip
    args: list[Argument] = [x, features, rows, tables.panels.storage, tables.weights.storage]
    args += [others, tables.span_starts.storage, spans]
    args += [duels.gamma, duels.constant, duels.degree, sums.storage]
    ctx.launch_items(source, args, blocks_in(rows, rows_each) * spans)
    return sums

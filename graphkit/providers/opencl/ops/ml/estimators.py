"""What estimators' lowerings share: their tables, their rows, and the step to their outputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from graphkit.ir import Node
from graphkit.ops import SameAttributes, prepare_kernel
from graphkit.ops.ml.estimators import Estimator, Verdict
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in
from graphkit.providers.opencl.codegen.sources import kernel_source
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import dtype_of, input_of, output_of, shape_of
from graphkit.providers.opencl.ops.elementwise import copied, copy, dense
from graphkit.types import FLOAT32, Array

Tables = TypeVar("Tables")


def prepared(
    ctx: Context, node: Node, upload: Callable[[Context, Estimator], Tables]
) -> tuple[Estimator, Tables]:
    """A node's estimator and what `upload` makes of it, once for the session."""

    def make() -> tuple[Estimator, Tables]:
        assert node.schema is not None
        estimator = prepare_kernel(node.schema, node.attrs.stored)
        assert isinstance(estimator, Estimator)
        return estimator, upload(ctx, estimator)

    return ctx.for_session((SameAttributes(node.schema, node.attrs.stored), ctx.target.name), make)


def table(ctx: Context, array: Array, dtype: type[np.generic] = np.float32) -> View:
    """An array on the device."""
    return ctx.constant(np.ascontiguousarray(array, dtype))


def takes_floats(node: Node) -> bool:
    """Whether the features lose nothing as float32 that the operator would not lose."""
    return dtype_of(input_of(node)) != np.float64


def samples(ctx: Context, node: Node) -> View:
    """The input as a dense matrix of float32."""
    x = ctx.view(input_of(node))
    x = dense(ctx, x) if x.dtype == FLOAT32 else copied(ctx, x, dtype=FLOAT32)
    return x if x.rank == 2 else x.regrouped((1, x.size))


def conclude(
    ctx: Context,
    node: Node,
    verdict: Verdict,
    scores: View,
    *,
    ranks: View | None = None,
    base: View | None = None,
    divisor: int = 1,
    has_gaps: bool = False,
) -> None:
    """Compute a node's outputs. With a `base`, scores are first divided, and a gap's NaN is 0."""
    result = ctx.output(output_of(node, -1))
    out = result if result.dtype == FLOAT32 else ctx.empty(result.shape, FLOAT32)
    rows, columns = shape_of(out)
    labels = chosen = scores
    if (names := verdict.labels) is not None:
        labels = ctx.for_session(verdict, lambda: table(ctx, names, np.int64))
        chosen = ctx.output(output_of(node))
    source = kernel_source(
        "ml/verdict.cl",
        HAS_BASE=base is not None,
        HAS_GAPS=has_gaps,
        HAS_LABELS=names is not None,
        HAS_RANKS=ranks is not None,
        HAS_TOTAL=verdict.total is not None,
        **{f"TRANSFORM_{verdict.transform}": 1},
    )
    lone, threshold = verdict.threshold or (-1, 0)
    args: list[Argument] = []
    for view in (scores, ranks or scores):
        args += [view.storage, (*view.strides, view.shape[1], view.offset)]
    args += [(base or scores).storage, float(divisor), labels.storage, chosen.storage]
    args += [lone, float(threshold), float(verdict.total or 0), out.storage, rows, columns]
    ctx.launch_items(source, args, blocks_in(rows, ctx.target.width))
    if out is not result:
        copy(ctx, out, result)

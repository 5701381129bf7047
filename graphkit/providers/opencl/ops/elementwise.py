"""Runs expressions: as kernels of their own, as copies, and as other kernels' epilogues."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.ops import Trait, has_trait
from graphkit.providers.opencl.codegen.expressions import Expr, load, result, scalar
from graphkit.providers.opencl.codegen.formulas import ELEMENTWISE, apply, cast
from graphkit.providers.opencl.codegen.matrix_stacks import (
    MAX_OUTER_AXES,
    MatrixAxes,
    streaming_tiling,
)
from graphkit.providers.opencl.codegen.sources import KernelSource, computed_dtype, kernel_source
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View, merge_axes
from graphkit.providers.opencl.lowering.chains import Chain, bind_chain, chain_defines, loads_of
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.epilogues import (
    MOST_TENSORS,
    chain_expression,
    following_nodes,
    is_inlined,
    node_expression,
    operand,
    operands_of,
    take_epilogue,
)
from graphkit.providers.opencl.lowering.nodes import dtype_of, input_of, output_of, shape_of
from graphkit.providers.opencl.lowering.registry import Fusion, lowers
from graphkit.types import DType


def compute(ctx: Context, value: Expr, into: Outlet | View) -> View:
    """Evaluate an expression. An outlet also takes the elementwise nodes that follow it.

    A new result is laid out like its largest operand.
    """
    if not isinstance(into, View):
        into, value = take_epilogue(ctx, into, value, may_broadcast=True)
    return evaluate(ctx, value, into)


def evaluate(ctx: Context, value: Expr, into: Outlet | View) -> View:
    """`compute`, without the nodes that follow."""
    if not isinstance(into, View):
        order = None if into.is_output else _leading_order(loads_of(value), shape_of(into))
        into = ctx.destination(into, order)
    _launch(ctx, value, into, [view.broadcast_to(into.shape) for view in loads_of(value)])
    return into


def _leading_order(views: Sequence[View], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    full = [view for view in views if view.size == math.prod(shape)]
    return full[0].broadcast_to(shape).order if full else None


def _launch(ctx: Context, value: Expr, out: View, loads: list[View]) -> None:
    runs = merge_axes([out, *loads], out.order)
    if len(runs) > MAX_OUTER_AXES + 2:
        axis = min((axis for run in runs for axis in run), key=out.shape.__getitem__)
        for index in range(out.shape[axis]):
            parts = [view.sliced(axis, index, 1) for view in loads]
            _launch(ctx, value, out.sliced(axis, index, 1), parts)
        return
    cols = runs.pop() if runs else []
    length = _length(out, cols)
    if is_swapped := bool(runs) and length < 4 and length < _length(out, runs[-1]):
        cols, runs[-1] = runs[-1], cols
    rows = _crosswise_run(loads, runs, cols)
    crosswise = is_swapped or rows is not None
    rows = rows or (runs[-1] if runs else [])
    outer = tuple(axis for run in runs if run is not rows for axis in run)
    chain = bind_chain(ctx, value, MatrixAxes(outer, tuple(rows), tuple(cols)), out, loads)
    blocks = streaming_tiling(ctx.target, chain.shape, crosswise)
    source = kernel_source("elementwise.cl", **chain.defines)
    ctx.launch_items(source, [blocks, *chain.args], blocks[-1] if out.size else 0)


def _length(view: View, axes: Sequence[int]) -> int:
    return math.prod([view.shape[axis] for axis in axes])


def _crosswise_run(loads: list[View], runs: list[list[int]], cols: list[int]) -> list[int] | None:
    """The axes along which a transposed operand is contiguous, which make the best rows."""
    for view in loads:
        if cols and abs(view.strides[cols[-1]]) > 1:
            for run in runs:
                if abs(view.strides[run[-1]]) == 1:
                    return run
    return None


def as_bits(view: View) -> View:
    """A view's bits as unsigned integers, so that one kernel moves every dtype of a size."""
    return view.reinterpreted(np.dtype(f"u{view.dtype.itemsize}"))


def copy(ctx: Context, source: View, target: View) -> None:
    """Write a view into another, broadcasting it, and casting it if the dtypes differ."""
    if source.dtype == target.dtype:
        source, target = as_bits(source), as_bits(target)
    compute(ctx, cast(load(source), target.dtype), target)


def prepare_copy(ctx: Context, dtype: DType) -> None:
    """Build the copy for a dtype now: whether a copy is needed can depend on the sizes."""
    ctx.prepare(_copy_source(dtype.itemsize))


@functools.cache
def _copy_source(itemsize: int) -> KernelSource:
    anything = View.new((), np.dtype(f"u{itemsize}"))
    return kernel_source("elementwise.cl", **chain_defines(load(anything)))


def fill(ctx: Context, target: View, value: object) -> None:
    """Set every element of a view."""
    compute(ctx, scalar(value, target.dtype), target)


def copied(
    ctx: Context, view: View, order: Sequence[int] | None = None, dtype: DType | None = None
) -> View:
    """A dense copy, with the axes nested as `order` lists them, and cast if `dtype` is given."""
    target = ctx.empty(view.shape, view.dtype if dtype is None else dtype, order)
    copy(ctx, view, target)
    return target


def dense(ctx: Context, view: View, order: Sequence[int] | None = None) -> View:
    """The view if it is dense in `order`, row-major by default, else such a copy."""
    prepare_copy(ctx, view.dtype)
    is_dense = view.is_contiguous if order is None else view.is_dense(order)
    return view if is_dense else copied(ctx, view, order)


def reshape(ctx: Context, view: View, shape: Sequence[int]) -> View:
    """The elements under another shape, copied only if the strides require it."""
    prepare_copy(ctx, view.dtype)
    return view.reshaped(shape) or copied(ctx, view).regrouped(shape)


def widened(ctx: Context, view: View) -> View:
    """A view in the dtype that kernels compute in: float16 is copied to float32."""
    dtype = computed_dtype(view.dtype)
    return view if dtype == view.dtype else copied(ctx, view, view.order, dtype)


def as_matrices(ctx: Context, view: View, matrix: MatrixAxes) -> View:
    """The view if it fits `matrix`, else a copy that does. Broadcasts stay so where they can."""
    prepare_copy(ctx, view.dtype)
    if matrix.fits(view):
        return view
    core = view
    for group in [matrix.rows, matrix.cols, *[(axis,) for axis in matrix.outer]]:
        if view.merged_stride(group) == 0:
            for axis in group:
                core = core.sliced(axis, 0, 1)
    return copied(ctx, core, matrix.order).broadcast_to(view.shape)


def epilogue(
    ctx: Context,
    into: Outlet | View,
    rows: Sequence[int],
    cols: Sequence[int],
    value: Expr | None = None,
    order: Sequence[int] | None = None,
) -> Chain:
    """The chain through which a kernel stores its results, after applying `value` to them.

    An outlet takes the elementwise nodes that follow it, and gets memory. A view must fit.
    """
    if isinstance(into, View):
        matrix, out = MatrixAxes.of(into.rank, rows, cols), into
        value = value or result(into.dtype)
    else:
        matrix = MatrixAxes.of(len(shape_of(into)), rows, cols)
        outlet, value = take_epilogue(ctx, into, value or result(dtype_of(into)))
        out = ctx.destination(outlet, matrix.order if order is None else order, matrix.fits)
    if value.dtype != out.dtype:
        value = cast(value, out.dtype)
    loads = [as_matrices(ctx, view.broadcast_to(out.shape), matrix) for view in loads_of(value)]
    return bind_chain(ctx, value, matrix, out, loads)


def launch_streaming(
    ctx: Context, file: str, args: Sequence[Argument], chain: Chain, **defines: object
) -> None:
    """Run a kernel bound by memory, whose parameters end with a tiling of the chain's result."""
    blocks = streaming_tiling(ctx.target, chain.shape)
    source = kernel_source(file, **defines, **chain.defines)
    ctx.launch_items(source, [*args, blocks, *chain.args], blocks[-1])


def _supports(node: Node, target: Target) -> bool:
    if has_trait(node.schema, Trait.OLD_BROADCAST):
        return False
    dtype = dtype_of(input_of(node))
    if dtype.kind == "f":
        return True
    if node.op_type == "Pow":
        return target.has_double or dtype_of(input_of(node, 1)).kind != "f"
    if node.op_type == "Shrink":
        return target.has_double or dtype.itemsize < 4
    return node.op_type != "Erf"


@lowers(*sorted(ELEMENTWISE), supports=_supports)
def _lower_elementwise(ctx: Context, node: Node) -> None:
    start = output_of(node)
    if is_inlined(node):
        ctx.postpone(start, lambda: evaluate(ctx, node_expression(ctx, node, {}), start))
        return
    if len(operands_of(node)) > MOST_TENSORS:
        value = _many_operands(ctx, node)
    else:
        value = node_expression(ctx, node, {})
    # Waiting for later operands makes the chains the same whatever the order of the nodes.
    rest = following_nodes(ctx, start, lambda _: True, len(loads_of(value)), may_broadcast=True)

    def emit(ctx: Context) -> None:
        evaluate(ctx, chain_expression(ctx, rest, {start: value}), output_of([node, *rest][-1]))

    if rest:
        ctx.schedule(Fusion([node, *rest], emit))
    else:
        emit(ctx)


def _many_operands(ctx: Context, node: Node) -> Expr:
    """A variadic operator in several kernels, since one has room for only so many arguments."""
    outlet = output_of(node)
    op_type = "Sum" if node.op_type == "Mean" else node.op_type
    parts = [operand(ctx, source) for source in operands_of(node)]
    count = len(parts)
    while len(parts) > MOST_TENSORS:
        partial = ctx.empty(shape_of(outlet), computed_dtype(dtype_of(outlet)))
        compute(ctx, cast(apply(op_type, *parts[:MOST_TENSORS]), partial.dtype), partial)
        parts[:MOST_TENSORS] = [load(partial)]
    value = apply(op_type, *parts)
    if node.op_type == "Mean":
        value = apply("Div", value, scalar(count, value.dtype))
    return cast(value, dtype_of(outlet))

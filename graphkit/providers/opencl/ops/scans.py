"""Operators that walk along an axis, or through a tensor, in order."""

from __future__ import annotations

import math

from graphkit.ir import Node
from graphkit.ops import as_scalar, checked_axis
from graphkit.providers.opencl.codegen.expressions import result
from graphkit.providers.opencl.codegen.formulas import cast
from graphkit.providers.opencl.codegen.matrix_stacks import MAX_OUTER_AXES, MatrixAxes, blocks_in
from graphkit.providers.opencl.codegen.sources import computed_dtype, kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import MAX_ELEMENTS
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import (
    has_constant_structure,
    input_of,
    output_of,
    shape_of,
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import dense, epilogue
from graphkit.providers.opencl.ops.rows import teams_for_lines
from graphkit.types import INT32, INT64

_CPU_ELEMENTS_EACH = 16384
_GPU_ELEMENTS_EACH = 32
_MOST_CHUNKS = 4096
_MOST_COORDINATES = 8


def _is_supported(node: Node, target: Target) -> bool:
    has_few_axes = len(shape_of(input_of(node))) <= MAX_OUTER_AXES + 1
    return has_few_axes and has_constant_structure(node, target)


@lowers("CumSum", "CumProd", supports=_is_supported)
def _lower_running_total(ctx: Context, node: Node) -> None:
    x, given, target = ctx.view(input_of(node)), input_of(node, 1).value, ctx.target
    assert given is not None
    axis = checked_axis(as_scalar(given, "axis"), x.rank)
    cols = [other for other in x.order if other != axis and x.shape[other] > 1][-1:]
    shape, operands = MatrixAxes.of(x.rank, [axis], cols).describe(x)
    total = computed_dtype(x.dtype)
    chain = epilogue(ctx, output_of(node), [axis], cols, cast(result(total), x.dtype), x.order)
    is_sum = node.op_type == "CumSum"
    source = kernel_source(
        "ops/scan.cl",
        OPERATOR="+" if is_sum else "*",
        IDENTITY=f"((SUM_VECTOR)({0 if is_sum else 1}))",
        **type_defines("X", x.dtype),
        **type_defines("SUM", total),
        **chain.defines,
    )
    items, sharers = shape[-1] * blocks_in(shape[-2], target.width), 1
    while sharers < target.group_size and sharers * _GPU_ELEMENTS_EACH < x.shape[axis]:
        sharers *= 2
    flags = [bool(node.attrs.get(name)) for name in ("exclusive", "reverse")]
    args: list[Argument] = [*operands, shape, *flags, sharers, items, *chain.args]
    ctx.launch_teams(source, args, items * sharers)


@lowers("ArgMax", "ArgMin", supports=_is_supported)
def _lower_arg_extreme(ctx: Context, node: Node) -> None:
    x = ctx.view(input_of(node))
    axis = checked_axis(node.attrs.get("axis", 0), x.rank)
    if not x.shape[axis]:
        raise ValueError(f"axis {axis} is empty, so it has no largest or smallest element")
    shape, operands = MatrixAxes.of(x.rank, (), [axis]).describe(x)
    team, lines_each, groups = teams_for_lines(ctx.target, shape, _CPU_ELEMENTS_EACH)
    flags = [node.op_type == "ArgMax", bool(node.attrs.get("select_last_index"))]
    args: list[Argument] = [*operands, shape, lines_each, *flags]
    args.append(ctx.output(output_of(node)).storage)
    source = kernel_source("ops/arg_extreme.cl", TEAM=team, **type_defines("X", x.dtype))
    ctx.launch(source, args, groups, (team,))


@lowers("TopK", supports=_is_supported)
def _lower_top_k(ctx: Context, node: Node) -> None:
    x, outlet = ctx.view(input_of(node)), output_of(node)
    axis = node.attrs.get("axis", -1) % x.rank
    count = shape_of(outlet)[axis]
    if count > x.shape[axis]:
        raise ValueError(f"K is {count}, out of range [0, {x.shape[axis]}] for axis {axis}")
    matrix = MatrixAxes.of(x.rank, (), [axis])
    shape, operands = matrix.describe(x)
    outputs = [ctx.output(output_of(node, index), matrix.order).storage for index in (0, 1)]
    args: list[Argument] = [*operands, shape, count, bool(node.attrs.get("largest", 1)), *outputs]
    ctx.launch_items(kernel_source("ops/top_k.cl", **type_defines("X", x.dtype)), args, shape[-1])


def _coordinates_fit(node: Node, target: Target) -> bool:
    shape = shape_of(input_of(node))
    return len(shape) <= _MOST_COORDINATES and len(shape) * math.prod(shape) <= MAX_ELEMENTS


@lowers("NonZero", supports=_coordinates_fit, dynamic=True)
def _lower_non_zero(ctx: Context, node: Node) -> None:
    x = dense(ctx, ctx.view(input_of(node)))
    each = _CPU_ELEMENTS_EACH if ctx.target.family == "cpu" else _GPU_ELEMENTS_EACH
    chunks = min(max(blocks_in(x.size, each), 1), _MOST_CHUNKS)
    out, out_shape = ctx.empty((x.rank, x.size), INT64), ctx.empty((2,), INT32)
    args: list[Argument] = [x, x.size, x.rank, x.shape, chunks]
    args += [ctx.empty((chunks,), INT32).storage, out.storage, out_shape.storage]
    source = kernel_source("ops/non_zero.cl", **type_defines("X", x.dtype))
    for stage in [(True, True)] if chunks == 1 else [(True, False), (False, True)]:
        ctx.launch_items(source, [*args, *stage], chunks)
    ctx.bind_dynamic(output_of(node), out, out_shape)

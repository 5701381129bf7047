"""Kernels that reduce each row and then rescale it: the softmax family and normalisations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphkit.providers.opencl.codegen.expressions import Expr, load, result
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.matrix_stacks import Frame, blocks_in
from graphkit.providers.opencl.codegen.sources import computed_dtype, kernel_source, type_defines
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Lowering
from graphkit.providers.opencl.lowering.epilogues import operand
from graphkit.providers.opencl.lowering.nodes import (
    dtype_of,
    input_of,
    optional_input,
    output_of,
    shape_of,
    version_of,
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import compute, epilogue, framed, reshape

if TYPE_CHECKING:
    from graphkit.ir import Node, Outlet

_CPU_ELEMENTS_EACH = 4096
_CPU_MOST_GROUPS = 4096
_GPU_TEAM = 64


def softmax(
    ctx: Lowering, x: View, axes: Sequence[int], into: Outlet | View, log: bool = False
) -> View:
    """The softmax over `axes`, or its logarithm."""
    return _launch(ctx, "rows/softmax.cl", x, axes, into, LOGARITHM=log)


def normalize(
    ctx: Lowering,
    x: View,
    axes: Sequence[int],
    epsilon: float,
    into: Outlet | View,
    center: bool = True,
    value: Expr | None = None,
    statistics: View | None = None,
) -> View:
    """`value` of (x - mean) / sqrt(variance + epsilon) over `axes`; the mean is 0 unless `center`.

    `statistics` is new memory that receives all the means, then all the reciprocal deviations.
    """
    args: list[Argument] = [computed_dtype(x.dtype).type(epsilon)]
    if statistics is not None:
        args.append(statistics.storage)
    defines = {"CENTER": center, "STATISTICS": statistics is not None}
    return _launch(ctx, "rows/normalize.cl", x, axes, into, value, args, **defines)


def _launch(
    ctx: Lowering,
    file: str,
    x: View,
    axes: Sequence[int],
    into: Outlet | View,
    value: Expr | None = None,
    args: Sequence[Argument] = (),
    **defines: object,
) -> View:
    frame = Frame.of(x.rank, (), axes)
    x = framed(ctx, x, frame)
    shape, operands = frame.describe(x)
    # Keeping the input's layout spares a copy when the rows are not innermost.
    order = x.order if x.is_dense(x.order) else None
    chain = epilogue(ctx, into, (), axes, value or result(x.dtype), order)
    length, lines = shape[-2:]
    team, lines_each = min(ctx.target.group_size, _GPU_TEAM), 1
    if ctx.target.family == "cpu":
        lines_each = max(
            _CPU_ELEMENTS_EACH // max(length, 1), blocks_in(lines, _CPU_MOST_GROUPS), 1
        )
    source = kernel_source(
        file, TEAM=team, **defines, **type_defines("X", x.dtype), **chain.defines
    )
    args = [*operands, shape, lines_each, *args, *chain.args]
    ctx.launch(source, args, blocks_in(lines, lines_each), (team,))
    return chain.out


def softmax_axes(node: Node) -> range:
    """The axes that a Softmax, LogSoftmax or Hardmax reduces: before opset 13, all from `axis`."""
    rank = len(shape_of(input_of(node)))
    axis = node.attrs.with_defaults()["axis"] % max(rank, 1)
    return range(axis, rank if version_of(node) < 13 else min(axis + 1, rank))


@lowers("Softmax", "LogSoftmax")
def _lower_softmax(ctx: Lowering, node: Node) -> None:
    x = ctx.view(input_of(node))
    softmax(ctx, x, softmax_axes(node), output_of(node), log=node.op_type == "LogSoftmax")


@lowers("Hardmax")
def _lower_hardmax(ctx: Lowering, node: Node) -> None:
    _launch(ctx, "rows/hardmax.cl", ctx.view(input_of(node)), softmax_axes(node), output_of(node))


@lowers(
    "LayerNormalization",
    "RMSNormalization",
    supports=lambda node, target: shape_of(input_of(node)) == shape_of(output_of(node)),
)
def _lower_normalization(ctx: Lowering, node: Node) -> None:
    given = node.attrs.with_defaults()
    x, outlet = ctx.view(input_of(node)), output_of(node)
    axis = given["axis"] % x.rank
    value = apply("Mul", cast(result(x.dtype), dtype_of(outlet)), operand(ctx, input_of(node, 1)))
    if (bias := optional_input(node, 2)) is not None:
        value = apply("Add", value, operand(ctx, bias))
    statistics = None
    if any(wanted is not None and wanted.is_used for wanted in node.outputs[1:]):
        statistics = ctx.empty((2, *x.shape[:axis]), computed_dtype(x.dtype))
    center = node.op_type == "LayerNormalization"
    normalize(ctx, x, range(axis, x.rank), given["epsilon"], outlet, center, value, statistics)
    for index, wanted in enumerate(node.outputs[1:]):
        if statistics is not None and wanted is not None:
            view = reshape(ctx, statistics.sliced(0, index, 1), shape_of(wanted))
            compute(ctx, cast(load(view), dtype_of(wanted)), ctx.output(wanted))

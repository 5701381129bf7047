"""Kernels that reduce each row and then rescale it: the softmax family and normalisations."""

from __future__ import annotations

from collections.abc import Sequence

from graphkit.ir import Node, Outlet
from graphkit.ops import Trait, has_trait
from graphkit.providers.opencl.codegen.expressions import Expr, load, result
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.matrix_stacks import MatrixAxes, blocks_in
from graphkit.providers.opencl.codegen.sources import computed_dtype, kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.epilogues import operand
from graphkit.providers.opencl.lowering.nodes import dtype_of, input_of, output_of, shape_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import as_matrices, compute, epilogue, reshape
from graphkit.types.tracing import greatest

_CPU_ELEMENTS_EACH = 4096
_CPU_MOST_GROUPS = 4096
_GPU_TEAM = 64


def softmax(
    ctx: Context, x: View, axes: Sequence[int], into: Outlet | View, log: bool = False
) -> View:
    """The softmax over `axes`, or its logarithm."""
    return _launch(ctx, "rows/softmax.cl", x, axes, into, LOGARITHM=log)


def normalize(
    ctx: Context,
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
    ctx: Context,
    file: str,
    x: View,
    axes: Sequence[int],
    into: Outlet | View,
    value: Expr | None = None,
    args: Sequence[Argument] = (),
    **defines: object,
) -> View:
    matrix = MatrixAxes.of(x.rank, (), axes)
    x = as_matrices(ctx, x, matrix)
    shape, operands = matrix.describe(x)
    # Keeping the input's layout spares a copy when the rows are not innermost.
    order = x.order if x.is_dense(x.order) else None
    chain = epilogue(ctx, into, (), axes, value or result(x.dtype), order)
    team, lines_each, groups = teams_for_lines(ctx.target, shape, _CPU_ELEMENTS_EACH)
    source = kernel_source(
        file, TEAM=team, **defines, **type_defines("X", x.dtype), **chain.defines
    )
    args = [*operands, shape, lines_each, *args, *chain.args]
    ctx.launch(source, args, groups, (team,))
    return chain.out


def teams_for_lines(target: Target, shape: Sequence[int], elements: int) -> tuple[int, int, int]:
    """The size of a group, the lines that it takes (about `elements` on a CPU), and the groups."""
    length, lines = shape[-2:]
    each = 1
    if target.family == "cpu":
        each = greatest(elements // greatest(length, 1), blocks_in(lines, _CPU_MOST_GROUPS), 1)
    return min(target.group_size, _GPU_TEAM), each, blocks_in(lines, each)


def softmax_axes(node: Node) -> range:
    """The axes that a Softmax, LogSoftmax or Hardmax reduces: before opset 13, all from `axis`."""
    rank = len(shape_of(input_of(node)))
    axis = node.attrs.with_defaults()["axis"] % max(rank, 1)
    return range(axis, rank if has_trait(node.schema, Trait.OLD_MEANING) else min(axis + 1, rank))


@lowers("Softmax", "LogSoftmax")
def _lower_softmax(ctx: Context, node: Node) -> None:
    x = ctx.view(input_of(node))
    softmax(ctx, x, softmax_axes(node), output_of(node), log=node.op_type == "LogSoftmax")


@lowers("Hardmax")
def _lower_hardmax(ctx: Context, node: Node) -> None:
    _launch(ctx, "rows/hardmax.cl", ctx.view(input_of(node)), softmax_axes(node), output_of(node))


@lowers(
    "LayerNormalization",
    "RMSNormalization",
    supports=lambda node, target: shape_of(input_of(node)) == shape_of(output_of(node)),
)
def _lower_normalization(ctx: Context, node: Node) -> None:
    given = node.attrs.with_defaults()
    x, outlet = ctx.view(input_of(node)), output_of(node)
    axis = given["axis"] % x.rank
    value = apply("Mul", cast(result(x.dtype), dtype_of(outlet)), operand(ctx, input_of(node, 1)))
    if (bias := node.input(2)) is not None:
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

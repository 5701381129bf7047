"""Matrix products, whose right operand is packed into panels of columns."""

from __future__ import annotations

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.expressions import Expr, result, scalar
from graphkit.providers.opencl.codegen.formulas import apply
from graphkit.providers.opencl.codegen.matrix_stacks import MatrixAxes
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.epilogues import operand
from graphkit.providers.opencl.lowering.nodes import (
    dtype_of,
    given_inputs,
    input_of,
    output_of,
    shape_of,
    tensor_of,
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import (
    as_matrices,
    copied,
    epilogue,
    reshape,
    widened,
)
from graphkit.providers.opencl.ops.products.cpu_blocking import launch_rounded, launch_tiles
from graphkit.providers.opencl.ops.products.gpu_blocking import launch_product
from graphkit.providers.opencl.ops.products.panels import Panels, pack_on_device, pack_weights


def matmul(
    ctx: Context,
    a: View,
    b: View | Outlet,
    into: Outlet | View,
    value: Expr | None = None,
    transpose_b: bool = False,
) -> View:
    """`value` of `a @ b`, for operands of rank 2 or more. A constant outlet is packed once."""
    weights = None if isinstance(b, View) else tensor_of(b)
    if weights is None:
        view = b if isinstance(b, View) else ctx.view(b)
        panels = pack_on_device(ctx, view.swapped() if transpose_b else view)
    else:
        panels = pack_weights(ctx, [weights], transpose_b)
    return multiply(ctx, a, panels, into, value)


def multiply(
    ctx: Context, a: View, panels: Panels, into: Outlet | View, value: Expr | None = None
) -> View:
    """`value` of `a` times packed panels."""
    shape, b = shape_of(into), panels.view
    rank = len(shape)
    # With one right operand, the whole batch is one tall matrix.
    is_tall = b.rank == 3 and (not isinstance(into, View) or into.is_contiguous)
    matrix = MatrixAxes.of(rank, range(0 if is_tall else rank - 2, rank - 1), [rank - 1])
    a = widened(ctx, a)
    if ctx.target.family == "cpu" and a.shape[-1] > 1 and a.strides[-1] != 1:
        a = copied(ctx, a)
    a = as_matrices(ctx, a.broadcast_to((*shape[:-1], a.shape[-1])), matrix)
    # All that the kernel needs of B is where each matrix starts.
    starts = View(b.storage, b.dtype, (*b.shape[:-3], 1, 1), b.strides[:-1])
    a_shape, operands = matrix.describe(a, starts.broadcast_to(a.shape))
    chain = epilogue(ctx, into, matrix.rows, matrix.cols, value)

    depth = a.shape[-1]
    if ctx.target.family == "gpu":
        args = [*operands, a_shape, *panels.args]
        launch_product(
            ctx, "matmul/gpu.cl", a.dtype, args, chain.shape, depth, chain, panels.defines,
            lone_row="matmul/gpu_row.cl",
        )  # fmt: skip
    elif panels.may_round_input and is_tall:
        launch_rounded(ctx, [*operands[:2], a_shape], panels, depth, chain)
    else:
        launch_tiles(ctx, a.dtype, [*operands, a_shape], panels, depth, chain)
    return chain.out


def operand_matrices(view: View, is_left: bool) -> View:
    """A vector is a matrix of one row on the left, or of one column on the right."""
    return view if view.rank > 1 else view.regrouped((1, view.size) if is_left else (view.size, 1))


def result_matrices(ctx: Context, a: Outlet, b: Outlet, product: Outlet) -> Outlet | View:
    """Where `a @ b` goes, with an axis of size one for each operand that is a vector."""
    shape = list(shape_of(product))
    if len(shape_of(b)) == 1:
        shape.append(1)
    if len(shape_of(a)) == 1:
        shape.insert(-1, 1)
    has_vector = len(shape) > len(shape_of(product))
    return reshape(ctx, ctx.output(product), shape) if has_vector else product


@lowers("MatMul")
def _lower_matmul(ctx: Context, node: Node) -> None:
    a, b = given_inputs(node)
    left = operand_matrices(ctx.view(a), is_left=True)
    right = b if len(shape_of(b)) > 1 else operand_matrices(ctx.view(b), is_left=False)
    matmul(ctx, left, right, result_matrices(ctx, a, b, output_of(node)))


def _scales_fit(node: Node, target: Target) -> bool:
    factors = (node.attrs.get("alpha", 1.0), node.attrs.get("beta", 1.0))
    return dtype_of(output_of(node)).kind == "f" or all(factor == 1 for factor in factors)


@lowers("Gemm", supports=_scales_fit)
def _lower_gemm(ctx: Context, node: Node) -> None:
    a = ctx.view(input_of(node))
    a = a.swapped() if node.attrs.get("transA") else a
    value = gemm_value(ctx, node, result(a.dtype))
    matmul(ctx, a, input_of(node, 1), output_of(node), value, bool(node.attrs.get("transB")))


def gemm_value(ctx: Context, node: Node, product: Expr) -> Expr:
    """A Gemm's result, from the product of its first two operands."""
    given, addend = node.attrs.with_defaults(), node.input(2)
    value = _scaled(product, given["alpha"])
    if addend is None or given["beta"] == 0:
        return value
    return apply("Add", value, _scaled(operand(ctx, addend), given["beta"]))


def _scaled(value: Expr, factor: float) -> Expr:
    return value if factor == 1 else apply("Mul", value, scalar(factor, value.dtype))

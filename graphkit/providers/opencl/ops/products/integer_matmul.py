"""Exact products of 8-bit matrices.

Both operands lose their zero points and become 16-bit, so that two neighbouring terms of a sum
fill one 32-bit lane. The ordinary product kernels then multiply those pairs.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.expressions import Expr, code, load, result
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.matrix_stacks import round_up
from graphkit.providers.opencl.codegen.sources import INT32
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import dtype_of, input_of, output_of, shape_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import compute, copy
from graphkit.providers.opencl.ops.products.matmul import (
    matmul,
    multiply,
    operand_matrices,
    panel_width,
    result_matrices,
)
from graphkit.providers.opencl.ops.quantization import CENTRED, quantized
from graphkit.types import FLOAT32, Array


def _parameter(ctx: Context, outlet: Outlet, shape: tuple[int, ...], by_row: bool) -> Expr:
    """A scale or zero point, for the whole of an operand of this shape, or by row or column."""
    view = ctx.view(outlet)
    if view.size == 1:
        return load(view.single_value(outlet.name))
    if by_row and view.rank == 1:
        view = view.regrouped((view.size, 1))
    if np.broadcast_shapes(view.shape, shape) != shape:
        raise ValueError(f"{outlet.name} has shape {list(view.shape)}, for {list(shape)}")
    return load(view)


def _pairs(ctx: Context, outlet: Outlet, zero_point: Outlet | None, is_left: bool) -> View:
    """An operand whose summed axis holds pairs, with a zero to complete the last one."""
    x = operand_matrices(ctx.view(outlet), is_left)
    value = cast(load(x), CENTRED)
    if zero_point is not None and x.dtype != CENTRED:
        value = apply("Sub", value, cast(_parameter(ctx, zero_point, x.shape, is_left), CENTRED))
    *batch, lines, depth = x.shape if is_left else x.swapped().shape
    whole = x
    if x.dtype != CENTRED or depth % 2:
        whole = ctx.empty((*batch, lines, round_up(depth, 2)), CENTRED)
        terms = whole.sliced(-1, 0, depth)
        compute(ctx, value, terms if is_left else terms.swapped())
        copy(ctx, ctx.constant(np.zeros((), CENTRED)), whole.sliced(-1, depth, depth % 2))
    pairs = View.new((*batch, lines, whole.shape[-1] // 2), INT32)
    pairs = View(whole.storage, INT32, pairs.shape, pairs.strides)
    return pairs if is_left else pairs.swapped()


def _packer(width: int) -> Callable[[Array, Array | None], Array]:
    def pack(weights: Array, zero_point: Array | None) -> Array:
        *batch, depth, cols = weights.shape
        whole = np.zeros((*batch, round_up(depth, 2), round_up(cols, width)), CENTRED)
        whole[..., :depth, :cols] = weights
        if zero_point is not None:
            whole[..., :depth, :cols] -= zero_point.item() if zero_point.size == 1 else zero_point
        split = whole.reshape(*batch, whole.shape[-2] // 2, 2, whole.shape[-1] // width, width)
        # [panels, pairs of rows, columns, the two rows]
        panels = np.ascontiguousarray(np.moveaxis(split, (-2, -4, -1, -3), (-4, -3, -2, -1)))
        return panels.view(INT32)[..., 0]

    return pack


def _product(
    ctx: Context, node: Node, inputs: tuple[int, int, int, int], value: Expr | None = None
) -> None:
    """`value` of the product. `inputs` are the positions of A, B and their zero points."""
    a, b = input_of(node, inputs[0]), input_of(node, inputs[1])
    a_zero, b_zero = (node.input(index) for index in inputs[2:])
    into = result_matrices(ctx, a, b, output_of(node))
    left = _pairs(ctx, a, a_zero, is_left=True)
    is_constant = b.tensor is not None and (b_zero is None or b_zero.tensor is not None)
    if is_constant and len(shape_of(b)) > 1:
        width = panel_width(ctx.target)
        panels = ctx.packed(("panels of pairs", width), [b, b_zero], _packer(width))
        multiply(ctx, left, panels, into, value, pairs=True)
    else:
        matmul(ctx, left, _pairs(ctx, b, b_zero, is_left=False), into, value, pairs=True)


@lowers("MatMulInteger")
def _lower_matmul_integer(ctx: Context, node: Node) -> None:
    _product(ctx, node, (0, 1, 2, 3))


def _is_integral(node: Node, target: Target) -> bool:
    return all(dtype_of(input_of(node, index)).kind in "iu" for index in (0, 3, 7))


@lowers("QLinearMatMul", supports=_is_integral)
def _lower_qlinear_matmul(ctx: Context, node: Node) -> None:
    a, b = shape_of(input_of(node)), shape_of(input_of(node, 3))
    rows, cols = a[-2] if len(a) > 1 else 1, b[-1] if len(b) > 1 else 1
    shape = (*np.broadcast_shapes(a[:-2], b[:-2]), rows, cols)
    *scales, zero_point = (
        cast(_parameter(ctx, input_of(node, index), shape, by_row=index == 1), FLOAT32)
        for index in (1, 4, 6, 7)
    )
    scaled = code("{0} * ({1} * {2} / {3})", FLOAT32, cast(result(INT32), FLOAT32), *scales)
    _product(ctx, node, (0, 3, 2, 5), quantized(scaled, zero_point, dtype_of(output_of(node))))

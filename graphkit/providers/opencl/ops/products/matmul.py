"""Matrix products, whose right operand is packed into panels of columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.expressions import Expr, result, scalar
from graphkit.providers.opencl.codegen.formulas import apply
from graphkit.providers.opencl.codegen.matrix_stacks import (
    MatrixAxes,
    blocks_in,
    round_up,
    streaming_tiling,
    tiling,
)
from graphkit.providers.opencl.codegen.sources import computed_dtype, kernel_source, type_defines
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
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import (
    as_matrices,
    copied,
    epilogue,
    reshape,
    widened,
)
from graphkit.providers.opencl.ops.products.gpu_blocking import GPU_PANEL, launch_product
from graphkit.types import Array
from graphkit.types.tracing import for_each_shape

_CPU_BLOCK_BYTES = 256 * 1024
_CPU_TALL_BLOCK = 128
_CPU_IMBALANCE = 1.06


def matmul(
    ctx: Context,
    a: View,
    b: View | Outlet,
    into: Outlet | View,
    value: Expr | None = None,
    transpose_b: bool = False,
    pairs: bool = False,
) -> View:
    """`value` of `a @ b`, for operands of rank 2 or more. A constant outlet is packed once."""
    if isinstance(b, View) or b.tensor is None:
        view = b if isinstance(b, View) else ctx.view(b)
        panels = _pack_on_device(ctx, view.swapped() if transpose_b else view)
    else:
        panels = pack_weights(ctx, [b], transpose_b)
    return multiply(ctx, a, panels, into, value, pairs)


def pack_weights(ctx: Context, weights: Sequence[Outlet], transposed: bool = False) -> View:
    """Constant matrices side by side, in panels: [..., panels, depth, panel width]."""
    width = panel_width(ctx.target)

    def pack(*arrays: Array) -> Array:
        return in_panels([each.swapaxes(-1, -2) if transposed else each for each in arrays], width)

    return ctx.packed(("panels", width, transposed), weights, pack)


def in_panels(matrices: Sequence[Array], width: int) -> Array:
    """What `pack_weights` uploads."""
    parts = list(matrices)
    spare = -sum(part.shape[-1] for part in parts) % width
    if spare:
        parts.append(np.zeros((*parts[0].shape[:-1], spare), parts[0].dtype))
    whole = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
    panels = whole.reshape(*whole.shape[:-1], whole.shape[-1] // width, width).swapaxes(-2, -3)
    return panels.astype(computed_dtype(panels.dtype), copy=False)


def _pack_on_device(ctx: Context, b: View) -> View:
    for axis in range(b.rank - 2):
        if b.strides[axis] == 0:
            b = b.sliced(axis, 0, 1)
    *batch, depth, cols = b.shape
    width = panel_width(ctx.target)
    panels = ctx.empty((*batch, blocks_in(cols, width), depth, width), computed_dtype(b.dtype))
    shape, operands = MatrixAxes.last_two(b.rank).describe(b)
    padded = (*shape[:-2], round_up(cols, width), shape[-1])
    if ctx.target.family == "cpu":
        blocks = tiling(padded, 64, 4 * width)
    else:
        blocks = streaming_tiling(ctx.target, padded)
    source = kernel_source("matmul/pack.cl", PANEL=width, **type_defines("X", b.dtype))
    ctx.launch_items(source, [*operands, shape, padded, blocks, panels.storage], blocks[-1])
    return panels


def multiply(
    ctx: Context,
    a: View,
    panels: View,
    into: Outlet | View,
    value: Expr | None = None,
    pairs: bool = False,
) -> View:
    """`value` of `a` times packed panels. With `pairs`, each int32 holds two int16 terms."""
    shape = shape_of(into)
    rank = len(shape)
    rows = range(rank - 2, rank - 1)
    # With one right operand, the whole batch is one tall matrix.
    if panels.rank == 3 and (not isinstance(into, View) or into.is_contiguous):
        rows = range(rank - 1)
    matrix = MatrixAxes.of(rank, rows, [rank - 1])
    a = widened(ctx, a)
    if ctx.target.family == "cpu" and a.shape[-1] > 1 and a.strides[-1] != 1:
        a = copied(ctx, a)
    a = as_matrices(ctx, a.broadcast_to((*shape[:-1], a.shape[-1])), matrix)
    # All that the kernel needs of B is where each matrix starts.
    starts = View(panels.storage, panels.dtype, (*panels.shape[:-3], 1, 1), panels.strides[:-1])
    a_shape, operands = matrix.describe(a, starts.broadcast_to(a.shape))
    chain = epilogue(ctx, into, matrix.rows, matrix.cols, value)

    terms = {"X_MULADD(a, b, c)": "(pair_products(a, b) + (c))"} if pairs else {}
    args, depth = [*operands, a_shape], a.shape[-1]
    if ctx.target.family == "gpu":
        launch_product(ctx, "matmul/gpu.cl", a.dtype, args, chain.shape, depth, chain, terms)
        return chain.out
    tiles = ctx.target.tiles
    rows_each = tiles.rows
    # Pairs are multiplied and then added, which takes a register besides the tile and its operands.
    if pairs and (tiles.rows + 1) * tiles.vectors + 2 > ctx.target.registers:
        rows_each -= 1
    defines = type_defines("X", a.dtype) | terms | chain.defines
    source = kernel_source("matmul/cpu.cl", ROWS=rows_each, VECTORS=tiles.vectors, **defines)
    blocks = _cpu_tiling(ctx.target, chain.shape, depth * a.dtype.itemsize, rows_each)
    ctx.launch_items(source, [*args, blocks, *chain.args], blocks[-1])
    return chain.out


def panel_width(target: Target) -> int:
    """How many columns a panel holds."""
    return GPU_PANEL if target.family == "gpu" else target.tiles.vectors * target.width


@for_each_shape
def _cpu_tiling(
    target: Target, shape: Sequence[int], row_bytes: int, tile_rows: int
) -> tuple[int, ...]:
    """Blocks whose rows of A stay in the second-level cache, and that share out evenly.

    Each further band of rows reads all of B again, so there are as few as that allows.
    """
    rows, cols, matrices = (max(size, 1) for size in shape[-3:])
    width, cores = panel_width(target), target.compute_units
    panels = matrices * blocks_in(cols, width)
    bands = blocks_in(rows, max(_CPU_BLOCK_BYTES // max(row_bytes, 1), _CPU_TALL_BLOCK))
    while round_up(bands * panels, cores) > bands * panels * _CPU_IMBALANCE:
        bands += 1
    return tiling(shape, round_up(blocks_in(rows, bands), tile_rows), width)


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
    given = node.attrs.with_defaults()
    a, addend = ctx.view(input_of(node)), node.input(2)
    value = _scaled(result(a.dtype), given["alpha"])
    if addend is not None and given["beta"] != 0:
        value = apply("Add", value, _scaled(operand(ctx, addend), given["beta"]))
    a = a.swapped() if given["transA"] else a
    matmul(ctx, a, input_of(node, 1), output_of(node), value, bool(given["transB"]))


def _scaled(value: Expr, factor: float) -> Expr:
    return value if factor == 1 else apply("Mul", value, scalar(factor, value.dtype))

"""Matrix products, whose right operand is packed into panels of columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphkit.providers.opencl.codegen.expressions import Expr, result, scalar
from graphkit.providers.opencl.codegen.formulas import apply
from graphkit.providers.opencl.codegen.matrix_stacks import (
    Frame,
    blocks_in,
    round_up,
    streaming_tiling,
    tiling,
)
from graphkit.providers.opencl.codegen.sources import computed_dtype, kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Lowering
from graphkit.providers.opencl.lowering.epilogues import operand
from graphkit.providers.opencl.lowering.nodes import (
    dtype_of,
    input_of,
    optional_input,
    output_of,
    shape_of,
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import copied, epilogue, framed, reshape, widened
from graphkit.providers.opencl.ops.products.gpu_blocking import GPU_PANEL, launch_product
from graphkit.types import Array

if TYPE_CHECKING:
    from graphkit.ir import Node, Outlet

_CPU_BLOCK_BYTES = 256 * 1024
_CPU_TALL_BLOCK = 128
_CPU_IMBALANCE = 1.06


def matmul(
    ctx: Lowering,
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


def pack_weights(ctx: Lowering, weights: Sequence[Outlet], transposed: bool = False) -> View:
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


def _pack_on_device(ctx: Lowering, b: View) -> View:
    for axis in range(b.rank - 2):
        if b.strides[axis] == 0:
            b = b.sliced(axis, 0, 1)
    *batch, depth, cols = b.shape
    width = panel_width(ctx.target)
    panels = ctx.empty((*batch, blocks_in(cols, width), depth, width), computed_dtype(b.dtype))
    shape, operands = Frame.matrices(b.rank).describe(b)
    padded = (*shape[:-2], round_up(cols, width), shape[-1])
    if ctx.target.family == "cpu":
        blocks = tiling(padded, 64, 4 * width)
    else:
        blocks = streaming_tiling(ctx.target, padded)
    source = kernel_source("matmul/pack.cl", PANEL=width, **type_defines("X", b.dtype))
    ctx.launch_items(source, [*operands, shape, padded, blocks, panels.storage], blocks[-1])
    return panels


def multiply(
    ctx: Lowering,
    a: View,
    panels: View,
    into: Outlet | View,
    value: Expr | None = None,
    pairs: bool = False,
) -> View:
    """`value` of `a` times packed panels. With `pairs`, each int32 holds two int16 terms."""
    shape = into.shape if isinstance(into, View) else shape_of(into)
    rank = len(shape)
    rows = range(rank - 2, rank - 1)
    # With one right operand, the whole batch is one tall matrix.
    if panels.rank == 3 and (not isinstance(into, View) or into.is_contiguous):
        rows = range(rank - 1)
    frame = Frame.of(rank, rows, [rank - 1])
    a = widened(ctx, a)
    if ctx.target.family == "cpu" and a.shape[-1] > 1 and a.strides[-1] != 1:
        a = copied(ctx, a)
    a = framed(ctx, a.broadcast_to((*shape[:-1], a.shape[-1])), frame)
    # All that the kernel needs of B is where each matrix starts.
    starts = View(panels.storage, panels.dtype, (*panels.shape[:-3], 1, 1), panels.strides[:-1])
    a_shape, operands = frame.describe(a, starts.broadcast_to(a.shape))
    chain = epilogue(ctx, into, frame.rows, frame.cols, value)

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


@lowers("MatMul")
def _lower_matmul(ctx: Lowering, node: Node) -> None:
    a, b, outlet = ctx.view(input_of(node)), input_of(node, 1), output_of(node)
    b_shape = shape_of(b)
    if a.rank > 1 and len(b_shape) > 1:
        matmul(ctx, a, b, outlet)
        return
    # A vector is a matrix of one row on the left, or of one column on the right.
    shape = list(shape_of(outlet))
    right: View | Outlet = b
    if len(b_shape) == 1:
        right = reshape(ctx, ctx.view(b), (*b_shape, 1))
        shape.append(1)
    if a.rank == 1:
        a = reshape(ctx, a, (1, *a.shape))
        shape.insert(-1, 1)
    matmul(ctx, a, right, reshape(ctx, ctx.output(outlet), shape))


def _scales_fit(node: Node, target: Target) -> bool:
    factors = (node.attrs.get("alpha", 1.0), node.attrs.get("beta", 1.0))
    return dtype_of(output_of(node)).kind == "f" or all(factor == 1 for factor in factors)


@lowers("Gemm", supports=_scales_fit)
def _lower_gemm(ctx: Lowering, node: Node) -> None:
    given = node.attrs.with_defaults()
    a, addend = ctx.view(input_of(node)), optional_input(node, 2)
    value = _scaled(result(a.dtype), given["alpha"])
    if addend is not None and given["beta"] != 0:
        value = apply("Add", value, _scaled(operand(ctx, addend), given["beta"]))
    a = a.swapped() if given["transA"] else a
    matmul(ctx, a, input_of(node, 1), output_of(node), value, bool(given["transB"]))


def _scaled(value: Expr, factor: float) -> Expr:
    return value if factor == 1 else apply("Mul", value, scalar(factor, value.dtype))

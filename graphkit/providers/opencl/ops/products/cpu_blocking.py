"""How a CPU shares out a matrix product."""

from __future__ import annotations

from collections.abc import Sequence

from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, round_up, tiling
from graphkit.providers.opencl.codegen.sources import kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.lowering.chains import Chain
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.ops.products.panels import ROUNDED_GROUP, Panels, panel_width
from graphkit.types import INT32, DType
from graphkit.types.tracing import for_each_shape

_BLOCK_BYTES = 256 * 1024
_TALL_BLOCK = 128
_IMBALANCE = 1.06
_ROUNDED_WORDS = 10
_ROUNDED_TERMS_EACH = 4096
_LONE_ROW_PANELS = 32
"""The most in an item. Each item rounds a lone row for itself, and starts a new stream."""


def launch_tiles(
    ctx: Context,
    dtype: DType,
    operands: Sequence[Argument],
    panels: Panels,
    depth: int,
    chain: Chain,
) -> None:
    """Run a product of described operands, whose left one has this dtype."""
    target = ctx.target
    rows, vectors = target.tiles.rows, target.tiles.vectors
    # Integers are multiplied and then added, which takes registers besides the tile's.
    adds_apart = "X_MULADD(a, b, c)" in panels.macros and not target.has_byte_dot
    if adds_apart and (rows + 1) * vectors + 3 > target.registers:
        rows -= 1
    source = kernel_source(
        *filter(None, [panels.reader, "matmul/cpu_tiles.cl", "matmul/cpu.cl"]),
        ROWS=rows, VECTORS=vectors, PANEL=panel_width(target),
        **type_defines("X", dtype) | panels.defines | chain.defines,
    )  # fmt: skip
    blocks = _tiling(target, chain.shape, depth * dtype.itemsize, rows)
    ctx.launch_items(source, [*operands, *panels.args, blocks, *chain.args], blocks[-1])


def launch_rounded(
    ctx: Context, left: Sequence[Argument], panels: Panels, depth: int, chain: Chain
) -> None:
    """Run a product of one described matrix, rounded to bytes, with levels."""
    target, rows = ctx.target, chain.shape[-3]
    words = blocks_in(depth, ROUNDED_GROUP) * _ROUNDED_WORDS
    rounding = kernel_source("matmul/round_rows.cl", BITS=panels.macros["BITS"])
    ctx.prepare(rounding)
    width, vectors = panel_width(target), target.tiles.vectors
    if rows == 1:
        count = panels.view.shape[0]
        each = blocks_in(count, round_up(blocks_in(count, _LONE_ROW_PANELS), target.compute_units))
        blocks = tiling(chain.shape, 1, each * width)
        rounded = ctx.empty((blocks[-1], words), INT32).storage
    else:
        blocks = _tiling(target, chain.shape, words * INT32.itemsize, 1)
        rounded = ctx.empty((rows, words), INT32).storage
        each = blocks_in(_ROUNDED_TERMS_EACH, depth)
        ctx.launch_items(rounding, [*left, rounded, each], blocks_in(rows, each))
    source = kernel_source(
        "matmul/cpu_rounded.cl", VECTORS=vectors, PANEL=width,
        SIDE_BY_SIDE=2 if target.registers >= 32 and vectors % 2 == 0 else 1,
        **panels.defines, **chain.defines,
    )  # fmt: skip
    args = [*left, rounded, panels.view.storage, *panels.args, blocks, *chain.args]
    ctx.launch_items(source, args, blocks[-1])


@for_each_shape
def _tiling(
    target: Target, shape: Sequence[int], row_bytes: int, tile_rows: int
) -> tuple[int, ...]:
    """Blocks whose rows of A stay in the second-level cache, and that share out evenly.

    Each further band of rows reads all of B again, so there are as few as that allows.
    """
    rows, cols, matrices = (max(size, 1) for size in shape[-3:])
    width, cores = panel_width(target), target.compute_units
    panels = matrices * blocks_in(cols, width)
    bands = blocks_in(rows, max(_BLOCK_BYTES // max(row_bytes, 1), _TALL_BLOCK))
    while round_up(bands * panels, cores) > bands * panels * _IMBALANCE:
        bands += 1
    return tiling(shape, round_up(blocks_in(rows, bands), tile_rows), width)

"""3x3 convolution on CPUs by Winograd's F(4x4, 3x3), in a quarter of the multiplications."""

from __future__ import annotations

import attrs

from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, round_up
from graphkit.providers.opencl.codegen.sources import kernel_source, type_defines
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.ops.conv.direct import register_tile
from graphkit.providers.opencl.ops.conv.filters import Filters, zeros
from graphkit.providers.opencl.ops.conv.finishing import Finish
from graphkit.providers.opencl.ops.conv.geometry import Sweep, int4
from graphkit.types import FLOAT32

_TILE = 4
_PATCH = 6
_POINTS = _PATCH * _PATCH
_FEWEST_CHANNELS = 16
# What a work-item keeps in private memory: blocks of tiles, and input channels' weights.
_BLOCKS = 6
_CHUNK = 64
# Transforming the weights takes about as long as this many tiles.
_WEIGHT_TRANSFORM_TILES = 3
_LARGEST_SHARE_OF_WORK = 0.75
_ITEMS_PER_CORE = 4
_MOST_GROUPS = 4096


def winograd_pays(ctx: Context, filters: Filters, sweep: Sweep) -> bool:
    """Whether the method applies, and is faster than direct convolution."""
    applies = (
        ctx.target.family == "cpu"
        and filters.kernel_shape == (3, 3)
        and filters.dtype == FLOAT32
        and filters.groups == 1
        and not filters.is_transposed
        and filters.in_channels % ctx.target.width == 0
        and min(filters.in_channels, filters.out_channels) >= _FEWEST_CHANNELS
        and all(window.stride == window.dilation == 1 for window in sweep.windows)
    )
    if not applies:
        return False
    rows, _ = register_tile(ctx.target)
    tiles = round_up(_patches(sweep).pixel_count, rows) + _WEIGHT_TRANSFORM_TILES
    direct_work = round_up(sweep.pixel_count, rows) * sweep.tap_count
    pays = tiles * _POINTS <= _LARGEST_SHARE_OF_WORK * direct_work
    # The first size decides, so that another size builds no kernel.
    return ctx.first_choice(("winograd", filters.outlet.name), pays)


def convolve_by_winograd(
    ctx: Context, x: View, filters: Filters, sweep: Sweep, finish: Finish
) -> None:
    """Convolve an image whose channels are adjacent, and pass the sums to `finish`."""
    rows, vectors = register_tile(ctx.target)
    patches = _patches(sweep)
    channels = filters.in_channels
    blocks = blocks_in(patches.pixel_count, rows)
    points = ctx.empty((blocks, channels, _POINTS, rows), FLOAT32).storage
    padding = zeros(ctx, channels, FLOAT32).storage
    ctx.launch_items(
        kernel_source("conv/winograd_input.cl", ROWS=rows, CHUNK=_CHUNK),
        [x, padding, *patches.arguments(x.strides), channels, blocks * rows, points],
        blocks * rows,
    )

    weights = filters.panels(ctx, sweep.taps, vectors * ctx.target.width)
    panels = weights.shape[1]
    wanted_runs = blocks_in(_ITEMS_PER_CORE * ctx.target.compute_units, panels)
    blocks_per_item = blocks_in(blocks, max(wanted_runs, blocks_in(blocks, _BLOCKS)))
    source = kernel_source(
        "conv/winograd_output.cl",
        ROWS=rows,
        VECTORS=vectors,
        BLOCKS=_BLOCKS,
        CHUNK=_CHUNK,
        **type_defines("X", FLOAT32),
        **finish.chain.defines,
    )
    sizes = int4((window.output_size for window in patches.windows), 1, patches.pixel_count)
    sizes += int4((window.output_size for window in sweep.windows), 1)
    counts = [channels, filters.out_channels, blocks_per_item]
    grid = (min(blocks_in(blocks, blocks_per_item), _MOST_GROUPS), panels)
    ctx.launch(source, [points, weights.storage, sizes, *counts, *finish.args], grid)


def _patches(sweep: Sweep) -> Sweep:
    """The sweep of the 6x6 patches that give the 4x4 tiles of `sweep`'s result."""
    windows = [
        attrs.evolve(w, kernel=_PATCH, stride=_TILE, output_size=blocks_in(w.output_size, _TILE))
        for w in sweep.windows
    ]
    return Sweep.whole(sweep.batch, windows)

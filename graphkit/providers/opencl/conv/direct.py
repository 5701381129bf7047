"""Launches of the direct convolution kernels, which take any window and any number of groups."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphkit.providers.opencl.conv.filters import Filters, zeros
from graphkit.providers.opencl.conv.geometry import Sweep
from graphkit.providers.opencl.frames import blocks_in
from graphkit.providers.opencl.sources import kernel_source, type_defines

if TYPE_CHECKING:
    from graphkit.providers.opencl.conv.finishing import Finish
    from graphkit.providers.opencl.lowering import Argument, Lowering
    from graphkit.providers.opencl.targets import Target
    from graphkit.providers.opencl.views import View

__all__ = ["convolve_directly", "register_tile"]

# Pixels and vectors of output channels. Each pixel needs a pointer register as well, and narrow
# panels waste less on networks with few channels, so these differ from the matmul's tiles.
_REGISTER_TILES = {"avx512": (7, 2), "avx2": (6, 2), "neon": (6, 4), "narrow": (4, 2)}
_NARROW_TILE = (8, 1)
_CACHED_WEIGHT_BYTES = 256 * 1024
_ITEMS_PER_CORE = 32
_GPU_ITEMS_ACROSS = 16


def register_tile(target: Target) -> tuple[int, int]:
    """How many pixels, and vectors of channels for each, a CPU kernel computes at once."""
    return _REGISTER_TILES[target.name]


def convolve_directly(
    ctx: Lowering, x: View, filters: Filters, sweep: Sweep, finish: Finish
) -> None:
    """Convolve an image whose channels are adjacent, and pass the sums to `finish`."""
    launch = _launch_on_cpu if ctx.target.family == "cpu" else _launch_on_gpu
    launch(ctx, x, filters, sweep, finish)


def _launch_on_cpu(ctx: Lowering, x: View, filters: Filters, sweep: Sweep, finish: Finish) -> None:
    is_narrow = filters.out_channels <= ctx.target.width
    rows, vectors = _NARROW_TILE if is_narrow else register_tile(ctx.target)
    weights = filters.panels(ctx, sweep.taps, vectors * ctx.target.width)
    panels = weights.shape[0] * weights.shape[1]
    tiles = blocks_in(sweep.pixel_count, rows)
    wanted_items = _ITEMS_PER_CORE * ctx.target.compute_units
    blocks = max(
        blocks_in(weights.storage.nbytes, _CACHED_WEIGHT_BYTES), blocks_in(wanted_items // 4, tiles)
    )
    panels_per_item = blocks_in(panels, blocks)
    pixels_per_item = rows * blocks_in(tiles, wanted_items)
    source = kernel_source(
        "conv/direct_cpu.cl",
        ROWS=rows,
        VECTORS=vectors,
        IS_PLAIN=finish.is_plain,
        **type_defines("X", x.dtype),
        **finish.chain.defines,
    )
    padding = zeros(ctx, sweep.windows[-1].kernel * filters.in_channels, x.dtype)
    arguments: list[Argument] = [x, weights.storage, padding.storage, *sweep.arguments(x.strides)]
    arguments.append(sweep.first_row)
    sizes = [filters.in_channels, filters.out_channels, panels, panels_per_item, pixels_per_item]
    grid = (blocks_in(sweep.pixel_count, pixels_per_item), blocks_in(panels, panels_per_item))
    out: list[Argument] = [
        finish.chain.out,
        finish.plain_steps(filters.out_channels),
        finish.interleaves,
    ]
    ctx.launch(source, [*arguments, *sizes, *out, *finish.args], grid)


def _launch_on_gpu(ctx: Lowering, x: View, filters: Filters, sweep: Sweep, finish: Finish) -> None:
    across = min(_GPU_ITEMS_ACROSS, ctx.target.group_size)
    down = ctx.target.group_size // across
    weights = filters.panels(ctx, sweep.taps, across * 4)
    panels = weights.shape[0] * weights.shape[1]
    source = kernel_source(
        "conv/direct_gpu.cl",
        ACROSS=across,
        DOWN=down,
        **type_defines("X", x.dtype),
        **finish.chain.defines,
    )
    arguments: list[Argument] = [x, weights.storage, *sweep.arguments(x.strides), sweep.first_row]
    sizes = [filters.in_channels, filters.out_channels, panels]
    groups = panels * blocks_in(sweep.pixel_count, down * 4)
    ctx.launch(
        source, [*arguments, *sizes, finish.interleaves, *finish.args], (groups, 1), (across, down)
    )

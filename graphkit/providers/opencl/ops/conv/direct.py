"""Launches of the direct convolution kernels, which take any window and any number of groups."""

from __future__ import annotations

from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, reciprocals, round_up
from graphkit.providers.opencl.codegen.sources import kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.ops.conv.filters import Filters, constants
from graphkit.providers.opencl.ops.conv.finishing import Finish, pixel_step
from graphkit.providers.opencl.ops.conv.geometry import Sweep, int4
from graphkit.providers.opencl.ops.products.gpu_blocking import GPU_PANEL, launch_product
from graphkit.types.tracing import for_each_shape, greatest

# Pixels and vectors of output channels. Each pixel needs a pointer register as well, and narrow
# panels waste less on networks with few channels, so these differ from the matmul's tiles.
_REGISTER_TILES = {"avx512": (7, 2), "avx2": (6, 2), "neon": (6, 4), "narrow": (4, 2)}
_NARROW_TILE = (8, 1)
_CACHED_WEIGHT_BYTES = 256 * 1024
_ITEMS_PER_CORE = 32


def register_tile(target: Target) -> tuple[int, int]:
    """How many pixels, and vectors of channels for each, a CPU kernel computes at once."""
    return _REGISTER_TILES[target.name]


def convolve_directly(
    ctx: Context, x: View, filters: Filters, sweep: Sweep, finish: Finish
) -> None:
    """Convolve an image whose channels are adjacent, and pass the sums to `finish`."""
    launch = _launch_on_cpu if ctx.target.family == "cpu" else _launch_on_gpu
    launch(ctx, x, filters, sweep, finish)


def _launch_on_cpu(ctx: Context, x: View, filters: Filters, sweep: Sweep, finish: Finish) -> None:
    is_narrow = filters.out_channels <= ctx.target.width
    rows, vectors = _NARROW_TILE if is_narrow else register_tile(ctx.target)
    weights = filters.panels(ctx, sweep.taps, vectors * ctx.target.width)
    panels = weights.shape[0] * weights.shape[1]
    tiles = blocks_in(sweep.pixel_count, rows)
    wanted_items = _ITEMS_PER_CORE * ctx.target.compute_units
    blocks = greatest(
        _blocks_of(weights.storage.nbytes, x.size), blocks_in(wanted_items // 4, tiles)
    )
    panels_per_item = blocks_in(panels, blocks)
    pixels_per_item = rows * blocks_in(tiles, wanted_items)
    source = kernel_source(
        "conv/direct_cpu.cl",
        ROWS=rows,
        VECTORS=vectors,
        **type_defines("X", x.dtype),
        **finish.chain.defines,
    )
    padding = constants(ctx, sweep.windows[-1].kernel * filters.in_channels, x.dtype)
    arguments: list[Argument] = [x, weights.storage, padding.storage, *sweep.arguments(x.strides)]
    is_pointwise = sweep.is_pointwise and not filters.is_transposed
    arguments += [sweep.first_row, pixel_step(x) if is_pointwise else 0]
    sizes = [filters.in_channels, filters.out_channels, panels, panels_per_item, pixels_per_item]
    grid = (blocks_in(sweep.pixel_count, pixels_per_item), blocks_in(panels, panels_per_item))
    out: list[Argument] = [
        finish.chain.out,
        (*finish.plain_steps(filters.out_channels), int(finish.is_plain)),
        finish.interleaves,
    ]
    ctx.launch(source, [*arguments, *sizes, *out, *finish.args], grid)


@for_each_shape
def _blocks_of(weight_bytes: int, image_size: int) -> int:
    """A small image stays in the cache, and then short blocks let the next be fetched in time."""
    is_small = 4 * image_size <= min(weight_bytes, 2 * _CACHED_WEIGHT_BYTES)
    return blocks_in(weight_bytes, _CACHED_WEIGHT_BYTES // (8 if is_small else 1))


def _launch_on_gpu(ctx: Context, x: View, filters: Filters, sweep: Sweep, finish: Finish) -> None:
    tap_terms = round_up(filters.in_channels, 4)
    weights = filters.panels(ctx, sweep.taps, GPU_PANEL, tap_terms)
    taps = int4((window.kernel for window in sweep.windows), 1)
    positions = int4((window.output_size for window in sweep.windows), 1)
    args: list[Argument] = [x, weights.storage, *sweep.arguments(x.strides)]
    args += reciprocals([tap_terms, *taps[:2], *positions[:3]])
    args += [sweep.first_row, filters.in_channels, tap_terms, finish.interleaves]
    shape = (filters.groups, 1, 1, 1, 1, sweep.pixel_count, filters.out_channels, filters.groups)
    depth = sweep.tap_count * tap_terms
    args += finish.parameters
    launch_product(ctx, "conv/direct_gpu.cl", x.dtype, args, shape, depth, finish.chain)

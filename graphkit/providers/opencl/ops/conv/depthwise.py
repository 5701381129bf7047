"""Convolution in which each output channel depends on one input channel."""

from __future__ import annotations

from graphkit.ops import Window
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, round_up
from graphkit.providers.opencl.codegen.sources import kernel_source, type_defines
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.ops.conv.channelwise import reduce_windows
from graphkit.providers.opencl.ops.conv.filters import Filters
from graphkit.providers.opencl.ops.conv.finishing import Finish
from graphkit.providers.opencl.ops.conv.geometry import Sweep
from graphkit.types.tracing import for_each_shape

# A tile is this many pixels of a line by one cache line of channels, or two vectors if less.
_TILE_PIXELS = 7
_LINE_FLOATS = 16
_WIDEST_PATCH = 4 * _TILE_PIXELS
# They take most of a first-level cache.
_STAGED_PIXELS = 360
_ITEMS_PER_CORE = 8
_ONE_LINE = Window(1, 1, 1, 0, 0, 1, 1)


def convolve_depthwise(
    ctx: Context, x: View, filters: Filters, sweep: Sweep, finish: Finish
) -> None:
    """Convolve an image whose channels are adjacent, and pass the sums to `finish`."""
    vertical, horizontal = (_ONE_LINE, *sweep.windows)[-2:]
    is_staged = ctx.target.family == "cpu" and len(sweep.windows) <= 2
    axes = [(w.output_size, w.stride, w.extent) for w in (horizontal, vertical)]
    patch = _patch(*axes) if is_staged else (0, 0)
    if not patch[0]:
        width = round_up(filters.groups, ctx.target.width)
        weights = filters.side_by_side().panels(ctx, sweep.taps, width)
        parameters = [weights.storage, *finish.parameters]
        reduce_windows(ctx, x, sweep, finish.chain, "DEPTHWISE", parameters)
        return

    vectors = min(_LINE_FLOATS // ctx.target.width, 2)
    weights = filters.side_by_side().panels(ctx, sweep.taps, vectors * ctx.target.width)
    across, down = map(blocks_in, (horizontal.output_size, vertical.output_size), patch)
    places, panels = sweep.batch * across * down, weights.shape[1]
    panels_each = blocks_in(panels, blocks_in(_ITEMS_PER_CORE * ctx.target.compute_units, places))
    items = places * blocks_in(panels, panels_each)
    source = kernel_source(
        "conv/depthwise_cpu.cl",
        ROWS=_TILE_PIXELS,
        VECTORS=vectors,
        STAGED=_STAGED_PIXELS,
        WIDEST=_WIDEST_PATCH,
        **type_defines("X", x.dtype),
        **finish.chain.defines,
    )
    args: list[Argument] = [x, weights.storage, *sweep.arguments(x.strides), sweep.first_row]
    args += [filters.groups, (*patch, across, down, panels, panels_each, items), *finish.args]
    ctx.launch_items(source, args, items)


@for_each_shape
def _patch(x: tuple[int, int, int], y: tuple[int, int, int]) -> tuple[int, int]:
    """The width and height that stage the fewest pixels, or zeros if the kernel has no room.

    An axis is given as its outputs, its stride and its window's extent.
    """
    staged = {}
    for width in range(_WIDEST_PATCH, 0, -_TILE_PIXELS):
        tallest = (_STAGED_PIXELS // _covered(width, *x[1:]) - y[2]) // y[1] + 1
        if tallest > 0:
            across, down = blocks_in(x[0], width), blocks_in(y[0], tallest)
            height = blocks_in(y[0], down)
            staged[width, height] = (
                across * _covered(width, *x[1:]) * down * _covered(height, *y[1:])
            )
    return min(staged, key=staged.__getitem__, default=(0, 0))


def _covered(outputs: int, stride: int, extent: int) -> int:
    """How many inputs, padding included, lie under that many neighbouring outputs."""
    return (outputs - 1) * stride + extent

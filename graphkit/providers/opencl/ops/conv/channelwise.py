"""Launches of the kernels that depthwise convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, round_up
from graphkit.providers.opencl.codegen.sources import kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.chains import Chain
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.ops.conv.filters import Filters, constants
from graphkit.providers.opencl.ops.conv.finishing import Finish
from graphkit.providers.opencl.ops.conv.geometry import Sweep
from graphkit.providers.opencl.ops.reducer import Reducer
from graphkit.types import extremes_of

Mode = Literal["DEPTHWISE", "MAXIMUM", "AVERAGE", "NORM"]

_ITEMS_PER_CORE = 8
_MOST_TAPS = 1024
_STRIP = 7
_MOST_TAPS_ACROSS = 7
_MOST_TAPS_DOWN = 32


def convolve_depthwise(
    ctx: Context, x: View, filters: Filters, sweep: Sweep, finish: Finish
) -> None:
    """Convolve an image whose channels are adjacent, and pass the sums to `finish`."""
    width = round_up(filters.groups, ctx.target.width)
    weights = filters.side_by_side().panels(ctx, sweep.taps, width)
    parameters = [weights.storage, *finish.parameters]
    if _slides(ctx.target, filters, sweep):
        _convolve_strips(ctx, x, sweep, finish.chain, parameters)
    else:
        reduce_windows(ctx, x, sweep, finish.chain, "DEPTHWISE", parameters)


def _slides(target: Target, filters: Filters, sweep: Sweep) -> bool:
    """Whether neighbouring windows share enough pixels for conv/depthwise_cpu.cl."""
    if target.family != "cpu" or len(sweep.windows) != 2 or filters.groups < target.width:
        return False
    down, across = sweep.windows
    overlaps = across.dilation == 1 and across.stride <= 2 and across.stride < across.kernel
    return overlaps and across.kernel <= _MOST_TAPS_ACROSS and down.kernel <= _MOST_TAPS_DOWN


def _convolve_strips(
    ctx: Context, x: View, sweep: Sweep, chain: Chain, parameters: Sequence[Argument]
) -> None:
    target, channels, (down, across) = ctx.target, x.shape[1], sweep.windows
    lines, wanted_items = sweep.batch * down.output_size, _ITEMS_PER_CORE * target.compute_units
    run = blocks_in(lines, 4 * wanted_items)
    span = _channel_span(channels, target.width, blocks_in(wanted_items, lines))
    source = kernel_source(
        "conv/depthwise_cpu.cl", ROWS=_STRIP, TAPS=across.kernel, STRIDE=across.stride,
        MOST_LINES=_MOST_TAPS_DOWN, IS_PLAIN=chain.is_plain,
        **type_defines("X", x.dtype), **chain.defines,
    )  # fmt: skip
    args: list[Argument] = [x, *sweep.arguments(x.strides), sweep.first_row, channels, span, run]
    args += [constants(ctx, channels, x.dtype).storage, *parameters, *chain.args]
    ctx.launch(source, args, (blocks_in(lines, run), blocks_in(channels, span)))


def _channel_span(channels: int, unit: int, parts: int) -> int:
    """How many channels an item takes, in whole units, to cut them into about so many parts."""
    return unit * blocks_in(channels, unit * parts)


def reduce_windows(
    ctx: Context,
    x: View,
    sweep: Sweep,
    chain: Chain,
    mode: Mode,
    parameters: Sequence[Argument] = (0.0,),
) -> None:
    """Reduce each channel's windows. `parameters` are those that the kernel has in this mode."""
    target, channels, pixels = ctx.target, x.shape[1], sweep.pixel_count
    start = Reducer.extreme(x.dtype, largest=True).identity if mode == "MAXIMUM" else 0
    defines = {"MODE": mode, "START": start, **type_defines("X", x.dtype), **chain.defines}
    args: list[Argument] = [x, *sweep.arguments(x.strides), sweep.first_row, channels]
    is_cpu, wanted_items = target.family == "cpu", _ITEMS_PER_CORE * target.compute_units
    if is_cpu and channels >= target.width and sweep.tap_count <= _MOST_TAPS:
        rows, pair = 8 if target.registers >= 32 else 6, 2 * target.width
        tiles = blocks_in(pixels, rows)
        run = rows * blocks_in(tiles, 4 * wanted_items)
        span = _channel_span(channels, pair, blocks_in(wanted_items, tiles))
        filler = extremes_of(x.dtype)[0] if mode == "MAXIMUM" else 0
        padding = constants(ctx, channels, x.dtype, filler)
        files = "conv/channelwise.cl", "conv/channelwise_cpu.cl"
        source = kernel_source(
            *files, ROWS=rows, IS_PLAIN=chain.is_plain, MOST_TAPS=_MOST_TAPS, **defines
        )
        args += [span, run, padding.storage, *parameters, *chain.args]
        ctx.launch(source, args, (blocks_in(pixels, run), blocks_in(channels, span)))
        return
    run = blocks_in(pixels, 2 * wanted_items) if is_cpu else 1
    items = blocks_in(pixels, run) * blocks_in(channels, target.width)
    source = kernel_source("conv/channelwise.cl", "conv/channelwise_pixels.cl", **defines)
    ctx.launch_items(source, [*args, run, items, *parameters, *chain.args], items)

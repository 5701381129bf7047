"""Integer convolution in which each output channel depends on one input channel."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphkit.ops import Window
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, round_up
from graphkit.providers.opencl.codegen.sources import kernel_source
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.ops.conv.images import with_adjacent_channels
from graphkit.providers.opencl.ops.integers.finishing import Finish
from graphkit.providers.opencl.ops.integers.operands import ConstantFilters, Image, Lanes
from graphkit.types import INT32
from graphkit.types.tracing import for_each_shape

_MOST_TAPS = 256
"""The kernel unrolls them all."""
_ONE_LINE = Window(1, 1, 1, 0, 0, 1, 1)
_GPU_STRIP = 4
_CPU_STRIP = 128
_CACHE_LINE = 64
_ITEMS_PER_CORE = 3


def is_depthwise(filters: ConstantFilters) -> bool:
    """Whether the depthwise kernel can take these filters."""
    outputs, inputs, *taps = filters.shape
    is_small = len(taps) <= 2 and math.prod(taps) <= _MOST_TAPS
    return filters.groups == outputs > 1 and inputs == 1 and is_small


def convolve_depthwise(
    ctx: Context, x: Image, filters: ConstantFilters, windows: Sequence[Window], finish: Finish
) -> None:
    """Convolve an image, and pass the sums to `finish`, which has no residual."""
    target, lanes, channels = ctx.target, filters.lanes(ctx), filters.groups
    levels = with_adjacent_channels(ctx, x.levels, x.levels.dtype)
    down, across = (_ONE_LINE, *windows)[-2:]
    bands = blocks_in(down.kernel, lanes.terms)
    terms = blocks_in(down.kernel, bands)
    weights = ctx.once(
        ("depthwise", lanes), filters.tensors, lambda: _pack(ctx, filters, lanes, bands, terms)
    )
    source = kernel_source(
        "integers/depthwise.cl", TAPS=across.kernel, BANDS=bands, TERMS=terms, BITS=lanes.bits,
        FRESH=min(across.stride, across.kernel) if across.dilation == 1 else across.kernel,
        PRODUCTS=lanes.products, IS_SIGNED=bool(x.flip),
        IS_WHOLE_VECTORS=target.family == "cpu" and channels >= target.width, **finish.defines,
    )  # fmt: skip
    parts = _parts(target, channels, across.output_size, levels.shape[0] * down.output_size)
    args: list[Argument] = [levels, levels.strides[0], weights.storage, weights.shape[-1]]
    for w, step in ((across, levels.strides[-1]), (down, levels.strides[-2])):
        args.append((w.input_size, w.stride, w.dilation, w.pad_begin, w.output_size, step))
    ctx.launch_items(source, [*args, parts, *finish.parameters(x), *finish.chain.args], parts[-1])


def _pack(ctx: Context, filters: ConstantFilters, lanes: Lanes, bands: int, terms: int) -> View:
    """[tap across][band][channel], where a lane holds `terms` taps down."""
    channels, taps = filters.groups, filters.shape[-1]
    lines = filters.centred().reshape(channels, -1, taps).T
    packed = np.zeros((taps, bands, channels + ctx.target.width, lanes.terms), lanes.weight_dtype)
    for line in range(lines.shape[1]):
        packed[:, line // terms, :channels, line % terms] = lines[:, line]
    return ctx.shared(packed.view(INT32)[..., 0])


@for_each_shape
def _parts(target: Target, channels: int, width: int, lines: int) -> tuple[int, ...]:
    """The channels in a span, the spans, the pixels in a strip, the strips, and the items."""
    if target.family == "gpu":
        span, spans, strip = target.width, blocks_in(channels, target.width), _GPU_STRIP
    else:
        strip = blocks_in(width, blocks_in(width, _CPU_STRIP))
        wanted = blocks_in(_ITEMS_PER_CORE * target.compute_units, lines * blocks_in(width, strip))
        span = round_up(blocks_in(channels, wanted), _CACHE_LINE)
        spans = max(channels // span, 1)
    strips = blocks_in(width, strip)
    return span, spans, strip, strips, spans * strips * lines

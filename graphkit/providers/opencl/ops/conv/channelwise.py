"""Launches of the kernel that depthwise convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in
from graphkit.providers.opencl.codegen.sources import kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.chains import Chain
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.ops.conv.geometry import Sweep
from graphkit.providers.opencl.ops.reducer import Reducer

Mode = Literal["DEPTHWISE", "MAXIMUM", "AVERAGE", "NORM"]

_CPU_VECTORS = 4
_ITEMS_PER_CORE = 16


def reduce_windows(
    ctx: Context,
    x: View,
    sweep: Sweep,
    chain: Chain,
    mode: Mode,
    parameters: Sequence[Argument] = (0.0,),
) -> None:
    """Reduce each channel's windows. `parameters` are those that the kernel has in this mode."""
    channels = x.shape[1]
    vectors = _CPU_VECTORS if ctx.target.family == "cpu" else 1
    pixels_per_item, channels_per_item = _item_size(ctx.target, sweep.pixel_count, channels)
    items = blocks_in(sweep.pixel_count, pixels_per_item) * blocks_in(channels, channels_per_item)
    source = kernel_source(
        "conv/channelwise.cl",
        MODE=mode,
        START=Reducer.extreme(x.dtype, largest=True).identity if mode == "MAXIMUM" else 0,
        BLOCK=vectors,
        **type_defines("X", x.dtype),
        **chain.defines,
    )
    arguments: list[Argument] = [x, *sweep.arguments(x.strides), sweep.first_row]
    sizes = [channels, channels_per_item, pixels_per_item, items]
    ctx.launch_items(source, [*arguments, *sizes, *parameters, *chain.args], items)


def _item_size(target: Target, pixels: int, channels: int) -> tuple[int, int]:
    """How many pixels and channels one work-item takes."""
    if target.family == "gpu":
        return 1, target.width
    wanted_items = _ITEMS_PER_CORE * target.compute_units
    block = _CPU_VECTORS * target.width
    spans = blocks_in(wanted_items, pixels)
    return blocks_in(pixels, wanted_items), block * blocks_in(channels, spans * block)

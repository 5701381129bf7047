"""MaxPool, AveragePool, LpPool and their global forms."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from graphkit.providers.opencl.conv.channelwise import reduce_windows
from graphkit.providers.opencl.conv.geometry import Sweep, channels_last, four, row_major_steps
from graphkit.providers.opencl.conv.images import image_chain, is_image, with_adjacent_channels
from graphkit.providers.opencl.registry import lowers
from graphkit.providers.opencl.sources import kernel_source, type_defines
from graphkit.schema.windows import sliding_windows

if TYPE_CHECKING:
    from graphkit.ir import Node
    from graphkit.providers.opencl.lowering import Lowering
    from graphkit.providers.opencl.targets import Target
    from graphkit.providers.opencl.views import View

__all__ = ["lower_pool"]


def _is_supported(node: Node, target: Target) -> bool:
    return is_image(node.inputs[0]) and node.attrs.get("p", 2) > 0


@lowers(
    "MaxPool",
    "AveragePool",
    "LpPool",
    "GlobalMaxPool",
    "GlobalAveragePool",
    "GlobalLpPool",
    supports=_is_supported,
)
def lower_pool(ctx: Lowering, node: Node) -> None:
    """Pool in channels-last order. A global pool is one whose window is the image."""
    x = ctx.view(node.inputs[0])
    x = with_adjacent_channels(ctx, x, x.dtype)
    batch, _, *sizes = x.shape
    attributes = {"kernel_shape": sizes} if node.op_type.startswith("Global") else node.attrs
    sweep = Sweep.whole(batch, sliding_windows(attributes, sizes))
    if len(node.outputs) > 1 and node.outputs[1] is not None:
        _locate_maxima(ctx, node, x, sweep)
    chain = image_chain(ctx, node.outputs[0], x.rank)
    if node.op_type.endswith("MaxPool"):
        reduce_windows(ctx, x, sweep, chain, "MAXIMUM")
    elif node.op_type.endswith("AveragePool"):
        bounds = _counted_bounds(sweep, bool(node.attrs.get("count_include_pad")))
        reduce_windows(ctx, x, sweep, chain, "AVERAGE", [bounds])
    else:
        reduce_windows(ctx, x, sweep, chain, "NORM", [float(node.attrs.get("p", 2))])


def _counted_bounds(sweep: Sweep, include_pad: bool) -> tuple[int, ...]:
    """Where the taps that count towards a mean lie. The overhang of ceil_mode never counts."""
    low = (-window.pad_begin * include_pad for window in sweep.windows)
    high = (window.input_size + window.pad_end * include_pad for window in sweep.windows)
    return four(low, 0) + four(high, 1)


def _locate_maxima(ctx: Lowering, node: Node, x: View, sweep: Sweep) -> None:
    _, channels, *sizes = x.shape
    is_column_major = node.attrs.get("storage_order")
    steps = row_major_steps(sizes[::-1])[::-1] if is_column_major else row_major_steps(sizes)
    plane = math.prod(sizes)
    index_steps = (*four(steps, 0, channels * plane), plane)
    indices = ctx.output(node.outputs[1], channels_last(x.rank))
    ctx.launch_items(
        kernel_source("conv/max_indices.cl", **type_defines("X", x.dtype)),
        [x, *sweep.arguments(x.strides), channels, index_steps, indices.storage],
        indices.size,
    )

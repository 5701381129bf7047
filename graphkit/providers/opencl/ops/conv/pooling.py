"""MaxPool, AveragePool, LpPool and their global forms."""

from __future__ import annotations

import math

from graphkit.ir import Node
from graphkit.ops import sliding_windows
from graphkit.providers.opencl.codegen.expressions import literal, result, scalar
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.sources import computed_dtype, kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View, dense_strides
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.conv.channelwise import reduce_windows
from graphkit.providers.opencl.ops.conv.geometry import Sweep, channels_last, int4
from graphkit.providers.opencl.ops.conv.images import (
    image_chain,
    reads_image,
    with_adjacent_channels,
)
from graphkit.providers.opencl.ops.reducer import Reducer, reduce


def _is_supported(node: Node, target: Target) -> bool:
    return reads_image(node) and node.attrs.get("p", 2) > 0


@lowers("MaxPool", "AveragePool", "LpPool", supports=_is_supported)
def lower_pool(ctx: Context, node: Node) -> None:
    """Pool in channels-last order."""
    x = ctx.view(node.inputs[0])
    x = with_adjacent_channels(ctx, x, x.dtype)
    batch, _, *sizes = x.shape
    sweep = Sweep.whole(batch, sliding_windows(node.attrs, sizes))
    if len(node.outputs) > 1 and node.outputs[1] is not None:
        _locate_maxima(ctx, node, x, sweep)
    chain = image_chain(ctx, node.outputs[0], x.rank)
    if node.op_type == "MaxPool":
        reduce_windows(ctx, x, sweep, chain, "MAXIMUM")
    elif node.op_type == "AveragePool":
        bounds = _counted_bounds(sweep, bool(node.attrs.get("count_include_pad")))
        reduce_windows(ctx, x, sweep, chain, "AVERAGE", [bounds])
    else:
        reduce_windows(ctx, x, sweep, chain, "NORM", [float(node.attrs.get("p", 2))])


@lowers(
    "GlobalMaxPool",
    "GlobalAveragePool",
    "GlobalLpPool",
    supports=lambda node, target: node.attrs.get("p", 2) > 0,
)
def lower_global_pool(ctx: Context, node: Node) -> None:
    """A reduction, which takes any layout and shares a large image among work-items."""
    x = ctx.view(node.inputs[0])
    dtype = computed_dtype(x.dtype)
    reducer, value = Reducer(dtype), result(dtype)
    if node.op_type == "GlobalMaxPool":
        reducer = Reducer.extreme(dtype, largest=True)
    elif node.op_type == "GlobalAveragePool":
        value = apply("Div", value, scalar(math.prod(x.shape[2:]), dtype))
    else:
        power = node.attrs.get("p", 2)
        term = "x * x" if power == 2 else f"pow(fabs(x), {literal(power, dtype)})"
        reducer, value = Reducer(dtype, term=term), apply("Pow", value, scalar(1 / power, dtype))
    reduce(ctx, x, range(2, x.rank), reducer, node.outputs[0], cast(value, x.dtype))


def _counted_bounds(sweep: Sweep, include_pad: bool) -> tuple[int, ...]:
    """Where the taps that count towards a mean lie. The overhang of ceil_mode never counts."""
    low = (-window.pad_begin * include_pad for window in sweep.windows)
    high = (window.input_size + window.pad_end * include_pad for window in sweep.windows)
    return int4(low, 0) + int4(high, 1)


def _locate_maxima(ctx: Context, node: Node, x: View, sweep: Sweep) -> None:
    _, channels, *sizes = x.shape
    is_column_major = node.attrs.get("storage_order")
    steps = dense_strides(sizes, range(len(sizes))[::-1] if is_column_major else None)
    plane = math.prod(sizes)
    index_steps = (*int4(steps, 0, channels * plane), plane)
    indices = ctx.output(node.outputs[1], channels_last(x.rank))
    ctx.launch_items(
        kernel_source("conv/max_indices.cl", **type_defines("X", x.dtype)),
        [x, *sweep.arguments(x.strides), channels, index_steps, indices.storage],
        indices.size,
    )

"""Conv and ConvTranspose, with the bias, BatchNormalization and elementwise nodes that follow."""

from __future__ import annotations

import attrs

from graphkit.ir import Node, Outlet
from graphkit.ops import sliding_windows, transposed_windows
from graphkit.providers.opencl.codegen.sources import computed_dtype
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import shape_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.conv.channelwise import convolve_depthwise
from graphkit.providers.opencl.ops.conv.direct import convolve_directly
from graphkit.providers.opencl.ops.conv.filters import Filters
from graphkit.providers.opencl.ops.conv.finishing import Finish, finish_of
from graphkit.providers.opencl.ops.conv.geometry import Sweep, transposed_sweeps
from graphkit.providers.opencl.ops.conv.images import reads_image, with_adjacent_channels
from graphkit.providers.opencl.ops.conv.winograd import convolve_by_winograd, winograd_pays
from graphkit.providers.opencl.ops.resampling import zeros_before


def _is_supported(node: Node, target: Target) -> bool:
    """Whether the operands fit together. Other providers explain those that do not."""
    x, weights, bias = node.inputs[0], node.inputs[1], node.input(2)
    if not reads_image(node) or x.dtype.kind != "f" or len(shape_of(weights)) != len(shape_of(x)):
        return False
    groups = node.attrs.get("group", 1)
    if groups < 1 or shape_of(weights)[0] % groups:
        return False
    filters = _filters(node)
    return shape_of(x)[1] == groups * filters.in_channels and (
        bias is None or shape_of(bias) == (groups * filters.out_channels,)
    )


@lowers("Conv", "ConvTranspose", supports=_is_supported)
def lower_convolution(ctx: Context, node: Node) -> None:
    """Convolve in channels-last order, by the method that suits the filters."""
    filters = _filters(node)
    image, zeros = _unpadded(ctx, node)
    x = with_adjacent_channels(ctx, ctx.view(image), filters.dtype)
    finish = finish_of(ctx, node, filters)
    batch, _, *sizes = x.shape
    if filters.is_transposed:
        windows = transposed_windows(node.attrs, sizes, filters.kernel_shape)
        sweeps = list(transposed_sweeps(batch, windows))
    else:
        windows = sliding_windows(node.attrs, shape_of(node.inputs[0])[2:], filters.kernel_shape)
        shifted = [
            attrs.evolve(window, input_size=size, pad_begin=window.pad_begin + before)
            for window, size, before in zip(windows, sizes, zeros[2:], strict=True)
        ]
        sweeps = [Sweep.whole(batch, shifted)]
    for sweep in sweeps:
        _convolve(ctx, x, filters, sweep, finish)


def _unpadded(ctx: Context, node: Node) -> tuple[Outlet, list[int]]:
    """A convolution's input without the zeros of a Pad, and how many precede each axis."""
    image = node.inputs[0]
    pad = image.producer
    if pad and pad.is_op("Pad") and ctx.is_postponed(image) and (zeros := zeros_before(pad)):
        ctx.take(pad)
        return pad.inputs[0], zeros
    return image, [0] * len(shape_of(image))


def _filters(node: Node) -> Filters:
    weights = node.inputs[1]
    groups = node.attrs.get("group", 1)
    first, second, *kernel_shape = shape_of(weights)
    is_transposed = node.op_type == "ConvTranspose"
    return Filters(
        weights,
        computed_dtype(weights.dtype),
        groups,
        in_channels=first // groups if is_transposed else second,
        out_channels=second if is_transposed else first // groups,
        kernel_shape=tuple(kernel_shape),
        is_transposed=is_transposed,
    )


def _convolve(ctx: Context, x: View, filters: Filters, sweep: Sweep, finish: Finish) -> None:
    if filters.is_depthwise:
        convolve_depthwise(ctx, x, filters, sweep, finish)
    elif winograd_pays(ctx, filters, sweep):
        convolve_by_winograd(ctx, x, filters, sweep, finish)
    else:
        convolve_directly(ctx, x, filters, sweep, finish)

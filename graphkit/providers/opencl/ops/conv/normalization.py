"""BatchNormalization with stored statistics, and LRN."""

from __future__ import annotations

import math

import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.expressions import Expr, code, load, result, scalar
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in
from graphkit.providers.opencl.codegen.sources import computed_dtype, kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import shape_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.conv.geometry import channels_last
from graphkit.providers.opencl.ops.conv.images import image_chain
from graphkit.providers.opencl.ops.elementwise import compute, dense, reshape
from graphkit.types import Array, DType

_WIDEST_PANEL = 64
# Square roots give this power many times faster than pow does.
_USUAL_BETA = 0.75


def per_channel(ctx: Context, values: Outlet, rank: int, dtype: DType) -> Expr:
    """A vector as `dtype`, shaped to broadcast along the channels of an image."""
    view = ctx.view(values)
    return cast(load(reshape(ctx, view, (view.size, *[1] * (rank - 2)))), dtype)


def can_fold(ctx: Context, norm: Node) -> bool:
    """Whether a BatchNormalization may run as one scale and one shift, which are known now."""
    return ctx.math_shortcuts and all(parameter.tensor is not None for parameter in norm.inputs[1:])


def scales_and_shifts(
    ctx: Context, channels: int, dtype: DType, bias: Outlet | None, norm: Node | None
) -> View:
    """Two rows that make `norm(x + bias)` one multiply-add. Either may be absent.

    Each row has room at its end, so that kernels may load whole panels.
    """
    epsilon = 0.0 if norm is None else norm.attrs.with_defaults()["epsilon"]

    def fold(bias: Array | None, *statistics: Array) -> Array:
        scale = np.ones(channels)
        shift = np.zeros(channels) if bias is None else bias.astype(np.float64)
        table = np.zeros((2, channels + _WIDEST_PANEL), dtype)
        with np.errstate(all="ignore"):
            if statistics:
                gain, offset, mean, variance = statistics
                scale = gain / np.sqrt(variance.astype(np.float64) + epsilon)
                shift = (shift - mean) * scale + offset
            table[:, :channels] = scale, shift
        return table

    parameters = [bias, *([] if norm is None else norm.inputs[1:])]
    return ctx.packed(("scales and shifts", channels, dtype, epsilon), parameters, fold)


def _uses_stored_statistics(node: Node, target: Target) -> bool:
    shape = shape_of(node.inputs[0])
    return (
        len(shape) >= 2
        and not node.attrs.get("training_mode")
        and len(node.outputs) == 1
        and all(shape_of(parameter) == shape[1:2] for parameter in node.inputs[1:])
    )


@lowers("BatchNormalization", supports=_uses_stored_statistics)
def _lower_batch_norm(ctx: Context, node: Node) -> None:
    x = ctx.view(node.inputs[0])
    dtype = computed_dtype(x.dtype)
    value = cast(load(x), dtype)
    if can_fold(ctx, node):
        table = scales_and_shifts(ctx, x.shape[1], dtype, None, node).sliced(1, 0, x.shape[1])
        table = reshape(ctx, table, (*table.shape, *[1] * (x.rank - 2)))
        scale, shift = (load(table.sliced(0, row, 1)) for row in range(2))
        value = apply("Add", apply("Mul", value, scale), shift)
    else:
        gain, shift, mean, variance = (per_channel(ctx, p, x.rank, dtype) for p in node.inputs[1:])
        epsilon = scalar(node.attrs.with_defaults()["epsilon"], dtype)
        scale = apply("Div", gain, apply("Sqrt", apply("Add", variance, epsilon)))
        value = apply("Add", apply("Mul", apply("Sub", value, mean), scale), shift)
    compute(ctx, cast(value, x.dtype), node.outputs[0])


def _has_channel_window(node: Node, target: Target) -> bool:
    return len(shape_of(node.inputs[0])) >= 2 and node.attrs["size"] >= 1


@lowers("LRN", supports=_has_channel_window)
def _lower_lrn(ctx: Context, node: Node) -> None:
    x = ctx.view(node.inputs[0])
    x = dense(ctx, x, channels_last(x.rank))
    dtype, attributes = computed_dtype(x.dtype), node.attrs.with_defaults()
    size, channels = attributes["size"], x.shape[1]
    energy = apply("Mul", result(dtype), scalar(attributes["alpha"] / size, dtype))
    energy = apply("Add", energy, scalar(attributes["bias"], dtype))
    if attributes["beta"] == _USUAL_BETA:
        damping = code("#1 / (sqrt({0}) * sqrt(sqrt({0})))", dtype, energy)
    else:
        damping = apply("Pow", energy, scalar(-attributes["beta"], dtype))
    value = cast(apply("Mul", cast(load(x), dtype), damping), x.dtype)
    chain = image_chain(ctx, node.outputs[0], x.rank, value)
    source = kernel_source(
        "conv/neighbour_squares.cl", **type_defines("X", x.dtype), **chain.defines
    )
    pixels = x.shape[0] * math.prod(x.shape[2:])
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    ctx.launch_items(
        source,
        [x, pixels, channels, before, after, *chain.args],
        pixels * blocks_in(channels, ctx.target.width),
    )

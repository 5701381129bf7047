"""BatchNormalization with stored statistics, and LRN."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphkit.providers.opencl.conv.geometry import channels_last
from graphkit.providers.opencl.conv.images import image_chain
from graphkit.providers.opencl.elementwise import compute, dense, reshape
from graphkit.providers.opencl.expressions import Expr, load, result, scalar
from graphkit.providers.opencl.formulas import apply, cast
from graphkit.providers.opencl.frames import blocks_in
from graphkit.providers.opencl.nodes import shape_of
from graphkit.providers.opencl.registry import lowers
from graphkit.providers.opencl.sources import computed_dtype, kernel_source, type_defines
from graphkit.types import Array, DType

if TYPE_CHECKING:
    from graphkit.ir import Node, Outlet
    from graphkit.providers.opencl.lowering import Lowering
    from graphkit.providers.opencl.targets import Target

__all__ = ["has_constant_statistics", "per_channel", "scaled_and_shifted"]


def per_channel(ctx: Lowering, values: Outlet, rank: int, dtype: DType) -> Expr:
    """A vector as `dtype`, shaped to broadcast along the channels of an image."""
    view = ctx.view(values)
    return cast(load(reshape(ctx, view, (view.size, *[1] * (rank - 2)))), dtype)


def has_constant_statistics(norm: Node) -> bool:
    """Whether a BatchNormalization is a scale and a shift that are known now."""
    return all(parameter.tensor is not None for parameter in norm.inputs[1:])


def scaled_and_shifted(
    ctx: Lowering, value: Expr, shape: Sequence[int], bias: Outlet | None, norm: Node | None
) -> Expr:
    """`norm(value + bias)`, for constant parameters, as one multiply-add in `value`'s dtype.

    The form is the same when either is absent, so that such layers share a kernel.
    """
    channels, dtype = shape[1], value.dtype
    epsilon = 0.0 if norm is None else norm.attrs.with_defaults()["epsilon"]
    table_shape = (2, channels, *[1] * (len(shape) - 2))

    def fold(bias: Array | None, *statistics: Array) -> Array:
        table = np.zeros((2, channels))
        table[0] = 1
        if bias is not None:
            table[1] = bias
        with np.errstate(all="ignore"):
            if statistics:
                gain, shift, mean, variance = statistics
                table[0] = gain / np.sqrt(variance.astype(np.float64) + epsilon)
                table[1] = (table[1] - mean) * table[0] + shift
            return table.astype(dtype).reshape(table_shape)

    parameters = [bias, *([] if norm is None else norm.inputs[1:])]
    key = ("scale and shift", table_shape, dtype, epsilon, bias is None)
    table = ctx.packed(key, parameters, fold)
    scaled = apply("Mul", value, load(table.sliced(0, 0, 1)))
    return apply("Add", scaled, load(table.sliced(0, 1, 1)))


def _uses_stored_statistics(node: Node, target: Target) -> bool:
    shape = shape_of(node.inputs[0])
    return (
        len(shape) >= 2
        and not node.attrs.get("training_mode")
        and len(node.outputs) == 1
        and all(shape_of(parameter) == shape[1:2] for parameter in node.inputs[1:])
    )


@lowers("BatchNormalization", supports=_uses_stored_statistics)
def _lower_batch_norm(ctx: Lowering, node: Node) -> None:
    x = ctx.view(node.inputs[0])
    dtype = computed_dtype(x.dtype)
    value = cast(load(x), dtype)
    if has_constant_statistics(node):
        value = scaled_and_shifted(ctx, value, x.shape, None, node)
    else:
        gain, shift, mean, variance = (per_channel(ctx, p, x.rank, dtype) for p in node.inputs[1:])
        epsilon = scalar(node.attrs.with_defaults()["epsilon"], dtype)
        scale = apply("Div", gain, apply("Sqrt", apply("Add", variance, epsilon)))
        value = apply("Add", apply("Mul", apply("Sub", value, mean), scale), shift)
    compute(ctx, cast(value, x.dtype), node.outputs[0])


def _has_channel_window(node: Node, target: Target) -> bool:
    return len(shape_of(node.inputs[0])) >= 2 and node.attrs["size"] >= 1


@lowers("LRN", supports=_has_channel_window)
def _lower_lrn(ctx: Lowering, node: Node) -> None:
    x = ctx.view(node.inputs[0])
    x = dense(ctx, x, channels_last(x.rank))
    dtype, attributes = computed_dtype(x.dtype), node.attrs.with_defaults()
    size, channels = attributes["size"], x.shape[1]
    energy = apply("Mul", result(dtype), scalar(attributes["alpha"] / size, dtype))
    energy = apply("Add", energy, scalar(attributes["bias"], dtype))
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

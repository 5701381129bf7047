"""Finds the nodes after a convolution that its kernel can do as it stores its sums."""

from __future__ import annotations

import math

import attrs

from graphkit.ir import Node, Outlet
from graphkit.ops import array_argument
from graphkit.providers.opencl.codegen.expressions import Expr, result
from graphkit.providers.opencl.codegen.formulas import apply
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.chains import Chain
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import shape_of
from graphkit.providers.opencl.ops.conv.filters import Filters
from graphkit.providers.opencl.ops.conv.geometry import channels_last, pixel_axes
from graphkit.providers.opencl.ops.conv.images import image_chain, with_adjacent_channels
from graphkit.providers.opencl.ops.conv.normalization import (
    can_fold,
    per_channel,
    scales_and_shifts,
)
from graphkit.providers.opencl.ops.conv.shuffles import shuffle_after
from graphkit.providers.opencl.ops.elementwise import dense, epilogue
from graphkit.types import DType

_UNBOUNDED = (-math.inf, math.inf)


@attrs.frozen
class Finish:
    """The steps of kernels_cl/conv/finish.cl, and the chain that follows them.

    If it `interleaves`, the chain has a matrix for each group, which shuffles the channels.
    """

    table: View
    chain: Chain
    residual: View | None = None
    bounds: tuple[float, float] = _UNBOUNDED
    interleaves: bool = False

    @property
    def parameters(self) -> list[Argument]:
        """The values of FINISH_PARAMETERS."""
        table, residual = self.table, self.residual
        step = -1 if residual is None else pixel_step(residual)
        low, high = map(table.dtype.type, self.bounds)
        return [table.storage, table.shape[1], residual or table, step, low, high]

    @property
    def args(self) -> list[Argument]:
        """The arguments that end a convolution kernel's list."""
        return [*self.parameters, *self.chain.args]

    @property
    def is_plain(self) -> bool:
        """Whether the chain stores values as they are."""
        return self.chain.is_plain and self.chain.out.dtype == self.table.dtype

    def plain_steps(self, out_channels: int) -> tuple[int, ...]:
        """The result's strides for a row, a channel and a group, then the residual's room."""
        out = self.chain.out
        if self.interleaves:
            steps = (out.shape[1] * out.shape[2], *out.strides[1:3])
        else:
            steps = (pixel_step(out), out.strides[1], out.strides[1] * out_channels)
        residual = self.residual or self.table
        return (*steps, residual.storage.nbytes // residual.dtype.itemsize)


def pixel_step(image: View) -> int:
    """The stride from one pixel to the next; negative if there is none."""
    step = image.merged_stride(pixel_axes(image.rank))
    return -1 if step is None else step


def finish_of(ctx: Context, node: Node, filters: Filters) -> Finish:
    """Take what can be fused with a convolution, and give its result memory."""
    output, bias, dtype = node.outputs[0], node.input(2), filters.dtype
    rank, channels = len(shape_of(output)), shape_of(output)[1]
    if bias is not None and bias.tensor is None:
        table = scales_and_shifts(ctx, channels, dtype, None, None)
        biased = apply("Add", result(dtype), per_channel(ctx, bias, rank, dtype))
        return Finish(table, image_chain(ctx, output, rank, biased))

    output, norm = _take_batch_norm(ctx, output)
    output, residual = _take_residual(ctx, output, dtype)
    output, bounds = _take_clamp(ctx, output)
    table = scales_and_shifts(ctx, channels, dtype, bias, norm)
    shuffle = [] if filters.is_depthwise else shuffle_after(ctx, output, filters.groups)
    chain = interleaving_chain(ctx, shuffle) if shuffle else image_chain(ctx, output, rank)
    return Finish(table, chain, residual, bounds, interleaves=bool(shuffle))


def _take_batch_norm(ctx: Context, value: Outlet) -> tuple[Outlet, Node | None]:
    norm = ctx.sole_consumer(value)
    if norm is None or not norm.is_op("BatchNormalization") or not can_fold(ctx, norm):
        return value, None
    ctx.take(norm)
    return norm.outputs[0], norm


def _take_residual(ctx: Context, value: Outlet, dtype: DType) -> tuple[Outlet, View | None]:
    addition = ctx.sole_consumer(value)
    if addition is None or not addition.is_op("Add", "Sum") or len(addition.inputs) != 2:
        return value, None
    other = addition.inputs[1 if addition.inputs[0] is value else 0]
    if other.tensor is not None or not ctx.is_ready(other):
        return value, None
    is_same_shape = shape_of(other) == shape_of(value)
    if not ctx.first_choice(("residual", addition.label), is_same_shape) or not is_same_shape:
        return value, None
    residual = with_adjacent_channels(ctx, ctx.view(other), dtype)
    if pixel_step(residual) < 0:
        residual = dense(ctx, residual, channels_last(residual.rank))
    ctx.take(addition)
    return addition.outputs[0], residual


def _take_clamp(ctx: Context, value: Outlet) -> tuple[Outlet, tuple[float, float]]:
    clamp = ctx.sole_consumer(value)
    if clamp is None or not clamp.is_op("Relu", "Clip") or clamp.inputs[0] is not value:
        return value, _UNBOUNDED
    low = array_argument(clamp, "min", 0.0 if clamp.is_op("Relu") else -math.inf)
    high = array_argument(clamp, "max", math.inf)
    if low is None or high is None or low.size * high.size != 1:
        return value, _UNBOUNDED
    ctx.take(clamp)
    return clamp.outputs[0], (float(low.item()), float(high.item()))


def interleaving_chain(ctx: Context, shuffle: list[Node], value: Expr | None = None) -> Chain:
    """Take a channel shuffle, as a chain with a matrix for each group."""
    for node in shuffle:
        ctx.take(node)
    _, transposed, shuffled = (node.outputs[0] for node in shuffle)
    rank = len(shape_of(shuffled))
    groups_inside = ctx.output(shuffled, channels_last(rank)).regrouped(shape_of(transposed))
    return epilogue(ctx, groups_inside, rows=(0, *range(3, rank + 1)), cols=(1,), value=value)

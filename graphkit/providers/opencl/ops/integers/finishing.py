"""Finds what an integer convolution can do to its sums before it stores them."""

from __future__ import annotations

import math

import attrs
import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.ops import array_argument
from graphkit.providers.opencl.codegen.expressions import Expr, result
from graphkit.providers.opencl.codegen.formulas import cast
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.chains import Chain, chain_defines
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.levels import Levels, dequantizer_of, levels_of
from graphkit.providers.opencl.lowering.nodes import input_of, output_of, shape_of
from graphkit.providers.opencl.ops.conv.finishing import interleaving_chain, pixel_step
from graphkit.providers.opencl.ops.conv.images import image_chain
from graphkit.providers.opencl.ops.conv.shuffles import shuffle_after
from graphkit.providers.opencl.ops.integers.operands import ConstantFilters, Image
from graphkit.types import FLOAT32, INT32, UINT8, Array, Tensor


@attrs.frozen
class Rounding:
    """Floats that are clamped and then quantised into `outlet`."""

    outlet: Outlet
    levels: Levels
    clamp: tuple[float, float] = (-math.inf, math.inf)
    nodes: tuple[Node, ...] = ()

    @property
    def bounds(self) -> list[float]:
        """The least and the greatest result, in steps from the zero point."""
        limits, scale = np.iinfo(self.levels.dtype), np.float32(self.levels.scale)
        with np.errstate(over="ignore"):
            steps = np.array(self.clamp, FLOAT32) / scale
        low, high = limits.min - self.levels.zero, limits.max - self.levels.zero
        return [float(each) for each in steps.clip(low, high)]


@attrs.frozen
class _Residual:
    view: View
    levels: Levels
    total: Rounding


@attrs.frozen
class Finish:
    """The steps of kernels_cl/integers/finish.cl, and the chain that follows them."""

    table: View
    chain: Chain
    rounding: Rounding | None = None
    residual: _Residual | None = None
    interleaves: bool = False
    """Whether the chain has a matrix for each group, which shuffles the channels."""

    @property
    def defines(self) -> dict[str, object]:
        """The macros that the kernels need."""
        out = self.chain.out
        is_plain = self.rounding is not None and not self.interleaves and out.strides[1] == 1
        is_plain &= self.chain.defines == chain_defines(cast(result(INT32), out.dtype))
        return {
            "REQUANTIZES": self.rounding is not None,
            "IS_PLAIN": is_plain,
            **self.chain.defines,
        }

    def parameters(self, x: Image) -> list[Argument]:
        """The values of INTEGER_PARAMETERS."""
        first, residual, out = self.rounding, self.residual, self.chain.out
        last = first if residual is None else residual.total
        args: list[Argument] = [self.table.storage, self.table.shape[1], x.zero, x.flip]
        args += [*first.bounds, last.levels.zero] if first and last else [0.0, 0.0, 0]
        if first is None or residual is None:
            args += [self.table, -1, 0, 0.0, 0.0, 0.0, 0.0, 0.0]
        else:
            other, scale = residual.levels, residual.total.levels.scale
            flip = 0 if other.dtype == UINT8 else 128
            args += [residual.view, pixel_step(residual.view), flip, float(other.zero + flip)]
            args += [first.levels.scale / scale, other.scale / scale, *residual.total.bounds]
        return [*args, out, pixel_step(out), self.interleaves]


def is_usual(scale: float) -> bool:
    """Whether a scale is positive, and far from overflow when it is divided by another such."""
    return 1e-15 < scale < 1e15


def rounding_after(ctx: Context, value: Outlet) -> Rounding | None:
    """The QuantizeLinear that alone reads a value, perhaps through a Relu or a constant Clip."""
    node, clamp, nodes = ctx.sole_consumer(value), (-math.inf, math.inf), []
    if node is not None and node.is_op("Relu", "Clip") and input_of(node) is value:
        low = array_argument(node, "min", 0.0 if node.is_op("Relu") else -math.inf)
        high = array_argument(node, "max", math.inf)
        if low is None or high is None or low.size * high.size != 1 or not low <= high:
            return None
        clamp, nodes = (float(low.item()), float(high.item())), [node]
        node = ctx.sole_consumer(output_of(node))
    levels = levels_of(node) if node is not None and node.is_op("QuantizeLinear") else None
    if node is None or levels is None or not is_usual(levels.scale):
        return None
    return Rounding(output_of(node), levels, clamp, (*nodes, node))


def finish_by_chain(
    ctx: Context, filters: ConstantFilters | None, into: Outlet, value: Expr
) -> Finish:
    """Pass the exact sums to `value`. Without `filters`, the input has lost its zero point."""
    shape = shape_of(into)
    if filters is None:
        size = int(shape[1])
        table = ctx.once(("no sums", size), [], lambda: _table(ctx, size, [0, 0], [0, 0]))
    else:
        table = ctx.once(
            "sums", filters.tensors, lambda: _table(ctx, shape[1], [0, filters.totals()], [0, 0])
        )
    return Finish(table, image_chain(ctx, into, len(shape), value))


def finish_by_rounding(
    ctx: Context,
    filters: ConstantFilters,
    scales: tuple[float, Tensor],
    bias: Tensor | None,
    rounding: Rounding,
    is_direct: bool,
) -> Finish:
    """Scale the sums by the input's and the weights' scales, and round them.

    A bias of integers is added before scaling, and one of floats after. Only the direct kernels
    add a residual or shuffle channels.
    """

    def make() -> View:
        added, step = np.asarray(bias or 0), np.float32(rounding.levels.scale)
        whole, real = (0, added) if added.dtype.kind == "f" else (added, np.zeros((), FLOAT32))
        with np.errstate(all="ignore"):
            gains = np.float32(scales[0]) * scales[1].numpy().reshape(-1) / step
            return _table(ctx, filters.shape[0], [whole, filters.totals()], [gains, real / step])

    key = ("rounded sums", scales[0], rounding.levels.scale, filters.zeros is None)
    table = ctx.once(key, [*filters.tensors, scales[1], *filter(None, [bias])], make)
    for node in rounding.nodes:
        ctx.take(node)
    residual = _take_residual(ctx, rounding) if is_direct else None
    last = rounding if residual is None else residual.total
    value = cast(result(INT32), last.levels.dtype)
    if is_direct and (shuffle := shuffle_after(ctx, last.outlet, filters.groups)):
        return Finish(table, interleaving_chain(ctx, shuffle, value), rounding, residual, True)
    chain = image_chain(ctx, last.outlet, len(shape_of(last.outlet)), value)
    return Finish(table, chain, rounding, residual)


def _table(
    ctx: Context, channels: int, integers: list[Array | int], floats: list[Array | int]
) -> View:
    table = np.zeros((4, channels + ctx.target.width), INT32)
    for row, whole, real in zip((0, 1), integers, floats, strict=True):
        table[row, :channels] = np.asarray(whole).astype(INT32)
        table.view(FLOAT32)[2 + row, :channels] = real
    return ctx.shared(table)


def _take_residual(ctx: Context, rounding: Rounding) -> _Residual | None:
    """The dequantised result plus other dequantised bytes, if that is quantised again."""
    own = ctx.sole_consumer(rounding.outlet)
    if own is None or not own.is_op("DequantizeLinear") or levels_of(own) != rounding.levels:
        return None
    addition = ctx.sole_consumer(output_of(own))
    if addition is None or not addition.is_op("Add", "Sum") or len(addition.inputs) != 2:
        return None
    source = dequantizer_of(input_of(addition, int(input_of(addition) is output_of(own))))
    levels = None if source is None else levels_of(source)
    total = rounding_after(ctx, output_of(addition))
    if source is None or levels is None or total is None or not is_usual(levels.scale):
        return None
    other = input_of(source)
    if not ctx.is_ready(other) or shape_of(other) != shape_of(rounding.outlet):
        return None
    view = ctx.view(other)
    if view.strides[1] != 1 or pixel_step(view) < 0:
        return None
    for node in (own, addition, *total.nodes):
        ctx.take(node)
    return _Residual(view, levels, total)

"""ConvInteger, QLinearConv, and a Conv of dequantised bytes, with the nodes that follow them."""

from __future__ import annotations

import math

import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.ops import sliding_windows
from graphkit.providers.narrow import QuantizedFilters
from graphkit.providers.opencl.codegen.expressions import Expr, code, load, result
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.levels import (
    BYTES,
    constant_levels,
    dequantizer_of,
    levels_of,
    quantized,
)
from graphkit.providers.opencl.lowering.nodes import (
    constant_number,
    dtype_of,
    input_of,
    output_of,
    shape_of,
    tensor_of,
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.conv.images import reads_image
from graphkit.providers.opencl.ops.integers.depthwise import convolve_depthwise, is_depthwise
from graphkit.providers.opencl.ops.integers.direct import convolve_directly
from graphkit.providers.opencl.ops.integers.finishing import (
    Finish,
    Rounding,
    finish_by_chain,
    finish_by_rounding,
    is_usual,
    rounding_after,
)
from graphkit.providers.opencl.ops.integers.operands import (
    DEEPEST_GROUP,
    ComputedFilters,
    ConstantFilters,
    Filters,
    Image,
)
from graphkit.types import FLOAT32, INT32, Tensor


def _fits(node: Node, weights: int, single: list[int], by_channel: list[int], bias: int) -> bool:
    """Whether the operands at these positions fit together. Other providers explain the rest."""
    image, shape = shape_of(input_of(node)), shape_of(input_of(node, weights))
    groups = node.attrs.get("group", 1)
    if not reads_image(node) or len(shape) != len(image) or 0 in shape or groups < 1:
        return False
    allowed: dict[int, tuple[object, ...]] = {bias: (shape[:1],)}
    allowed |= dict.fromkeys(single, ((), (1,)))
    allowed |= dict.fromkeys(by_channel, ((), (1,), shape[:1]))
    given = {index: outlet for index in allowed if (outlet := node.input(index)) is not None}
    if any(shape_of(outlet) not in allowed[index] for index, outlet in given.items()):
        return False
    windows = sliding_windows(node.attrs, image[2:], shape[2:])
    is_covered = all(
        w.pad_begin >= 0 and w.pad_end >= 0 and w.pad_begin + w.input_size + w.pad_end >= w.extent
        for w in windows
    )
    return is_covered and shape[0] % groups == 0 and image[1] == groups * shape[1]


def _image(ctx: Context, x: Outlet, zero: Outlet | None) -> Image:
    if zero is not None:
        return Image(ctx.view(x), ctx.view(zero).single_value(zero.name))
    none = ctx.packed("no zero point", [], lambda: np.zeros((), np.uint8))
    return Image(ctx.view(x), none)


def _filters(ctx: Context, node: Node, weights: Outlet, zeros: Outlet | None) -> Filters:
    groups, levels = node.attrs.get("group", 1), tensor_of(weights)
    if levels is not None and (zeros is None or zeros.tensor is not None):
        return ConstantFilters(levels, tensor_of(zeros), groups)
    by_channel = None if zeros is None else _along(ctx.view(zeros), len(shape_of(weights)) - 1)
    return ComputedFilters(ctx.view(weights), by_channel, groups)


def _along(values: View, later_axes: int) -> View:
    return values.regrouped((values.size, *[1] * later_axes))


def _by_channel(ctx: Context, node: Node, values: Outlet | View) -> Expr:
    view = values if isinstance(values, View) else ctx.view(values)
    return load(_along(view, len(shape_of(output_of(node))) - 2))


def _convolve(ctx: Context, node: Node, x: Image, filters: Filters, finish: Finish) -> None:
    windows = sliding_windows(node.attrs, x.levels.shape[2:], filters.shape[2:])
    if isinstance(filters, ConstantFilters) and is_depthwise(filters):
        convolve_depthwise(ctx, x, filters, windows, finish)
    else:
        convolve_directly(ctx, x, filters, windows, finish)


def _convolve_to_chain(ctx: Context, node: Node, x: Image, filters: Filters, value: Expr) -> None:
    constant = filters if isinstance(filters, ConstantFilters) else None
    _convolve(ctx, node, x, filters, finish_by_chain(ctx, constant, output_of(node), value))


def _convolve_to_levels(
    ctx: Context,
    node: Node,
    x: Image,
    filters: ConstantFilters,
    scales: tuple[float, Tensor],
    bias: Tensor | None,
    rounding: Rounding,
) -> None:
    finish = finish_by_rounding(ctx, filters, scales, bias, rounding, not is_depthwise(filters))
    _convolve(ctx, node, x, filters, finish)


@lowers("ConvInteger", supports=lambda node, target: _fits(node, 1, [2], [3], 4))
def _lower_conv_integer(ctx: Context, node: Node) -> None:
    x = _image(ctx, input_of(node), node.input(2))
    filters = _filters(ctx, node, input_of(node, 1), node.input(3))
    _convolve_to_chain(ctx, node, x, filters, result(INT32))


def _is_qlinear(node: Node, target: Target) -> bool:
    is_bytes = all(dtype_of(input_of(node, index)) in BYTES for index in (0, 3, 7))
    is_float = all(dtype_of(input_of(node, index)) == FLOAT32 for index in (1, 4, 6))
    return is_bytes and is_float and _fits(node, 3, [1, 2, 6, 7], [4, 5], 8)


@lowers("QLinearConv", supports=_is_qlinear)
def _lower_qlinear_conv(ctx: Context, node: Node) -> None:
    x = _image(ctx, input_of(node), node.input(2))
    filters = _filters(ctx, node, input_of(node, 3), node.input(5))
    outlet, bias = output_of(node), node.input(8)
    x_scale, scales = constant_number(node.input(1)), tensor_of(node.input(4))
    levels = constant_levels(input_of(node, 6), node.input(7), dtype_of(outlet))
    is_constant = levels and is_usual(levels.scale) and (bias is None or bias.tensor is not None)
    if isinstance(filters, ConstantFilters) and is_constant and levels and x_scale and scales:
        rounding = Rounding(outlet, levels)
        _convolve_to_levels(ctx, node, x, filters, (x_scale, scales), tensor_of(bias), rounding)
        return
    sums = result(INT32)
    sums = sums if bias is None else apply("Add", sums, _by_channel(ctx, node, bias))
    *factors, zero = (_by_channel(ctx, node, input_of(node, index)) for index in (1, 4, 6, 7))
    scaled = code("{0} * ({1} * {2} / {3})", FLOAT32, cast(sums, FLOAT32), *factors)
    _convolve_to_chain(ctx, node, x, filters, quantized(scaled, zero, dtype_of(outlet)))


def _is_integer_group(node: Node, target: Target) -> bool:
    weights = input_of(node, 1).tensor
    if not isinstance(weights, QuantizedFilters) or dequantizer_of(input_of(node)) is None:
        return False
    return math.prod(weights.shape[1:]) <= DEEPEST_GROUP and _fits(node, 1, [], [], 2)


@lowers("Conv", supports=_is_integer_group, priority=1)
def _lower_integer_group(ctx: Context, node: Node) -> None:
    source, weights, bias = dequantizer_of(input_of(node)), input_of(node, 1).tensor, node.input(2)
    assert source is not None
    assert isinstance(weights, QuantizedFilters)
    x = _image(ctx, input_of(source), source.input(2))
    filters = ConstantFilters(weights.levels, weights.zeros, node.attrs.get("group", 1))
    levels, rounding = levels_of(source), rounding_after(ctx, output_of(node))
    if levels and rounding and (bias is None or bias.tensor is not None):
        scales = (levels.scale, weights.scales)
        _convolve_to_levels(ctx, node, x, filters, scales, tensor_of(bias), rounding)
        return
    stored = ctx.once(None, [weights.scales], lambda: ctx.shared(weights.scales.numpy()))
    x_scale, w_scale = _by_channel(ctx, node, input_of(source, 1)), _by_channel(ctx, node, stored)
    sums = cast(result(INT32), FLOAT32)
    value = code("{0} * ({1} * {2})", FLOAT32, sums, cast(x_scale, FLOAT32), w_scale)
    value = value if bias is None else apply("Add", value, _by_channel(ctx, node, bias))
    _convolve_to_chain(ctx, node, x, filters, value)

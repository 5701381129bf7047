"""Quantising and dequantising as expressions, so that they join other kernels' chains."""

from __future__ import annotations

import attrs
import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.expressions import Expr, code, scalar
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.lowering.nodes import (
    constant_number,
    dtype_of,
    given_inputs,
    input_of,
    output_of,
    shape_of,
)
from graphkit.types import FLOAT32, DType

BYTES = (np.dtype(np.uint8), np.dtype(np.int8))


@attrs.frozen
class Levels:
    """Bytes of a dtype, each of which stands for (byte - zero) * scale."""

    dtype: DType
    scale: float
    zero: int

    def quantized(self, x: Expr) -> Expr:
        """The bytes for float32 values."""
        quotient = apply("Div", x, scalar(self.scale, FLOAT32))
        return quantized(quotient, scalar(self.zero, FLOAT32), self.dtype)

    def dequantized(self, x: Expr) -> Expr:
        """The float32 values for bytes."""
        return dequantized(x, scalar(self.scale, FLOAT32), scalar(self.zero, FLOAT32))


def quantized(scaled: Expr, zero_point: Expr | None, dtype: DType) -> Expr:
    """Round, shift and saturate. NaN gives the least value."""
    if scaled.dtype == FLOAT32 and dtype.itemsize < 4:
        value = code("nearest_small({0})", FLOAT32, scaled)
    else:
        value = code("rint({0})", scaled.dtype, scaled)
    if zero_point is not None:
        value = apply("Add", value, cast(zero_point, value.dtype))
    limits = np.iinfo(dtype)
    value = code(f"{{0}} > #{limits.min} ? {{0}} : #{limits.min}", value.dtype, value)
    return cast(apply("Clip", value, max=limits.max), dtype)


def dequantized(x: Expr, scale: Expr, zero_point: Expr | None) -> Expr:
    """What levels stand for, in float32."""
    value = cast(x, FLOAT32)
    if zero_point is not None:
        value = apply("Sub", value, cast(zero_point, FLOAT32))
    return apply("Mul", value, cast(scale, FLOAT32))


def constant_levels(scale: Outlet, zero_point: Outlet | None, dtype: DType) -> Levels | None:
    """The levels of bytes that have one constant float32 scale and zero point."""
    step, zero = constant_number(scale), 0 if zero_point is None else constant_number(zero_point)
    if step is None or zero is None or dtype not in BYTES or dtype_of(scale) != FLOAT32:
        return None
    return Levels(dtype, step, int(zero))


def levels_of(node: Node) -> Levels | None:
    """Those of a QuantizeLinear or DequantizeLinear between float32 and `constant_levels`."""
    if not node.is_op("QuantizeLinear", "DequantizeLinear") or node.attrs.get("precision"):
        return None
    floats, levels = dtype_of(input_of(node)), dtype_of(output_of(node))
    if node.op_type == "DequantizeLinear":
        floats, levels = levels, floats
    if floats != FLOAT32 or not _has_one_scale(node):
        return None
    return constant_levels(input_of(node, 1), node.input(2), levels)


def dequantizer_of(outlet: Outlet) -> Node | None:
    """The DequantizeLinear that gives float32 from bytes with one scale, if that is the source."""
    node = outlet.producer
    if node is None or not node.is_op("DequantizeLinear") or dtype_of(outlet) != FLOAT32:
        return None
    return node if dtype_of(input_of(node)) in BYTES and _has_one_scale(node) else None


def _has_one_scale(node: Node) -> bool:
    shapes = ((),) if node.attrs.get("block_size") else ((), (1,))
    return all(shape_of(each) in shapes for each in given_inputs(node)[1:])

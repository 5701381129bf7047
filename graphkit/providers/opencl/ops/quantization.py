"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from __future__ import annotations

import numpy as np

from graphkit.ir import Node
from graphkit.ops import checked_axis
from graphkit.providers.opencl.codegen.expressions import Expr, code, load
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, round_up
from graphkit.providers.opencl.codegen.sources import FLOAT16, FLOAT64, kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import dtype_of, input_of, output_of, shape_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import compute, dense
from graphkit.providers.opencl.ops.resampling import copying_table, resample
from graphkit.types import FLOAT32, DType, as_dtype

CENTRED: DType = np.dtype(np.int16)
"""Holds an 8-bit integer less its zero point."""

_CPU_ELEMENTS_EACH = 8192
_GPU_VECTORS_EACH = 4
_GROUPS_PER_UNIT = 8


def quantized(scaled: Expr, zero_point: Expr | None, dtype: DType) -> Expr:
    """Round, shift and saturate. NaN gives the least value."""
    value = code("rint({0})", scaled.dtype, scaled)
    if zero_point is not None:
        value = apply("Add", value, cast(zero_point, value.dtype))
    limits = np.iinfo(dtype)
    value = code(f"{{0}} > #{limits.min} ? {{0}} : #{limits.min}", value.dtype, value)
    return cast(apply("Clip", value, max=limits.max), dtype)


def _parameter(ctx: Context, node: Node, index: int) -> Expr | None:
    """The scale (input 1) or zero point (input 2) of each element, by tensor, axis or block."""
    if (outlet := node.input(index)) is None:
        return None
    values, shape = ctx.view(outlet), shape_of(input_of(node))
    name = "the scale" if index == 1 else "the zero point"
    block = node.attrs.get("block_size", 0)
    if values.size == 1 and (block <= 0 or values.rank != len(shape) or not shape):
        return load(values.single_value(name))
    axis = checked_axis(node.attrs.get("axis", 1), len(shape))
    expected: tuple[int, ...] = (shape[axis],)
    if block > 0:
        expected = (*shape[:axis], blocks_in(shape[axis], block), *shape[axis + 1 :])
    if values.shape != expected:
        raise ValueError(f"{name} has shape {list(values.shape)}, not {list(expected)}")
    if block <= 0:
        return load(values.regrouped((shape[axis], *[1] * (len(shape) - axis - 1))))
    table = copying_table(axis, np.arange(shape[axis]) // block)
    return load(resample(ctx, values, [table], ctx.empty(shape, values.dtype)))


def _parameters(ctx: Context, node: Node) -> tuple[Expr, Expr | None]:
    scale, zero_point = _parameter(ctx, node, 1), _parameter(ctx, node, 2)
    assert scale is not None
    return scale, zero_point


def _division_dtype(node: Node) -> DType:
    precision = node.attrs.get("precision")
    dtype = as_dtype(precision) if precision else dtype_of(input_of(node, 1))
    return FLOAT64 if dtype.kind in "iu" else dtype


def _can_quantize(node: Node, target: Target) -> bool:
    division = _division_dtype(node)
    return division in (FLOAT16, FLOAT32) or (division == FLOAT64 and target.has_double)


@lowers("QuantizeLinear", supports=_can_quantize)
def _lower_quantize(ctx: Context, node: Node) -> None:
    scale, zero_point = _parameters(ctx, node)
    division, outlet = _division_dtype(node), output_of(node)
    quotient = apply("Div", cast(load(ctx.view(input_of(node))), division), cast(scale, division))
    if division == FLOAT16:
        # Kernels compute halves as floats, so a cast is what rounds the quotient.
        quotient = cast(cast(cast(quotient, FLOAT32), FLOAT16), FLOAT32)
    compute(ctx, quantized(quotient, zero_point, dtype_of(outlet)), outlet)


@lowers("DequantizeLinear")
def _lower_dequantize(ctx: Context, node: Node) -> None:
    scale, zero_point = _parameters(ctx, node)
    value, outlet = cast(load(ctx.view(input_of(node))), FLOAT32), output_of(node)
    if zero_point is not None:
        value = apply("Sub", value, cast(zero_point, FLOAT32))
    compute(ctx, cast(apply("Mul", value, cast(scale, FLOAT32)), dtype_of(outlet)), outlet)


def _feeds_only_products(node: Node) -> bool:
    """Whether the quantised values are wanted only as the left operands of integer products."""
    y, _, zero_point = node.outputs
    return not y.is_output and all(
        reader.is_op("MatMulInteger")
        and [index for index, outlet in enumerate(reader.inputs) if outlet is y] == [0]
        and reader.input(2) is zero_point
        for reader in y.consumers
    )


@lowers("DynamicQuantizeLinear", supports=lambda node, target: None not in node.outputs)
def _lower_dynamic_quantize(ctx: Context, node: Node) -> None:
    x, target = dense(ctx, ctx.view(input_of(node))), ctx.target
    # MatMulInteger would subtract the zero point again, and takes CENTRED values as they are.
    is_centred = _feeds_only_products(node)
    y = ctx.empty(x.shape, CENTRED if is_centred else dtype_of(output_of(node)))
    ctx.bind(output_of(node), y)
    stride = target.group_size * target.width
    least = _CPU_ELEMENTS_EACH if target.family == "cpu" else stride * _GPU_VECTORS_EACH
    each = round_up(max(blocks_in(x.size, target.compute_units * _GROUPS_PER_UNIT), least), stride)
    groups = max(blocks_in(x.size, each), 1)
    args: list[Argument] = [x, x.size, each, ctx.empty((groups, 2), FLOAT32).storage, y.storage]
    args += [ctx.output(output_of(node, index)).storage for index in (1, 2)]
    source = kernel_source(
        "ops/dynamic_quantize.cl",
        TEAM=target.group_size,
        CENTRED=is_centred,
        **type_defines("Y", y.dtype),
    )
    for quantizes in (False, True):
        ctx.launch(source, [*args, quantizes], groups, (target.group_size,))

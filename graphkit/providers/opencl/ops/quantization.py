"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from __future__ import annotations

import numpy as np

from graphkit.ir import Node
from graphkit.ops import checked_axis
from graphkit.providers.opencl.codegen.expressions import Expr, load, scalar
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, round_up
from graphkit.providers.opencl.codegen.sources import kernel_source
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.epilogues import operand
from graphkit.providers.opencl.lowering.levels import dequantized, dequantizer_of, quantized
from graphkit.providers.opencl.lowering.nodes import (
    dtype_of,
    input_of,
    output_of,
    shape_of,
    tensor_of,
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import compute, dense, evaluate
from graphkit.providers.opencl.ops.resampling import copying_table, resample
from graphkit.types import FLOAT16, FLOAT32, FLOAT64, DType, as_dtype
from graphkit.types.tracing import greatest

_CPU_ELEMENTS_EACH = 8192
_GPU_VECTORS_EACH = 4
_GROUPS_PER_UNIT = 8


def _parameter(ctx: Context, node: Node, index: int) -> Expr | None:
    """The scale (input 1) or zero point (input 2) of each element, by tensor, axis or block."""
    if (outlet := node.input(index)) is None:
        return None
    if (tensor := tensor_of(outlet)) is not None and tensor.shape == ():
        return scalar(tensor.numpy().item(), tensor.dtype)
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


def _quantization(ctx: Context, node: Node, x: Expr) -> Expr:
    scale, zero_point = _parameters(ctx, node)
    division = _division_dtype(node)
    quotient = apply("Div", cast(x, division), cast(scale, division))
    if division == FLOAT16:
        # Kernels compute halves as floats, so a cast is what rounds the quotient.
        quotient = cast(cast(cast(quotient, FLOAT32), FLOAT16), FLOAT32)
    return quantized(quotient, zero_point, dtype_of(output_of(node)))


@lowers("QuantizeLinear", supports=_can_quantize)
def _lower_quantize(ctx: Context, node: Node) -> None:
    compute(ctx, _quantization(ctx, node, operand(ctx, input_of(node))), output_of(node))


@lowers("DequantizeLinear")
def _lower_dequantize(ctx: Context, node: Node) -> None:
    outlet = output_of(node)

    def value() -> Expr:
        floats = dequantized(load(ctx.view(input_of(node))), *_parameters(ctx, node))
        return cast(floats, dtype_of(outlet))

    if dequantizer_of(outlet) is None:
        compute(ctx, value(), outlet)
    else:
        # Chains and integer products read the bytes themselves.
        ctx.postpone(outlet, lambda: evaluate(ctx, value(), outlet))


@lowers("DynamicQuantizeLinear", supports=lambda node, target: None not in node.outputs)
def _lower_dynamic_quantize(ctx: Context, node: Node) -> None:
    x, target = ctx.view(input_of(node)), ctx.target
    order = range(x.rank) if output_of(node).is_output else x.order
    x, y = dense(ctx, x, order), ctx.output(output_of(node), order)
    stride = target.group_size * target.width
    fewest = _CPU_ELEMENTS_EACH if target.family == "cpu" else stride * _GPU_VECTORS_EACH
    share = blocks_in(x.size, target.compute_units * _GROUPS_PER_UNIT)
    each = round_up(greatest(share, fewest), stride)
    groups = greatest(blocks_in(x.size, each), 1)
    args: list[Argument] = [x, x.size, each, ctx.empty((groups, 2), FLOAT32).storage, y.storage]
    args += [ctx.output(output_of(node, index)).storage for index in (1, 2)]
    source = kernel_source("ops/dynamic_quantize.cl", TEAM=target.group_size)
    for quantizes in (False, True):
        ctx.launch(source, [*args, quantizes], groups, (target.group_size,))

"""Quantising and dequantising, and the products of 8-bit matrices."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import Trait, define
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.ops.standard.linalg import product_shape
from graphkit.ops.support import costs
from graphkit.ops.support.bodies import (
    BYTES,
    INT,
    Value,
    cast_as,
    in_float32,
    plus,
    require_opset,
    shape_as,
    times,
)
from graphkit.ops.support.call import Call, Inferred
from graphkit.types import FLOAT32, DType, TensorType, dtype_name

_define = functools.partial(define, domain=MICROSOFT_DOMAIN)
_SCALES = ("float16", "float")
_OF_OPSET_21 = ("int16", "uint16", "int4", "uint4")


def single(parameter: Value) -> Value:
    """A scale or zero point without its axis, if it is a vector of one value."""
    if parameter is None or parameter.shape != (1,):
        return parameter
    value = parameter.value
    return parameter.squeeze(0) if value is None else parameter.graph.constant(value.reshape(()))


def dequantized(x: Value, scale: Value, zero_point: Value) -> Value:
    """The numbers that a tensor with one scale stands for."""
    return x.graph.op.DequantizeLinear(x, single(scale), single(zero_point))


def quantized(x: Value, scale: Value, zero_point: Value, dtype: DType | None = None) -> Value:
    """The reverse of `dequantized`. `dtype` is the result's if there is no zero point."""
    zero = np.zeros((), dtype) if zero_point is None else single(zero_point)
    return x.graph.op.QuantizeLinear(x, single(scale), zero)


def _linear(op_type: str, x: Value, scale: Value, zero_point: Value = None, axis: int = 1) -> Value:
    names = {dtype_name(v.dtype) for v in (x, scale, zero_point) if v is not None and v.dtype}
    for name in sorted(names & {"float16", *_OF_OPSET_21}):
        require_opset(x, 19 if name == "float16" else 21, f"{op_type} of {name}")
    scale, zero_point = single(scale), single(zero_point)
    if scale.shape == ():
        return x.graph.op(op_type, x, scale, zero_point)
    require_opset(x, 13, "A scale for each index of an axis")
    return x.graph.op(op_type, x, scale, zero_point, axis=axis)


def _infer_quantize(call: Call) -> Inferred:
    dtype = np.dtype(np.uint8) if call.input(2) is None else call.tensor(2).dtype
    return TensorType(dtype, shape_as("QuantizeLinear", call, *call.inputs))


def _infer_dequantize(call: Call) -> Inferred:
    return TensorType(call.tensor(1).dtype, shape_as("DequantizeLinear", call, *call.inputs))


_define(
    "QuantizeLinear", rule=_infer_quantize, body=functools.partial(_linear, "QuantizeLinear"),
    inputs={"x": "T1", "y_scale": "T1", "y_zero_point?": "T2"}, outputs={"y": "T2"},
    types={"T1": _SCALES, "T2": (*BYTES, *_OF_OPSET_21)}, attrs={"axis": INT},
)  # fmt: skip
_define(
    "DequantizeLinear", rule=_infer_dequantize, body=functools.partial(_linear, "DequantizeLinear"),
    traits=Trait.DEQUANTIZES,
    inputs={"x": "T1", "x_scale": "T2", "x_zero_point?": "T1"}, outputs={"y": "T2"},
    types={"T1": (*BYTES, *_OF_OPSET_21, "int32"), "T2": _SCALES}, attrs={"axis": INT},
)  # fmt: skip


def _infer_float_product(call: Call) -> Inferred:
    return TensorType(call.tensor(2).dtype, product_shape(call.shape(0), call.shape(1)))


def _integer_product(a: Value, b: Value, a_zero_point: Value, b_zero_point: Value) -> Value:
    return a.graph.op.MatMulInteger(a, b, single(a_zero_point), single(b_zero_point))


def _matmul_to_float(
    a: Value, b: Value, a_scale: Value, b_scale: Value,
    a_zero_point: Value = None, b_zero_point: Value = None, bias: Value = None,
) -> Value:  # fmt: skip
    gain = in_float32(single(a_scale)) * in_float32(single(b_scale))
    y = _integer_product(a, b, a_zero_point, b_zero_point).cast(FLOAT32) * gain
    return plus(cast_as(y, a_scale), bias)


def _dynamic_matmul(
    a: Value, b: Value, b_scale: Value, b_zero_point: Value = None, bias: Value = None
) -> Value:
    narrow, scale, zero_point = a.graph.op.DynamicQuantizeLinear(a)
    return _matmul_to_float(narrow, b, scale, b_scale, zero_point, b_zero_point, bias)


_define(
    "MatMulIntegerToFloat", rule=_infer_float_product, body=_matmul_to_float, cost=costs.product,
    inputs={
        "A": "T1", "B": "T2", "a_scale": "T3", "b_scale": "T3",
        "a_zero_point?": "T1", "b_zero_point?": "T2", "bias?": "T3",
    },
    outputs={"Y": "T3"}, types={"T1": BYTES, "T2": BYTES, "T3": _SCALES},
)  # fmt: skip
_define(
    "DynamicQuantizeMatMul", rule=_infer_float_product, body=_dynamic_matmul, cost=costs.product,
    inputs={"A": "float", "B": "T", "b_scale": "float", "b_zero_point?": "T", "bias?": "float"},
    outputs={"Y": "float"}, types={"T": BYTES},
)  # fmt: skip


def _infer_gemm(call: Call) -> Inferred:
    dtype = FLOAT32 if call.input(8) is None else call.tensor(8).dtype
    return TensorType(dtype, shape_as("Gemm", call, call.input(0), call.input(3), call.input(6)))


def _gemm(
    a: Value, a_scale: Value, a_zero_point: Value, b: Value, b_scale: Value, b_zero_point: Value,
    c: Value = None, y_scale: Value = None, y_zero_point: Value = None, **attributes: Any,
) -> Value:  # fmt: skip
    if (y_scale is None) != (y_zero_point is None):
        raise GraphError("y_scale and y_zero_point go together.")
    left = a.transpose(1, 0) if attributes["transA"] else a
    right = b.transpose(1, 0) if attributes["transB"] else b
    total = plus(_integer_product(left, right, a_zero_point, b_zero_point), c)
    y = total.cast(FLOAT32) * (times(a_scale, attributes["alpha"]) * b_scale)
    return y if y_scale is None else quantized(y, y_scale, y_zero_point)


_define(
    "QGemm", rule=_infer_gemm, body=_gemm, cost=costs.product,
    inputs={
        "A": "TA", "a_scale": "float", "a_zero_point": "TA",
        "B": "TB", "b_scale": "float", "b_zero_point": "TB",
        "C?": "int32", "y_scale?": "float", "y_zero_point?": BYTES,
    },
    outputs={"Y": (*BYTES, "float")}, types={"TA": BYTES, "TB": BYTES},
    attrs={"alpha": 1.0, "transA": 0, "transB": 0},
)  # fmt: skip

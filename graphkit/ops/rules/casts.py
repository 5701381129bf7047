"""Rules for conversions between element types, quantisation included."""

from __future__ import annotations

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.facts import Fact
from graphkit.ops.rules.dims import checked_axis, replaced
from graphkit.ops.rules.operands import check_shape, dtype_attribute, shape_at, tensor_at
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.ops.rules.values import converted, holding
from graphkit.types import FLOAT32, DType, TensorType, dtype_name

_UINT8: DType = np.dtype(np.uint8)


@rule("Cast", untyped=True)
def _cast(call: Call) -> Inferred:
    return _cast_to(call.inputs[0], dtype_attribute(call, "to"))


@rule("CastLike")
def _cast_like(call: Call) -> Inferred:
    return _cast_to(call.inputs[0], tensor_at(call, 1).dtype)


def _cast_to(source: Fact | None, dtype: DType) -> Inferred:
    assert source is not None
    type_ = TensorType(dtype, source.shape)
    elements = source.elements if dtype.kind in "biu" else None
    return type_ if elements is None else holding(type_, converted(elements, dtype))


@rule("QuantizeLinear")
def _quantize(call: Call) -> Inferred:
    _check_scale(call)
    stated = dtype_attribute(call, "output_dtype") if call.attrs.get("output_dtype") else None
    dtype = _UINT8 if stated is None else stated
    if call.input(2) is not None:
        dtype = tensor_at(call, 2).dtype
        if stated is not None and stated != dtype:
            raise GraphError(
                f"output_dtype is {dtype_name(stated)}, but the zero point is {dtype_name(dtype)}."
            )
    return TensorType(dtype, shape_at(call, 0))


@rule("DequantizeLinear")
def _dequantize(call: Call) -> Inferred:
    _check_scale(call)
    if call.attrs.get("output_dtype"):
        return TensorType(dtype_attribute(call, "output_dtype"), shape_at(call, 0))
    return TensorType(tensor_at(call, 1).dtype, shape_at(call, 0))


@rule("DynamicQuantizeLinear")
def _dynamic_quantize(call: Call) -> list[Inferred]:
    return [TensorType(_UINT8, shape_at(call, 0)), TensorType(FLOAT32, ()), TensorType(_UINT8, ())]


def _check_scale(call: Call) -> None:
    shape, scale = shape_at(call, 0), shape_at(call, 1)
    block = call.attrs.get("block_size", 0)
    if block < 0:
        raise GraphError(f"block_size cannot be negative, and is {block}.")
    if shape is None or scale is None or "axis" not in call.attrs:
        return
    if not any(isinstance(dim, int) and dim != 1 for dim in scale):
        return  # It may be one scale for the whole tensor, and then the axis is ignored.
    axis = checked_axis(call.attrs["axis"], len(shape))
    size = shape[axis]
    if block:
        blocks = -(-size // block) if isinstance(size, int) else None
        check_shape(call, 1, replaced(shape, axis, blocks), f"a scale for each block of {block}")
    else:
        check_shape(call, 1, (size,), f"a scale for each index of axis {axis}")

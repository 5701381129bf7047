"""Linear quantisation, and the products and convolutions of quantised tensors."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import Trait, define
from graphkit.ops.standard.casts import convert
from graphkit.ops.standard.linalg import matmul, product_axes, product_shape
from graphkit.ops.standard.nn.convolution import add_bias, convolve, convolved_shape
from graphkit.ops.support import costs
from graphkit.ops.support.arrays import widened
from graphkit.ops.support.axes import FIXED, term
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import checked_axis, replaced
from graphkit.types import (
    FLOAT32,
    UINT8,
    Array,
    DType,
    TensorType,
    as_dtype,
    dtype_name,
    is_integer,
    limits_of,
)

_EXACT_IN_FLOAT32 = 1 << 24  # float32 holds every integer up to here.


def _infer_quantize(call: Call) -> Inferred:
    _check_scale(call)
    stated = call.dtype_attribute("output_dtype") if call.attrs.get("output_dtype") else None
    dtype = UINT8 if stated is None else stated
    if call.input(2) is not None:
        dtype = call.tensor(2).dtype
        if stated is not None and stated != dtype:
            raise GraphError(
                f"output_dtype is {dtype_name(stated)}, but the zero point is {dtype_name(dtype)}."
            )
    return TensorType(dtype, call.shape(0))


def _check_scale(call: Call) -> None:
    shape, scale = call.shape(0), call.shape(1)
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
        call.check_shape(1, replaced(shape, axis, blocks), f"a scale for each block of {block}")
    else:
        call.check_shape(1, (size,), f"a scale for each index of axis {axis}")


def _scaled_axes(call: Call) -> str:
    scales = call.shape(1)
    if scales is None or all(size == 1 for size in scales):
        return "*->*"
    own = term(call, [call.attrs.get("axis", 1)], FIXED)
    each = own if len(scales) > 1 else FIXED
    return f"{own},{each},{each}->{own}"


@define("QuantizeLinear", rule=_infer_quantize, axes=_scaled_axes)
def quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    """Quantise by tensor, by axis or by block."""
    dtype = as_dtype(output_dtype) if output_dtype else UINT8
    if zero_point is not None:
        if output_dtype and dtype != zero_point.dtype:
            raise ValueError(f"output_dtype is {dtype}, but the zero point is {zero_point.dtype}")
        dtype = zero_point.dtype
        zero_point = _spread("the zero point", zero_point, x.shape, axis, block_size)
    divisor = _spread("the scale", scale, x.shape, axis, block_size)
    division = as_dtype(precision) if precision else scale.dtype
    if is_integer(division):
        division = np.dtype(np.float64)
    elif division.itemsize == 1:  # A bare exponent, which cannot hold a quotient.
        division = FLOAT32
    quotient = x.astype(division, copy=False) / divisor.astype(division, copy=False)
    return _quantize(widened(np.asarray(quotient)), zero_point, dtype, saturate)


def _infer_dequantize(call: Call) -> Inferred:
    _check_scale(call)
    if call.attrs.get("output_dtype"):
        return TensorType(call.dtype_attribute("output_dtype"), call.shape(0))
    return TensorType(call.tensor(1).dtype, call.shape(0))


@define("DequantizeLinear", rule=_infer_dequantize, traits=Trait.DEQUANTIZES, axes=_scaled_axes)
def dequantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    """Dequantise by tensor, by axis or by block."""
    dtype = as_dtype(output_dtype) if output_dtype else scale.dtype
    y = x.astype(np.float32)
    if zero_point is not None:
        y -= _spread("the zero point", zero_point.astype(np.float32), x.shape, axis, block_size)
    y *= _spread("the scale", scale.astype(np.float32), x.shape, axis, block_size)
    return y.astype(dtype, copy=False)


def _infer_dynamic_quantize(call: Call) -> list[Inferred]:
    return [TensorType(UINT8, call.shape(0)), TensorType(FLOAT32, ()), TensorType(UINT8, ())]


@define("DynamicQuantizeLinear", rule=_infer_dynamic_quantize, axes="+->+,#")
def dynamic_quantize_linear(x: Array) -> tuple[Array, Array, Array]:
    """Quantise to uint8 over the data's own range, widened to include zero."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / 255 if high != low else 1, np.float32)
    zero_point = _quantize(np.asarray(-low / scale), None, UINT8)
    return _quantize(np.asarray(x / scale), zero_point, UINT8), scale, zero_point


def _infer_matmul_integer(call: Call) -> Inferred:
    return TensorType(np.dtype(np.int32), product_shape(call.shape(0), call.shape(1)))


@define("MatMulInteger", rule=_infer_matmul_integer, cost=costs.product, axes=product_axes)
def matmul_integer(
    a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None
) -> Array:
    """The exact product of 8-bit matrices, in slices short enough for float32 to be exact."""
    left = _centred(a, _by_row(a_zero_point))
    right = _centred(b, b_zero_point)
    step = _EXACT_IN_FLOAT32 // (_reach(a, a_zero_point) * _reach(b, b_zero_point))
    product_shape(a.shape, b.shape)  # Slices of a misfit could still be multiplied.

    def product(start: int) -> Array:
        inner = slice(start, start + step)
        rows = right[inner] if b.ndim == 1 else right[..., inner, :]
        return matmul(left[..., inner], rows).astype(np.int32)

    total = product(0)
    for start in range(step, a.shape[-1], step):
        total += product(start)
    return total


def _infer_quantized_matmul(call: Call) -> Inferred:
    shape = product_shape(call.shape(0), call.shape(3))
    return TensorType(call.tensor(7).dtype, shape)


@define("QLinearMatMul", rule=_infer_quantized_matmul, cost=costs.product, axes=product_axes)
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Array:
    """The quantised product of quantised matrices."""
    if is_integer(a.dtype) and is_integer(b.dtype):
        product = matmul_integer(a, b, a_zero_point, b_zero_point)
    else:
        product = matmul(_centred(a, _by_row(a_zero_point)), _centred(b, b_zero_point))
    gain = _parameter(_by_row(a_scale)) * _parameter(b_scale) / _parameter(y_scale)
    y = np.asarray(product.astype(np.float32, copy=False) * gain)
    return _quantize(y, _parameter(y_zero_point), y_zero_point.dtype)


def _infer_conv_integer(call: Call) -> Inferred:
    return TensorType(np.dtype(np.int32), convolved_shape(call, weights_at=1, bias_at=None))


@define("ConvInteger", rule=_infer_conv_integer, cost=costs.convolution, axes="n#~->n#~")
def conv_integer(
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    *,
    group: int = 1,
    **attrs: Any,
) -> Array:
    """The exact convolution of 8-bit tensors, in the narrowest float that holds every sum."""
    if w_zero_point is not None:
        w_zero_point = _spread("the weights' zero point", w_zero_point, w.shape, 0, 0)
    if x_zero_point is not None and x_zero_point.size != 1:
        raise ValueError(f"the input's zero point must be one value, not {x_zero_point.shape}")
    data, weights = _centred(x, x_zero_point), _centred(w, w_zero_point)
    mass = np.abs(weights).sum(axis=tuple(range(1, w.ndim)), dtype=np.float64).max(initial=0)
    if mass * _reach(x, x_zero_point) <= _EXACT_IN_FLOAT32:
        return convolve(data, weights, group, attrs).astype(np.int32)
    y = convolve(data.astype(np.float64), weights.astype(np.float64), group, attrs)
    return y.astype(np.int64).astype(np.int32)  # By way of int64, so that an overflow wraps.


def _infer_quantized_conv(call: Call) -> Inferred:
    return TensorType(call.tensor(7).dtype, convolved_shape(call, weights_at=3, bias_at=8))


@define(
    "QLinearConv",
    rule=_infer_quantized_conv,
    cost=functools.partial(costs.convolution, weights_at=3),
    axes="n#~->n#~",
)
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array | None = None,
    **attrs: Any,
) -> Array:
    """The quantised convolution of quantised tensors."""
    y = add_bias(conv_integer(x, w, x_zero_point, w_zero_point, **attrs), bias).astype(np.float32)
    by_channel = _spread("the weights' scale", w_scale, y.shape, 1, 0)
    y *= _parameter(x_scale) * by_channel / _parameter(y_scale)
    return _quantize(y, _parameter(y_zero_point), y_zero_point.dtype)


def _spread(name: str, values: Array, shape: tuple[int, ...], axis: int, block: int) -> Array:
    """A scale or zero point, made to broadcast over a tensor of this shape."""
    if values.size == 1:
        return values.reshape(())
    axis = checked_axis(axis, len(shape))
    if block <= 0:
        if values.shape != (shape[axis],):
            raise ValueError(f"{name} has shape {values.shape}, for axis {axis} of shape {shape}")
        return values.reshape(-1, *[1] * (len(shape) - axis - 1))
    expected = (*shape[:axis], math.ceil(shape[axis] / block), *shape[axis + 1 :])
    if values.shape != expected:
        raise ValueError(f"{name} has shape {values.shape}; blocks of {block} need {expected}")
    return values.take(np.arange(shape[axis]) // block, axis=axis)


def _quantize(scaled: Array, zero_point: Array | None, dtype: DType, saturate: int = 1) -> Array:
    """Round, shift and saturate `scaled`, which is overwritten."""
    if is_integer(dtype):
        np.rint(scaled, out=scaled)
    if zero_point is not None:
        scaled += zero_point.astype(scaled.dtype)
    if not is_integer(dtype):
        return convert(scaled, dtype, saturate=saturate)
    limits = limits_of(dtype)
    # fmax, unlike clip, gives NaN a definite value.
    np.fmax(scaled, int(limits.min), out=scaled)
    return np.minimum(scaled, int(limits.max), out=scaled).astype(dtype)


def _parameter(values: Array) -> Array:
    """A scale or zero point in float32; a single value has rank 0, so that it adds no axis."""
    return values.astype(np.float32).reshape(() if values.size == 1 else values.shape)


def _by_row(values: Any) -> Any:
    """A vector of one parameter for each row of a left operand, as a column."""
    return values[:, None] if values is not None and values.ndim == 1 else values


def _centred(x: Array, zero_point: Array | None) -> Array:
    centred = x.astype(np.float32)
    if zero_point is not None and (shift := _parameter(zero_point)).any():
        centred -= shift
    return centred


def _reach(x: Array, zero_point: Array | None) -> int:
    """A bound on the magnitude of `x - zero_point`, from x's dtype."""
    limits = np.iinfo(x.dtype)
    zeros = np.zeros(1) if zero_point is None or not zero_point.size else zero_point
    return max(limits.max - int(zeros.min()), int(zeros.max()) - limits.min)

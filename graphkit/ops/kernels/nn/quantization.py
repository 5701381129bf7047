"""Linear quantisation, and the products and convolutions of quantised tensors."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from graphkit.ops.kernels.casts import convert
from graphkit.ops.kernels.linalg import matmul
from graphkit.ops.kernels.nn.convolution import add_bias, convolve
from graphkit.ops.kernels.support import checked_axis, widened
from graphkit.ops.kernels.table import kernel
from graphkit.types import FLOAT32, Array, DType, as_dtype, is_integer

_EXACT_IN_FLOAT32 = 1 << 24  # float32 holds every integer up to here.
_UINT8: DType = np.dtype(np.uint8)


@kernel("QuantizeLinear")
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
    dtype = as_dtype(output_dtype) if output_dtype else _UINT8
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


@kernel("DequantizeLinear")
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


@kernel("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Array) -> tuple[Array, Array, Array]:
    """Quantise to uint8 over the data's own range, widened to include zero."""
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / 255 if high != low else 1, np.float32)
    zero_point = _quantize(np.asarray(-low / scale), None, _UINT8)
    return _quantize(np.asarray(x / scale), zero_point, _UINT8), scale, zero_point


@kernel("MatMulInteger")
def matmul_integer(
    a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None
) -> Array:
    """The exact product of 8-bit matrices, in slices short enough for float32 to be exact."""
    left = _centred(a, _by_row(a_zero_point))
    right = _centred(b, b_zero_point)
    step = _EXACT_IN_FLOAT32 // (_reach(a, a_zero_point) * _reach(b, b_zero_point))
    if min(a.ndim, b.ndim) == 0 or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}")

    def product(start: int) -> Array:
        inner = slice(start, start + step)
        rows = right[inner] if b.ndim == 1 else right[..., inner, :]
        return matmul(left[..., inner], rows).astype(np.int32)

    total = product(0)
    for start in range(step, a.shape[-1], step):
        total += product(start)
    return total


@kernel("QLinearMatMul")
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


@kernel("ConvInteger")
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


@kernel("QLinearConv")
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
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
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

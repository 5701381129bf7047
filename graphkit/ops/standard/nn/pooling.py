"""Pooling. A window is a box, so it is reduced one axis at a time, and padding is never stored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import define
from graphkit.ops.standard.nn.taps import spatial_sizes, tap_overlap, tap_overlaps
from graphkit.ops.support.arrays import widened
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import show
from graphkit.ops.support.windows import (
    IMAGE_LAYOUT,
    Window,
    sliding_windows,
    spatial_shape,
    transposed_windows,
)
from graphkit.types import INT64, Array, Shape, TensorType, extremes_of


def _infer_pool(call: Call) -> list[Inferred]:
    data = _pooled_input(call)
    shape = data[:2] + spatial_shape(call, data, None)
    return [TensorType(call.tensor(0).dtype, shape), TensorType(INT64, shape)]


def _pooled_input(call: Call) -> Shape:
    kernel = call.attrs.get("kernel_shape")
    if not kernel:
        raise GraphError("it needs a kernel_shape with a size for each spatial axis.")
    return call.ranked_shape(0, len(kernel) + 2, f"{IMAGE_LAYOUT} for kernel_shape {show(kernel)}")


@define("MaxPool", rule=_infer_pool, axes="nc~->nc~,~c~")
def max_pool(
    x: Array, *, storage_order: int = 0, num_outputs: int = 1, **attrs: Any
) -> Array | tuple[Array, Array]:
    """The largest element of each window and, if asked for, its flat index in `x`."""
    windows = sliding_windows(attrs, spatial_sizes(x))
    data = widened(x)
    lowest = extremes_of(data.dtype)[0]
    top = _pool(data, windows, np.maximum, lowest)
    y = top.astype(x.dtype, copy=False)
    return y if num_outputs < 2 else (y, _locate(data, top, windows, storage_order))


@define("AveragePool", rule=_infer_pool, axes="nc~->nc~")
def average_pool(x: Array, *, count_include_pad: int = 0, **attrs: Any) -> Array:
    """The mean of each window. The overhang that ceil_mode adds never counts."""
    windows = sliding_windows(attrs, spatial_sizes(x))
    total = _pool(widened(x), windows, np.add, 0)
    counts = math.prod(np.ix_(*(_tap_counts(window, count_include_pad) for window in windows)))
    total /= np.maximum(counts, 1).astype(total.dtype)
    return total.astype(x.dtype, copy=False)


@define("LpPool", rule=_infer_pool, axes="nc~->nc~")
def lp_pool(x: Array, *, p: float = 2, **attrs: Any) -> Array:
    """The Lp norm of each window."""
    total = _pool(_powers(x, p), sliding_windows(attrs, spatial_sizes(x)), np.add, 0)
    return (total ** (1 / p)).astype(x.dtype, copy=False)


def _infer_global_pool(call: Call) -> Inferred:
    data = call.tensor(0)
    if data.shape is None:
        return data
    if len(data.shape) < 2:
        raise GraphError(f"its input has shape {show(data.shape)}, but needs {IMAGE_LAYOUT}.")
    return TensorType(data.dtype, data.shape[:2] + (1,) * (len(data.shape) - 2))


@define("GlobalAveragePool", rule=_infer_global_pool, axes="nc+->nc#")
def global_average_pool(x: Array) -> Array:
    """The mean of each channel."""
    total: Array = widened(x).sum(axis=tuple(range(2, x.ndim)), keepdims=True)
    return (total / math.prod(x.shape[2:])).astype(x.dtype, copy=False)


@define("GlobalMaxPool", rule=_infer_global_pool, axes="nc+->nc#")
def global_max_pool(x: Array) -> Array:
    """The largest element of each channel."""
    top: Array = widened(x).max(axis=tuple(range(2, x.ndim)), keepdims=True, initial=-np.inf)
    return top.astype(x.dtype, copy=False)


@define("GlobalLpPool", rule=_infer_global_pool, axes="nc+->nc#")
def global_lp_pool(x: Array, *, p: float = 2) -> Array:
    """The Lp norm of each channel."""
    total: Array = _powers(x, p).sum(axis=tuple(range(2, x.ndim)), keepdims=True)
    return (total ** (1 / p)).astype(x.dtype, copy=False)


def _infer_max_unpool(call: Call) -> Inferred:
    dtype, data = call.tensor(0).dtype, _pooled_input(call)
    call.check_shape(1, data, "an index for each element of the input")
    if call.input(2) is None:
        return TensorType(dtype, data[:2] + spatial_shape(call, data, None, transposed=True))
    call.check_shape(2, (len(data),), "a size for each axis")
    return TensorType(dtype, call.listed_sizes("output_shape") or (None,) * len(data))


@define("MaxUnpool", rule=_infer_max_unpool, structural_inputs=(2,), axes="nc~,nc~->nc~")
def max_unpool(x: Array, indices: Array, output_shape: Array | None = None, **attrs: Any) -> Array:
    """Put pooled values back at their flat indices, among zeros."""
    if indices.shape != x.shape:
        raise ValueError(f"the indices have shape {indices.shape}, and the values {x.shape}")
    if output_shape is None:
        windows = transposed_windows(attrs, spatial_sizes(x))
        shape = [*x.shape[:2], *(window.output_size for window in windows)]
    else:
        shape = output_shape.tolist()
    y = np.zeros(math.prod(shape), x.dtype)
    outside = (indices < 0) | (indices >= y.size)
    if outside.any():
        raise IndexError(f"index {indices[outside][0]} is outside an output of shape {shape}")
    y[indices] = x
    return y.reshape(shape)


def _pool(x: Array, windows: Sequence[Window], combine: np.ufunc, identity: float) -> Array:
    for axis, window in enumerate(windows, start=2):
        before = (slice(None),) * axis
        y = np.full((*x.shape[:axis], window.output_size, *x.shape[axis + 1 :]), identity, x.dtype)
        for tap in range(window.kernel):
            target, source = tap_overlap(window, tap, range(window.output_size), window.input_size)
            part = y[*before, target]
            combine(part, x[*before, source], out=part)
        x = y
    return x


def _locate(x: Array, top: Array, windows: Sequence[Window], storage_order: int) -> Array:
    """The flat index of the first element of each window that equals its maximum."""
    sizes = x.shape[2:]
    places = np.arange(math.prod(sizes)).reshape(sizes, order="F" if storage_order else "C")
    indices = np.zeros(top.shape, np.int64)
    positions = [range(window.output_size) for window in windows]
    for target, source in reversed(list(tap_overlaps(windows, positions, sizes))):
        values = x[:, :, *source]
        found = (values == top[:, :, *target]) | np.isnan(values)
        np.copyto(indices[:, :, *target], places[source], where=found)
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(sizes))
    indices += planes * places.size
    return indices


def _tap_counts(window: Window, include_pad: int) -> Array:
    """How many taps count towards each output's mean, along one axis."""
    starts = np.arange(window.output_size) * window.stride - window.pad_begin
    places = starts[:, None] + np.arange(window.kernel) * window.dilation
    if include_pad:
        counted = places < window.input_size + window.pad_end
    else:
        counted = (places >= 0) & (places < window.input_size)
    return np.asarray(counted.sum(axis=1))


def _powers(x: Array, p: float) -> Array:
    if p <= 0:
        raise ValueError(f"p must be positive, not {p}")
    return np.asarray(np.abs(widened(x)) ** p)

"""Rules for convolution and pooling."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.rules.dims import best_known, differ, multiply, show
from graphkit.ops.rules.operands import (
    check_shape,
    numbers,
    positive_attribute,
    ranked_shape,
    shape_at,
    sizes_at,
    tensor_at,
)
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.ops.windows import WindowAxis, window_axes
from graphkit.types import INT64, Dim, Shape, TensorType

_IMAGE = "[batch,channels,spatial...]"
_PER_FILTER = "one value for each output channel"


@rule("Conv")
def _conv(call: Call) -> Inferred:
    return TensorType(tensor_at(call, 0).dtype, _convolved_shape(call, weights_at=1, bias_at=2))


@rule("ConvInteger")
def _conv_integer(call: Call) -> Inferred:
    return TensorType(np.dtype(np.int32), _convolved_shape(call, weights_at=1, bias_at=None))


@rule("QLinearConv")
def _quantized_conv(call: Call) -> Inferred:
    return TensorType(tensor_at(call, 7).dtype, _convolved_shape(call, weights_at=3, bias_at=8))


@rule("DeformConv")
def _deform_conv(call: Call) -> Inferred:
    positive_attribute(call, "offset_group")
    return TensorType(tensor_at(call, 0).dtype, _convolved_shape(call, weights_at=1, bias_at=3))


def _convolved_shape(call: Call, weights_at: int, bias_at: int | None) -> Shape | None:
    groups = positive_attribute(call, "group")
    rank = _rank(call, weights_at)
    if rank is None:
        return None
    data = ranked_shape(call, 0, rank, _IMAGE)
    weights = ranked_shape(call, weights_at, rank, "[filters,channels/group,kernel...]")
    filters, wanted = weights[0], multiply(weights[1], groups)
    if differ(data[1], wanted):
        raise GraphError(
            f"the input {show(data)} has {data[1]} channels on axis 1, but weights "
            f"{show(weights)} with group={groups} take {wanted}. "
            "Weights are [filters,channels/group,kernel...]."
        )
    if isinstance(filters, int) and filters % groups:
        raise GraphError(f"{filters} filters do not divide into {groups} groups.")
    if bias_at is not None:
        check_shape(call, bias_at, (filters,), _PER_FILTER)
    return (data[0], filters, *_spatial_shape(call, data, weights[2:]))


@rule("ConvTranspose")
def _conv_transpose(call: Call) -> Inferred:
    dtype = tensor_at(call, 0).dtype
    groups = positive_attribute(call, "group")
    rank = _rank(call, 1)
    if rank is None:
        return TensorType(dtype)
    data = ranked_shape(call, 0, rank, _IMAGE)
    weights = ranked_shape(call, 1, rank, "[channels,filters/group,kernel...]")
    if differ(data[1], weights[0]):
        raise GraphError(
            f"the input {show(data)} has {data[1]} channels on axis 1, but weights "
            f"{show(weights)} take {weights[0]}. Weights are [channels,filters/group,kernel...]."
        )
    channels = best_known(data[1], weights[0])
    if isinstance(channels, int) and channels % groups:
        raise GraphError(f"{channels} channels do not divide into {groups} groups.")
    filters = multiply(weights[1], groups)
    check_shape(call, 2, (filters,), _PER_FILTER)
    spatial = _spatial_shape(call, data, weights[2:], transposed=True)
    return TensorType(dtype, (data[0], filters, *spatial))


@rule("AveragePool", "LpPool", "MaxPool")
def _pool(call: Call) -> list[Inferred]:
    data = _pooled_input(call)
    shape = data[:2] + _spatial_shape(call, data, None)
    return [TensorType(tensor_at(call, 0).dtype, shape), TensorType(INT64, shape)]


@rule("MaxUnpool")
def _max_unpool(call: Call) -> Inferred:
    dtype, data = tensor_at(call, 0).dtype, _pooled_input(call)
    check_shape(call, 1, data, "an index for each element of the input")
    if call.input(2) is None:
        return TensorType(dtype, data[:2] + _spatial_shape(call, data, None, transposed=True))
    check_shape(call, 2, (len(data),), "a size for each axis")
    return TensorType(dtype, sizes_at(call, 2, "output_shape") or (None,) * len(data))


@rule("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def _global_pool(call: Call) -> Inferred:
    data = tensor_at(call, 0)
    if data.shape is None:
        return data
    if len(data.shape) < 2:
        raise GraphError(f"its input has shape {show(data.shape)}, but needs {_IMAGE}.")
    return TensorType(data.dtype, data.shape[:2] + (1,) * (len(data.shape) - 2))


def _pooled_input(call: Call) -> Shape:
    kernel = call.attrs.get("kernel_shape")
    if not kernel:
        raise GraphError("it needs a kernel_shape with a size for each spatial axis.")
    return ranked_shape(call, 0, len(kernel) + 2, f"{_IMAGE} for kernel_shape {show(kernel)}")


def _rank(call: Call, weights_at: int) -> int | None:
    for index in (weights_at, 0):
        shape = shape_at(call, index)
        if shape is not None and len(shape) < 3:
            raise GraphError(
                f"input {index} has shape {show(shape)}, but needs two axes and then at least "
                f"one spatial axis, as in {_IMAGE}."
            )
        if shape is not None:
            return len(shape)
    kernel = call.attrs.get("kernel_shape")
    return len(kernel) + 2 if kernel else None


def _spatial_shape(
    call: Call, data: Shape, kernel: Shape | None, transposed: bool = False
) -> Shape:
    try:
        return _window_outputs(tuple(call.attrs.items()), data[2:], kernel, transposed)
    except ValueError as error:
        raise GraphError(f"{error}; the input has shape {show(data)}.") from None


@functools.lru_cache(maxsize=1024)
def _window_outputs(
    attribute_items: tuple[tuple[str, Any], ...],
    sizes: Shape,
    kernel: Shape | None,
    transposed: bool,
) -> Shape:
    attributes = dict(attribute_items)
    known_kernel = numbers(kernel)
    if known_kernel is None and not attributes.get("kernel_shape"):
        return (None,) * len(sizes)
    axes = window_axes(attributes, known_kernel)
    if len(axes) != len(sizes):
        raise ValueError(f"the kernel has {len(axes)} spatial axes, and the input {len(sizes)}")
    output = _spread if transposed else _slide
    return tuple(output(axis, size) for axis, size in zip(axes, sizes, strict=True))


def _slide(axis: WindowAxis, size: Dim) -> Dim:
    if isinstance(size, int):
        return axis.slide(size).output_size
    return size if _keeps_size(axis) else None


def _spread(axis: WindowAxis, size: Dim) -> Dim:
    if isinstance(size, int):
        return axis.spread(size).output_size
    if axis.output_size is not None:
        return axis.output_size
    return size if _keeps_size(axis) and not axis.output_padding else None


def _keeps_size(axis: WindowAxis) -> bool:
    padding = axis.pad_begin + axis.pad_end
    return axis.stride == 1 and (axis.pads_to_same or padding == axis.extent - 1)

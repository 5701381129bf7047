"""Rules for operators that read or write elements by index."""

from __future__ import annotations

import math

from graphkit.errors import GraphError
from graphkit.ops.rules.dims import checked_axis, differ, show
from graphkit.ops.rules.operands import check_choice, check_shape, scalar_at, shape_at, tensor_at
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.ops.rules.values import is_tracked, rearranged
from graphkit.types import INT64, Shape, TensorType

_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")


@rule("Gather")
def _gather(call: Call) -> Inferred:
    data, index_shape = tensor_at(call, 0), shape_at(call, 1)
    if data.shape is None:
        return data
    axis = checked_axis(call.attrs["axis"], len(data.shape))
    _check_indices(call, data.shape, axis)
    if index_shape is None:
        return TensorType(data.dtype)
    type_ = TensorType(data.dtype, data.shape[:axis] + index_shape + data.shape[axis + 1 :])
    fact = call.inputs[1]
    indices = fact.array if fact and is_tracked(type_) and fact.elements else None
    if indices is None:
        return type_
    return rearranged(type_, call.inputs[:1], lambda array: array.take(indices, axis))


@rule("GatherElements")
def _gather_elements(call: Call) -> Inferred:
    data, index_shape = tensor_at(call, 0), shape_at(call, 1)
    _check_element_indices(call)
    if index_shape is None and data.shape is not None:
        index_shape = (None,) * len(data.shape)
    return TensorType(data.dtype, index_shape)


@rule("Scatter", "ScatterElements")
def _scatter_elements(call: Call) -> Inferred:
    check_choice(call, "reduction", _REDUCTIONS)
    _check_element_indices(call)
    index_shape = shape_at(call, 1)
    if index_shape is not None:
        check_shape(call, 2, index_shape, "one update for each index")
    return tensor_at(call, 0)


@rule("GatherND")
def _gather_nd(call: Call) -> Inferred:
    return TensorType(tensor_at(call, 0).dtype, _addressed_shape(call))


@rule("ScatterND")
def _scatter_nd(call: Call) -> Inferred:
    check_choice(call, "reduction", _REDUCTIONS)
    addressed = _addressed_shape(call)
    if addressed is not None:
        check_shape(call, 2, addressed, "the shape of what the indices address")
    return tensor_at(call, 0)


@rule("NonZero")
def _non_zero(call: Call) -> Inferred:
    shape = shape_at(call, 0)
    # Runtimes disagree on whether a scalar gives no row or one.
    return TensorType(INT64, (len(shape) if shape else None, None))


@rule("OneHot")
def _one_hot(call: Call) -> Inferred:
    shape, depth = shape_at(call, 0), scalar_at(call, 1)
    check_shape(call, 2, (2,), "the off value, then the on value")
    if isinstance(depth, int | float):
        if not 0 <= depth < math.inf:
            raise GraphError(f"depth is a number of classes, so it cannot be {depth}.")
        depth = int(depth)
    if shape is not None:
        axis = checked_axis(call.attrs["axis"], len(shape) + 1)
        shape = (*shape[:axis], depth, *shape[axis:])
    return TensorType(tensor_at(call, 2).dtype, shape)


def _check_indices(call: Call, shape: Shape, axis: int) -> None:
    size, indices = shape[axis], call.inputs[1]
    if not isinstance(size, int) or indices is None:
        return
    for index in indices.elements or ():
        if isinstance(index, int) and not -size <= index < size:
            raise GraphError(f"index {index} is out of range for axis {axis} of {show(shape)}.")


def _check_element_indices(call: Call) -> None:
    shape, index_shape = shape_at(call, 0), shape_at(call, 1)
    if shape is None:
        return
    _check_indices(call, shape, checked_axis(call.attrs["axis"], len(shape)))
    if index_shape is not None and len(index_shape) != len(shape):
        raise GraphError(
            f"the indices {show(index_shape)} must have the rank of the data {show(shape)}."
        )


def _addressed_shape(call: Call) -> Shape | None:
    """The shape of the slices that rows of coordinates pick from the data."""
    shape, index_shape = shape_at(call, 0), shape_at(call, 1)
    batch = call.attrs.get("batch_dims", 0)
    if shape is None or index_shape is None:
        return None
    described = f"indices {show(index_shape)} into data {show(shape)}"
    if not 0 <= batch < min(len(shape), len(index_shape)):
        raise GraphError(f"{described}: both need more axes than the {batch} batch axes.")
    # ONNX Runtime lets a batch of 1 in the data serve a larger batch of indices.
    pairs = list(zip(index_shape[:batch], shape[:batch], strict=True))
    if any(size != 1 and differ(count, size) for count, size in pairs):
        raise GraphError(f"{described}: their first {batch} sizes must be equal.")
    depth = index_shape[-1]
    if not isinstance(depth, int):
        return None
    if batch + depth > len(shape):
        raise GraphError(f"{described}: a row of {depth} coordinates is too long.")
    return index_shape[:-1] + shape[batch + depth :]

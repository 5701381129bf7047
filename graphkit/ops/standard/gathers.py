"""Operators that read elements by index."""

from __future__ import annotations

import math

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import Trait, define
from graphkit.ops.support import costs
from graphkit.ops.support.arrays import along, as_scalar, check_indices
from graphkit.ops.support.axes import (
    ALONG,
    FIXED,
    inserted,
    known,
    on_axis,
    rank_of,
    spare_letters,
    term,
)
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import checked_axis, differ, show
from graphkit.ops.support.values import is_tracked, rearranged
from graphkit.types import INT64, Array, Shape, TensorType


def element_coordinates(data: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """Each index's own position, with the index in place of its coordinate on `axis`."""
    axis = checked_axis(axis, data.ndim)
    others = [other for other in range(data.ndim) if other != axis]
    if indices.ndim != data.ndim or any(indices.shape[n] > data.shape[n] for n in others):
        raise ValueError(
            f"indices of shape {list(indices.shape)} do not fit data of shape {list(data.shape)}"
        )
    check_indices(indices, data.shape[axis], axis)
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


def tuple_coordinates(data: Array, indices: Array, first_axis: int = 0) -> tuple[Array, ...]:
    """One array for each place in the index tuples, which lie along the last axis."""
    if not indices.ndim or first_axis + indices.shape[-1] > data.ndim:
        raise ValueError(
            f"indices of shape {list(indices.shape)} are not tuples that address "
            f"{list(data.shape[first_axis:])}"
        )
    coordinates = tuple(indices[..., place] for place in range(indices.shape[-1]))
    for axis, coordinate in enumerate(coordinates, first_axis):
        check_indices(coordinate, data.shape[axis], axis)
    return coordinates


def _infer_gather(call: Call) -> Inferred:
    data, index_shape = call.tensor(0), call.shape(1)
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


def _check_indices(call: Call, shape: Shape, axis: int) -> None:
    size, indices = shape[axis], call.inputs[1]
    if not isinstance(size, int) or indices is None:
        return
    for index in indices.elements or ():
        if isinstance(index, int) and not -size <= index < size:
            raise GraphError(f"index {index} is out of range for axis {axis} of {show(shape)}.")


def _gather_axes(call: Call) -> str:
    data, picks = term(call, [call.attrs["axis"]]), spare_letters(rank_of(call, 1))
    return f"{data},{picks}->{data.replace(ALONG, picks)}"


@define("Gather", rule=_infer_gather, cost=costs.selection, axes=_gather_axes)
def gather(data: Array, indices: Array, *, axis: int) -> Array:
    """Whole slices along an axis."""
    axis = checked_axis(axis, data.ndim)
    check_indices(indices, data.shape[axis], axis)
    # take is the faster, but it would first copy all of a strided input.
    taken = data.take(indices, axis) if data.flags.c_contiguous else data[along(axis, indices)]
    return np.asarray(taken, data.dtype)


def _infer_gather_elements(call: Call) -> Inferred:
    data, index_shape = call.tensor(0), call.shape(1)
    check_element_indices(call)
    if index_shape is None and data.shape is not None:
        index_shape = (None,) * len(data.shape)
    return TensorType(data.dtype, index_shape)


def check_element_indices(call: Call) -> None:
    """Raise unless there can be one index, in range, for each element that is addressed."""
    shape, index_shape = call.shape(0), call.shape(1)
    if shape is None:
        return
    _check_indices(call, shape, checked_axis(call.attrs["axis"], len(shape)))
    if index_shape is not None and len(index_shape) != len(shape):
        raise GraphError(
            f"the indices {show(index_shape)} must have the rank of the data {show(shape)}."
        )


@define("GatherElements", rule=_infer_gather_elements, cost=costs.selection, axes=on_axis(inputs=2))
def gather_elements(data: Array, indices: Array, *, axis: int) -> Array:
    """One element for each index."""
    return data[element_coordinates(data, indices, axis)]


def _infer_gather_nd(call: Call) -> Inferred:
    return TensorType(call.tensor(0).dtype, addressed_shape(call))


def addressed_shape(call: Call) -> Shape | None:
    """The shape of the slices that rows of coordinates pick from the data."""
    shape, index_shape = call.shape(0), call.shape(1)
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


def _gather_nd_axes(call: Call) -> str:
    shared, (depth,) = call.attrs.get("batch_dims", 0), known((call.shape(1) or (None,))[-1:])
    data = term(call, range(shared, shared + depth))
    picks = data[:shared] + spare_letters(rank_of(call, 1) - 1 - shared)
    return f"{data},{picks}#->{picks}{data[shared + depth :]}"


@define("GatherND", rule=_infer_gather_nd, cost=costs.selection, axes=_gather_nd_axes)
def gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    """One slice for each tuple of indices, within its own batch."""
    batch = data.shape[:batch_dims]
    if not 0 <= batch_dims < indices.ndim or batch != indices.shape[:batch_dims]:
        raise ValueError(
            f"data of shape {list(data.shape)} and indices of shape {list(indices.shape)} "
            f"do not share {batch_dims} batch axes"
        )
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return np.asarray(data[(*batches, *tuple_coordinates(data, indices, batch_dims))], data.dtype)


def _compress_axes(call: Call) -> str:
    own = term(call, [call.attrs["axis"]]) if "axis" in call.attrs else ALONG
    return f"{own},~->{own}"


@define("Compress", traits=Trait.DATA_DEPENDENT_SHAPE | Trait.BOUNDED_BY_INPUT, axes=_compress_axes)
def compress(data: Array, condition: Array, *, axis: int | None = None) -> Array:
    """The slices, or with no axis the elements, where the condition holds."""
    if axis is None:
        data, axis = data.reshape(-1), 0
    size = data.shape[checked_axis(axis, data.ndim)]
    return gather(data, np.flatnonzero(condition.reshape(-1)[:size]), axis=axis)


def _infer_one_hot(call: Call) -> Inferred:
    shape, depth = call.shape(0), call.scalar(1)
    call.check_shape(2, (2,), "the off value, then the on value")
    if isinstance(depth, int | float):
        if not 0 <= depth < math.inf:
            raise GraphError(f"depth is a number of classes, so it cannot be {depth}.")
        depth = int(depth)
    if shape is not None:
        axis = checked_axis(call.attrs["axis"], len(shape) + 1)
        shape = (*shape[:axis], depth, *shape[axis:])
    return TensorType(call.tensor(2).dtype, shape)


def _one_hot_axes(call: Call) -> str:
    return f"{term(call)}->{inserted(term(call), call.attrs['axis'], FIXED)}"


@define("OneHot", rule=_infer_one_hot, structural_inputs=(1,), axes=_one_hot_axes)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    """A new axis that is "on" at each index. An index out of range leaves it all "off"."""
    classes = int(as_scalar(depth, "depth"))
    if classes < 0 or values.shape != (2,):
        raise ValueError(
            f"needs a depth of 0 or more and 2 values, not {classes} and {list(values.shape)}"
        )
    axis = checked_axis(axis, indices.ndim + 1)
    chosen = np.expand_dims(indices.astype(INT64), axis)
    chosen = np.where(chosen < 0, chosen + classes, chosen)
    positions = np.arange(classes).reshape(classes, *[1] * (indices.ndim - axis))
    return np.where(chosen == positions, values[1:], values[:1])

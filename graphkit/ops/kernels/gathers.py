"""Operators that read elements by index."""

from __future__ import annotations

import numpy as np

from graphkit.ops.kernels.support import along, as_scalar, check_indices, checked_axis
from graphkit.ops.kernels.table import kernel
from graphkit.types import INT64, Array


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


@kernel("Gather")
def gather(data: Array, indices: Array, *, axis: int) -> Array:
    """Whole slices along an axis."""
    axis = checked_axis(axis, data.ndim)
    check_indices(indices, data.shape[axis], axis)
    # take is the faster, but it would first copy all of a strided input.
    taken = data.take(indices, axis) if data.flags.c_contiguous else data[along(axis, indices)]
    return np.asarray(taken, data.dtype)


@kernel("GatherElements")
def gather_elements(data: Array, indices: Array, *, axis: int) -> Array:
    """One element for each index."""
    return data[element_coordinates(data, indices, axis)]


@kernel("GatherND")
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


@kernel("Compress")
def compress(data: Array, condition: Array, *, axis: int | None = None) -> Array:
    """The slices, or with no axis the elements, where the condition holds."""
    if axis is None:
        data, axis = data.reshape(-1), 0
    size = data.shape[checked_axis(axis, data.ndim)]
    return gather(data, np.flatnonzero(condition.reshape(-1)[:size]), axis=axis)


@kernel("OneHot")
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

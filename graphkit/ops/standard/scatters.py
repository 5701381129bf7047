"""Operators that write elements by index, into a copy."""

from __future__ import annotations

import math

import numpy as np

from graphkit.ops.schema import define
from graphkit.ops.standard.gathers import (
    addressed_shape,
    check_element_indices,
    element_coordinates,
    tuple_coordinates,
)
from graphkit.ops.support.arrays import check_choice, widened
from graphkit.ops.support.axes import known, on_axis, rank_of, spare_letters, term
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import checked_axis
from graphkit.types import INT64, Array, dtype_name, is_float, is_integer

_COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
_REDUCTIONS = {"reduction": ("none", *_COMBINERS, "mean")}


def _check_updates(updates: Array, shape: tuple[int, ...]) -> None:
    if updates.shape != shape:
        raise ValueError(f"updates must have shape {list(shape)}, not {list(updates.shape)}")


def _scatter(data: Array, coordinates: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    if reduction == "none":
        result = data.copy()
        # Unwrapped, as numpy would store a lone string's array in place of the string.
        result[coordinates] = updates[()]
        return result
    # ufunc.at is fast only for flat positions.
    positions = _flat_positions(data.shape, coordinates, updates.shape)
    flat, values = widened(data).flatten(), widened(updates).ravel()
    if reduction == "mean":
        _average_at(flat, positions, values)
    else:
        _COMBINERS[reduction].at(flat, positions, values)
    return flat.reshape(data.shape).astype(data.dtype, copy=False)


def _flat_positions(
    shape: tuple[int, ...], coordinates: tuple[Array, ...], updates_shape: tuple[int, ...]
) -> Array:
    """Where each update goes in the flattened data."""
    slices = np.zeros((), INT64)
    for coordinate, size in zip(coordinates, shape, strict=False):
        slices = slices * size + coordinate % size
    inner = shape[len(coordinates) :]
    width = math.prod(inner)
    positions = np.add.outer(slices * width, np.arange(width).reshape(inner))
    return np.broadcast_to(positions, updates_shape).ravel()


def _average_at(flat: Array, positions: Array, values: Array) -> None:
    """Replace each addressed element by the mean of itself and its updates."""
    if not is_integer(flat.dtype) and not is_float(flat.dtype):
        raise ValueError(f"reduction 'mean' needs real numbers, not {dtype_name(flat.dtype)}")
    touched, groups, counts = np.unique(positions, return_inverse=True, return_counts=True)
    counts += 1
    groups = np.concatenate([np.arange(touched.size), groups])
    terms = np.concatenate([flat[touched], values])
    if is_float(flat.dtype):
        flat[touched] = np.bincount(groups, terms) / counts
        return
    # Dividing term by term is exact where the sum would overflow.
    wide = np.dtype(np.uint64) if flat.dtype == np.uint64 else INT64
    divisors = counts.astype(wide)
    parts = np.divmod(terms.astype(wide), divisors[groups])
    quotients, remainders = np.zeros((2, touched.size), wide)
    np.add.at(quotients, groups, parts[0])
    np.add.at(remainders, groups, parts[1])
    flat[touched] = quotients + remainders // divisors


def _infer_scatter_elements(call: Call) -> Inferred:
    check_element_indices(call)
    index_shape = call.shape(1)
    if index_shape is not None:
        call.check_shape(2, index_shape, "one update for each index")
    return call.tensor(0)


@define(
    "Scatter",
    "ScatterElements",
    rule=_infer_scatter_elements,
    choices=_REDUCTIONS,
    axes=on_axis(inputs=3),
)
def scatter_elements(
    data: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none"
) -> Array:
    """Write or combine one element for each index."""
    _check_updates(updates, indices.shape)
    return _scatter(data, element_coordinates(data, indices, axis), updates, reduction)


def _infer_scatter_nd(call: Call) -> Inferred:
    addressed = addressed_shape(call)
    if addressed is not None:
        call.check_shape(2, addressed, "the shape of what the indices address")
    return call.tensor(0)


def _scatter_nd_axes(call: Call) -> str:
    (depth,) = known((call.shape(1) or (None,))[-1:])
    data, places = term(call, range(depth)), spare_letters(rank_of(call, 1) - 1)
    return f"{data},{places}#,{places}{data[depth:]}->{data}"


@define("ScatterND", rule=_infer_scatter_nd, choices=_REDUCTIONS, axes=_scatter_nd_axes)
def scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    """Write or combine one slice for each tuple of indices."""
    coordinates = tuple_coordinates(data, indices)
    _check_updates(updates, indices.shape[:-1] + data.shape[len(coordinates) :])
    if not coordinates:  # Empty tuples all address the one slice of a new leading axis.
        whole = (np.zeros(indices.shape[:-1], INT64),)
        return _scatter(data[np.newaxis], whole, updates, reduction).reshape(data.shape)
    return _scatter(data, coordinates, updates, reduction)


def _cache_axes(call: Call) -> str:
    own = term(call, [call.attrs["axis"]])
    return f"{own},{own},{own[0]}->{own}"


@define("TensorScatter", axes=_cache_axes)
def tensor_scatter(
    cache: Array, update: Array, starts: Array | None = None, *, axis: int, mode: str
) -> Array:
    """Write a run of steps into each sample's cache, from that sample's start."""
    check_choice("mode", mode, ("linear", "circular"))
    axis = checked_axis(axis, cache.ndim)
    if axis == 0:
        raise ValueError("axis 0 is the batch, so it cannot be the sequence")
    batch, capacity = cache.shape[0], cache.shape[axis]
    length = update.shape[checked_axis(axis, update.ndim)]
    _check_updates(update, (*cache.shape[:axis], length, *cache.shape[axis + 1 :]))
    starts = np.zeros(batch, INT64) if starts is None else starts
    if starts.shape != (batch,):
        raise ValueError(f"write_indices must have shape [{batch}], not {list(starts.shape)}")
    steps = starts[:, None] + np.arange(length)
    if mode == "circular":
        steps %= capacity
    outside = steps[(steps < 0) | (steps >= capacity)]
    if outside.size:
        raise IndexError(f"step {outside[0]} is out of range [0, {capacity - 1}] for the cache")
    result = cache.copy()
    np.moveaxis(result, axis, 1)[np.arange(batch)[:, None], steps] = np.moveaxis(update, axis, 1)
    return result

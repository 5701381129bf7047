"""Operators that sort and search."""

from __future__ import annotations

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import Trait, define
from graphkit.ops.support.arrays import as_scalar, widened, zero_of
from graphkit.ops.support.axes import on_axis
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import checked_axis, replaced, show
from graphkit.types import INT64, Array, TensorType
from graphkit.types.dims import product


def _infer_top_k(call: Call) -> list[Inferred]:
    data = call.tensor(0)
    shape = data.shape
    counts = call.listed("k")
    if counts is not None and len(counts) != 1:
        raise GraphError(f"K must hold one value, not {len(counts)}.")
    count = counts[0] if counts else None
    if shape is not None:
        axis = checked_axis(call.attrs["axis"], len(shape))
        size = shape[axis]
        if isinstance(count, int) and (count < 0 or (isinstance(size, int) and count > size)):
            raise GraphError(f"cannot take the top {count} along axis {axis} of {show(shape)}.")
        shape = replaced(shape, axis, count)
    return [TensorType(data.dtype, shape), TensorType(INT64, shape)]


@define("TopK", rule=_infer_top_k, structural_inputs=(1,), became_inputs={"k": 1}, axes=on_axis())
def top_k(
    x: Array, k: Array | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    """The k extreme values along an axis and their indices, always in order.

    Of equal values the first wins, and NaN is the largest.
    """
    axis = checked_axis(axis, x.ndim)
    count = as_scalar(k, "K")
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"K is {count}, out of range [0, {x.shape[axis]}] for axis {axis}")
    rows = np.moveaxis(widened(x), axis, -1)
    if 0 < count <= rows.shape[-1] // 4 and not np.isnan(rows).any():
        chosen = _extreme_positions(rows, count, largest)
        order = _ranking(np.take_along_axis(rows, chosen, -1), largest)
        found = np.take_along_axis(chosen, order, -1)
    else:
        found = _ranking(rows, largest)[..., :count]
    indices = np.ascontiguousarray(np.moveaxis(found, -1, axis), INT64)
    return np.take_along_axis(x, indices, axis), indices


def _ranking(rows: Array, largest: int) -> Array:
    """The order of each row, in which equal values keep their places."""
    if not largest:
        return rows.argsort(kind="stable")
    from_end = rows[..., ::-1].argsort(kind="stable")[..., ::-1]
    order: Array = rows.shape[-1] - 1 - from_end
    return order


def _extreme_positions(rows: Array, count: int, largest: int) -> Array:
    """Where each row's `count` extreme values are, in linear time."""
    rank = rows.shape[-1] - count if largest else count - 1
    threshold = np.partition(rows, rank)[..., rank : rank + 1]
    chosen = rows >= threshold if largest else rows <= threshold
    surplus = chosen.sum(-1, keepdims=True) - count
    if surplus.any():
        ties = rows == threshold
        chosen &= ~(ties & (ties[..., ::-1].cumsum(-1)[..., ::-1] <= surplus))
    positions: Array = np.flatnonzero(chosen) % rows.shape[-1]
    return positions.reshape(*rows.shape[:-1], count)


def _infer_non_zero(call: Call) -> Inferred:
    shape = call.shape(0)
    # Runtimes disagree on whether a scalar gives no row or one.
    return TensorType(INT64, (len(shape) if shape else None, None))


@define(
    "NonZero",
    rule=_infer_non_zero,
    traits=Trait.DATA_DEPENDENT_SHAPE | Trait.BOUNDED_BY_INPUT,
    axes="~->~",
)
def non_zero(x: Array) -> Array:
    """The coordinates of the elements that are not zero, one row for each axis."""
    return np.ascontiguousarray(np.argwhere(x != zero_of(x.dtype)).T, INT64)


def _infer_unique(call: Call) -> list[Inferred]:
    data, axis = call.tensor(0), call.attrs.get("axis")
    shape, count = (None,) if axis is None else data.shape, None
    if data.shape is not None and axis is None:
        count = product(data.shape)
    elif data.shape is not None:
        axis = checked_axis(call.attrs["axis"], len(data.shape))
        shape, count = replaced(data.shape, axis, None), data.shape[axis]
    distinct = TensorType(INT64, (None,))
    return [TensorType(data.dtype, shape), distinct, TensorType(INT64, (count,)), distinct]


@define(
    "Unique",
    rule=_infer_unique,
    traits=Trait.DATA_DEPENDENT_SHAPE | Trait.BOUNDED_BY_INPUT,
    axes="~->~",
)
def unique(x: Array, *, sorted: int, axis: int | None = None) -> tuple[Array, Array, Array, Array]:
    """Distinct elements or slices, where each first is, which each input is, and their counts."""
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis = checked_axis(axis, x.ndim)
    keys = widened(x)
    if x.ndim > 1:  # numpy compares slices of numbers, but not of strings.
        keys = np.unique(keys, return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(
        keys,
        return_index=True,
        return_inverse=True,
        return_counts=True,
        axis=axis if x.ndim > 1 else None,
    )
    if not sorted:
        order = first.argsort()
        first, inverse, counts = first[order], order.argsort()[inverse], counts[order]
    return (
        x.take(first, axis),
        first.astype(INT64),
        inverse.astype(INT64).ravel(),
        counts.astype(INT64),
    )

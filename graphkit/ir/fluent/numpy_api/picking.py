"""numpy's functions that pick elements or put them in another order."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.errors import GraphError, OpsetTooOldError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import as_int, as_int64, as_list
from graphkit.ir.fluent.base import constant, first_outlet, is_outlet
from graphkit.ir.fluent.constructors import named_size, positions
from graphkit.ir.fluent.emit import emit, has_operator, takes
from graphkit.ir.fluent.numpy_api.operands import (
    as_bool,
    one_axis,
    rank,
    read,
    several_axes,
    wide_dtype,
)
from graphkit.ir.fluent.numpy_api.table import implements, unsupported
from graphkit.types import dims


def _integers(x: Outlet, given: Any) -> Outlet:
    if isinstance(given, str):
        return named_size(x.graph, given)
    if not is_outlet(given):
        array = np.asarray(read(given))
        given = constant(x, array if array.size else array.astype(np.int64))
    return as_int64(given)


@implements("take")
def _take(
    a: Outlet, indices: Any, axis: int | None = None, out: None = None, mode: str = "raise"
) -> Outlet:
    x, axis = (a, axis) if axis is not None and a.ndim is None else one_axis(a, axis)
    if mode == "wrap":
        indices = _integers(x, indices) % x.dim(axis)
    elif mode == "clip":
        indices = _integers(x, indices).clip(0, x.dim(axis) - 1)
    elif mode != "raise":
        raise unsupported(f"numpy.take with mode={mode!r}")
    return x.gather(indices, axis)


@implements("take_along_axis")
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Outlet:
    anchor = first_outlet([arr, indices])
    assert anchor is not None
    x, axis = one_axis(constant(anchor, read(arr)), axis)
    index, count = _integers(anchor, indices), rank(x)
    if rank(index) != count:
        raise GraphError(f"The indices are {index.type}, and need the rank of {x.type}.")
    sizes = enumerate(zip(x.shape or (), index.shape or (), strict=True))
    if has_operator(x, "GatherElements") and all(i == axis or dims.equal(*s) for i, s in sizes):
        return emit("GatherElements", x, index, axis=axis)
    # GatherElements does not broadcast.
    grids = [
        index if i == axis else positions(x.dim(i)).unsqueeze(range(1, count - i))
        for i in range(count)
    ]
    return x[tuple(grids)]


@implements("repeat")
def _repeat(a: Outlet, repeats: Any, axis: int | None = None) -> Outlet:
    x, axis = one_axis(a, axis)
    size, counts = x.dim(axis), _integers(x, repeats)
    if counts.value is not None and (counts.value < 0).any():
        raise GraphError(f"A count cannot be negative, as in {counts.value.tolist()}.")
    if rank(counts) > 1:
        raise GraphError(f"The counts are one number or a vector, not {counts.type}.")
    if counts.shape in ((), (1,)):
        count = counts if counts.shape == () else counts.squeeze(0)
        return x.gather(emit("Div", positions(size * count), count.maximum(1)), axis)
    if counts.value is not None:
        length = len(counts.value)
        places = positions(size).reshape([length], allowzero=not length)  # It checks the length.
        return x.gather(places.gather(np.arange(length).repeat(counts.value)), axis)
    counts = counts.expand(size)
    passed = positions(counts.sum()).unsqueeze(1) >= counts.cumsum(0)
    return x.gather(passed.sum(1), axis)


@implements("roll")
def _roll(a: Outlet, shift: Any, axis: Any = None) -> Outlet:
    if axis is None:
        return _roll(a.flatten(), shift, 0).reshape(a.shape_of(), allowzero=True)
    shifts, axes = as_list(shift), as_list(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise GraphError(f"It cannot pair {len(shifts)} shifts with {len(axes)} axes.")
    x = a
    for index in range(max(len(shifts), len(axes))):
        chosen = one_axis(x, axes[index % len(axes)])[1]
        step, size = _integers(x, shifts[index % len(shifts)]), x.dim(chosen)
        step = step if step.shape == () else step.reshape([])
        x = x.gather((positions(size) - step) % size.maximum(1), chosen)
    return x


def _sorted(a: Outlet, axis: int | None) -> tuple[Outlet, Outlet]:
    """TopK keeps equal elements in their order, so every kind of sort is the stable one."""
    x, axis = (a, axis) if axis is not None and a.ndim is None else one_axis(a, axis)
    count = x.dim(axis) if takes(x, "TopK", "k") else x.shape and x.shape[axis]
    if not isinstance(count, int) and not is_outlet(count):
        raise OpsetTooOldError("Sorting an axis of no fixed size needs opset 10 or later.")
    wide = wide_dtype(x)
    return (x if wide is None else x.cast(wide)).top_k(count, axis, largest=False)


@implements("sort")
def _sort(
    a: Outlet, axis: int | None = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> Outlet:
    values = _sorted(a, axis)[0]
    return values if wide_dtype(a) is None else values.cast_like(a)


@implements("argsort")
def _argsort(
    a: Outlet, axis: int | None = -1, kind: Any = None, order: None = None, *, stable: Any = None
) -> Outlet:
    return _sorted(a, None if a.ndim == 0 else axis)[1]


@implements("nonzero")
def nonzero(a: Outlet) -> tuple[Outlet, ...]:
    """The places of the elements that are not zero, as a vector for each axis."""
    if not rank(a):
        raise GraphError(f"{a.name!r} is a scalar, and needs at least one axis.")
    places = emit("NonZero", as_bool(a))
    return tuple(places.gather(axis) for axis in range(rank(a)))


@implements("triu")
def _triu(m: Outlet, k: Any = 0) -> Outlet:
    return _as_matrices(m).triu(k)


@implements("tril")
def _tril(m: Outlet, k: Any = 0) -> Outlet:
    return _as_matrices(m).tril(k)


def _as_matrices(x: Outlet) -> Outlet:
    return x.expand(x.dim(0), 1) if x.ndim == 1 else x


@implements("diagonal")
def diagonal(a: Outlet, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Outlet:
    """The elements whose places on two axes are `offset` apart, along a new last axis."""
    pair, offset = several_axes([axis1, axis2], rank(a)), as_int(offset, "offset")
    x = a.transpose([axis for axis in range(rank(a)) if axis not in pair] + pair)
    row, column = max(-offset, 0), max(offset, 0)
    index = positions((x.dim(-2) - row).minimum(x.dim(-1) - column).maximum(0))
    return (
        x.flatten(rank(x) - 2)
        .gather((index + row) * x.dim(-1) + index + column, 1)
        .reshape(x.shape_of(0, -2), index.shape_of(), allowzero=True)
    )

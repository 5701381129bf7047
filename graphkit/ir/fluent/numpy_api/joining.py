"""numpy's functions that join, split, tile and pad."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import as_int, as_int64, as_list
from graphkit.ir.fluent.base import holds_bools, is_outlet
from graphkit.ir.fluent.constructors import positions
from graphkit.ir.fluent.numpy_api.operands import along, as_arrays, one_axis, promoted, rank
from graphkit.ir.fluent.numpy_api.shapes import at_least
from graphkit.ir.fluent.numpy_api.table import implements, unsupported

_FIRST_WITH_WRAP = 19


def _parts(arrays: Sequence[Any], dtype: Any = None) -> list[Outlet]:
    return promoted(*as_arrays(list(arrays)), dtype=dtype)


def _joined(parts: Sequence[Outlet], axis: int) -> Outlet:
    return parts[0].concat(*parts[1:], axis=axis)


@implements("concatenate")
def _concatenate(
    arrays: Sequence[Any], /, axis: int | None = 0, out: None = None, *, dtype: Any = None
) -> Outlet:
    parts = _parts(arrays, dtype)
    return _joined([x.flatten() for x in parts], 0) if axis is None else _joined(parts, axis)


@implements("append")
def _append(arr: Any, values: Any, axis: int | None = None) -> Outlet:
    return _concatenate([arr, values], axis)


@implements("stack")
def _stack(arrays: Sequence[Any], axis: int = 0, out: None = None, *, dtype: Any = None) -> Outlet:
    first, *others = _parts(arrays, dtype)
    return first.stack(*others, axis=axis)


@implements("vstack")
def _vstack(tup: Sequence[Any], *, dtype: Any = None) -> Outlet:
    return _joined([at_least(x, 2) for x in _parts(tup, dtype)], 0)


@implements("hstack")
def _hstack(tup: Sequence[Any], *, dtype: Any = None) -> Outlet:
    parts = [at_least(x, 1) for x in _parts(tup, dtype)]
    return _joined(parts, 0 if parts[0].ndim == 1 else 1)


@implements("dstack")
def _dstack(tup: Sequence[Any]) -> Outlet:
    return _joined([at_least(x, 3) for x in _parts(tup)], 2)


@implements("column_stack")
def _column_stack(tup: Sequence[Any]) -> Outlet:
    return _joined([x if rank(x) > 1 else at_least(x, 1).unsqueeze(1) for x in _parts(tup)], 1)


@implements("split")
def _split(ary: Outlet, indices_or_sections: Any, axis: int = 0) -> list[Outlet]:
    if isinstance(indices_or_sections, int | np.integer):
        return list(ary.split(int(indices_or_sections), axis))
    return _array_split(ary, indices_or_sections, axis)


@implements("array_split")
def _array_split(ary: Outlet, indices_or_sections: Any, axis: int = 0) -> list[Outlet]:
    x, axis = one_axis(ary, as_int(axis, "axis"))
    if isinstance(indices_or_sections, list | tuple | range) or np.ndim(indices_or_sections):
        if is_outlet(indices_or_sections):
            raise GraphError("It needs to know how many parts there are; list the indices.")
        cuts = as_list(indices_or_sections)
    elif (count := as_int(indices_or_sections, "The number of sections")) < 1:
        raise GraphError(f"The number of sections is positive, not {count}.")
    else:
        size, spare = divmod(x.dim(axis), count) if count > 1 else (x, x)
        cuts = [size * index + spare.minimum(index) for index in range(1, count)]
    return [x[along(axis, slice(*span))] for span in itertools.pairwise([None, *cuts, None])]


implements("vsplit")(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 0))
implements("hsplit")(
    lambda ary, indices_or_sections: _split(ary, indices_or_sections, min(rank(ary) - 1, 1))
)


@implements("unstack")
def _unstack(x: Outlet, /, *, axis: int = 0) -> tuple[Outlet, ...]:
    x, axis = one_axis(x, as_int(axis, "axis"))
    count = x.shape and x.shape[axis]
    if not isinstance(count, int):
        raise GraphError(f"Axis {axis} of {x.name!r} ({x.type}) needs a fixed size.")
    return tuple(part.squeeze(axis) for part in x.split([1] * count, axis)) if count else ()


@implements("tile")
def _tile(A: Any, reps: Any) -> Outlet:
    x = A if is_outlet(A) else promoted(A, beside=reps)[0]
    return x.tile(reps) if as_list(reps) or x.ndim != 0 else x.identity()


@implements("diff")
def _diff(a: Outlet, n: int = 1, axis: int = -1) -> Outlet:
    x, axis = one_axis(a, as_int(axis, "axis"))
    if as_int(n, "n") < 0:
        raise GraphError(f"n cannot be negative, and is {n}.")
    for _ in range(n):
        later, earlier = x[along(axis, slice(1, None))], x[along(axis, slice(-1))]
        x = later ^ earlier if holds_bools(x) else later - earlier
    return x


@implements("pad")
def _pad(
    array: Outlet, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Outlet:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise unsupported(f"numpy.pad with mode={mode!r}")
    if isinstance(pad_width, dict):
        named = {one_axis(array, axis)[1]: _pairs(pair, 1)[0] for axis, pair in pad_width.items()}
        pad_width = [named.get(axis, (0, 0)) for axis in range(rank(array))]
    widths = [[_width(width) for width in pair] for pair in _pairs(pad_width, rank(array))]
    if not widths:
        return array.identity()
    if mode == "constant":
        return _pad_with(array, widths, constant_values)
    if mode == "edge" or _is_native(array, widths, mode):
        return array.pad(widths, mode=mode)  # type: ignore[arg-type]
    x = array
    for axis, (before, after) in enumerate(widths):
        if is_outlet(before) or is_outlet(after) or before or after:
            x = x.gather(_folded(x.dim(axis), before, after, mode), axis)
    return x


def _pairs(given: Any, count: int) -> list[list[Any]]:
    """One item, one pair, or a pair for each axis, as the last."""
    items = as_list(given)
    rows = [as_list(item) for item in items] if any(map(_is_nested, items)) else [items]
    if len(rows) not in (1, count) or any(len(row) not in (1, 2) for row in rows):
        raise GraphError(f"{given!r} is not one value, a pair, or a pair for each of {count} axes.")
    return [[row[0], row[-1]] for row in (rows * count if len(rows) == 1 else rows)]


def _is_nested(item: Any) -> bool:
    return isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim > 0)


def _width(given: Any) -> Any:
    if is_outlet(given):
        return as_int64(given if given.shape == () else given.reshape([]))
    if as_int(given, "pad_width") < 0:
        raise GraphError(f"A width cannot be negative, and one is {given}.")
    return int(given)


def _pad_with(x: Outlet, widths: list[list[Any]], values: Any) -> Outlet:
    def fill(value: Any) -> Any:
        if is_outlet(value):
            return value.cast_like(x)
        return value if x.dtype is None else np.asarray(value).astype(x.dtype)

    if not _is_nested(values):
        return x.pad(widths, fill(values))
    for axis, pair in enumerate(_pairs(values, len(widths))):
        x = x.pad([(widths[axis][0], 0)], fill(pair[0]), axes=[axis])
        x = x.pad([(0, widths[axis][1])], fill(pair[1]), axes=[axis])
    return x


def _is_native(x: Outlet, widths: list[list[Any]], mode: str) -> bool:
    """Whether Pad will do. Runtimes refuse to reflect or wrap further than once."""
    if mode == "symmetric" or (mode == "wrap" and x.graph.opset < _FIRST_WITH_WRAP):
        return False
    return all(
        isinstance(width, int) and (not width or (isinstance(size, int) and width < size))
        for pair, size in zip(widths, x.shape or (), strict=True)
        for width in pair
    )


def _folded(size: Outlet, before: Any, after: Any, mode: str) -> Outlet:
    """For each place along a padded axis, the place that it repeats."""
    index: Outlet = positions(size + before + after) - before
    if mode == "wrap":
        return index % size
    if mode == "symmetric":
        index = index % (size * 2)
        return index.minimum(size * 2 - 1 - index)
    period = (size * 2 - 2).maximum(1)
    index = index % period
    return index.minimum(period - index)

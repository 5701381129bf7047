"""numpy's indexing, and the methods that pick elements."""

from __future__ import annotations

import builtins
import functools
import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from graphkit.errors import GraphError, OpsetTooOldError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import (
    Axes,
    Sizes,
    as_int64,
    as_ints,
    as_list,
    axis_for,
    from_front,
    rank_of,
)
from graphkit.ir.fluent.base import Operand, OutletMixin, atomic, constant, holds_bools, is_outlet
from graphkit.ir.fluent.emit import emit, has_operator
from graphkit.ir.fluent.slicing import sliced
from graphkit.ops import show
from graphkit.types import INT64, Array, shapes_conflict


class UnsupportedUseError(GraphError, TypeError):
    """An outlet was treated as a Python container."""


class Indexing(OutletMixin):
    """Integers, slices, None, Ellipsis, integer arrays and masks; any of them may be outlets."""

    __slots__ = ()

    @atomic
    def __getitem__(self, key: Any) -> Outlet:
        x = self._outlet
        result = _index(x, [_item(item) for item in (key if isinstance(key, tuple) else [key])])
        return x.identity() if result is x else result

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise UnsupportedUseError(
            "An outlet cannot be changed in place. Make a new one with mask.where(new, x) "
            "or x.scatter_nd(indices, updates)."
        )

    def __iter__(self) -> NoReturn:
        raise UnsupportedUseError(
            f"{self._outlet.name!r} is one value, and cannot be iterated or unpacked. "
            "Index it, or use x.split(n)."
        )

    def __contains__(self, item: object) -> NoReturn:
        self.__iter__()

    @atomic
    def gather(self, indices: Operand, axis: int = 0) -> Outlet:
        """numpy's `take`: the entries at `indices` along an axis."""
        x = self._outlet
        return emit("Gather", x, _as_indices(indices), axis=axis_for(x, axis))

    @atomic
    def slice(
        self, starts: Sizes, ends: Sizes, axes: Axes | None = None, steps: Sizes | None = None
    ) -> Outlet:
        """`start:end:step` along each of `axes`, which are by default the first ones."""
        x = self._outlet
        firsts, lasts = _entries(starts), _entries(ends)
        strides = [1] * len(firsts) if steps is None else _entries(steps)
        chosen = list(range(len(firsts))) if axes is None else as_ints(axes, "axes")
        if x.shape is not None:
            chosen = [from_front(axis, len(x.shape)) for axis in chosen]
        if not len(firsts) == len(lasts) == len(strides) == len(chosen) == len(set(chosen)):
            raise GraphError("slice needs distinct axes, and a start, end and step for each.")
        slices = map(builtins.slice, firsts, lasts, strides)
        result = sliced(x, dict(zip(chosen, slices, strict=True)))
        return x.identity() if result is x else result

    @atomic
    def flip(self, axes: Axes | None = None) -> Outlet:
        """With the order reversed along these axes, or along all."""
        x = self._outlet
        chosen = range(rank_of(x, "flip")) if axes is None else as_ints(axes, "axes")
        return self.slice([-1] * len(chosen), [-(2**63)] * len(chosen), chosen, [-1] * len(chosen))


def _entries(bounds: Any) -> list[Any]:
    if not is_outlet(bounds) or bounds.shape == ():
        return as_list(bounds)
    if bounds.value is not None:
        return as_list(bounds.value)
    if bounds.shape is None or not isinstance(bounds.shape[0], int):
        raise GraphError(f"slice needs to know the length of {bounds.name!r}; list its entries.")
    return [bounds.gather(index) for index in range(bounds.shape[0])]


def _as_indices(indices: Any) -> Outlet | Array:
    if is_outlet(indices):
        return indices if indices.dtype is None or indices.dtype == np.int32 else as_int64(indices)
    array = _as_array(indices)
    if array.size and array.dtype.kind not in "iu":
        raise GraphError(f"Indices are integers, not {indices!r}.")
    return array.astype(INT64)


def _as_array(item: Any) -> Array:
    try:
        return np.asarray(item)
    except ValueError:
        raise GraphError(f"Indices form a regular array, and {item!r} does not.") from None


def _item(item: Any) -> Any:
    """One part of a key: None, Ellipsis, a slice, or an array or outlet of indices or bools."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    given = item if is_outlet(item) else _as_array(item)
    return given if _is_mask(given) else _as_indices(item)


def _is_picker(item: Any) -> bool:
    return is_outlet(item) or isinstance(item, np.ndarray)


def _is_mask(item: Any) -> bool:
    return _is_picker(item) and holds_bools(item)


def _width(item: Any) -> int:
    """How many axes one part of a key addresses, once the new axes are in."""
    if item is Ellipsis:
        return 0
    if not _is_mask(item):
        return 1
    if not item.shape:
        raise GraphError("A mask needs a known rank, and at least one axis.")
    return len(item.shape)


def _first_axes(x: Outlet, items: Sequence[Any]) -> list[int]:
    """The axis at which each part of a key starts; after an Ellipsis, counted from the end."""
    widths = [_width(item) for item in items]
    total, added = sum(widths), sum(item is None for item in items)
    if sum(item is Ellipsis for item in items) > 1:
        raise GraphError("An index can hold only one Ellipsis.")
    if x.shape is not None and total - added > len(x.shape):
        raise GraphError(
            f"{x.name!r} is {x.type}, which is too few axes for {total - added} indices."
        )
    axes, axis = [], 0
    for item, width in zip(items, widths, strict=True):
        axes.append(axis)
        axis += width
        if item is Ellipsis:
            axis += -total if x.shape is None else len(x.shape) + added - total
    return axes


def _index(x: Outlet, items: Sequence[Any]) -> Outlet:
    placed = list(zip(_first_axes(x, items), items, strict=True))
    new_axes = [axis for axis, item in placed if item is None]
    if new_axes:
        x = x.unsqueeze(new_axes)
    x = sliced(x, {axis: item for axis, item in placed if isinstance(item, slice)})
    pickers: dict[int, Any] = {}
    for axis, item in placed:
        if _is_mask(item):
            pickers.update(enumerate(_true_coordinates(x, item, axis), axis))
        elif _is_picker(item):
            pickers[axis] = item
    places = [place for place, item in enumerate(items) if _is_picker(item)]
    adjacent = not places or places[-1] - places[0] == len(places) - 1
    return _pick(x, pickers, adjacent)


def _true_coordinates(x: Outlet, mask: Any, axis: int) -> Sequence[Any]:
    rank = len(mask.shape)
    if x.shape is not None and shapes_conflict(x.shape[axis : axis + rank], mask.shape):
        raise GraphError(
            f"A mask of shape {show(mask.shape)} does not fit {show(x.shape)} from axis {axis}."
        )
    if not is_outlet(mask):
        return np.nonzero(mask)
    if has_operator(x, "NonZero"):
        coordinates = emit("NonZero", mask)
        return [coordinates.gather(row) for row in range(rank)]
    raise OpsetTooOldError("Indexing by a computed mask needs opset 9 or later.")


def _pick(x: Outlet, pickers: dict[int, Any], adjacent: bool) -> Outlet:
    """Apply the integer indices, whose axes come first unless they were given side by side."""
    arrays = [axis for axis, index in pickers.items() if index.shape != ()]
    if not arrays or (len(arrays) == 1 and adjacent):
        # Going from the middle outwards, no step renumbers the axes still to come.
        for axis in sorted(pickers, key=lambda axis: -axis if axis >= 0 else axis):
            x = x.gather(pickers[axis], axis)
        return x
    rank = rank_of(x, "Indexing by several arrays")
    axes = [axis % rank for axis in pickers]
    others = [axis for axis in range(rank) if axis not in axes]
    if axes + others != list(range(rank)):
        x = x.transpose(axes + others)
    indices = [as_int64(i) if is_outlet(i) else constant(x, i) for i in pickers.values()]
    picked = _gather_leading(x, indices)
    if not adjacent or axes[0] == 0:
        return picked
    total = rank_of(picked, "Indexing by several arrays")
    count, before = total - len(others), axes[0]
    return picked.transpose(
        *range(count, count + before), *range(count), *range(count + before, total)
    )


def _gather_leading(x: Outlet, indices: list[Outlet]) -> Outlet:
    """Index the leading axes by arrays that broadcast together."""
    if has_operator(x, "GatherND"):
        zeros = functools.reduce(operator.add, indices) * 0
        first, *rest = (index + zeros for index in indices)
        return emit("GatherND", x, first.stack(*rest, axis=-1))
    sizes = [x.dim(axis) for axis in range(len(indices))]
    flat: Outlet | int = 0
    for index, size in zip(indices, sizes, strict=True):
        flat = size * flat + index + (index < 0).cast(INT64) * size
    rows = functools.reduce(operator.mul, sizes)
    return x.reshape(rows, x.shape_of(len(indices)), allowzero=True).gather(flat)

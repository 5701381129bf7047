"""Joining, splitting, repeating and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from graphkit.errors import GraphError, OpsetTooOldError, expect, expect_integer
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import (
    Axes,
    Size,
    Sizes,
    as_int,
    as_int64,
    as_ints,
    as_list,
    axis_for,
    from_front,
    rank_of,
    size_list,
    size_vector,
    spread,
)
from graphkit.ir.fluent.base import Operand, OutletMixin, atomic, is_outlet, like, outlet_like
from graphkit.ir.fluent.constructors import positions
from graphkit.ir.fluent.emit import emit, emit_many, has_operator, takes
from graphkit.ops import AttrRef
from graphkit.types import INT64

_FIRST_WITH_NUM_OUTPUTS = 18
_FIRST_WITH_WRAP = 19


class Layout(OutletMixin):
    """Methods that move elements without changing them."""

    __slots__ = ()

    @atomic
    def concat(self, *others: Operand | Sequence[Operand], axis: int = 0) -> Outlet:
        """This value and then the others, joined along an axis."""
        x = self._outlet
        return emit("Concat", x, *_operands(x, others), axis=axis_for(x, axis))

    @atomic
    def stack(self, *others: Operand | Sequence[Operand], axis: int = 0) -> Outlet:
        """This value and then the others, joined along a new axis."""
        x = self._outlet
        first = x.unsqueeze(axis)
        rest = [outlet_like(other, x).unsqueeze(axis) for other in _operands(x, others)]
        return first.concat(*rest, axis=axis)

    @atomic
    def split(self, sizes: Sizes, axis: int = 0) -> tuple[Outlet, ...]:
        """Parts along an axis: this many equal ones, or one of each of these sizes."""
        x = self._outlet
        options: dict[str, Any] = {"axis": axis_for(x, axis)}
        if isinstance(sizes, int | np.integer):
            count = int(sizes)
            _check_even_split(x, count, axis)
            options["num_outputs"] = count if x.graph.opset >= _FIRST_WITH_NUM_OUTPUTS else None
        else:
            options["split"] = listed = size_list(x, sizes, "split")
            count = _length(listed, "split")
        return tuple(emit_many("Split", [x], options, count))

    @atomic
    def tile(self, *repeats: Sizes) -> Outlet:
        """Repeated along each axis. As in numpy, the counts line up with the last axes."""
        x = self._outlet
        counts = size_list(x, spread(repeats), "tile")
        length = len(counts) if isinstance(counts, list) else counts.shape and counts.shape[0]
        spare = length - len(x.shape) if x.shape is not None and isinstance(length, int) else 0
        if spare > 0:
            x = x.unsqueeze(range(spare))
        if spare < 0:
            counts = size_list(x, [1] * -spare + as_list(counts), "tile")
        return emit("Tile", x, counts)

    @atomic
    def pad(
        self,
        pads: Sizes | Sequence[Sequence[Size]],
        value: Operand | None = None,
        *,
        mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
        axes: Axes | None = None,
    ) -> Outlet:
        """Extended before and after each axis, or each of `axes`, by default with zeros.

        `pads` is one width for every side, numpy's `(before, after)` pairs, or ONNX's flat list
        of every before and then every after.
        """
        x = self._outlet
        expect(mode, str | AttrRef, "pad's mode is a string")
        if mode == "wrap" and x.graph.opset < _FIRST_WITH_WRAP:
            raise OpsetTooOldError(f"pad with mode='wrap' needs opset {_FIRST_WITH_WRAP} or later.")
        chosen = None if axes is None else as_ints(axes, "axes")
        widths = _flat_pads(x, pads, chosen)
        if chosen is not None and not takes(x, "Pad", "axes"):
            widths, chosen = _on_every_axis(x, widths, chosen), None
        options: dict[str, Any] = {
            "pads": size_list(x, widths, "pad"),
            "mode": mode,
            "axes": chosen,
        }
        if value is not None and takes(x, "Pad", "constant_value"):
            options["constant_value"] = like(value, x)
        elif value is not None:
            fill = like(value, x)
            options["value"] = fill.tolist() if isinstance(fill, np.ndarray) else fill
        return emit("Pad", x, **options)

    def triu(self, k: int | Outlet = 0) -> Outlet:
        """Each matrix with zeros below its `k`th diagonal."""
        return _triangle(self._outlet, k, upper=True)

    def tril(self, k: int | Outlet = 0) -> Outlet:
        """Each matrix with zeros above its `k`th diagonal."""
        return _triangle(self._outlet, k, upper=False)


def _operands(x: Outlet, given: tuple[Any, ...]) -> list[Any]:
    """Operands that came one by one or as one list; a list of numbers is one operand."""
    listed = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else ()
    if any(is_outlet(item) or isinstance(item, np.ndarray) for item in listed):
        given = tuple(listed)
    return [like(operand, x) for operand in given]


def _length(sizes: list[int] | Outlet, name: str) -> int:
    length = len(sizes) if isinstance(sizes, list) else sizes.shape and sizes.shape[0]
    if not isinstance(length, int):
        raise GraphError(f"{name} needs to know how many sizes it is given; list them one by one.")
    return length


def _check_even_split(x: Outlet, count: int, axis: int) -> None:
    size = None if x.shape is None else x.shape[from_front(axis, len(x.shape))]
    if count < 1 or (isinstance(size, int) and size % count):
        raise GraphError(
            f"Axis {axis} of {x.name!r} ({x.type}) does not split into {count} equal parts. "
            "Give a list of sizes."
        )


def _flat_pads(x: Outlet, pads: Any, axes: list[int] | None) -> list[Any]:
    items = as_list(pads)
    if is_outlet(pads) and pads.shape != ():
        return items
    paired = all(isinstance(item, list | tuple) for item in items)
    if paired and any(len(item) != 2 for item in items):
        raise GraphError(f"pad takes (before, after) pairs, not {pads!r}.")
    flat = [item[side] for side in (0, 1) for item in items] if paired else items
    if len(flat) not in (1, 2):
        return flat
    count = rank_of(x, "pad with one width for all axes") if axes is None else len(axes)
    return [flat[0]] * count + [flat[-1]] * count


def _on_every_axis(x: Outlet, widths: list[Any], axes: list[int]) -> list[Any]:
    rank = rank_of(x, "pad with axes")
    if len(widths) == 1:
        vector = size_vector(x, widths, "pad")
        widths = [vector[index] for index in range(2 * len(axes))]
    places = [from_front(axis, rank) + side for side in (0, rank) for axis in axes]
    if len(widths) != len(places) or len(set(places)) != len(places):
        raise GraphError(f"pad needs distinct axes and two widths for each, not {axes}, {widths}.")
    by_place = dict(zip(places, widths, strict=True))
    return [by_place.get(place, 0) for place in range(2 * rank)]


@atomic
def _triangle(x: Outlet, k: int | Outlet, upper: bool) -> Outlet:
    if is_outlet(k) and k.value is None:
        k = as_int64(k).reshape([])
    else:
        k = expect_integer(as_int(k, "k"), "k is a 64-bit integer")
    if has_operator(x, "Trilu"):
        given = k if is_outlet(k) else np.array(k, INT64) if k else None
        return emit("Trilu", x, k=given, upper=upper)
    diagonal = positions(x.dim(-1)) - positions(x.dim(-2)).unsqueeze(1)
    return (diagonal > k - 1 if upper else diagonal < k + 1).where(x, 0)

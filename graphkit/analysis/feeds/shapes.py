"""Chooses sizes for the dimensions that a model's inputs leave open."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs

from graphkit.errors import FeedError
from graphkit.ir import Module, Outlet
from graphkit.ir.doors import unchecked
from graphkit.passes.conversions import whole_model
from graphkit.types import Dim, Shape, shape_of, with_shape


@attrs.frozen
class _Sizing:
    batch: int
    length: int
    side: int
    """For the spatial axes of images and volumes."""
    step: int = 0
    """Added for each new name, since unequal sizes show more mistakes."""


_SIZINGS = (
    _Sizing(2, 7, 32, step=1),
    _Sizing(2, 8, 64),
    _Sizing(1, 8, 64),
    _Sizing(1, 64, 224),
    _Sizing(2, 2, 2),
    _Sizing(1, 1, 1),
    _Sizing(1, 4096, 256),
)


def sized_copy(module: Module, dims: Mapping[str, int], hints: Mapping[str, Shape]) -> Module:
    """A copy whose required inputs have fixed shapes, small ones that every node accepts.

    `dims` gives sizes to names, and `hints` says more of the shapes of some inputs.
    """
    copy = module.copy()
    faulty = whole_model.settle(copy)
    shapes = {value: _hinted(value, hints) for value in required_inputs(copy)}
    known = {**_hinted_names(copy, hints), **dims}
    for sizes, sizing in _candidates(shapes, known):
        _declare(shapes, sizes, sizing)
        if whole_model.first_new_fault(copy, faulty) is None and not _has_empty_output(copy):
            return copy
    _declare(shapes, known, _SIZINGS[1])
    return copy


def required_inputs(module: Module) -> list[Outlet]:
    """The inputs that have no default."""
    return [value for value in module.graph.inputs if value.initializer is None]


def _candidates(
    shapes: Mapping[Outlet, Shape | None], known: Mapping[str, int]
) -> Iterator[tuple[Mapping[str, int], _Sizing]]:
    """The usual sizes; then one length as the sum of two, as a mask over past and new tokens is."""
    for sizing in _SIZINGS:
        yield known, sizing
    even = _Sizing(2, 4, 4)
    names = [dim for shape in shapes.values() for dim in (shape or ())[1:] if isinstance(dim, str)]
    lengths = [even.length, *(known[name] for name in names if name in known)]
    totals = sorted({first + second for first in lengths for second in lengths})
    for name in dict.fromkeys(names):
        if name not in known:
            for total in totals:
                yield {**known, name: total}, even


def _hinted(value: Outlet, hints: Mapping[str, Shape]) -> Shape | None:
    own, hint = shape_of(value.type), hints.get(value.name)
    if own is None or hint is None or len(own) != len(hint):
        return hint if own is None else own
    return tuple(
        b if a is None and isinstance(b, int) else a for a, b in zip(own, hint, strict=True)
    )


def _hinted_names(module: Module, hints: Mapping[str, Shape]) -> dict[str, int]:
    return {
        name: size
        for value in module.graph.inputs
        for name, size in zip(shape_of(value.type) or (), hints.get(value.name, ()), strict=False)
        if isinstance(name, str) and isinstance(size, int)
    }


def _declare(
    shapes: Mapping[Outlet, Shape | None], known: Mapping[str, int], sizing: _Sizing
) -> None:
    sizes = dict(known)
    for value, shape in shapes.items():
        if value.type is None:
            raise FeedError(f"Input {value.name!r} has no type, so it has to be fed by hand.")
        shape = (None, None) if shape is None else shape
        fixed = [_size(dim, axis, len(shape), sizes, sizing) for axis, dim in enumerate(shape)]
        unchecked.set_declared(value, with_shape(value.type, tuple(fixed)))


def _size(dim: Dim, axis: int, rank: int, sizes: dict[str, int], sizing: _Sizing) -> int:
    if isinstance(dim, int):
        return dim
    usual = sizing.side if rank >= 4 and axis >= 2 else sizing.length
    if dim is None:
        return sizing.batch if axis == 0 else usual
    if dim in sizes:
        return sizes[dim]
    if axis == 0 or "batch" in dim.lower():
        usual = sizing.batch
    elif usual == sizing.length:
        usual += sizing.step * (len(sizes) % 4)
    # Exporters write sums such as "past_length + 1".
    terms = [term.strip() for term in dim.split("+")]
    sizes[dim] = sum(int(t) if t.isdecimal() else sizes.setdefault(t, usual) for t in terms)
    return sizes[dim]


def _has_empty_output(module: Module) -> bool:
    return any(0 in (value.shape or ()) for value in module.graph.outputs)

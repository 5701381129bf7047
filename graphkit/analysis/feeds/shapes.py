"""Chooses sizes for the dimensions that a model's inputs leave open."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

import attrs

from graphkit.analysis.feeds.limits import is_mask, sizes_for_caches
from graphkit.errors import FeedError
from graphkit.ir import Module, Outlet
from graphkit.ir.doors import unchecked
from graphkit.passes.conversions import whole_model
from graphkit.types import Dim, Shape, dims, shape_of, with_shape

_UNNAMED = "unnamed_"
_MAX_REPAIRS = 40

_Shapes = Mapping[Outlet, Shape]


@attrs.frozen
class Sizing:
    """The sizes to try for each kind of dimension."""

    batch: int
    length: int
    side: int
    """For the spatial axes of images and volumes."""
    step: int = 0
    """Added for each new name, since unequal sizes show more mistakes."""


USUAL = (Sizing(2, 7, 32, step=1), Sizing(2, 8, 64), Sizing(1, 8, 64), Sizing(1, 64, 224))
SMALLEST = (Sizing(1, 1, 1), Sizing(1, 1, 32))
UNEVEN = (Sizing(3, 13, 45, step=2), Sizing(3, 13, 45), Sizing(3, 12, 96))
_LAST_RESORTS = (Sizing(2, 2, 2), Sizing(1, 1, 1), Sizing(1, 4096, 256))


def sized_copy(
    module: Module,
    sizes: Mapping[str, int],
    hints: Mapping[str, Shape],
    sizings: Sequence[Sizing] = USUAL,
) -> Module:
    """A copy whose required inputs have fixed shapes, small ones that every node accepts.

    `sizes` gives sizes to names, and `hints` says more of the shapes of some inputs.
    """
    copy = module.copy()
    faulty = whole_model.settle(copy)
    shapes, known = _open_shapes(required_inputs(copy), hints)
    known = sizes_for_caches(shapes) | known | dict(sizes)
    tried = []
    for chosen in _candidates(shapes, known, sizings):
        if chosen not in tried and _declare(shapes, chosen):
            tried.append(chosen)
            if whole_model.first_new_fault(copy, faulty) is None and not _has_empty_output(copy):
                return copy
    _declare(shapes, _sizes(shapes, known, USUAL[1]))
    return copy


def required_inputs(module: Module) -> list[Outlet]:
    """The inputs that have no default."""
    return [value for value in module.graph.inputs if value.initializer is None]


def _open_shapes(
    inputs: Sequence[Outlet], hints: Mapping[str, Shape]
) -> tuple[_Shapes, dict[str, int]]:
    """Each input's shape with a name for every open size, and the sizes that hints fix."""
    shapes: dict[Outlet, Shape] = {}
    known: dict[str, int] = {}
    tied: dict[str, Dim] = {}
    first_with: dict[str, str] = {}
    for value in inputs:
        if value.type is None:
            raise FeedError(f"Input {value.name!r} has no type, so it has to be fed by hand.")
        own, hint = shape_of(value.type), hints.get(value.name)
        own = (hint if hint is not None else (None, None)) if own is None else own
        hint = hint if hint is not None and len(hint) == len(own) else own
        shape: list[Dim] = []
        for axis, (dim, hinted) in enumerate(zip(own, hint, strict=True)):
            if isinstance(hinted, int) and not isinstance(dim, int):
                known |= dims.solve(dim, hinted, known) if dim else {}
                dim = hinted
            elif dim is None:
                dim = _UNNAMED + _role(value.name, own, axis)
            if isinstance(dim, str) and isinstance(hinted, str) and dims.is_name(dim):
                tied.setdefault(dim, tied.get(twin := first_with.setdefault(hinted, dim), twin))
            shape.append(dim)
        shapes[value] = tuple(shape)
    tied |= known
    return {v: tuple(dims.substitute(d, tied) for d in s) for v, s in shapes.items()}, known


def _role(input_name: str, shape: Shape, axis: int) -> str:
    """What an unnamed size is for. Like inputs, such as the layers of a cache, get one size."""
    is_recurrent_state = len(shape) == 3 and isinstance(shape[0], int) and shape[0] > 1
    if axis == 0 or (axis == 1 and is_recurrent_state):
        return "batch"
    return "mask" if is_mask(input_name) else f"{len(shape)}_{axis}"


def _candidates(
    shapes: _Shapes, known: Mapping[str, int], sizings: Sequence[Sizing]
) -> Iterator[dict[str, int]]:
    """Sizes for every name, the likeliest and most telling first."""
    first = _sizes(shapes, known, sizings[0])
    lengths = [name for name in _length_names(shapes) if name not in known]
    masks = [name for name in _mask_only_names(shapes) if name in lengths]
    # A decoder's mask covers its cache and the new tokens.
    for name in masks:
        for total in _sums(shapes, first, name)[:1]:
            yield first | {name: total}
    for sizing in sizings:
        yield _sizes(shapes, known, sizing)
    repairs = (
        first | {name: size}
        for kind in (_sums, _differences, lambda *_: [1, 0])
        for name in dict.fromkeys([*masks, *lengths])
        for size in kind(shapes, first, name)
    )
    yield from itertools.islice(repairs, _MAX_REPAIRS)
    for sizing in _LAST_RESORTS:
        yield _sizes(shapes, known, sizing)


def _length_names(shapes: _Shapes) -> list[str]:
    """The names on every axis but the first, which is the batch."""
    later = (name for shape in shapes.values() for dim in shape[1:] for name in dims.names(dim))
    return [name for name in dict.fromkeys(later) if "batch" not in name.lower()]


def _mask_only_names(shapes: _Shapes) -> list[str]:
    others = _length_names({v: shape for v, shape in shapes.items() if not is_mask(v.name)})
    return [name for name in _length_names(shapes) if name not in others]


def _other_lengths(shapes: _Shapes, sizes: Mapping[str, int], name: str) -> list[int]:
    """The other named lengths, and then the fixed ones of sequences of tokens."""
    fixed = {shape[1] for shape in shapes.values() if len(shape) == 2}
    named = [sizes[other] for other in _length_names(shapes) if other != name]
    return named + sorted(size for size in fixed if isinstance(size, int))


def _sums(shapes: _Shapes, sizes: Mapping[str, int], name: str) -> list[int]:
    return list(map(sum, itertools.combinations(_other_lengths(shapes, sizes, name), 2)))


def _differences(shapes: _Shapes, sizes: Mapping[str, int], name: str) -> list[int]:
    pairs = itertools.combinations(_other_lengths(shapes, sizes, name), 2)
    return [abs(first - second) for first, second in pairs]


def _sizes(shapes: _Shapes, known: Mapping[str, int], sizing: Sizing) -> dict[str, int]:
    sizes = dict(known)
    for shape in shapes.values():
        for axis, dim in enumerate(shape):
            for name in (name for name in dims.names(dim) if name not in sizes):
                if axis == 0 or "batch" in name.lower():
                    sizes[name] = sizing.batch
                elif len(shape) >= 4 and axis >= 2:
                    sizes[name] = sizing.side
                else:
                    step = 0 if name.startswith(_UNNAMED) else sizing.step
                    sizes[name] = sizing.length + step * (len(sizes) % 4)
    return sizes


def _declare(shapes: _Shapes, sizes: Mapping[str, int]) -> bool:
    """Fix the inputs' shapes. False if a computed size is not a size."""
    fixed = {v: tuple(dims.substitute(dim, sizes) for dim in shape) for v, shape in shapes.items()}
    if not all(isinstance(size, int) and size >= 0 for shape in fixed.values() for size in shape):
        return False
    for value, shape in fixed.items():
        assert value.type is not None
        unchecked.set_declared(value, with_shape(value.type, shape))
    return True


def _has_empty_output(module: Module) -> bool:
    return any(0 in (value.shape or ()) for value in module.graph.outputs)

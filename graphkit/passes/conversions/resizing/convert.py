"""Gives inputs new shapes: first the batch, then the fixed lengths, and last the open ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import attrs

from graphkit.errors import GraphError, warn
from graphkit.ir import Module, Outlet
from graphkit.ir.doors import editing
from graphkit.ops import show
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.resizing.batch.convert import change_batch
from graphkit.passes.conversions.resizing.batch.inputs import find_batch
from graphkit.passes.conversions.resizing.bodies import visit_all
from graphkit.passes.conversions.resizing.finishing import finish, open_inputs, unused_names
from graphkit.passes.conversions.resizing.lengths.flow import LengthWalk
from graphkit.passes.conversions.resizing.walk import RefusalError
from graphkit.passes.conversions.shapes import bind, given_shapes, set_input_shapes
from graphkit.types import Dim, Shape, dims, shape_of

_Shapes = Mapping[Outlet, Shape]


@attrs.define
class Resizing:
    """What it takes to verify a change of shapes."""

    at_old_lengths: Module
    """The repaired model at the old resolution or length, with the new batch."""
    batch: int | str | None = None
    """The batch of `at_old_lengths`, if it has changed."""
    trial: dict[str, Shape] = attrs.Factory(dict)
    """Shapes of inputs, unlike the old ones, that the changed model should take."""


def resize_inputs(
    module: Module,
    shapes: Mapping[str, Iterable[Dim]],
    loop: bool = False,
    is_verified: bool = False,
) -> Resizing | None:
    """Give inputs new shapes, and repair the sizes that are written into nodes.

    If a node prevents it, GraphError names it and nothing changes. `loop` is as for `set_batch`.
    """
    with module.edit():
        whole_model.settle(module)
        given = given_shapes(module, shapes)
        _check_ranks(given)
        # Until the end, a size that is to have no name needs one.
        (unnamed,) = unused_names(module, "_unnamed", 1)
        batch = _resize_batch(module, given, loop, unnamed)
        resizing = Resizing(module, batch) if is_verified else None
        _resize_lengths(module, given, resizing)
        bind(module, {unnamed: None})
        set_input_shapes(module, {value.name: shape for value, shape in given.items()})
    return resizing


def _check_ranks(given: _Shapes) -> None:
    for value, shape in given.items():
        old = shape_of(value.type)
        if old is not None and len(old) != len(shape):
            raise RefusalError(
                f"Input {value.name!r} has the shape {show(old)}, so it cannot be resized to "
                f"{show(shape)}. set_input_shapes changes the number of axes."
            )


def _resize_batch(module: Module, given: _Shapes, loop: bool, unnamed: str) -> int | str | None:
    """Set the batch size, if that is among the changes, and return it."""
    if not any(value.shape for value in module.graph.inputs if value.initializer is None):
        return None
    old, axes = find_batch(module.graph)
    wanted = {value: given[value][axis] for value, axis in axes.items() if value in given}
    changed = {value: size for value, size in wanted.items() if size != old} or wanted
    if len(set(changed.values())) != 1:
        if old == 1 and changed:
            sizes = ", ".join(f"{size} for {value.name!r}" for value, size in changed.items())
            raise GraphError(f"The inputs share one batch size, but it is given as {sizes}.")
        return None
    value, batch = next(iter(changed.items()))
    if isinstance(old, int):
        # The shapes that are given overrule the guess at which inputs have a batch.
        axes = {v: axis for v, axis in axes.items() if v not in given} | {
            v: axis
            for v, shape in given.items()
            for axis, pair in reversed(list(enumerate(zip(v.shape or (), shape, strict=False))))
            if pair == (old, batch) and (v in changed) == (axes.get(v) == axis)
        }
    batch = unnamed if batch is None else batch
    if batch == 0:
        raise GraphError(f"The batch size of {value.name!r} cannot be 0.")
    if old == 1 or not isinstance(old, int) or loop:
        change_batch(module, old, axes, batch, loop)
        return batch
    # A first axis of several is a batch if it behaves as one, and may be a length otherwise.
    try:
        with editing.attempt(*whole_model.roots(module)):
            change_batch(module, old, axes, batch, loop, is_strict=True)
    except RefusalError as error:
        if len(given[value]) > 1 and given[value][1] != 1:
            warn(f"The first axis of {value.name!r} is resized as a length, not a batch. {error}")
        return None
    return batch


def _resize_lengths(module: Module, given: _Shapes, resizing: Resizing | None) -> None:
    """Repair the model for the sizes that were fixed, and change."""
    changes = {
        (value, axis): (old, new, axis if new is None else None)
        for value, shape in given.items()
        for axis, (old, new) in enumerate(zip(shape_of(value.type) or (), shape, strict=False))
        if isinstance(old, int) and old != new
    }
    kinds = list(dict.fromkeys(changes.values()))
    names = dict(zip(kinds, unused_names(module, "_length", len(kinds)), strict=True))
    if not names:
        if resizing is not None:
            resizing.at_old_lengths = module.copy()
        return
    shapes = {value: list(shape_of(value.type) or ()) for value, _ in changes}
    for (value, axis), kind in changes.items():
        shapes[value][axis] = names[kind]
    walk = LengthWalk(module, {value: tuple(shape) for value, shape in shapes.items()})
    walk.targets = {name: new for (_, new, _), name in names.items()}
    visit_all(walk, module.graph.nodes)
    sizes = open_inputs(walk, _trials(walk))
    if resizing is not None:
        resizing.at_old_lengths = module.copy()
        with resizing.at_old_lengths.edit():
            bind(resizing.at_old_lengths, walk.old_sizes)
        resizing.trial = {
            v.name: tuple(dims.substitute(dim, sizes) for dim in shape)
            for v, shape in shapes.items()
        }
    finish(walk)


def _trials(walk: LengthWalk) -> list[dict[str, int]]:
    """Sizes to try the result at. A table of positions may allow only shorter ones."""
    trials = [
        {
            name: target
            if isinstance(target := walk.targets[name], int)
            else max(size * times // 2, 1)
            for name, size in walk.old_sizes.items()
        }
        for times in (4, 1)
    ]
    return trials[: 1 + (trials[0] != trials[1])]

"""Sets the batch size: finds the batch, follows it through the model, and declares the new one."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Container, Mapping
from typing import Any

from graphkit.edit.values import stated_shape
from graphkit.errors import GraphError
from graphkit.ir import Module, Node, Outlet
from graphkit.ir.doors import editing
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.resizing.batch.flow import BatchWalk, check_output
from graphkit.passes.conversions.resizing.batch.inputs import find_batch
from graphkit.passes.conversions.resizing.batch.loops import visit_or_loop
from graphkit.passes.conversions.resizing.batch.samples import with_batch
from graphkit.passes.conversions.resizing.bodies import visit_all
from graphkit.passes.conversions.resizing.finishing import finish, open_inputs, unused_names
from graphkit.passes.conversions.resizing.walk import RefusalError
from graphkit.passes.conversions.shapes import assign_shapes
from graphkit.types import Dim, dims, shapes_conflict

_TRIAL_SIZE = 3


def set_batch(module: Module, batch: int | str, loop: bool = False) -> None:
    """Give a model another batch size, or with a name make it take any.

    Each sample gets the results that it got before, or else a warning says why not. A node that
    prevents it is named by GraphError, and nothing changes; with `loop` it runs for each sample.
    """
    batch = _checked_batch(batch)
    with module.edit():
        whole_model.settle(module)
        change_batch(module, *find_batch(module.graph), batch, loop)


def change_batch(
    module: Module,
    old: Dim,
    axes: Mapping[Outlet, int],
    batch: int | str,
    loop: bool,
    is_strict: bool = False,
) -> None:
    """Like `set_batch`, within an edit. If `is_strict`, what would get a warning is refused."""
    faulty = whole_model.settle(module)
    _check_name_is_free(module, batch, old)
    if not isinstance(old, int):
        if not _is_secretly_one(module, axes, batch, faulty):
            assign_shapes(module, with_batch(axes, batch))
            return
        old = 1
        assign_shapes(module, with_batch(axes, old))
    if old == 0:
        raise GraphError("The model's batch size is 0. State its shapes with set_input_shapes.")
    if old == batch:
        return
    (name,) = unused_names(module, "_batch", 1)
    if old == 1 and (joining := _open_axes_that_meet(module, axes, name)):
        assign_shapes(module, with_batch(joining, old))
        axes = {**axes, **joining}
    trials = [{name: batch if isinstance(batch, int) else _TRIAL_SIZE * old}]
    # Where a loop around single nodes cannot be made to fit, one around them all can.
    for loops_all in (False, True):
        try:
            with editing.attempt(*whole_model.roots(module)):
                walk = BatchWalk(module, axes, old, name)
                walk.is_strict, walk.targets = is_strict or loop, {name: dims.canonical(batch)}
                if loop:
                    visit_or_loop(walk, loops_all)
                else:
                    visit_all(walk, module.graph.nodes)
                    for value in module.graph.outputs:
                        check_output(walk, value)
                open_inputs(walk, trials)
        except RefusalError as error:
            if loop and not loops_all:
                continue
            hint = "" if loop or is_strict else " With loop=True (--loop) it runs for each sample."
            raise RefusalError(f"{error}{hint}") from None
        finish(walk)
        return


def _open_axes_that_meet(
    module: Module, axes: Mapping[Outlet, int], name: str
) -> dict[Outlet, int]:
    """The unnamed axes of other inputs that a batch of 1 broadcasts to, as a state's may be."""
    unnamed = [
        (value, axis)
        for value in module.graph.inputs
        for axis, dim in enumerate(value.shape or ())
        if dim is None and value not in axes
    ]
    if not unnamed:
        return {}
    names = dict(zip(unnamed, unused_names(module, "_other", len(unnamed)), strict=True))
    with editing.attempt(*whole_model.roots(module)):
        shapes = {
            value: tuple(names.get((value, at), dim) for at, dim in enumerate(value.shape or ()))
            for value, _ in unnamed
        }
        assign_shapes(module, shapes)
        walk = BatchWalk(module, axes, 1, name)
        with contextlib.suppress(RefusalError):
            visit_all(walk, module.graph.nodes)
        raise editing.UndoError
    return dict(place for place, each in names.items() if each in walk.met)


def _checked_batch(batch: Any) -> int | str:
    if isinstance(batch, str) and batch not in ("", "?"):
        return batch
    if isinstance(batch, bool) or not hasattr(batch, "__index__") or not 0 < batch < 2**63:
        raise GraphError(f"A batch is a positive size or a name such as 'N', not {batch!r}.")
    return operator.index(batch)


def _check_name_is_free(module: Module, batch: int | str, old: Dim) -> None:
    for value in module.graph.inputs:
        if isinstance(batch, str) and batch != old and batch in (value.shape or ()):
            raise GraphError(f"{batch!r} already names another dimension of input {value.name!r}.")


def _is_secretly_one(
    module: Module, axes: Mapping[Outlet, int], batch: int | str, faulty: Container[Node]
) -> bool:
    """Whether a batch is open in name only, as when just the interface of a model was edited."""
    wanted = batch if isinstance(batch, int) else _TRIAL_SIZE
    return not _accepts(module, axes, wanted, faulty) and _accepts(module, axes, 1, faulty)


def _accepts(
    module: Module, axes: Mapping[Outlet, int], size: int, faulty: Container[Node]
) -> bool:
    """Whether every node takes a batch size, and the outputs then have their declared shapes."""
    names = {(value.shape or ())[axis] for value, axis in axes.items()} - {None}
    promised = {
        value: tuple(size if dim in names else None for dim in shape)
        for value in module.graph.outputs
        if (shape := stated_shape(value))
    }
    with editing.attempt(*whole_model.roots(module)):
        assign_shapes(module, with_batch(axes, size))
        accepts = whole_model.first_new_fault(module, faulty) is None and not any(
            shapes_conflict(value.shape, shape) for value, shape in promised.items()
        )
        raise editing.UndoError
    return accepts

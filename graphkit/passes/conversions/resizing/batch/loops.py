"""Runs the nodes that cannot take a batch in a Loop, once for each batch of the old size.

A loop takes in the nodes that refuse, and those that read what cannot be put together into a
batch again, such as a scalar. The nodes before and after it work on the whole batch.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.edit.patch import Patch, remove_unused
from graphkit.ir import Node, Outlet
from graphkit.ir.doors import editing, looking, unchecked
from graphkit.passes.conversions.resizing.batch.flow import BatchWalk, check_output
from graphkit.passes.conversions.resizing.batch.samples import Samples, remainder
from graphkit.passes.conversions.resizing.bodies import visit_all
from graphkit.passes.conversions.resizing.walk import RefusalError
from graphkit.types import TensorType, dims

_Region = dict[Node, None]


def visit_or_loop(walk: BatchWalk, loops_all: bool) -> None:
    """Visit the main graph, and loop over the nodes that refuse, or all that the batch reaches."""
    graph, region = walk.module.graph, _Region()
    for node in list(graph.nodes):
        reads_region = any(value.producer in region for value in node.reads)
        if not editing.is_live(node) or not (
            reads_region or any(v in walk.new for v in node.reads)
        ):
            continue
        if loops_all or (reads_region and not _can_close(walk, region)):
            region[node] = None
            continue
        try:
            with walk.trial():
                if reads_region:
                    _close(walk, region, Patch(node))
                visit_all(walk, [node])
        except RefusalError:
            region[node] = None
        else:
            region = {} if reads_region else region
    if region:
        _close(walk, region, Patch(graph))
    for value in list(graph.outputs):
        where = walk.where(value)
        if where is not None and where[1].squeezed_by is not None:
            _give_own_axis(walk, value)
        else:
            check_output(walk, value)


def _results(region: _Region) -> list[Outlet]:
    """The values that are read outside a region."""
    return [
        value
        for node in region
        for value in node.outputs
        if value is not None and (value.is_output or _is_read_outside(value, region))
    ]


def _is_read_outside(value: Outlet, region: _Region) -> bool:
    readers = [node for node, _ in looking.uses(value)]
    owners = [graph.owner for graph in editing.graphs_returning(value) if graph.owner]
    return any(looking.holder_in(value.graph, node) not in region for node in readers + owners)


def _can_close(walk: BatchWalk, region: _Region) -> bool:
    read = [value for value in _results(region) if _is_read_outside(value, region)]
    return all(_landing(walk, region, value) is not None for value in read)


def _landing(walk: BatchWalk, region: _Region, value: Outlet) -> int | None:
    """The axis along which to join a value's samples; None if it has none, or an unknown size."""
    shape = walk.old(value).shape
    if not shape or not all(map(walk.can_measure, shape)):
        return None
    # Shape arithmetic would no longer be seen through, and then nothing that it sizes.
    if walk.old(value).computed is not None and not value.is_output:
        return None
    came = [where[0] for node in region for v in node.reads if (where := walk.where(v))]
    own = [axis for axis in (0, *came[:1]) if shape[axis : axis + 1] == (walk.batch,)]
    if own:
        return own[-1]
    return 0 if walk.batch == 1 else None


def _close(walk: BatchWalk, region: _Region, patch: Patch) -> None:
    """Replace some nodes with a loop over them."""
    first, results = next(iter(region)), _results(region)
    for value in results:
        if not isinstance(walk.old(value).type, TensorType | None):
            raise walk.refusal(value.producer, f"a loop cannot join the results {value.name!r}")
    ragged = {value: axis for value in results if (axis := _ragged_axis(walk, value)) is not None}
    stacked = [value for value in results if value not in ragged]
    landings = {value: _landing(walk, region, value) for value in stacked}
    # The first Loop insists on some state.
    spare = [np.zeros(1, np.float32)] if walk.module.opset < 11 and not ragged else []
    empties = [_empty(walk, value, axis) for value, axis in ragged.items()]
    count = walk.measure(Patch(first), dims.ceil_divide(walk.name, walk.batch))

    def body(number: Outlet, going: Outlet, *state: Outlet) -> list[Any]:
        inner = Patch(number.graph)
        going = inner.add("Identity", going)
        cloner = unchecked.Cloner(
            outside=lambda v: _one_batch(walk, inner, first, v, number), prefix="loop/"
        )
        for node in region:
            cloner.node(node, number.graph)
        grown = [
            inner.add("Concat", so_far, cloner.value(value), axis=axis)
            for so_far, (value, axis) in zip(state, ragged.items(), strict=False)
        ]
        return [going, *(grown or state), *map(cloner.value, stacked)]

    joined: dict[Outlet, Outlet] = {}
    if results:
        trips = patch.add("Gather", count, np.int64(0))
        with patch.building():
            given = patch.graph.loop(body, [*empties, *spare], trips)
        outputs = [given] if isinstance(given, Outlet) else list(given)
        joined = dict(zip([*ragged, *stacked], outputs[len(spare) :], strict=True))
    for value, result in joined.items():
        if value in ragged:
            joined[value] = _end_to_end(walk, value, result, ragged[value])
        elif (axis := landings[value]) is not None:
            joined[value] = _joined(walk, patch, value, result, axis)
        else:
            joined[value] = _stacked(walk, patch, value, result)
    if walk.batch > 1:
        reason = f"runs on groups of {walk.batch} samples, whose order may affect their results"
        walk.warnings.append((first, reason))
    for value, result in joined.items():
        patch.hand_over(value, result)
        if value in ragged or landings[value] is None:
            unchecked.set_declared(result, walk.fact(result).type)
    remove_unused(value for node in region for value in node.outputs)


def _one_batch(
    walk: BatchWalk, patch: Patch, reader: Node, value: Outlet, number: Outlet
) -> Outlet:
    """Within a loop's body, what an outer value was before the change."""
    if walk.is_size(value):
        return patch.add("Identity", walk.pinned(patch, reader, value))
    where = walk.where(value)
    if where is None and value not in walk.new:
        return value
    if where is None or where[1].step or not walk.old(value).shape:
        raise walk.refusal(reader, f"a loop cannot take its input {value.name!r} apart")
    axis, samples = where
    inner, batch = walk.inner(value), walk.measure(patch, walk.name)
    picks = patch.add("Reshape", number, [1])
    if walk.batch > 1:
        # The last group is filled up from the first.
        picks = patch.add("Add", patch.add("Mul", picks, [walk.batch]), np.arange(walk.batch))
        picks = remainder(patch, picks, batch)
    if samples.outer != 1:
        starts = patch.add("Mul", walk.positions(patch, samples.outer), batch)
        picks = _sums(patch, starts, picks)
    if inner != 1:
        starts = patch.add("Mul", picks, walk.measure(patch, inner))
        picks = _sums(patch, starts, walk.positions(patch, inner))
    return patch.add("Gather", value, picks, axis=axis)


def _sums(patch: Patch, starts: Outlet, offsets: Outlet) -> Outlet:
    return patch.add(
        "Reshape", patch.add("Add", patch.add("Reshape", starts, [-1, 1]), offsets), [-1]
    )


def _joined(walk: BatchWalk, patch: Patch, value: Outlet, stacked: Outlet, axis: int) -> Outlet:
    """Merge the axis of the iterations into one of a value's own."""
    shape = list(walk.old_shape(value))
    size, shape[axis] = (
        shape[axis],
        dims.multiply(shape[axis], dims.ceil_divide(walk.name, walk.batch)),
    )
    if axis:
        order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
        stacked = patch.add("Transpose", stacked, perm=order)
    result = patch.add("Reshape", stacked, walk.vector(patch, shape))
    if walk.batch > 1:
        result = patch.add("Gather", result, walk.positions(patch, walk.name), axis=axis)
    walk.adopt(result, value)
    walk.place(result, axis, Samples(squeezed_by=None if size == walk.batch else value.producer))
    return result


def _ragged_axis(walk: BatchWalk, value: Outlet) -> int | None:
    """The one axis whose size depends on the data, in a value that has no axis for the batch."""
    shape = walk.old_shape(value)
    unknown = [axis for axis, dim in enumerate(shape) if not isinstance(dim, int)]
    if len(unknown) != 1 or walk.can_measure(shape[unknown[0]]) or walk.old(value).dtype is None:
        return None
    return None if shape[0] == walk.batch or walk.batch > 1 else unknown[0]


def _empty(walk: BatchWalk, value: Outlet, axis: int) -> Any:
    shape: list[Any] = list(walk.old_shape(value))
    return np.empty([*shape[:axis], 0, *shape[axis + 1 :]], walk.old(value).dtype)


def _warn_of(walk: BatchWalk, value: Outlet, reason: str) -> None:
    assert value.producer is not None
    walk.warnings.append((value.producer, reason))


def _end_to_end(walk: BatchWalk, value: Outlet, result: Outlet, axis: int) -> Outlet:
    reason = (
        f"gives the output {value.name!r}, whose size depends on the data, "
        "so it holds the samples' results end to end"
    )
    _warn_of(walk, value, reason)
    walk.adopt(result, value)
    walk.note(result, {axis: None}, {})
    return result


def _stacked(walk: BatchWalk, patch: Patch, value: Outlet, result: Outlet) -> Outlet:
    """An output that is a scalar or has unknown sizes, with the batch as its first axis."""
    shape = walk.old(value).shape
    if walk.batch > 1:
        raise walk.refusal(value.producer, f"the output {value.name!r} has no axis for the batch")
    if shape is None or not all(map(walk.can_measure, shape)):
        reason = (
            f"gives the output {value.name!r} a size that may depend on the data, "
            "and a batch fails unless its samples agree on it"
        )
        _warn_of(walk, value, reason)
    if shape and shape[0] == 1:
        result, shape = patch.add("Gather", result, np.int64(0), axis=1), shape[1:]
    known = shape and [dim if walk.can_measure(dim) else None for dim in shape]
    walk.reshape(result, value, None if known is None else (walk.name, *known))
    return result


def _give_own_axis(walk: BatchWalk, value: Outlet) -> None:
    """Stack an output that has lost its batch axis, where it would be joined end to end."""
    (axis, samples), shape = next(iter(walk.marks[value].items())), walk.old_shape(value)
    if walk.batch > 1 or samples.step:
        raise walk.refusal(value.producer, f"the output {value.name!r} has no axis for the batch")
    patch = Patch(walk.module.graph)
    ahead = dims.product([*shape[:axis], samples.outer])
    behind = dims.floor_divide(dims.product(shape), ahead)
    result = patch.add("Identity", value)
    if ahead != 1:
        result = patch.add("Reshape", result, walk.vector(patch, [ahead, walk.name, behind]))
        result = patch.add("Transpose", result, perm=[1, 0, 2])
    result = patch.add("Reshape", result, walk.vector(patch, [walk.name, *shape]))
    walk.reshape(result, value, (walk.name, *shape))
    unchecked.set_declared(result, walk.fact(result).type)
    editing.replace_output(patch.graph, value, result)
    editing.pass_name(value, result)

"""Repairs the nodes that cut, join or fill along the batch axis."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from graphkit.ir import Node
from graphkit.ops import Fact, input_named
from graphkit.passes.conversions.resizing.batch.samples import Samples, SampleWalk
from graphkit.passes.conversions.resizing.walk import TO_THE_END
from graphkit.types import Dim, dims


def settle_list(walk: SampleWalk, node: Node, name: str, entries: Sequence[Dim]) -> None:
    """Have an argument list these sizes. None stands for an entry as it is for one sample."""
    given = input_named(node, name)
    now = list(
        node.attrs[name] if given is None else walk.fact(given).elements or [None] * len(entries)
    )
    follows = [walk.is_size(given) and walk.follows_batch(entry) for entry in now]
    if any(
        each and not walk.can_measure(entry) for each, entry in zip(follows, entries, strict=True)
    ):
        raise walk.refusal(node, f"its {name} is computed from the batch size in an unknown way")
    if any(
        walk.can_measure(entry) and entry != was for entry, was in zip(entries, now, strict=True)
    ):
        walk.set_list(node, name, entries)


def follow_filling(walk: SampleWalk, node: Node, fact: Fact) -> bool:
    """Whether a node repeats one value for each sample, as an Expand of a class token does."""
    if not node.is_op("ConstantOfShape", "Expand", "Tile") or fact.shape is None:
        return False
    sizes, result = node.inputs[-1], node.outputs[0]
    if any(map(walk.is_size, node.inputs[:-1])) or walk.name not in fact.shape:
        return False
    axis = fact.shape.index(walk.name)
    count = sum(map(walk.follows_batch, walk.fact(sizes).computed or ()))
    if count != 1 or walk.old_shape(result)[axis : axis + 1] != (walk.batch,):
        return False
    walk.place(result, axis, Samples())
    return True


def _expand(walk: SampleWalk, node: Node) -> bool:
    data, result = node.inputs[0], node.outputs[0]
    if walk.marks_of(node.inputs[1]) or not walk.has_rank(data) or not walk.has_rank(result):
        return False
    ((axis, samples),), shape = walk.marks[data].items(), walk.old_shape(result)
    back = axis - len(walk.old_shape(data))
    if walk.old_shape(data)[axis] == 1 and shape[back] not in (1, None):
        walk.spread(node, 0, axis, shape[back], samples)
    walk.place(result, len(shape) + back, samples)
    (count,) = walk.old_shape(node.inputs[1]) or (None,)
    if not isinstance(count, int):
        return False
    entries = walk.listed(node, "shape") or [None] * count
    if -back <= count:
        given = walk.fact(node.inputs[1]).elements
        entries[back] = given[back] if given and given[back] == walk.shape(result)[back] else 1
    settle_list(walk, node, "shape", entries)
    return True


def _tile(walk: SampleWalk, node: Node) -> bool:
    where, counts = walk.where(node.inputs[0]), walk.listed(node, "repeats")
    if where is None or counts is None or counts[where[0]] is None:
        return False
    axis, samples = where
    walk.before_body(node)
    walk.place(
        node.outputs[0],
        axis,
        attrs.evolve(samples, outer=dims.multiply(samples.outer, counts[axis])),
    )
    return True


def _concat(walk: SampleWalk, node: Node) -> bool:
    """Batches that are joined end to end are interleaved from then on."""
    places = [walk.where(value) for value in node.inputs]
    rank = len(walk.old_shape(node.outputs[0]))
    axis = node.attrs.get("axis", 1) % max(rank, 1)
    if not all(where and where[0] == axis and not where[1].step for where in places):
        return False
    if not all(map(walk.has_rank, node.inputs)) or len({walk.inner(v) for v in node.inputs}) > 1:
        return False
    outer = dims.total(where[1].outer for where in places if where)
    walk.place(node.outputs[0], axis, Samples(outer))
    return outer is not None


def _split(walk: SampleWalk, node: Node) -> bool:
    """Interleaved batches can be taken apart again."""
    data = node.inputs[0]
    where = walk.where(data)
    if where is None or not walk.has_rank(data) or where[1].step:
        return False
    axis = where[0]
    if node.attrs.get("axis", 0) % len(walk.old_shape(data)) != axis or None in node.outputs:
        return False
    sizes = [walk.old_shape(value)[axis] for value in node.outputs]
    outers = [
        dims.exact_divide(size, dims.multiply(walk.batch, walk.inner(data))) for size in sizes
    ]
    is_listed = walk.listed(node, "split") is not None
    if None in outers or not (is_listed or len(set(sizes)) == 1):
        return False
    if is_listed:
        settle_list(walk, node, "split", [walk.scaled(size) for size in sizes])
    for value, outer in zip(node.outputs, outers, strict=True):
        walk.place(value, axis, Samples(outer))
    return True


def _slice(walk: SampleWalk, node: Node) -> bool:
    """A slice that took whole batches goes on doing so."""
    data, result = node.inputs[0], node.outputs[0]
    starts, ends = walk.listed(node, "starts"), walk.listed(node, "ends")
    where, shape = walk.where(data), walk.old_shape(data)
    if where is None or not (shape and starts and ends) or any(map(walk.marks_of, node.inputs[1:])):
        return False
    axis, samples = where
    sliced = walk.listed(node, "axes") or list(range(len(starts)))
    at = next((i for i, each in enumerate(sliced) if each in (axis, axis - len(shape))), None)
    if at is None:
        return False
    size, block = shape[axis], dims.multiply(walk.batch, walk.inner(data))
    start, length = starts[at], walk.old_shape(result)[axis]
    is_whole = length == size and size is not None
    if isinstance(start, int) and start < 0:
        start = dims.maximum(dims.add(size, start), 0)
    outer = dims.exact_divide(length, block)
    is_forward = (walk.listed(node, "steps") or [1] * len(starts))[at] == 1 or (
        is_whole and size == 1
    )
    if not is_forward or not outer or (start != 0 and dims.exact_divide(start, block) is None):
        return False
    steps = walk.listed(node, "steps")
    if steps and steps[at] != 1:
        settle_list(
            walk, node, "steps", [1 if each == at else step for each, step in enumerate(steps)]
        )
    starts[at] = walk.scaled(start)
    if not (isinstance(end := ends[at], int) and end >= TO_THE_END):
        ends[at] = (
            TO_THE_END if dims.add(start, length) == size else walk.scaled(dims.add(start, length))
        )
    settle_list(walk, node, "starts", starts)
    settle_list(walk, node, "ends", ends)
    walk.place(result, axis, attrs.evolve(samples, outer=outer))
    return True


REPAIRS = {"Concat": _concat, "Expand": _expand, "Slice": _slice, "Split": _split, "Tile": _tile}

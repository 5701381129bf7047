"""Rotary embedding: the first features of the last axis are turned, in pairs, by some angles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from graphkit.edit.idioms.heads import Source, has_size, inserted_axis, joins_axis, known_integers
from graphkit.ir import Node, Outlet
from graphkit.ir.matching import Facts, Formula, either, inferred

_by_feature = Formula(lambda x, swapped, cos, sin: x * cos + swapped * sin)
_real = Formula(lambda a, b, cos, sin: a * cos - b * sin)
_imaginary = Formula(lambda a, b, cos, sin: a * sin + b * cos)
_negated = Formula(lambda x: either(-x, x * -1))


@attrs.frozen
class Rotary:
    """The first `size` features of `x`, turned. A pair is neighbours, or one from each half.

    The angles have a column for each pair or, if `is_per_feature`, for each feature. Their other
    axes are the caller's to check.
    """

    x: Outlet
    cos: Outlet
    sin: Outlet
    size: int
    interleaved: bool
    is_per_feature: bool
    nodes: list[Node]


@attrs.frozen
class _Part:
    """Some features of `whole`, and the nodes that pick them."""

    whole: Outlet
    features: range
    nodes: list[Node]


@attrs.frozen
class _Turn:
    """The arithmetic of a rotation, on the first and second members of the pairs."""

    first: Outlet
    second: Outlet
    cos: Outlet
    sin: Outlet
    interleaved: bool
    nodes: list[Node]
    both: Outlet | None = None
    """Given if the angles are per feature."""


def rotary_at(node: Node, facts: Facts = inferred) -> Rotary | None:
    """The rotary embedding whose last node this is, if any."""
    if not node.is_op("Add", "Concat", "Reshape"):
        return None
    readings = [(_turns(node, facts), None)]
    if joins_axis(node, -1, facts) and len(node.inputs) == 3:
        readings = [(_by_pair(node.inputs[:2], False, [], facts), node.inputs[2])]
    elif joins_axis(node, -1, facts) and len(node.inputs) == 2 and node.inputs[0].producer:
        readings.append((_turns(node.inputs[0].producer, facts), node.inputs[1]))
    for turns, rest in readings:
        for turn in turns:
            if (found := _of_one_value(turn, rest, node, facts)) is not None:
                return found
    return None


def repeats_for_pairs(rotary: Rotary, facts: Facts = inferred) -> bool:
    """Whether both features of each pair are sure to have the same angle."""
    tables = (rotary.cos, rotary.sin)
    return not rotary.is_per_feature or all(_repeats(x, rotary.interleaved, facts) for x in tables)


def _repeats(table: Outlet, interleaved: bool, facts: Facts) -> bool:
    while (array := facts(table).array) is None:
        if (node := table.producer) is None:
            return False
        if (joined := _joined(node, facts)) is not None:
            (first, second), is_interleaved, _ = joined
            return first is second and is_interleaved == interleaved
        if (source := _with_same_columns(node, facts)) is None:
            return interleaved and _is_each_doubled(node, facts)
        table = source
    halves = (array[..., ::2], array[..., 1::2]) if interleaved else np.split(array, 2, -1)
    return bool(np.array_equal(*halves))


def _with_same_columns(node: Node, facts: Facts) -> Outlet | None:
    """The input of which a node keeps the columns, doing the same to each."""
    result = node.outputs[0]
    wide = [
        x for x in node.inputs if x is not None and (facts(x).shape or ())[-1:] not in ((), (1,))
    ]
    if node.is_op("Mul") and len(wide) == 1 and None not in (facts(x).shape for x in node.inputs):
        source, is_kept = wide[0], True
    elif node.is_op("Gather"):
        source = node.inputs[0]
        is_kept = node.attrs.get("axis", 0) not in (-1, len(facts(source).shape or ()) - 1)
    elif node.is_op("Slice"):
        source, steps = node.inputs[0], known_integers(node, "steps", facts)
        is_kept = steps is not None and all(step == 1 for step in steps)
    elif node.is_op("Cast", "Cos", "Expand", "Identity", "Reshape", "Sin", "Squeeze", "Unsqueeze"):
        source, is_kept = node.inputs[0], True
    else:
        return None
    return source if is_kept and _width(source, facts) == _width(result, facts) else None


def _is_each_doubled(node: Node, facts: Facts) -> bool:
    """Whether a node flattens a last axis that holds two copies of each element."""
    repeat = node.inputs[0].producer if node.is_op("Reshape") else None
    if repeat is None or not repeat.is_op("Concat", "Expand", "Tile"):
        return False
    if repeat.op_type == "Concat" and len(set(repeat.inputs)) > 1:
        return False
    return (_width(repeat.inputs[0], facts), _width(repeat.outputs[0], facts)) == (1, 2)


def cut_in_two(first: Outlet, rest: Outlet, facts: Facts = inferred) -> Outlet | None:
    """The value that has these first features and then these others, if both are cut from one."""
    size = _width(first, facts)
    width = size + _width(rest, facts)
    found = _whole_of([(first, range(size)), (rest, range(size, width))], width, facts)
    return found.value if found else None


def _turns(node: Node, facts: Facts) -> Iterator[_Turn]:
    if (joined := _joined(node, facts)) is not None:
        yield from _by_pair(*joined, facts)
    for match in _by_feature.matches_at(node, facts):
        if (joined := _joined(match["swapped"].producer, facts)) is not None:
            (negated, first), interleaved, nodes = joined
            for sign in _negated.matches_at(negated.producer, facts) if negated.producer else ():
                nodes = [*sign.nodes, *nodes, *match.nodes]
                angles = match["cos"], match["sin"]
                yield _Turn(first, sign["x"], *angles, interleaved, nodes, match["x"])


def _by_pair(
    halves: Sequence[Outlet], interleaved: bool, nodes: list[Node], facts: Facts
) -> Iterator[_Turn]:
    left, right = (half.producer for half in halves)
    for real in _real.matches_at(left, facts) if left and right else ():
        for imaginary in _imaginary.matches_at(right, facts) if right else ():
            if real.arguments == imaginary.arguments:
                a, b, cos, sin = (real[name] for name in ("a", "b", "cos", "sin"))
                yield _Turn(a, b, cos, sin, interleaved, [*real.nodes, *imaginary.nodes, *nodes])


def _joined(node: Node | None, facts: Facts) -> tuple[list[Outlet], bool, list[Node]] | None:
    """Two values side by side on the last axis, or interleaved by stacking and flattening."""
    if node is not None and joins_axis(node, -1, facts):
        return (list(node.inputs), False, [node]) if len(node.inputs) == 2 else None
    stack = node.inputs[0].producer if node is not None and node.is_op("Reshape") else None
    if node is None or stack is None or not joins_axis(stack, -1, facts) or len(stack.inputs) != 2:
        return None
    sizes = (facts(stack.outputs[0]).shape or ())[:-2]
    if len(facts(node.outputs[0]).shape or ()) != len(sizes) + 1:
        return None
    if not all(has_size(node.outputs[0], *pair, facts) for pair in enumerate(sizes)):
        return None
    columns = [value.producer for value in stack.inputs]
    kept = [n for n in columns if n is not None and inserted_axis(n, len(sizes) + 1, facts)]
    return ([n.inputs[0] for n in kept], True, [*kept, stack, node]) if len(kept) == 2 else None


def _of_one_value(turn: _Turn, rest: Outlet | None, last: Node, facts: Facts) -> Rotary | None:
    """A turn whose operands, with the `rest`, are the right features of one value."""
    pairs = _width(turn.first, facts)
    columns = pairs if turn.both is None else 2 * pairs
    if not pairs or any(_width(table, facts) != columns for table in (turn.cos, turn.sin)):
        return None
    size = 2 * pairs
    width = size + (0 if rest is None else _width(rest, facts))
    first, second = (range(0, size, 2), range(1, size, 2))
    if not turn.interleaved:
        first, second = range(pairs), range(pairs, size)
    wanted = [(turn.first, first), (turn.second, second)]
    wanted += [(turn.both, range(size))] if turn.both is not None else []
    wanted += [(rest, range(size, width))] if rest is not None else []
    if (x := _whole_of(wanted, width, facts)) is None:
        return None
    nodes = list(dict.fromkeys([*x.nodes, *turn.nodes, last]))
    is_per_feature = turn.both is not None
    return Rotary(x.value, turn.cos, turn.sin, size, turn.interleaved, is_per_feature, nodes)


def _whole_of(wanted: Sequence[tuple[Outlet, range]], width: int, facts: Facts) -> Source | None:
    """A value of this width of which each of some others holds the given features."""
    found = [
        {part.whole: part for part in _parts(value, facts) if part.features == features}
        for value, features in wanted
        if features
    ]
    for x in found[0] if len(found) == len(wanted) else ():
        if _width(x, facts) == width and all(x in parts for parts in found):
            return Source(x, [node for parts in found for node in parts[x].nodes])
    return None


def _width(value: Outlet, facts: Facts) -> int:
    """The size of the last axis, or 0 if it is not fixed."""
    shape = facts(value).shape
    return int(shape[-1]) if shape and isinstance(shape[-1], int) else 0


def _parts(value: Outlet, facts: Facts) -> Iterator[_Part]:
    """A value as all of itself, and then as some features of each value that it is cut from."""
    part = _Part(value, range(_width(value, facts)), [])
    yield part
    while (node := part.whole.producer) and (cut := _cut(node, part.whole, facts)):
        inner = part.features
        features = cut[inner.start : inner.stop : inner.step]
        part = _Part(node.inputs[0], features, [node, *part.nodes])
        yield part


def _cut(node: Node, value: Outlet, facts: Facts) -> range | None:
    """The features of its input that a node puts in a value, if it cuts no other axis."""
    if not node.is_op("Slice", "Split"):
        return None
    source, count = node.inputs[0], _width(value, facts)
    last, features = (-1, len(facts(source).shape or ()) - 1), range(_width(source, facts))
    if node.op_type == "Split":
        earlier = node.outputs[: node.outputs.index(value)]
        widths = [0 if other is None else _width(other, facts) for other in earlier]
        is_known = node.attrs.get("axis", 0) in last and all(widths)
        return features[sum(widths) :][:count] if is_known else None
    starts, axes, steps = (
        known_integers(node, name, facts) for name in ("starts", "axes", "steps")
    )
    if starts is None or axes is None or steps is None or len(starts) != 1:
        return None
    (axis,), (step,) = axes or [0], steps or [1]
    return features[starts[0] :: step][:count] if axis in last and step > 0 else None

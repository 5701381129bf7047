"""How keys and values reach attention: after those of the past, repeated, and transposed.

Heads are [batch, heads, sequence, features].
"""

from __future__ import annotations

import attrs

from graphkit.ir import Node, Outlet
from graphkit.ir.matching import Facts, inferred
from graphkit.ops import integers_argument
from graphkit.types import Dim


@attrs.frozen
class Source:
    """The value from which some nodes make another."""

    value: Outlet
    nodes: list[Node]


def untransposed(value: Outlet, facts: Facts = inferred) -> Source | None:
    """The heads of which a value has the last two axes exchanged.

    PyTorch's default exporter merges the batch and the heads while it does that.
    """
    node = value.producer
    if node is not None and _is_transpose(node, (0, 1, 3, 2)):
        return Source(node.inputs[0], [node])
    swap = node.inputs[0].producer if node is not None and node.is_op("Reshape") else None
    merge = swap.inputs[0].producer if swap is not None and _is_transpose(swap, (0, 2, 1)) else None
    if node is None or swap is None or merge is None or not merge.is_op("Reshape"):
        return None
    shape = facts(merge.inputs[0]).shape or ()
    if len(shape) != 4 or len(facts(value).shape or ()) != 4:
        return None
    sizes = [(merge.outputs[0], 1, shape[2]), (merge.outputs[0], 2, shape[3])]
    sizes += [(value, axis, shape[own]) for axis, own in enumerate((0, 1, 3, 2))]
    is_same = all(has_size(*size, facts) for size in sizes)
    return Source(merge.inputs[0], [merge, swap, node]) if is_same else None


def unrepeated(value: Outlet, facts: Facts = inferred) -> Source | None:
    """The heads of which a value has each several times in a row."""
    merge = value.producer
    repeat = merge.inputs[0].producer if merge is not None and merge.is_op("Reshape") else None
    if merge is None or repeat is None or not repeat.is_op("Expand", "Tile"):
        return None
    insert = repeat.inputs[0].producer
    if insert is None or not inserted_axis(insert, 2, facts):
        return None
    heads = insert.inputs[0]
    before, between, after = (facts(x).shape or () for x in (heads, repeat.outputs[0], value))
    if (len(before), len(between), len(after)) != (4, 5, 4) or None in before:
        return None
    count, copies = before[1], between[2]
    if between[:2] + between[3:] != before or not isinstance(count, int):
        return None
    # With these three, the sequence keeps its length too.
    is_same = isinstance(copies, int) and all(
        has_size(value, axis, size, facts)
        for axis, size in ((0, before[0]), (1, count * copies), (3, before[3]))
    )
    return Source(heads, [insert, repeat, merge]) if is_same else None


def appending(value: Outlet, facts: Facts = inferred) -> Node | None:
    """The Concat that makes some heads by putting new tokens after those of the past."""
    node = value.producer
    is_heads = node is not None and len(node.inputs) == 2 and len(facts(value).shape or ()) == 4
    return node if node is not None and is_heads and joins_axis(node, 2, facts) else None


def joins_axis(node: Node, axis: int, facts: Facts) -> bool:
    """Whether a node is a Concat along an axis."""
    rank = len(facts(node.outputs[0]).shape or ()) if node.is_op("Concat") else 0
    own = node.attrs.get("axis")
    return rank > 0 and isinstance(own, int) and own % rank == axis % rank


def inserted_axis(node: Node, axis: int, facts: Facts) -> bool:
    """Whether a node does no more than add an axis at this position."""
    if not node.is_op("Unsqueeze", "Reshape"):
        return False
    before, after = facts(node.inputs[0]).shape, facts(node.outputs[0]).shape
    if before is None or after is None or len(after) != len(before) + 1:
        return False
    if node.op_type == "Reshape":
        return None not in before and after == (*before[:axis], 1, *before[axis:])
    return known_integers(node, "axes", facts) in ([axis], [axis - len(after)])


def known_integers(node: Node, name: str, facts: Facts) -> list[int] | None:
    """An argument that lists integers, if it is the same on every run; empty if omitted."""
    return integers_argument(node, name, lambda value: facts(value).array)


def has_size(value: Outlet, axis: int, size: Dim, facts: Facts) -> bool:
    """Whether an axis has a size, unless the value is empty.

    What a Reshape is asked for counts too: its result is otherwise only where that size is 0.
    """
    shape, node = facts(value).shape, value.producer
    if size is None or shape is None or shape[axis] == size:
        return size is not None and shape is not None
    target = node.input(1) if node is not None and node.is_op("Reshape") else None
    asked = None if target is None or isinstance(size, int) else facts(target).elements
    return asked is not None and asked[axis] == size


def _is_transpose(node: Node, permutation: tuple[int, ...]) -> bool:
    return node.is_op("Transpose") and tuple(node.attrs.get("perm", ())) == permutation

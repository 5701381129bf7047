"""Repairs the nodes whose arguments hold an old size, and warns of those that may."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphkit.ir import Node, Outlet
from graphkit.ir.doors import looking
from graphkit.ops import input_named
from graphkit.passes.conversions.resizing.lengths.constants import extend_input
from graphkit.passes.conversions.resizing.lengths.sizes import Size, SizeWalk
from graphkit.passes.conversions.resizing.walk import TO_THE_END
from graphkit.types import Dim, dims

_FIXED_POSITIONS = (
    "picks fixed positions from an axis whose size changes, and goes on picking those"
)

_INDEX_ARITHMETIC = ("Add", "Cast", "Expand", "Identity", "Mul", "Reshape", "Sub", "Unsqueeze")


def _follows(walk: SizeWalk, node: Node, name: str, at: int) -> bool:
    return any(walk.follows(input_named(node, name))[at : at + 1])


def _listed_now(walk: SizeWalk, node: Node, name: str) -> list[Dim]:
    """An argument's entries, with None for those that the model computes from the new size."""
    entries = walk.listed(node, name) or []
    return [None if _follows(walk, node, name, at) else each for at, each in enumerate(entries)]


def _update(walk: SizeWalk, node: Node, name: str, entries: list[Dim]) -> None:
    if entries != _listed_now(walk, node, name):
        walk.set_list(node, name, entries)


def _expand(walk: SizeWalk, node: Node) -> None:
    entries, rank = _listed_now(walk, node, "shape"), len(walk.old_shape(node.inputs[0]))
    for axis in walk.marks_of(node.inputs[0]):
        if rank - axis <= len(entries) and entries[axis - rank] is not None:
            if entries[axis - rank] not in (1, walk.old_shape(node.inputs[0])[axis]):
                raise walk.refusal(node, "it stretches an axis whose size is no longer 1")
            entries[axis - rank] = 1
    _update(walk, node, "shape", entries)


def _resize(walk: SizeWalk, node: Node) -> None:
    """The result follows an earlier image of its size, which it is to meet, or else its source."""
    data, entries = node.inputs[0], _listed_now(walk, node, "sizes")
    rank = len(walk.old_shape(data))
    listed = [axis % rank for axis in node.attrs.get("axes", range(rank))]
    for at, (axis, target) in enumerate(zip(listed, entries, strict=False)):
        size = walk.size(data, axis)
        if not (size.changes and isinstance(target, int) and isinstance(size.old, int)):
            continue
        like = [
            each.new
            for each, factors in walk.seen.items()
            if each.old == target
            and len(factors) == 1
            and dims.names(each.new) == dims.names(size.new)
        ]
        if target == size.old:
            entries[at] = size.new
        elif like and not (data.is_input and target < size.old):
            entries[at] = like[-1]
        elif target % size.old == 0 and not data.is_input:
            entries[at] = dims.multiply(size.new, target // size.old)
        else:
            walk.warnings.append((node, "resizes to a fixed size, and goes on doing so"))
    _update(walk, node, "sizes", entries)


def _pool(walk: SizeWalk, node: Node) -> None:
    """A window that covered the whole image goes on doing so."""
    sides, attrs = walk.old_shape(node.inputs[0])[2:], node.attrs
    is_plain = not any(attrs.get("pads", ())) and set(attrs.get("dilations", [1])) == {1}
    is_plain &= not attrs.get("auto_pad", "").startswith("SAME") and len(node.outputs) == 1
    # With ceil_mode, the window may be larger than the image.
    covers = all(
        isinstance(side, int) and side <= window
        for side, window in zip(sides, attrs["kernel_shape"], strict=True)
    )
    if is_plain and covers and max(walk.marks[node.inputs[0]]) > 1:
        kept = {"p": attrs["p"]} if "p" in attrs else {}
        walk.patch(node).become(f"Global{node.op_type}", node.inputs[0], **kept)


def _boundary(walk: SizeWalk, size: Size, position: Dim) -> Dim:
    """What becomes of a position where two of the parts that make up an axis meet."""
    parts = walk.parts.get(size, (size,))
    ahead = (parts[:count] for count in range(len(parts) + 1))
    found = next(
        (each for each in ahead if dims.total(part.old for part in each) == position), None
    )
    return None if found is None else dims.total(part.new for part in found)


def _slice(walk: SizeWalk, node: Node) -> None:
    data = node.inputs[0]
    starts, ends = _listed_now(walk, node, "starts"), _listed_now(walk, node, "ends")
    rank, steps = len(walk.old_shape(data)), walk.listed(node, "steps") or [1] * len(starts)
    for at, listed in enumerate(walk.listed(node, "axes") or range(len(starts))):
        if not (isinstance(listed, int) and starts and ends and listed % rank in walk.marks[data]):
            continue
        size, start, end, step = walk.size(data, listed), starts[at], ends[at], steps[at]
        if not isinstance(size.old, int) or not isinstance(step, int):
            continue
        is_sure = True
        if isinstance(end, int) and step > 0 and size.old <= end < TO_THE_END:
            ends[at] = TO_THE_END
        elif isinstance(end, int) and step < 0 and -TO_THE_END < end < -size.old:
            ends[at] = -TO_THE_END
        elif isinstance(end, int) and 0 < end < size.old:
            moved = _boundary(walk, size, end)
            ends[at], is_sure = moved or end, moved is not None or (end == 1 and size.old > 2)
        if isinstance(start, int) and step < 0 and start >= size.old - 1:
            starts[at] = -1
        elif isinstance(start, int) and start > 0:
            moved = _boundary(walk, size, start)
            starts[at] = moved or start
            is_sure &= moved is not None or (start < max(step, 2) and start < size.old - 1)
        if not is_sure:
            walk.warnings.append((node, _FIXED_POSITIONS))
    _update(walk, node, "starts", starts)
    _update(walk, node, "ends", ends)


def _split(walk: SizeWalk, node: Node) -> None:
    data, entries = node.inputs[0], _listed_now(walk, node, "split")
    size = walk.size(data, node.attrs.get("axis", 0))
    if not size.changes or not entries or None in entries:
        return
    ends = [_boundary(walk, size, dims.total(entries[:count])) for count in range(len(entries) + 1)]
    if None not in ends:
        _update(walk, node, "split", list(map(dims.subtract, ends[1:], ends)))
    elif len(set(entries)) == 1:
        _update(walk, node, "split", [dims.floor_divide(size.new, len(entries))] * len(entries))
    else:
        raise walk.refusal(node, f"it splits a changed axis into the fixed sizes {entries}")


def _gather(walk: SizeWalk, node: Node) -> None:
    """Fixed indices are extended if they run through a changed axis, as in `x[arange(n)]`."""
    data, picks = node.inputs[:2]
    axes, indices = walk.axes(node), walk.old(picks).array
    along = [at for at in walk.marks_of(data) if axes and axes.inputs[0][at] == "~"]
    if not along:
        return
    if indices is None or picks in walk.new:
        if any(_holds_old_stride(walk, picks, data, axis) for axis in along):
            walk.warnings.append((node, "finds positions by an old size, and goes on doing so"))
        return
    size = walk.size(data, along[0])
    runs = {axis: size.new for axis, count in enumerate(indices.shape) if count == size.old != 1}
    if (
        len(along) == 1
        and len(runs) == 1
        and indices.max() + 1 == size.old
        and extend_input(walk, node, 1, runs)
    ):
        return
    if not ((indices == 0) | (indices == -1)).all():
        walk.warnings.append((node, _FIXED_POSITIONS))


def _holds_old_stride(walk: SizeWalk, picks: Outlet, data: Outlet, axis: int) -> bool:
    """Whether indices into merged axes are computed as `row * length + at` with a fixed length."""
    factors = walk.factors(data, axis)
    strides = [f.old for f in factors[1:] if f.changes and isinstance(f.old, int) and f.old > 1]
    pending, seen = [picks] if strides else [], set()
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        array, node = None if value in walk.new else walk.old(value).array, value.producer
        if array is not None:
            if array.any() and any(not (array % stride).any() for stride in strides):
                return True
        elif node is not None and node.is_op(*_INDEX_ARITHMETIC):
            pending += node.inputs if node.is_op("Add", "Mul", "Sub") else node.inputs[:1]
    return False


def _sum(walk: SizeWalk, node: Node) -> None:
    """A mean that was written as a sum over a constant count would keep that count."""
    count = dims.floor_divide(
        *(dims.product(walk.old_shape(v)) for v in (node.inputs[0], node.outputs[0]))
    )
    axes = walk.axes(node)
    if axes is None or all(axes.inputs[0][at][0].isalpha() for at in walk.marks[node.inputs[0]]):
        return
    for reader, index in looking.uses(node.outputs[0]):
        other = reader.inputs[1 - index] if reader.is_op("Div", "Mul") else None
        array = None if other is None or other in walk.new else walk.old(other).array
        if array is not None and array.size == 1 and isinstance(count, int) and count > 1:
            factor = array.item() if reader.op_type == "Div" else array.item() * count**2
            if math.isclose(factor, count, rel_tol=1e-3):
                walk.warnings.append(
                    (reader, f"divides a sum by its old count of {count}, and goes on doing so")
                )


REPAIRS: dict[str, Callable[[SizeWalk, Node], None]] = {
    "AveragePool": _pool,
    "Expand": _expand,
    "Gather": _gather,
    "GatherElements": _gather,
    "GatherND": _gather,
    "LpPool": _pool,
    "MaxPool": _pool,
    "ReduceSum": _sum,
    "Resize": _resize,
    "ScatterElements": _gather,
    "ScatterND": _gather,
    "Slice": _slice,
    "Split": _split,
}
"""For nodes whose first input has a changed axis."""

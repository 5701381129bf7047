"""Follows a resolution or a length through Reshape, Flatten, Squeeze and Unsqueeze.

The factors of the input's axes are dealt out, in order, to the axes of the result. Where a changed
size is cut in two, as into windows or patches, their number changes and their size stays.
"""

from __future__ import annotations

from graphkit.ir import Node
from graphkit.passes.conversions.resizing.lengths.sizes import Factors, Size, SizeWalk
from graphkit.types import Dim, Shape, dims

_UNSURE = "so check the result at the new size"


def follow_reshape(walk: SizeWalk, node: Node) -> bool:
    """Repair a node and note its result. False if it follows the change as it is."""
    data, result = node.inputs[0], node.outputs[0]
    source, old = walk.old_shape(data), walk.old_shape(result)
    if node.op_type == "Squeeze":
        dropped = walk.listed(node, "axes") or [at for at, dim in enumerate(source) if dim == 1]
        if any(at in dropped or at - len(source) in dropped for at in walk.marks[data]):
            raise walk.refusal(node, "it removes an axis whose size changes")
        if walk.listed(node, "axes") or not all(map(walk.can_measure, source)):
            return False
        # Without axes it would also remove one that happens to be 1 at the new size.
        patch, kept = (
            walk.patch(node),
            [dim for at, dim in enumerate(walk.shape(data)) if at not in dropped],
        )
        patch.become("Reshape", data, walk.vector(patch, kept))
        walk.resize(result, kept)
        return True
    if node.op_type != "Reshape":
        if node.op_type == "Flatten" and (dealt := _deal(walk, node, [False] * 2)):
            _remember(walk, old, dealt)
        return False
    entries = walk.listed(node, "shape") or [None] * len(old)
    follows = walk.follows(node.input(1)) or [False] * len(entries)
    if not node.attrs.get("allowzero"):
        follows = [
            each or (entries[at] == 0 and at in walk.marks[data]) for at, each in enumerate(follows)
        ]
    is_free = [each or entry == -1 for each, entry in zip(follows, entries, strict=True)]
    dealt = _deal(walk, node, is_free) if walk.has_rank(result) else None
    if dealt is None:
        # A -1 that stands for an open size, such as the batch, is spoken for.
        can_change = any(follows) or any(
            entry == -1 and not isinstance(dim, str)
            for entry, dim in zip(entries, old, strict=False)
        )
        if entries and not can_change:
            raise walk.refusal(node, f"its new shape {list(old)} cuts across the changed axes")
        if not any(follows) and node.input(1) not in walk.new:
            walk.warnings.append((node, f"is taken to let only its size of -1 change, {_UNSURE}"))
        return False
    wanted = _remember(walk, old, dealt)
    stale = [at for at, dim in enumerate(wanted) if dim != old[at] and not follows[at]]
    if not stale and all(each == (wanted[at] != old[at]) for at, each in enumerate(follows)):
        natural = walk.infer(node, walk.fact)[0].shape or wanted
        # The model's own arithmetic may say more, as where it rounds up after padding.
        wanted = tuple(
            b if _is_same(walk, a, b) else a for a, b in zip(natural, wanted, strict=True)
        )
    elif not stale:
        return False
    elif any(follows) or len(stale) > 1 or entries[stale[0]] != -1:
        _retarget(walk, node, wanted, dealt)
    walk.resize(result, wanted)
    return True


def _is_same(walk: SizeWalk, first: Dim, second: Dim) -> bool:
    """Whether two sizes agree at some multiples of the old size, where divisions are exact."""
    trials = [{name: old * times for name, old in walk.old_sizes.items()} for times in (1, 2, 3)]
    return first is None or all(
        dims.substitute(first, each) == dims.substitute(second, each) for each in trials
    )


def _retarget(walk: SizeWalk, node: Node, wanted: Shape, dealt: list[Factors]) -> None:
    unknown = [at for at, dim in enumerate(wanted) if not walk.can_measure(dim)]
    changing = [at for at, factors in enumerate(dealt) if any(each.changes for each in factors)]
    # With a -1 beside a computed size, a size that does not divide could pass unnoticed.
    free = unknown or (changing if sum(isinstance(dim, str) for dim in wanted) == 1 else [])
    if len(free) > 1:
        raise walk.refusal(node, "the sizes of its result are not known")
    walk.set_list(node, "shape", [-1 if at in free else dim for at, dim in enumerate(wanted)])


def _remember(walk: SizeWalk, old: Shape, dealt: list[Factors]) -> Shape:
    """The new shape, with the factors of its changed axes noted."""
    wanted = tuple(dims.product(each.new for each in factors) for factors in dealt)
    for was, now, factors in zip(old, wanted, dealt, strict=True):
        if was != now:
            walk.remember(Size(was, now), factors)
    return wanted


def _deal(walk: SizeWalk, node: Node, is_free: list[bool]) -> list[Factors] | None:
    """The factors of each axis of the result; None if its sizes do not part them cleanly."""
    data, target = node.inputs[0], walk.old_shape(node.outputs[0])
    source = walk.old_shape(data)
    if None in source or None in target or 0 in source or not target:
        return None
    pending = _merged([each for at in range(len(source)) for each in walk.factors(data, at)])[::-1]
    dealt: list[list[Size]] = [[] for _ in target]
    for at, room in enumerate(target):
        while pending and (room != 1 or _takes_unit(walk, node, pending[-1], at)):
            factor = pending.pop()
            if (left := dims.exact_divide(room, factor.old)) is None:
                inner = dims.exact_divide(factor.old, room)
                if inner is None:
                    return None
                factor, rest = _cut(walk, node, factor, room, inner, is_free[at : at + 2])
                pending.append(rest)
            dealt[at].append(factor)
            room = left or 1
    if any(factor.old != 1 for factor in pending):
        return None
    dealt[-1] += pending[::-1]
    return [_rejoined(walk, factors) for factors in dealt]


def _merged(factors: list[Size]) -> list[Size]:
    """Factors with the neighbours that stay as they are multiplied together."""
    merged: list[Size] = []
    for factor in factors:
        if merged and not factor.changes and not merged[-1].changes:
            size = dims.multiply(merged.pop().old, factor.old)
            merged.append(Size(size, size))
        elif factor != (1, 1):
            merged.append(factor)
    return merged


def _takes_unit(walk: SizeWalk, node: Node, factor: Size, at: int) -> bool:
    """Whether a changed size of 1 goes to this axis, which has no room for a larger one."""
    data, target = node.inputs[0], walk.old_shape(node.outputs[0])
    if factor.old != 1 or target[at] != 1:
        return False
    run = next((n for n, dim in enumerate(target[at:]) if dim != 1), len(target) - at)
    if run == 1:
        return True
    own = [axis for axis, factors in walk.marks[data].items() if factors == (factor,)]
    if own and walk.old_shape(data)[: at + run] == target[: at + run] and own[-1] >= at:
        return at in own
    walk.warnings.append(
        (node, f"has several axes of size 1, of which the last is taken to change, {_UNSURE}")
    )
    return False


def _cut(
    walk: SizeWalk, node: Node, factor: Size, outer: Dim, inner: Dim, is_free: list[bool]
) -> tuple[Size, Size]:
    if not factor.changes:
        return Size(outer, outer), Size(inner, inner)
    if is_free == [False, True]:
        pair = Size(outer, outer), Size(inner, dims.floor_divide(factor.new, outer))
    else:
        pair = Size(outer, dims.floor_divide(factor.new, inner)), Size(inner, inner)
        if not is_free[0] and outer == 2 and inner != 2:
            walk.warnings.append(
                (node, f"is taken to cut pieces of {inner} rather than halves, {_UNSURE}")
            )
    walk.wholes[pair] = factor
    return pair


def _rejoined(walk: SizeWalk, factors: list[Size]) -> Factors:
    """Factors with those that were cut from one size put together again."""
    joined: list[Size] = []
    for factor in factors:
        whole = walk.wholes.get((joined[-1], factor)) if joined else None
        if whole is None:
            joined.append(factor)
        else:
            joined[-1] = whole
    return tuple(joined)

"""Follows the batch through Reshape, Flatten, Squeeze and Unsqueeze.

Elements keep their order, so the batch lands where as many elements lie ahead of it as before.
"""

from __future__ import annotations

import attrs

from graphkit.errors import GraphError
from graphkit.ir import Node
from graphkit.passes.conversions.resizing.batch.cuts import settle_list
from graphkit.passes.conversions.resizing.batch.samples import SampleWalk
from graphkit.types import Dim, Shape, dims


def follow_reshape(walk: SampleWalk, node: Node) -> bool:
    """Repair a node. False if too little is known of its shapes to prove anything."""
    data, result = node.inputs[0], node.outputs[0]
    ((axis, samples),) = walk.marks[data].items()
    source, target = walk.old_shape(data), walk.old_shape(result)
    if not walk.has_rank(result):
        return False
    natural = _natural_shape(walk, node)
    landings = _landings(walk, source, axis, samples.outer, target)
    if node.op_type == "Unsqueeze" and (added := walk.listed(node, "axes")):
        places = [
            at for at in range(len(target)) if at not in added and at - len(target) not in added
        ]
        landings = landings if samples.squeezed_by and landings else [(places[axis], samples.outer)]
    if not landings:
        if None in source or None in target or not source:
            return _follows_anyway(walk, node, natural)
        raise walk.refusal(node, f"the batch is not one axis of its new shape {list(target)}")

    def likelihood(landing: tuple[int, Dim]) -> tuple[bool, ...]:
        # A batch of 1 fits in several places. Each is right, but later nodes may refuse some.
        at, outer = landing
        is_alone = target[at] == walk.batch
        is_meant = walk.is_size(node.input(1)) and natural[at : at + 1] == (
            walk.scaled(target[at]),
        )
        same_rest = target[at + 1 :] == source[axis + 1 :]
        return (
            is_alone,
            is_meant,
            is_alone and at == axis,
            same_rest,
            at < len(target) - 1,
            outer == 1,
        )

    at, outer = max(landings, key=likelihood)
    is_alone, is_meant = likelihood((at, outer))[:2]
    if node.op_type == "Reshape" and not (is_alone or is_meant) and _to_unit_axis(walk, node):
        return True
    squeezed_by = samples.squeezed_by or (node if node.op_type == "Squeeze" else None)
    is_lost = target[at] != walk.batch and (samples.squeezed_by or source[axis : axis + 1] == (1,))
    step = samples.step if len(samples.step) < 2 or source[-1] == target[-1] else (None,)
    walk.place(
        result,
        at,
        attrs.evolve(samples, outer=outer, step=step, squeezed_by=squeezed_by if is_lost else None),
    )
    wanted = walk.shape(result)
    is_blind = node.op_type == "Squeeze" and not walk.listed(node, "axes")
    if node.op_type == "Reshape":
        _retarget(walk, node, axis, at, natural)
    elif node.op_type == "Flatten" and natural != wanted and target[0] == 1 and at == 0:
        walk.patch(node).set(axis=axis + 1)
    elif is_blind or natural != wanted:
        patch = walk.patch(node)
        patch.become(
            "Reshape",
            data,
            walk.vector(patch, [-1 if each == at else dim for each, dim in enumerate(wanted)]),
        )
    return True


def _to_unit_axis(walk: SampleWalk, node: Node) -> bool:
    """Put back a Transpose of a batch of 1, which moves nothing and so was written as a Reshape."""
    data, result = node.inputs[0], node.outputs[0]
    ((_, samples),), target = walk.marks[data].items(), walk.old_shape(result)
    # A batch that leads may be merged on purpose, and a last axis of 1 is seldom a batch.
    if walk.ahead(data) == 1 or 1 not in target[:-1] or samples.step or samples.squeezed_by:
        return False
    at = target.index(1)
    ahead = dims.product(target[:at])
    if not (all(map(walk.can_measure, target)) and walk.can_reorder(data, ahead)):
        return False
    walk.place(result, at, attrs.evolve(samples, outer=1))
    patch = walk.patch(node)
    ordered = walk.reordered(patch, data, ahead)
    patch.become("Reshape", ordered, walk.vector(patch, walk.shape(result)))
    return True


def _natural_shape(walk: SampleWalk, node: Node) -> Shape:
    """The shape that the node would give unrepaired; empty if it would fail."""
    try:
        return walk.infer(node, walk.fact)[0].shape or ()
    except GraphError:
        return ()


def _landings(
    walk: SampleWalk, source: Shape, axis: int, outer: Dim, target: Shape
) -> list[tuple[int, Dim]]:
    """Each axis of `target` that can hold the whole batch, with what is ahead of it there."""
    ahead = dims.product([*source[:axis], outer]) if source else 1
    fits: list[tuple[int, Dim]] = []
    for at, size in enumerate(target):
        left = dims.exact_divide(ahead, dims.product(target[:at]))
        if left is not None and (
            (size is None and left == 1 and walk.batch == 1 and 1 not in target[:at])
            or dims.exact_divide(size, dims.multiply(left, walk.batch)) is not None
        ):
            fits.append((at, left))
    return fits


def _follows_anyway(walk: SampleWalk, node: Node, natural: Shape) -> bool:
    """Whether a target of unknown sizes starts as its input does, with an axis for the batch."""
    data, result = node.inputs[0], node.outputs[0]
    ((axis, samples),) = walk.marks[data].items()
    is_kept = (
        axis == 0
        and bool(natural)
        and natural[0] is not None
        and natural[:1] == walk.shape(data)[:1]
    )
    if is_kept:
        walk.place(result, 0, samples)
    return is_kept


def _retarget(walk: SampleWalk, node: Node, axis: int, at: int, natural: Shape) -> None:
    """Make a Reshape's target follow the batch, with as little arithmetic as will do."""
    data, result = node.inputs[0], node.outputs[0]
    old, wanted = walk.old_shape(result), walk.shape(result)
    entries = walk.listed(node, "shape") or [None] * len(old)
    copies = not node.attrs.get("allowzero")
    for each, entry in enumerate(entries):
        if copies and entry == 0 and each == axis != at:
            entries[each] = old[each]
    is_copy = copies and at == axis and walk.old_shape(data)[axis : axis + 1] == (old[at],)
    others = [dim for each, dim in enumerate(old) if each != at]
    if walk.is_size(node.input(1)) and natural == wanted and None not in wanted:
        return
    if entries[at] == -1:
        pass
    elif is_copy:
        entries[at] = 0
    elif all(isinstance(dim, int) and dim for dim in others):
        entries = [-1 if each == at else dim for each, dim in enumerate(old)]
    elif walk.can_measure(wanted[at]):
        entries[at] = wanted[at]
    elif -1 not in entries:
        entries[at] = -1
    else:
        raise walk.refusal(node, "the size of the axis that would hold the batch is not known")
    settle_list(walk, node, "shape", entries)

"""Fuses RotaryEmbedding, from opset 23."""

from __future__ import annotations

from typing import Any

from graphkit.edit.idioms.heads import joins_axis
from graphkit.edit.idioms.rotary import Rotary, cut_in_two, repeats_for_pairs, rotary_at
from graphkit.edit.patch import Patch
from graphkit.ir import Node, Outlet
from graphkit.passes.optimizations.rewriter import Rewriter, rewrites
from graphkit.types import Shape, as_dtype, dims

_DTYPES = frozenset(map(as_dtype, ("float16", "float")))
_HEADS_FIRST = [0, 2, 1, 3]


@rewrites("Add", "Concat", "Reshape")
def _fuse(rewriter: Rewriter, node: Node) -> bool:
    if node.graph.opset < 23 or rewriter.dtype(node.outputs[0]) not in _DTYPES:
        return False
    rotary = rotary_at(node, rewriter.facts.__getitem__)
    shape = rewriter.shape(rotary.x) if rotary else None
    if rotary is None or shape is None or not rewriter.can_absorb(node, rotary.nodes):
        return False
    heads_axis = _heads_axis(rewriter, rotary, shape)
    if heads_axis is None or not repeats_for_pairs(rotary, rewriter.facts.__getitem__):
        return False
    patch = Patch(node)
    x = rotary.x if heads_axis == 1 else patch.add("Transpose", rotary.x, perm=_HEADS_FIRST)
    tables = (rotary.cos, rotary.sin)
    angles = [_angles(rewriter, patch, rotary, table, heads_axis) for table in tables]
    form: dict[str, Any] = {"interleaved": 1} if rotary.interleaved else {}
    if rotary.size != shape[3]:
        form["rotary_embedding_dim"] = rotary.size
    if heads_axis == 1:
        return rewriter.finish(patch, "RotaryEmbedding", [x, *angles], form)
    turned = patch.add("RotaryEmbedding", x, *angles, **form)
    return rewriter.finish(patch, "Transpose", [turned], {"perm": _HEADS_FIRST})


@rewrites("Concat")
def _with_the_rest(rewriter: Rewriter, node: Node) -> bool:
    """The first features are rotated, and then joined to the others again."""
    facts = rewriter.facts.__getitem__
    turn = rewriter.sole_source(node, node.inputs[0], "RotaryEmbedding")
    if turn is None or len(node.inputs) != 2 or not joins_axis(node, -1, facts):
        return False
    shape, x = (
        rewriter.shape(turn.inputs[0]) or (),
        cut_in_two(turn.inputs[0], node.inputs[1], facts),
    )
    if x is None or len(shape) != 4:
        return False
    size = turn.attrs.get("rotary_embedding_dim") or shape[3]
    form = {**turn.attrs, "rotary_embedding_dim": size}
    return rewriter.become(node, "RotaryEmbedding", [x, *turn.inputs[1:]], form, named_after=turn)


def _heads_axis(rewriter: Rewriter, rotary: Rotary, shape: Shape) -> int | None:
    """The axis, 1 or 2, along which the angles do not vary. They must not enlarge `x`."""
    given = [rewriter.shape(table) or () for table in (rotary.cos, rotary.sin)]
    if len(shape) != 4 or max(map(len, given)) > 4:
        return None
    tables = [(1,) * (4 - len(table)) + table for table in given]
    pairs = [pair for table in tables for pair in zip(table[:3], shape, strict=False)]
    if not all(own == 1 or dims.at_most(own, whole) for own, whole in pairs):
        return None
    return next((axis for axis in (1, 2) if all(table[axis] == 1 for table in tables)), None)


def _angles(
    rewriter: Rewriter, patch: Patch, rotary: Rotary, table: Outlet, heads_axis: int
) -> Outlet:
    """A table as [batch, sequence, pairs]. Runtimes do not broadcast it."""
    own, whole = rewriter.shape(table) or (), rewriter.shape(rotary.x) or ()
    kept = (0, 3 - heads_axis)
    is_whole = len(own) == 4 and all(own[axis] == whole[axis] for axis in kept)
    if len(own) >= 4 - heads_axis:
        table = _without_axis(rewriter, patch, table, heads_axis - 4 + len(own))
    if rotary.is_per_feature:
        end, step = (rotary.size, 2) if rotary.interleaved else (rotary.size // 2, 1)
        table = patch.add("Slice", table, [0], [end], [-1], [step])
    if is_whole:
        return table
    sizes = [patch.add("Shape", rotary.x, start=axis, end=axis + 1) for axis in kept]
    return patch.add("Expand", table, patch.add("Concat", *sizes, [1], axis=0))


def _without_axis(rewriter: Rewriter, patch: Patch, table: Outlet, axis: int) -> Outlet:
    added = rewriter.source(patch.node, table, "Unsqueeze")
    if added is not None and rewriter.integers(added, "axes") == [axis]:
        source: Outlet = added.inputs[0]
        return source
    return patch.add("Squeeze", table, [axis])

"""Shortens a chain of Transpose and Reshape to one Transpose, with a Reshape on either side.

A reshape between two Transposes splits and joins axes. With each axis split into its factors, the
whole chain only reorders those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import attrs

from graphkit.edit.patch import Patch
from graphkit.ir import Node, Outlet
from graphkit.ops import Trait
from graphkit.passes.optimizations.reshapes import target_for
from graphkit.passes.optimizations.rewriter import Rewriter, rewrites
from graphkit.passes.optimizations.transposes import permutation
from graphkit.types import Array, Dim, Shape, dims

_MOST_STEPS = 6
_MOST_AXES = 6
"""Runtimes may have no kernel, or a slow one, to transpose more."""

_Step: TypeAlias = Array | list[int] | None
"""A Reshape's target, a Transpose's order, or None for a target that cannot be a constant."""


@attrs.frozen
class _Factor:
    """A part of an axis, which is never of size 1."""

    size: Dim
    place: tuple[int, ...]
    """Sorts factors into their order at the start of the chain."""


@rewrites("Transpose", trait=Trait.RESHAPES)
def _shorten(rewriter: Rewriter, node: Node) -> bool:
    chain = [node]
    while len(chain) < _MOST_STEPS and (
        inner := rewriter.sole_source(
            chain[0], chain[0].inputs[0], "Transpose", trait=Trait.RESHAPES
        )
    ):
        chain.insert(0, inner)
    # Two steps become one only by way of an axis of size 1.
    if len(chain) == 2 and 1 not in (rewriter.shape(node.inputs[0]) or ()):
        return False
    # Before opset 5, a Reshape's target is an attribute.
    for start in range(len(chain) - 1 if node.graph.opset >= 5 else 0):
        plans = [p for p in _plans(rewriter, chain[start:]) if all(s is not None for s in p)]
        if plans and len(steps := min(plans, key=len)) < len(chain) - start:
            return _write(rewriter, node, chain[start].inputs[0], steps)
    return False


def _write(rewriter: Rewriter, node: Node, value: Outlet, steps: list[_Step]) -> bool:
    if not steps:
        return rewriter.forward(node, value)
    patch, (*first, last) = Patch(node), steps
    for step in first:
        if isinstance(step, list):
            value = patch.add("Transpose", value, perm=step)
        else:
            value = patch.add("Reshape", value, step)
    if isinstance(last, list):
        return rewriter.finish(patch, "Transpose", [value], {"perm": last})
    return rewriter.finish(patch, "Reshape", [value, last], {})


def _plans(rewriter: Rewriter, chain: list[Node]) -> Iterator[list[_Step]]:
    """Ways to do a chain's work. The first ends in the Transpose, which a reader may absorb."""
    source, result = rewriter.shape(chain[0].inputs[0]), rewriter.shape(chain[-1].outputs[0])
    factors = _reordered(rewriter, [node for node in chain if node.op_type == "Transpose"])
    if source is None or result is None or factors is None:
        return
    # Factors that stay side by side move as one block.
    ranks = {f: rank for rank, f in enumerate(sorted(factors, key=lambda f: f.place))}
    blocks: list[list[_Factor]] = []
    for factor in factors:
        if blocks and ranks[blocks[-1][-1]] + 1 == ranks[factor]:
            blocks[-1].append(factor)
        else:
            blocks.append([factor])
    if len(blocks) < 2:
        yield _reshape(source, result)
        return
    after = [dims.product(factor.size for factor in block) for block in blocks]
    back = sorted(range(len(blocks)), key=lambda index: ranks[blocks[index][0]])
    before, order = _taken(after, back), _inverse(back)
    if (own := _order_of_axes(result, after, back, like=source)) is not None:
        yield [*_reshape(source, _taken(result, own)), _inverse(own)]
    if (own := _order_of_axes(source, before, order, like=result)) is not None:
        yield [own, *_reshape(_taken(source, own), result)]
    if len(blocks) <= _MOST_AXES:
        yield [*_reshape(source, before), order, *_reshape(tuple(after), result)]


def _reordered(rewriter: Rewriter, transposes: list[Node]) -> list[_Factor] | None:
    """The factors in their order after some Transposes, which have only reshapes between them."""
    factors: list[_Factor] | None = None
    for node in transposes:
        shape = rewriter.shape(node.inputs[0])
        if shape is None or 0 in shape:
            return None
        if factors is None:
            factors = [_Factor(size, (axis,)) for axis, size in enumerate(shape) if size != 1]
        if (axes := _split_among(shape, factors)) is None:
            return None
        factors = [factor for axis in permutation(node, len(shape)) for factor in axes[axis]]
    return factors


def _split_among(shape: Sequence[Dim], factors: list[_Factor]) -> list[list[_Factor]] | None:
    """The factors of each axis. One that lies across two axes is split, if it can be."""
    pending, axes = factors[::-1], []
    for wanted in shape:
        axis = []
        while wanted != 1:
            if not pending:
                return None
            factor = pending.pop()
            if (rest := dims.exact_divide(wanted, factor.size)) is not None:
                axis.append(factor)
                wanted = rest
            elif (rest := dims.exact_divide(factor.size, wanted)) is not None:
                axis.append(_Factor(wanted, (*factor.place, 0)))
                pending.append(_Factor(rest, (*factor.place, 1)))
                wanted = 1
            else:
                return None
        axes.append(axis)
    return None if pending else axes


def _order_of_axes(
    shape: Shape, blocks: Sequence[Dim], order: list[int], like: Shape
) -> list[int] | None:
    """An order of blocks as one of a shape's axes, if each block is made of whole axes.

    Axes of size 1 go where `like` has them, if it has as many.
    """
    factors = [_Factor(size, (axis,)) for axis, size in enumerate(shape) if size != 1]
    runs = _split_among(blocks, factors)
    if runs is None or sum(map(len, runs)) != len(factors):
        return None
    moved = (factor.place[0] for block in order for factor in runs[block])
    units = (axis for axis, size in enumerate(shape) if size == 1)
    is_alike = len(like) == len(shape) and like.count(1) == shape.count(1)
    return [next(units if size == 1 else moved) for size in (like if is_alike else shape)]


def _reshape(source: Shape, wanted: Shape) -> list[_Step]:
    return [] if source == wanted else [target_for(wanted, source)]


def _taken(sizes: Sequence[Dim], order: list[int]) -> Shape:
    return tuple(sizes[index] for index in order)


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)

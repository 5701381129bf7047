"""Merges chains of Transpose."""

from __future__ import annotations

from graphkit.ir import Node
from graphkit.ops import Trait, has_trait
from graphkit.passes.optimizations.rewriter import Rewriter, rewrites


def permutation(node: Node, rank: int) -> list[int]:
    """The order of a Transpose's axes, which by default is reversed."""
    return [axis % rank for axis in node.attrs.get("perm", range(rank)[::-1])]


@rewrites("Transpose")
def _merge(rewriter: Rewriter, node: Node) -> bool:
    inner = rewriter.source(node, node.inputs[0], "Transpose")
    if inner is None:
        return False
    order = _combined(inner, node)
    if order == sorted(order):
        return rewriter.forward(node, inner.inputs[0])
    return rewriter.become(node, "Transpose", [inner.inputs[0]], {"perm": order})


@rewrites("Transpose")
def _cancel_around_activation(rewriter: Rewriter, node: Node) -> bool:
    """Models converted from channels-last frameworks have such a pair around each activation."""
    middle = rewriter.sole_source(node, node.inputs[0], trait=Trait.ELEMENTWISE)
    # Without broadcasting, any other inputs are scalars.
    if middle is None or has_trait(middle.schema, Trait.BROADCASTS):
        return False
    inner = rewriter.source(middle, middle.inputs[0], "Transpose")
    if inner is None or (order := _combined(inner, node)) != sorted(order):
        return False
    operands = [inner.inputs[0], *middle.inputs[1:]]
    return rewriter.become(node, middle.op_type, operands, middle.attrs, named_after=middle)


def _combined(first: Node, second: Node) -> list[int]:
    """The order of axes after two Transposes; empty if both reverse an unknown number of them."""
    rank = len(first.attrs.get("perm") or second.attrs.get("perm") or ())
    order = permutation(first, rank)
    return [order[axis] for axis in permutation(second, rank)]

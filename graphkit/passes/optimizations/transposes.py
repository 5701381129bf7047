"""Merges chains of Transpose."""

from __future__ import annotations

from graphkit.ir import Node
from graphkit.passes.optimizations.rewriter import Rewriter, rule


def permutation(node: Node, rank: int) -> list[int]:
    """The order of a Transpose's axes, which by default is reversed."""
    return [axis % rank for axis in node.attrs.get("perm", range(rank)[::-1])]


@rule("Transpose")
def _merge(rewriter: Rewriter, node: Node) -> bool:
    inner = rewriter.source(node, node.inputs[0], "Transpose")
    if inner is None:
        return False
    ranks = {len(each.attrs["perm"]) for each in (inner, node) if "perm" in each.attrs}
    if len(ranks) > 1:
        return False
    rank = ranks.pop() if ranks else 0
    first = permutation(inner, rank)
    order = [first[axis] for axis in permutation(node, rank)]
    if order == list(range(rank)):
        return rewriter.forward(node, inner.inputs[0])
    return rewriter.become(node, "Transpose", [inner.inputs[0]], {"perm": order})


RULES = (_merge,)

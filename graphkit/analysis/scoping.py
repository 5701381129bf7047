"""Gives every node a scope, for the pictures and tables that must put each somewhere."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphkit.ir import Node
from graphkit.ir.doors import looking


def surrounding_scopes(nodes: Sequence[Node]) -> dict[Node, str]:
    """Each node's scope. One that states none gets what its neighbours in the order share."""
    scopes: dict[Node, str] = {}
    waiting: list[Node] = []
    last = ""
    for node in nodes:
        scopes[node] = node.scope
        if scopes[node] or looking.stated_scope(node) is not None:
            if waiting:
                scopes |= dict.fromkeys(waiting, common_scope([last, scopes[node]]))
            waiting, last = [], scopes[node]
        elif node.is_op("QuantizeLinear", "DequantizeLinear", "Cast") and not waiting:
            # A converter's cast belongs with the result that it converts.
            scopes[node] = last
        else:
            waiting.append(node)
    return scopes


def common_scope(scopes: Iterable[str]) -> str:
    """The innermost scope that holds all of some."""
    distinct = set(scopes)
    outer = looking.lineage(min(distinct, default=""))
    return next((o for o in outer[::-1] if all(looking.is_within(s, o) for s in distinct)), "")

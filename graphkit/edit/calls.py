"""Which local functions call which."""

from __future__ import annotations

from collections.abc import Iterable

from graphkit.edit.patch import with_nested
from graphkit.ir import Function, Graph, Module, Node


def call_graph(module: Module, nodes: Iterable[Node]) -> dict[Function, list[Function]]:
    """The functions that some nodes reach, each with those that it calls itself."""
    by_key = {function.key: function for function in module.functions}

    def callees(callers: Iterable[Node]) -> list[Function]:
        keys = ((node.domain, node.op_type, node.overload) for node in with_nested(callers))
        return [by_key[key] for key in dict.fromkeys(keys) if key in by_key]

    reached: dict[Function, list[Function]] = {}
    pending = callees(nodes) if by_key else []
    for function in pending:
        if function not in reached:
            bodies = [function, *(v for v in function.attrs.values() if isinstance(v, Graph))]
            reached[function] = callees(node for body in bodies for node in body.nodes)
            pending += reached[function]
    return reached


def with_insides(nodes: Iterable[Node]) -> list[Node]:
    """Some nodes, and then those of their subgraphs and of the functions that they call."""
    found = dict.fromkeys(nodes)
    pending = list(found)
    for node in pending:
        bodies: list[Graph] = [*node.subgraphs, *filter(None, [node.function])]
        inner = [each for body in bodies for each in body.nodes if each not in found]
        found.update(dict.fromkeys(inner))
        pending += inner
    return pending

"""Keeps nodes in dependency order, and finds cycles."""

from __future__ import annotations

from collections.abc import Iterable

from graphkit.errors import GraphError
from graphkit.ir.core import mutations
from graphkit.ir.core.forward import Graph, Node, Outlet
from graphkit.ir.core.tree import Atomic


def holder_in(graph: Graph, node: Node | None) -> Node | None:
    """The node of `graph` that is `node` or holds it in a subgraph."""
    while node is not None and node._graph is not graph:
        node = node.graph._owner
    return node


def ancestors(nodes: Iterable[Node], after: int | None = None) -> list[Node]:
    """The nodes and all that they depend on, each after its dependencies.

    With `after`, only nodes whose order key is at least that. Raises on a cycle, naming it.
    """
    done: dict[Node, None] = {}
    path: dict[Node, None] = {}
    stack = list(nodes)[::-1]
    while stack:
        node = stack[-1]
        if node in done or node in path:
            path.pop(node, None)
            done[stack.pop()] = None
            continue
        path[node] = None
        for value in reversed(node.reads):
            earlier = value._producer
            if earlier is None or value._graph is not node._graph or earlier in done:
                continue
            if earlier in path:
                raise _cycle_error(list(path)[list(path).index(earlier) :])
            if after is None or earlier._order >= after:
                stack.append(earlier)
    return list(done)


def sort(graph: Graph) -> None:
    """Put a graph's nodes in dependency order, moving none if they are. Raises on a cycle."""
    nodes = graph._nodes
    if nodes.is_sorted:
        return
    wanted = ancestors(nodes._as_list())
    if wanted != nodes._as_list():
        with Atomic(graph._tree):
            mutations.reorder(graph, wanted)
    graph._tree.set(nodes, "is_sorted", True)
    graph._tree.drop(graph._tree.disordered, graph)


def keep_sorted(reader: Node | None, value: Outlet | None) -> None:
    """After `reader` starts to read `value`, move what computes the value ahead of it.

    This looks only at the nodes between the two. A cycle raises, or waits for the end of `edit()`.
    """
    if value is None or value._producer is None:
        return
    graph = value.graph
    holder = holder_in(graph, reader)
    if holder is None or value._producer._order < holder._order or not graph._nodes.is_sorted:
        return
    try:
        late = ancestors([value._producer], after=holder._order)
    except GraphError:
        if not graph._tree.open_edits:
            raise
        mutations.mark_unsorted(graph)
        mutations.mark_stale(holder)
        return
    for node in sorted(late, key=lambda node: node._order):
        mutations.move_node(node, holder)


def _cycle_error(nodes: list[Node]) -> GraphError:
    labels = [repr(node.label) for node in reversed(nodes)]
    shown = labels if len(labels) <= 12 else [*labels[:6], "...", *labels[-5:]]
    return GraphError(f"These nodes form a cycle: {' -> '.join([*shown, labels[0]])}.")

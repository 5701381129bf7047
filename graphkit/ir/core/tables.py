"""Keeps the tables that `mutations` must leave right: labels, uses, names and outputs."""

from __future__ import annotations

from collections.abc import Callable
from operator import setitem

from graphkit.ir.core.forward import Graph, Node, Outlet
from graphkit.ir.core.journal import Journal
from graphkit.ir.core.tree import Tree


def claim_label(tree: Tree, node: Node, wanted: str) -> None:
    """Give a node the label that it wants, or a free one like it."""
    label = wanted or node._name
    while not label or label in tree.labels:
        label = f"{node._name or node._op_type}#{tree.next_number()}"
    if journal := tree.journal:
        journal += setattr, node, "_label", node._label, dict.pop, tree.labels, label, None
    node._label = label
    tree.labels[label] = node


def each_input(change: Callable[..., None], tree: Tree, node: Node) -> None:
    """Apply `add_use` or `drop_use` to each of a node's inputs."""
    for index, value in enumerate(node._inputs):
        if value is not None:
            change(tree.journal, value, node, index)


def add_use(journal: Journal, value: Outlet, node: Node, index: int) -> None:
    """Count a node's input among the uses of a value."""
    several, sole = value._several_uses, value._sole_reader
    if several is not None:
        if journal:
            journal += dict.pop, several, (node, index), None
        several[node, index] = None
        return
    if journal:
        journal += setattr, value, "_sole_reader", sole, setattr, value, "_several_uses", None
    if sole is None:
        value._sole_reader, value._sole_index = node, index
    else:
        value._several_uses = {(sole, value._sole_index): None, (node, index): None}
        value._sole_reader = None


def drop_use(journal: Journal, value: Outlet, node: Node, index: int) -> None:
    """Undo `add_use`."""
    if value._several_uses is None:
        if journal:
            journal += setattr, value, "_sole_reader", node, setattr, value, "_sole_index", index
        value._sole_reader = None
    else:
        if journal:
            journal += setitem, value._several_uses, (node, index), None
        del value._several_uses[node, index]


def disconnect(tree: Tree, node: Node) -> None:
    """Withdraw a node's label, its fault and its uses."""
    tree.drop(tree.labels, node._label)
    tree.drop(tree.failed, node)
    each_input(drop_use, tree, node)


def index_name(graph: Graph, value: Outlet) -> None:
    """Enter a value under its name, or among the duplicates if that is taken."""
    tree, name = graph._tree, value._name
    if name in graph._names:
        tree.splice(graph._duplicates, len(graph._duplicates), len(graph._duplicates), [value])
        tree.put(tree.unresolved, value, None)
    else:
        tree.put(graph._names, name, value)
        if graph._parent is not None:
            count_nested_name(graph, name, 1)


def unindex_name(graph: Graph, value: Outlet) -> None:
    """Withdraw a value's name, which a duplicate inherits if there is one."""
    tree, name, duplicates = graph._tree, value._name, graph._duplicates
    if graph._names.get(name) is not value:
        tree.set(graph, "_duplicates", [other for other in duplicates if other is not value])
    elif duplicates and (heirs := [other for other in duplicates if other._name == name]):
        unindex_name(graph, heirs[0])
        tree.put(graph._names, name, heirs[0])
    else:
        tree.drop(graph._names, name)
        count_nested_name(graph, name, -1)


def count_nested_name(graph: Graph, name: str, change: int) -> None:
    """Tell the graphs around a subgraph that it has gained or lost a name."""
    outer = graph._parent
    while outer is not None:
        if count := outer._nested_names.get(name, 0) + change:
            graph._tree.put(outer._nested_names, name, count)
        else:
            graph._tree.drop(outer._nested_names, name)
        outer = outer._parent


def count_output(graph: Graph, value: Outlet, present: bool) -> None:
    """Note on a value that a graph now lists it as an output once more, or once less."""
    graphs = list(value._output_of)
    if present:
        graphs.append(graph)
    else:
        graphs.remove(graph)
    graph._tree.set(value, "_output_of", tuple(graphs))


def leave(graph: Graph, value: Outlet) -> None:
    """Take a value out of its graph."""
    tree = graph._tree
    unindex_name(graph, value)
    tree.drop(tree.unresolved, value)
    tree.set(value, "_graph", None)

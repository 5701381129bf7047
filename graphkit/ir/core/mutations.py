"""The primitives through which every change to a graph goes.

Each keeps consumer lists, name tables and labels right, marks what needs inferring again, and
journals what it writes. None of them judges whether the change makes sense: `edits` does. They
take several steps, so a change to a user's graph is safe from interrupts only inside an `Atomic`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from operator import call, setitem
from typing import Any

from graphkit.ir.core import tables
from graphkit.ir.core.forward import Graph, Node, Outlet
from graphkit.ir.core.node_list import NodeList
from graphkit.ir.core.tree import Tree
from graphkit.ops import UNKNOWN, AttrKind, AttrList, Fact, constant_fact
from graphkit.types import SparseTensor, Tensor, ValueType, fill_gaps

initializer_ranks = itertools.count()


# Nodes


def insert_node(graph: Graph, node: Node, before: Node | None = None) -> None:
    """Put a node, whose inputs are real outlets, into a graph; at the end by default."""
    tree, journal = graph._tree, graph._tree.journal
    if journal:
        journal += setattr, node, "_graph", None
    node._graph = graph
    graph._nodes._link(journal, node, before)
    for value in node._outputs:
        if value is not None:
            if journal:
                journal += setattr, value, "_producer", value._producer
            value._producer = node
            if value._sole_reader or value._several_uses:
                mark_unsorted(graph)
            if value._graph is None:
                enter(graph, value)
    tables.claim_label(tree, node, node._label)
    tables.each_input(tables.add_use, tree, node)
    if node._stale and (graph._owner or tree.callers):
        mark_stale(node)
    if node._attrs:
        _adopt_subgraphs(node)


def detach_node(node: Node) -> None:
    """Take a node out of its graph. Outputs that are still read stay behind, undefined."""
    graph = node.graph
    tree = graph._tree
    for subgraph in node._subgraphs:
        _set_attached(subgraph, False)
    for value in node._outputs:
        if value is not None:
            tree.set(value, "_producer", None)
            if not value.is_used:
                tables.leave(graph, value)
    tables.disconnect(tree, node)
    graph._nodes._unlink(tree.journal, node)
    tree.set(node, "_graph", None)
    tree.set(node, "_stale", True)


def move_node(node: Node, before: Node | None) -> None:
    """Change a node's place in its graph."""
    graph = node.graph
    graph._nodes._unlink(graph._tree.journal, node)
    graph._nodes._link(graph._tree.journal, node, before)


def reorder(graph: Graph, order: list[Node]) -> None:
    """Put all of a graph's nodes in a new order."""
    tree, nodes, empty = graph._tree, graph._nodes, NodeList()
    for field in NodeList.__slots__:
        tree.set(nodes, field, getattr(empty, field))
    for node in order:
        nodes._link(tree.journal, node, None)


def mark_unsorted(graph: Graph) -> None:
    """Note that a graph's nodes may be out of dependency order."""
    if graph._nodes.is_sorted:
        graph._tree.set(graph._nodes, "is_sorted", False)
        graph._tree.put(graph._tree.disordered, graph, None)


def set_input(node: Node, index: int, value: Outlet | None) -> None:
    """Rewire one input."""
    old, journal = node._inputs[index], node.graph._tree.journal
    if old is not None:
        tables.drop_use(journal, old, node, index)
    if journal:
        journal += setitem, node._inputs, index, old
    node._inputs[index] = value
    if value is not None:
        tables.add_use(journal, value, node, index)
    mark_stale(node)


def set_inputs(node: Node, values: Sequence[Outlet | None]) -> None:
    """Rewire all the inputs, whose number may change."""
    tree = node.graph._tree
    tables.each_input(tables.drop_use, tree, node)
    tree.set(node, "_inputs", list(values))
    tables.each_input(tables.add_use, tree, node)
    mark_stale(node)


def set_attributes(node: Node, attributes: dict[str, Any]) -> None:
    """Replace a node's stored attributes. Graphs among them come from `Graph._new_subgraph`."""
    before = node._subgraphs
    node.graph._tree.set(node, "_attrs", attributes)
    _adopt_subgraphs(node)
    for subgraph in before:
        if subgraph not in node._subgraphs:
            _set_attached(subgraph, False)
    mark_stale(node)


def set_operator(node: Node, op_type: str, domain: str) -> None:
    """Make a node call something else."""
    node.graph._tree.set(node, "_op_type", op_type)
    node.graph._tree.set(node, "_domain", domain)
    mark_stale(node)


def set_node_name(node: Node, name: str, label: str = "") -> None:
    """Rename a node; its label follows."""
    if node._graph is None:
        node._name, node._label = name, label
        return
    tree = node._graph._tree
    tree.drop(tree.labels, node._label)
    tree.set(node, "_name", name)
    tables.claim_label(tree, node, label)


def mark_stale(node: Node | None) -> None:
    """Have a node, those that hold it and those that call it inferred again when next asked."""
    if node is not None and node._graph is not None:
        _mark_with_holders(node)
        if node._graph._tree.callers:
            _mark_callers(node._graph._tree)


def _mark_with_holders(node: Node | None) -> None:
    while node is not None and (graph := node._graph) is not None:
        if not node._stale:
            graph._nodes._queue(graph._tree.journal, node)
            graph._tree.set(node, "_stale", True)
        node = graph._owner


def mark_readers(value: Outlet) -> None:
    """Mark all that depends on a value whose fact has changed."""
    mark_stale(value._sole_reader)
    for node, _ in value._several_uses or ():
        mark_stale(node)
    for graph in value._output_of:
        mark_stale(graph._owner)


def note_caller(body: Tree, caller: Node) -> None:
    """Have a node inferred again once a function's body changes, be it by a rollback."""
    body.callers[caller] = None
    if (journal := body.journal) and journal is not caller.graph._tree.journal:
        journal += call, call, mark_stale, caller


def _mark_callers(body: Tree) -> None:
    """Those that call it through other functions are among its callers too."""
    for caller in list(body.callers):
        _mark_with_holders(caller)
        # The rollback that makes a caller fresh again is the one that must list it again.
        (caller._find_tree() or body).drop(body.callers, caller)


# Subgraphs


def _adopt_subgraphs(node: Node) -> None:
    found: list[Graph] = []
    for value in node._attrs.values():
        if type(value) is AttrList:
            if value.kind == AttrKind.GRAPHS:
                found += value
        elif hasattr(value, "_nodes"):
            found.append(value)
    tree = node.graph._tree
    if found or node._subgraphs:
        tree.set(node, "_subgraphs", tuple(found))
    for subgraph in found:
        tree.set(subgraph, "_owner", node)
        _set_attached(subgraph, True)


def _set_attached(subgraph: Graph, attached: bool) -> None:
    """Add or withdraw a subgraph's uses, labels and names in the graphs around it."""
    if subgraph._is_attached == attached:
        return
    tree = subgraph._tree
    for graph in nested_graphs(subgraph):
        tree.set(graph, "_is_attached", attached)
        for name in graph._names:
            tables.count_nested_name(graph, name, 1 if attached else -1)
        for value in graph._outputs:
            tables.count_output(graph, value, attached)
        for node in graph._nodes._as_list():
            if attached:
                tables.claim_label(tree, node, node._label)
                tables.each_input(tables.add_use, tree, node)
                mark_stale(node)
            else:
                tables.disconnect(tree, node)


def nested_graphs(*graphs: Graph) -> Iterator[Graph]:
    """The graphs and all those inside them, outer ones first."""
    pending = list(reversed(graphs))
    while pending:
        graph = pending.pop()
        yield graph
        pending += [
            sub for node in reversed(graph._nodes._as_list()) for sub in node._subgraphs[::-1]
        ]


def captures(subgraphs: Sequence[Graph]) -> list[Outlet]:
    """The values that some graphs read from outside themselves."""
    inside = dict.fromkeys(nested_graphs(*subgraphs))
    read: dict[Outlet | None, None] = {}
    for graph in inside:
        for node in graph._nodes._as_list():
            read.update(dict.fromkeys(node._inputs))
        read.update(dict.fromkeys(graph._outputs))
    return [value for value in read if value is not None and value._graph not in inside]


def position(node: Node | None) -> list[int]:
    """A key that orders nodes across nested graphs."""
    path = []
    while node is not None and node._graph is not None:
        path.append(node._order)
        node = node._graph._owner
    return path[::-1]


# Values


def enter(graph: Graph, value: Outlet) -> None:
    """Make a value belong to a graph. A node's outputs enter with the node."""
    names, name = graph._names, value._name
    if name in names or graph._parent is not None:
        graph._tree.set(value, "_graph", graph)
        tables.index_name(graph, value)
        return
    if journal := graph._tree.journal:
        journal += setattr, value, "_graph", None, dict.pop, names, name, None
    value._graph, names[name] = graph, value


def discard(value: Outlet) -> None:
    """Take out a value that nothing reads or produces."""
    if value._tensor is not None:
        set_initializer(value, None)
    tables.leave(value.graph, value)


def set_name(value: Outlet, name: str) -> None:
    """Rename a value."""
    graph = value.graph
    tables.unindex_name(graph, value)
    graph._tree.set(value, "_name", name)
    tables.index_name(graph, value)


def set_initializer(value: Outlet, tensor: Tensor | SparseTensor | None) -> None:
    """Give a value stored contents, or take them away."""
    graph = value.graph
    if tensor is None:
        graph._tree.drop(graph._initializers, value)
    elif value._tensor is None:
        graph._tree.put(graph._initializers, value, next(initializer_ranks))
    graph._tree.set(value, "_tensor", tensor)
    _update_source(value)


def set_declared(value: Outlet, declared: ValueType | None) -> None:
    """Change the type that is stated for a value."""
    value.graph._tree.set(value, "_declared", declared)
    if value._producer is None:
        _update_source(value)
    else:
        set_fact(value, value._inferred)


def set_fact(value: Outlet, inferred: Fact) -> None:
    """Store what inference found, and mark the readers if that changes what is known."""
    fact, old, graph = inferred, value._fact, value._graph
    if value._declared is not None and inferred.tensor is None:
        fact = Fact(fill_gaps(inferred.type, value._declared), None, inferred.computed)
    if fact is not old and (old is UNKNOWN or fact != old):
        mark_readers(value)
    if graph is not None and (journal := graph._tree.journal):
        journal += setattr, value, "_inferred", value._inferred, setattr, value, "_fact", old
    value._inferred, value._fact = inferred, fact


def _update_source(value: Outlet) -> None:
    tensor = value._tensor
    if tensor is None:
        supplied_by_owner = value._is_input and value.graph._parent is not None
        set_fact(value, value._inferred if supplied_by_owner else UNKNOWN)
    elif value._is_input:
        set_fact(value, Fact(tensor.type) if value._declared is None else UNKNOWN)
    else:
        set_fact(value, constant_fact(tensor))


# A graph's interface


def splice_inputs(graph: Graph, start: int, stop: int, values: Iterable[Outlet]) -> None:
    """Replace a run of a graph's inputs."""
    tree, old, new = graph._tree, graph._inputs[start:stop], list(values)
    tree.splice(graph._inputs, start, stop, new)
    for value in old:
        tree.set(value, "_is_input", False)
    for value in new:
        tree.set(value, "_is_input", True)
    for value in (*old, *new):
        if value._producer is None:
            _update_source(value)
    _interface_changed(graph)


def splice_outputs(graph: Graph, start: int, stop: int, values: Iterable[Outlet]) -> None:
    """Replace a run of a graph's outputs."""
    graph._tree.set(graph, "_output_places", None)
    _splice_outputs(graph, start, stop, list(values))


def replace_output(graph: Graph, old: Outlet, new: Outlet) -> None:
    """List `new` wherever a graph's outputs list `old`, without searching them."""
    tree, places = graph._tree, graph._output_places
    if places is None:
        places = {}
        for index, value in enumerate(graph._outputs):
            places.setdefault(value, []).append(index)
        tree.set(graph, "_output_places", places)
    indices = places.get(old, [])
    tree.drop(places, old)
    tree.put(places, new, places.get(new, []) + indices)
    for index in indices:
        _splice_outputs(graph, index, index + 1, [new])


def _splice_outputs(graph: Graph, start: int, stop: int, new: list[Outlet]) -> None:
    for value in graph._outputs[start:stop]:
        tables.count_output(graph, value, False)
    for value in new:
        tables.count_output(graph, value, True)
    graph._tree.splice(graph._outputs, start, stop, new)
    _interface_changed(graph)


def _interface_changed(graph: Graph) -> None:
    mark_stale(graph._owner)
    _mark_callers(graph._tree)

"""The primitives through which every change to a graph goes.

Each keeps consumer lists, name tables and labels right, marks what needs inferring again, and
journals its own inverse. None of them judges whether the change makes sense: `edits` does.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from graphkit.ops import UNKNOWN, AttrKind, AttrList, Fact, constant_fact
from graphkit.types import SparseTensor, Tensor, ValueType, fill_gaps

if TYPE_CHECKING:
    from graphkit.ir.graph import Graph
    from graphkit.ir.node import Node
    from graphkit.ir.outlet import Outlet

initializer_ranks = itertools.count()


# Nodes


def insert_node(graph: Graph, node: Node, before: Node | None = None) -> None:
    """Put a node, whose inputs are real outlets, into a graph; at the end by default."""
    for value in node._outputs:
        if value is not None and value._uses and graph._nodes.is_sorted:
            graph._tree.set(graph._nodes, "is_sorted", False)
    _link_node(graph, node, before)
    if node._attrs:
        _adopt_subgraphs(node)


def detach_node(node: Node) -> None:
    """Take a node out of its graph. Outputs that are still read stay behind, undefined."""
    tree = node.graph._tree
    for subgraph in node._subgraphs:
        _set_engaged(subgraph, False)
    kept = [value for value in node._outputs if value is not None and value.is_used]
    tree.record(mark_stale, node)
    _unlink_node(node, kept)


def move_node(node: Node, before: Node | None) -> None:
    """Change a node's place in its graph."""
    graph = node.graph
    graph._tree.record(move_node, node, node._next)
    graph._nodes._unlink(node)
    graph._nodes._link(node, before)


def reorder(graph: Graph, nodes: list[Node]) -> None:
    """Put all of a graph's nodes in a new order."""
    graph._tree.record(reorder, graph, graph._nodes._as_list())
    graph._nodes._clear()
    for node in nodes:
        graph._nodes._link(node, None)


def set_input(node: Node, index: int, value: Outlet | None) -> None:
    """Rewire one input."""
    old = node._inputs[index]
    node.graph._tree.record(set_input, node, index, old)
    if old is not None:
        old._drop_use(node, index)
    node._inputs[index] = value
    if value is not None:
        value._add_use(node, index)
    mark_stale(node)


def set_inputs(node: Node, values: Sequence[Outlet | None]) -> None:
    """Rewire all the inputs, whose number may change."""
    node.graph._tree.record(set_inputs, node, node._inputs)
    _drop_uses(node)
    node._inputs = list(values)
    _add_uses(node)
    mark_stale(node)


def set_attributes(node: Node, attributes: dict[str, Any]) -> None:
    """Replace a node's stored attributes. Graphs among them come from `Graph._new_subgraph`."""
    tree, before = node.graph._tree, node._subgraphs
    tree.record(mark_stale, node)
    tree.set(node, "_attrs", attributes)
    _adopt_subgraphs(node)
    for subgraph in before:
        if subgraph not in node._subgraphs:
            _set_engaged(subgraph, False)
    mark_stale(node)


def set_operator(node: Node, op_type: str, domain: str) -> None:
    """Make a node call something else."""
    node.graph._tree.record(set_operator, node, node._op_type, node._domain)
    node._op_type, node._domain = op_type, domain
    mark_stale(node)


def set_node_name(node: Node, name: str, label: str = "") -> None:
    """Rename a node; its label follows."""
    if node._graph is None:
        node._name, node._label = name, label
        return
    node._graph._tree.record(set_node_name, node, node._name, node._label)
    del node._graph._tree.labels[node._label]
    node._name, node._label = name, label
    _claim_label(node)


def mark_stale(node: Node | None) -> None:
    """Have a node, and those that hold it, inferred again when next asked."""
    while node is not None and node._graph is not None:
        graph = node._graph
        if not node._stale:
            node._stale = True
            graph._nodes._queue(node)
        if graph._tree.callers:
            _mark_callers(graph)
        node = graph._owner


def mark_readers(value: Outlet) -> None:
    """Mark all that depends on a value whose fact has changed."""
    for node, _ in value._uses:
        mark_stale(node)
    for graph in value._output_of:
        mark_stale(graph._owner)


def _mark_callers(graph: Graph) -> None:
    callers, graph._tree.callers = graph._tree.callers, {}
    for caller in callers:
        mark_stale(caller)


def _link_node(graph: Graph, node: Node, before: Node | None) -> None:
    node._graph = graph
    graph._nodes._link(node, before)
    present = []
    for value in node._outputs:
        if value is not None:
            value._producer = node
            if value._graph is None:
                enter(graph, value)
            else:
                present.append(value)
    connect(node)
    if node._stale:
        mark_stale(node)
    graph._tree.record(_unlink_node, node, present)


def _unlink_node(node: Node, kept: Sequence[Outlet]) -> None:
    graph = node.graph
    graph._tree.record(_link_node, graph, node, node._next)
    _disconnect(node)
    for value in node._outputs:
        if value is not None:
            value._producer = None
            if value not in kept:
                _leave(value)
    graph._nodes._unlink(node)
    node._graph = None


def connect(node: Node) -> None:
    """Give a linked node its label, and count it among the readers of its inputs."""
    _claim_label(node)
    _add_uses(node)


def _disconnect(node: Node) -> None:
    tree = node.graph._tree
    del tree.labels[node._label]
    tree.failed.pop(node, None)
    _drop_uses(node)


def _add_uses(node: Node) -> None:
    for index, value in enumerate(node._inputs):
        if value is not None:
            value._add_use(node, index)


def _drop_uses(node: Node) -> None:
    for index, value in enumerate(node._inputs):
        if value is not None:
            value._drop_use(node, index)


def _claim_label(node: Node) -> None:
    assert node._graph is not None
    tree = node._graph._tree
    label = node._label or node._name
    while not label or label in tree.labels:
        label = f"{node._name or node._op_type}#{tree.next_number()}"
    node._label = label
    tree.labels[label] = node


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
        _set_engaged(subgraph, True)


def _set_engaged(subgraph: Graph, engaged: bool) -> None:
    """Add or withdraw a subgraph's uses, labels and names in the graphs around it."""
    if subgraph._engaged == engaged:
        return
    subgraph._tree.record(_set_engaged, subgraph, not engaged)
    for graph in nested_graphs(subgraph):
        graph._engaged = engaged
        for name in graph._names:
            _count_nested_name(graph, name, 1 if engaged else -1)
        for value in graph._outputs:
            _count_output(graph, value, engaged)
        for node in graph._nodes._as_list():
            if engaged:
                connect(node)
                mark_stale(node)
            else:
                _disconnect(node)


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
    value._graph = graph
    _index_name(graph, value)
    if value._producer is None:
        graph._tree.record(_leave, value)


def discard(value: Outlet) -> None:
    """Take out a value that nothing reads or produces."""
    graph = value.graph
    if value._tensor is not None:
        set_initializer(value, None)
    graph._tree.record(enter, graph, value)
    _leave(value)


def set_name(value: Outlet, name: str) -> None:
    """Rename a value."""
    graph = value.graph
    graph._tree.record(set_name, value, value._name)
    _unindex_name(graph, value)
    value._name = name
    _index_name(graph, value)


def set_initializer(
    value: Outlet, tensor: Tensor | SparseTensor | None, rank: int | None = None
) -> None:
    """Give a value stored contents, or take them away. `rank` is its place among initializers."""
    graph = value.graph
    old_rank = graph._initializers.pop(value, None)
    graph._tree.record(set_initializer, value, value._tensor, old_rank)
    value._tensor = tensor
    if tensor is not None:
        rank = old_rank if rank is None else rank
        graph._initializers[value] = next(initializer_ranks) if rank is None else rank
    _update_source(value)


def set_declared(value: Outlet, declared: ValueType | None) -> None:
    """Change the type that is stated for a value."""
    value.graph._tree.record(set_declared, value, value._declared)
    value._declared = declared
    if value._producer is None:
        _update_source(value)
    else:
        set_fact(value, value._inferred)


def set_fact(value: Outlet, inferred: Fact) -> None:
    """Store what inference found, and mark the readers if that changes what is known."""
    value._inferred = fact = inferred
    if value._declared is not None and inferred.tensor is None:
        fact = Fact(fill_gaps(inferred.type, value._declared), None, inferred.computed)
    if fact != value._fact:
        value._fact = fact
        mark_readers(value)


def _update_source(value: Outlet) -> None:
    tensor = value._tensor
    if tensor is None:
        supplied_by_owner = value._is_input and value.graph._parent is not None
        set_fact(value, value._inferred if supplied_by_owner else UNKNOWN)
    elif value._is_input:
        set_fact(value, Fact(tensor.type) if value._declared is None else UNKNOWN)
    else:
        set_fact(value, constant_fact(tensor))


def _leave(value: Outlet) -> None:
    if value._graph is not None:
        _unindex_name(value._graph, value)
        value._graph._tree.doubtful.pop(value, None)
        value._graph = None


def _index_name(graph: Graph, value: Outlet) -> None:
    if graph._names.setdefault(value._name, value) is not value:
        graph._duplicates.append(value)
        graph._tree.doubtful[value] = None
    elif graph._parent is not None:
        _count_nested_name(graph, value._name, 1)


def _unindex_name(graph: Graph, value: Outlet) -> None:
    name = value._name
    if graph._names.get(name) is not value:
        graph._duplicates.remove(value)
        return
    del graph._names[name]
    _count_nested_name(graph, name, -1)
    heir = next((other for other in graph._duplicates if other._name == name), None)
    if heir is not None:
        graph._duplicates.remove(heir)
        _index_name(graph, heir)


def _count_nested_name(graph: Graph, name: str, change: int) -> None:
    outer = graph._parent
    while outer is not None:
        count = outer._nested_names.pop(name, 0) + change
        if count:
            outer._nested_names[name] = count
        outer = outer._parent


# A graph's interface


def splice_inputs(graph: Graph, start: int, stop: int, values: Iterable[Outlet]) -> None:
    """Replace a run of a graph's inputs."""
    old, new = graph._inputs[start:stop], list(values)
    graph._tree.record(splice_inputs, graph, start, start + len(new), old)
    graph._inputs[start:stop] = new
    for value in old:
        value._is_input = False
    for value in new:
        value._is_input = True
    for value in (*old, *new):
        if value._producer is None:
            _update_source(value)
    _interface_changed(graph)


def splice_outputs(graph: Graph, start: int, stop: int, values: Iterable[Outlet]) -> None:
    """Replace a run of a graph's outputs."""
    old, new = graph._outputs[start:stop], list(values)
    graph._tree.record(splice_outputs, graph, start, start + len(new), old)
    graph._outputs[start:stop] = new
    for value in old:
        _count_output(graph, value, False)
    for value in new:
        _count_output(graph, value, True)
    _interface_changed(graph)


def _count_output(graph: Graph, value: Outlet, present: bool) -> None:
    graphs = list(value._output_of)
    if present:
        graphs.append(graph)
    else:
        graphs.remove(graph)
    value._output_of = tuple(graphs)


def _interface_changed(graph: Graph) -> None:
    mark_stale(graph._owner)
    _mark_callers(graph)

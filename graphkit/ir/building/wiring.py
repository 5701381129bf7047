"""Wiring by name, where a name may be used before it is defined and checks wait for `check()`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from graphkit.errors import GraphError, expect
from graphkit.ir.changes import check, edits
from graphkit.ir.core import mutations, naming, ordering, scopes
from graphkit.ir.core.forward import Graph
from graphkit.ir.core.tree import Atomic
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet
from graphkit.ops import UNKNOWN, as_attributes


def refer(graph: Graph, described: str | Outlet) -> Outlet:
    """The value that a name or description means; an undefined one if there is none yet."""
    value = _as_outlet(described)
    if value._graph is not None:
        naming.check_visible(graph, value)
        return value
    known = naming.lookup(graph, value._name)
    if known is None:
        _enter(graph, value)
        graph._tree.put(graph._tree.unresolved, value, None)
        return value
    if value._declared is not None:
        mutations.set_declared(known, value._declared)
    return known


def define(graph: Graph, described: str | Outlet) -> Outlet:
    """The outlet, entered in the graph, that a new definition of a name is to fill."""
    value = _as_outlet(described)
    if value._graph is not None:
        if value._graph is not graph or value.is_defined:
            raise GraphError(f"Value {value._name!r} is already defined, here or in another graph.")
        return value
    awaited = graph._names.get(value._name)
    if awaited is not None and awaited.is_defined:
        awaited = None
    if awaited is not None and value._declared is None:
        return awaited
    _enter(graph, value)
    if awaited is not None:
        check.merge(awaited, value)
    return value


def add_node(graph: Graph, node: Node) -> None:
    """Add a described node."""
    if node._graph is not None:
        raise GraphError(f"Node {node.label!r} is already in a graph.")
    tree = graph._tree
    with Atomic(tree):
        tree.set(tree, "is_wired_by_name", True)
        if node._domain or tree.opsets:
            tree.import_domain(node._domain, node._op_type)
        # Now that the operator is known, 1 can become 1.0; what will not convert waits for check().
        with contextlib.suppress(GraphError):
            schema = tree.find_schema(node._domain, node._op_type)
            function = tree.find_function((node._domain, node._op_type, node._overload))
            given = node._attrs
            tree.set(
                node,
                "_attrs",
                function._arguments(given) if function else as_attributes(schema, given),
            )
        tree.set(node, "_attrs", graph.op._own_subgraphs(node._attrs))
        tree.set(node, "_inputs", [None if v is None else refer(graph, v) for v in node._inputs])
        tree.set(node, "_outputs", _define_outputs(graph, node))
        tree.set(node, "_stale", True)
        if tree.scope:
            tree.set(node, "_name", scopes.scoped_name(tree, node._name, node._op_type))
        mutations.insert_node(graph, node)
        if node._subgraphs or graph._parent is not None:
            for value in node.reads:
                ordering.keep_sorted(node, value)


def set_inputs(graph: Graph, described: Iterable[str | Outlet]) -> None:
    """Replace a graph's inputs."""
    with Atomic(graph._tree):
        before = list(graph._inputs)
        values = [_input(graph, item) for item in _listed(described)]
        if len({value._name for value in values}) != len(values):
            raise GraphError(f"An input is listed twice in {[value._name for value in values]}.")
        mutations.splice_inputs(graph, 0, len(before), values)
        for value in before:
            if not value.is_defined and value.is_used:
                raise GraphError(f"Cannot drop that input: {edits.describe_use(value)}.")
            edits.discard_if_dangling(value)


def set_outputs(graph: Graph, described: Iterable[str | Outlet]) -> None:
    """Replace a graph's outputs."""
    with Atomic(graph._tree):
        before = list(graph._outputs)
        values = [output(graph, item) for item in _listed(described)]
        mutations.splice_outputs(graph, 0, len(before), values)
        for value in before:
            edits.discard_if_dangling(value)


def infer_io(graph: Graph) -> None:
    """Add the undefined names to the inputs, and the unread node outputs to the outputs."""
    check.resolve(graph._tree.root)
    undefined = [value for value in graph._names.values() if value.is_used and not value.is_defined]
    mutations.splice_inputs(graph, len(graph._inputs), len(graph._inputs), undefined)
    unread = [v for node in graph._nodes for v in node._outputs if v is not None and not v.is_used]
    mutations.splice_outputs(graph, len(graph._outputs), len(graph._outputs), unread)


def _define_outputs(graph: Graph, node: Node) -> list[Outlet | None]:
    outputs: list[Outlet | None] = []
    for described in node._outputs:
        value = None if described is None else define(graph, described)
        if value is not None and any(value is earlier for earlier in outputs):
            raise GraphError(f"Node {node.label!r} lists the output {value._name!r} twice.")
        outputs.append(value)
    return outputs


def _input(graph: Graph, described: str | Outlet) -> Outlet:
    given = _as_outlet(described)
    known = graph._names.get(given._name) if given._graph in (None, graph) else None
    if known is None or not known.is_defined:
        return define(graph, given)
    if known._producer is not None:
        raise GraphError(
            f"Value {known._name!r} is computed by node {known._producer.label!r}, so it cannot be "
            "an input. To cut the model there, use model.extract."
        )
    if given is not known and given._declared is not None:
        edits.declare(known, given._declared)
    return known


def output(graph: Graph, described: str | Outlet) -> Outlet:
    """The value to list as an output. A bare name may refer forward only while wiring by name."""
    tree = graph._tree
    may_refer_forward = tree.is_wired_by_name or tree.open_edits or not graph._nodes
    if isinstance(described, str) and not may_refer_forward:
        described = graph[described]
    value = refer(graph, described)
    return graph.op._emit("Identity", [value]) if needs_identity(graph, value) else value


def needs_identity(graph: Graph, value: Outlet) -> bool:
    """Whether other runtimes would refuse a value as a graph's output unless a node made it."""
    return value._graph is not graph or (value._is_input and not graph._accepts_initializers)


def _listed(described: Iterable[str | Outlet]) -> Iterable[str | Outlet]:
    expect(described, Iterable, "Expected a list of outlets or names")
    return [described] if isinstance(described, str | Outlet) else described


def _as_outlet(described: str | Outlet) -> Outlet:
    if not isinstance(described, str | Outlet):
        raise GraphError(f"Expected an outlet or the name of one, not {described!r}.")
    value = Outlet(described) if isinstance(described, str) else described
    if value._graph is None:
        naming.check_name(value._name)
    return value


def _enter(graph: Graph, described: Outlet) -> None:
    """Take in a description, cleared of anything inferred in a graph that it has left."""
    mutations.enter(graph, described)
    mutations.set_fact(described, UNKNOWN)

"""Judges a whole model: its wiring, its nodes and its declared types."""

from __future__ import annotations

from graphkit.errors import GraphError, suggest, warn
from graphkit.ir.core import mutations, naming, ordering
from graphkit.ir.core.forward import Graph, Node, Outlet
from graphkit.ir.core.tree import Atomic, Tree
from graphkit.ir.inference import propagation
from graphkit.ir.inference.node_facts import is_dead_branch
from graphkit.ops import ONNX_DOMAIN, AttrRef, knows_every_operator, standard_names
from graphkit.types import types_conflict


def resolve(root: Graph) -> None:
    """Bind the names that subgraphs leave to outer graphs, and sort the nodes."""
    for value in list(root._tree.unresolved):
        if value._graph is not None and not value.is_defined:
            outer = naming.lookup(value._graph._parent, value._name)
            if outer is not None:
                with Atomic(root._tree):
                    merge(value, outer)
    for graph in mutations.nested_graphs(root):
        ordering.sort(graph)


def merge(placeholder: Outlet, value: Outlet) -> None:
    """Hand the readers of an undefined name over to the value that it turned out to mean."""
    for node, index in list(placeholder._uses):
        mutations.set_input(node, index, value)
    for graph in dict.fromkeys(placeholder._output_of):
        mutations.replace_output(graph, placeholder, value)
    mutations.discard(placeholder)
    if value._producer is not None:
        mutations.mark_unsorted(value.graph)


def check_graph(root: Graph, strict: bool = False) -> None:
    """Raise GraphError for the first fault in a main graph or function body."""
    resolve(root)
    graphs = list(mutations.nested_graphs(root))
    for graph in graphs:
        _check_definitions(graph)
    propagation.refresh(root)
    for message in failures(root._tree).values():
        raise GraphError(message)
    conflicts, doubts = [], _plugins_in_use(root._tree)
    for graph in graphs:
        _check_references(graph)
        conflicts += _shape_conflicts(graph)
    if conflicts:
        more = f" ({len(conflicts) - 1} more values conflict too.)" if len(conflicts) > 1 else ""
        doubts.append(conflicts[0] + more)
    for doubt in doubts:
        if strict:
            raise GraphError(doubt)
        warn(doubt)


def _plugins_in_use(tree: Tree) -> list[str]:
    """A sentence on the nodes that nothing here can check, if there are any."""
    nodes = [
        node
        for node in (tree.labels.values() if tree.plugins else ())
        if not node._domain and node._op_type in tree.plugins and not (node.schema or node.function)
    ]
    if not nodes or not knows_every_operator(ONNX_DOMAIN, tree.opsets.get(ONNX_DOMAIN, 0)):
        return []
    names = sorted({node._op_type for node in nodes})
    return [
        f"The standard domain has no operator {', '.join(map(repr, names))}, so node "
        f"{nodes[0].label!r} and its like are kept unchecked, as another runtime's plugins."
        + suggest(names[0], standard_names(ONNX_DOMAIN))
    ]


def failures(tree: Tree) -> dict[Node, str]:
    """What is wrong with each faulty node that could run, in order."""
    return {
        node: tree.failed[node]
        for node in sorted(tree.failed, key=mutations.position)
        if not any(is_dead_branch(g, lambda v: v._fact) for g in naming.enclosing(node._graph))
    }


def definition_problem(value: Outlet) -> str | None:
    """Why a value is not defined exactly once, if that is so."""
    graph = value._graph
    if graph is None:
        return None
    if graph._names.get(value._name) is not value:
        definers = [_describe_definer(v) for v in (graph._names[value._name], value)]
        return f"Value {value._name!r} is defined twice: by {definers[0]} and by {definers[1]}."
    if value.is_defined or not value.is_used:
        return None
    known = [
        n for g in naming.enclosing(graph) for n, other in g._names.items() if other.is_defined
    ]
    if value._name in known:
        return None
    user = f"Node {value.consumers[0].label!r} reads" if value._uses else "The graph outputs"
    return f"{user} {value._name!r}, which nothing defines.{suggest(value._name, known)}"


def _describe_definer(value: Outlet) -> str:
    if value._producer is not None:
        return f"node {value._producer.label!r}"
    return "an input" if value._is_input else "an initializer"


def _check_definitions(graph: Graph) -> None:
    for value in (*graph._duplicates, *graph._names.values()):
        if (graph._duplicates or not value.is_defined) and (problem := definition_problem(value)):
            raise GraphError(problem)
    if len(set(graph._inputs)) != len(graph._inputs):
        twice = next(value for value in graph._inputs if graph._inputs.count(value) > 1)
        raise GraphError(f"Input {twice._name!r} is defined twice.")
    if graph._parent is not None:
        _check_shadowing(graph)


def _check_shadowing(graph: Graph) -> None:
    for name, value in graph._names.items():
        outer = naming.lookup(graph._parent, name) if value._producer is not None else None
        if outer is None:
            continue
        holder = ordering.holder_in(outer.graph, graph._owner)
        if outer._producer is None or holder is None or outer._producer._order < holder._order:
            raise GraphError(
                f"Value {name!r} is defined twice: by {_describe_definer(outer)}, "
                f"and inside a subgraph by {_describe_definer(value)}."
            )


def _check_references(graph: Graph) -> None:
    declared = graph._tree.root._attribute_names()
    for node in graph._nodes._as_list():
        for value in node._attrs.values():
            if isinstance(value, AttrRef) and value.name not in declared:
                raise GraphError(
                    f"Node {node.label!r} refers to @{value.name}, "
                    "which is not an attribute of a function around it."
                    + suggest(value.name, declared)
                )


def _shape_conflicts(graph: Graph) -> list[str]:
    conflicts = []
    for value in graph._names.values():
        declared = value._declared
        if declared is None:
            continue
        actual = value._inferred.type if value._tensor is None else value._tensor.type
        if actual is not None and types_conflict(declared, actual):
            message = f"Value {value._name!r} is declared {declared}, but is {actual}."
            if _element_types_differ(declared.signature, actual.signature):
                raise GraphError(message)
            conflicts.append(message)
    return conflicts


def _element_types_differ(first: str, second: str) -> bool:
    # Files are loose about whether a value is sparse or optional, so compare the rest.
    cores = [
        text.replace("sparse_", "").replace("optional(", "").rstrip(")") for text in (first, second)
    ]
    return cores[0] != cores[1]

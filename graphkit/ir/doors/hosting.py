"""What it takes to put another model's nodes where the builder would put its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from graphkit.ir.changes import check, imports
from graphkit.ir.core.tree import Atomic, FunctionKey
from graphkit.ir.fluent.base import builder_for
from graphkit.ir.function import Function
from graphkit.ir.graph import Graph
from graphkit.ir.inference import propagation
from graphkit.ir.module import Module
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet
from graphkit.ops import ONNX_DOMAIN, Registry

# The place


def building_graph(graph: Graph, operands: Sequence[Outlet]) -> Graph:
    """The graph to which the builder would add a node that reads some values of `graph`."""
    return (builder_for(operands[0], operands) if operands else graph._op._target())._graph


def insertion_point(graph: Graph) -> Node | None:
    """The node ahead of which the builder adds to a graph; None for its end."""
    before = graph._tree.building_before
    return before if before is not None and before._graph is graph else None


def root(graph: Graph) -> Graph:
    """The main graph or function that a graph is, or lies in."""
    return graph._tree.root


def open_scope(graph: Graph) -> str:
    """What `g.scope` now puts before the names of new nodes."""
    return graph._tree.scope


def traces_pattern(graph: Graph) -> bool:
    """Whether what is built in a graph describes a pattern."""
    return graph._op._traces_pattern


# Nodes


def as_operand(graph: Graph, operand: Any, like: Outlet | None) -> Outlet:
    """An outlet that a graph can read, for an outlet, an array, or a literal of `like`'s dtype."""
    return graph._op._operand(operand, like)


def rebuild(node: Node, graph: Graph, operands: Sequence[Any]) -> list[Outlet]:
    """Have the builder add a node like another, which has no subgraphs, on other operands."""
    count = len(node._outputs)
    return graph._op._add(
        node._op_type, operands, node._attrs, count, node._domain, "", node._overload
    )


def first_failure(graph: Graph, nodes: Iterable[Node]) -> str | None:
    """Infer some new nodes of a graph, and say what is wrong with the first faulty one."""
    added = dict.fromkeys(nodes)
    if own := [node for node in added if node._graph is graph]:
        propagation.refresh(graph, own[-1])
    return next((why for node, why in check.failures(graph._tree).items() if node in added), None)


# Imports


def has_open_opset(graph: Graph) -> bool:
    """Whether a graph's standard opset is only a default, which nothing has relied on yet."""
    return ONNX_DOMAIN in graph._tree.provisional


def import_opsets(graph: Graph, versions: Mapping[str, int]) -> None:
    """State the versions of some domains that a graph has left open."""
    imports.require_opsets(graph._tree, versions)


def find_function(graph: Graph, key: FunctionKey) -> Function | None:
    """The local function that a node of a graph would call."""
    return graph._tree.find_function(key)


def uses_operator(graph: Graph, key: FunctionKey) -> bool:
    """Whether any node of a graph's model calls something by a key."""
    trees = [graph._tree, *(graph._tree.host or graph._tree).family()]
    nodes = (node for tree in trees for node in tree.labels.values())
    return any((node._domain, node._op_type, node._overload) == key for node in nodes)


def add_function(graph: Graph, function: Function) -> None:
    """Register a function with a graph's model."""
    imports.add_function(graph._tree, function)


def registry(graph: Graph) -> Registry | None:
    """The user's own operators in a graph's model."""
    return graph._tree.find_registry()


def edit_as_model(function: Function, edit: Callable[[Module], object]) -> None:
    """Edit a function that is in no model, and its callees, as a model that holds nothing else."""
    body = function._tree
    module = Module(Graph(opset=function.opset))
    with Atomic(module.graph._tree, *body.family()):
        edit(module.add_function(function))
        for tree in body.family():
            tree.set(tree, "host", None if tree is body else body)

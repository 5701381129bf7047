"""What patches, passes and conversions need of graphs besides the general doors.

As in `unchecked`, nothing judges a change. Types are inferred only where a docstring says so,
since a conversion passes through states that have none.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from graphkit.ir.building.clone import Cloner
from graphkit.ir.changes import check, edits, imports
from graphkit.ir.changes.edits import fold, remove_value
from graphkit.ir.changes.edits import remove as remove_node
from graphkit.ir.core import mutations, naming
from graphkit.ir.core.blocks import guarded
from graphkit.ir.core.mutations import (
    enter,
    set_attributes,
    set_input,
    set_inputs,
    set_node_name,
    set_operator,
)
from graphkit.ir.core.naming import check_visible, enclosing, free_name
from graphkit.ir.core.tree import Atomic
from graphkit.ir.fluent.constructors import positions
from graphkit.ir.fluent.emit import place_options
from graphkit.ir.function import Function
from graphkit.ir.graph import Graph
from graphkit.ir.inference import propagation
from graphkit.ir.inference.node_facts import NodeInference
from graphkit.ir.module import Module
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet
from graphkit.ops import ONNX_DOMAIN, UNKNOWN, BodyInference, Fact, OpSchema, Registry
from graphkit.types import ValueType

__all__ = [
    "check_visible", "enclosing", "enter", "fold", "free_name", "place_options", "positions",
    "remove_node", "remove_value", "set_attributes", "set_input", "set_inputs", "set_node_name",
    "set_operator",
]  # fmt: skip

AnyModule = TypeVar("AnyModule", bound=Module)


# Questions


def is_live(node: Node) -> bool:
    """False once a node, or one that holds it, is removed."""
    return node._graph is not None and node._graph._is_attached


def is_present(value: Outlet) -> bool:
    """Whether a value is in a graph."""
    return value._graph is not None


def next_node(node: Node) -> Node | None:
    """The node that follows in the same graph."""
    return node._next


def root_of(node: Node) -> Graph:
    """The main graph or function that holds a node."""
    return node.graph._tree.root


def graphs_returning(value: Outlet) -> Sequence[Graph]:
    """The graphs that have a value among their outputs."""
    return value._output_of


def is_named_inside(graph: Graph, name: str) -> bool:
    """Whether a subgraph of a graph has a value of that name."""
    return name in graph._nested_names


def opsets(graph: Graph) -> Mapping[str, int]:
    """The version of each domain that a graph imports."""
    return graph._tree.opsets


def find_schema(graph: Graph, op_type: str, domain: str = ONNX_DOMAIN) -> OpSchema | None:
    """The schema that a new node would have; None if it would call a function."""
    tree = graph._tree
    return None if tree.find_function((domain, op_type, "")) else tree.find_schema(domain, op_type)


# Types


def stated_type(value: Outlet) -> ValueType | None:
    """`declared_type` as it stands, before inference has looked for what edits outdated."""
    return value._declared


def last_inferred_type(value: Outlet) -> ValueType | None:
    """What inference last found, without the help of the value's own declaration."""
    return value._inferred.type


def last_known(value: Outlet) -> Fact:
    """What `fact` last was."""
    return value._fact


def infer(node: Node, inputs: Sequence[Fact | None], body: BodyInference) -> Sequence[Fact]:
    """The facts that a node would give for those inputs. Raises GraphError if it would fail."""
    if not (inputs or node._stale or node._subgraphs or node in node.graph._tree.failed):
        return [UNKNOWN if value is None else value._inferred for value in node._outputs]
    return NodeInference(node).node(node, inputs, node._attrs, body)


def settle(root: Graph) -> dict[Node, str]:
    """Resolve names, sort the nodes and infer every type. Returns the faulty nodes, in order."""
    check.resolve(root)
    propagation.refresh(root)
    failed = root._tree.failed
    return {node: failed[node] for node in sorted(failed, key=mutations.position)}


def trust_declarations(node: Node) -> None:
    """Keep the types declared for a node's outputs, however its inputs have changed so far."""
    if node._baseline is not None:
        node.graph._tree.set(node, "_baseline", None)


# Nodes and values


def add_node(
    graph: Graph,
    before: Node | None,
    op_type: str,
    inputs: list[Outlet | None],
    output: Outlet,
    attributes: dict[str, Any],
) -> Node:
    """Insert a standard node. If its output has readers already, they must all come later."""
    node = Node._wired(op_type, ONNX_DOMAIN, "", inputs, [output], attributes)
    _insert_in_order(graph, node, before)
    admit(node, inputs)
    return node


def set_outputs(node: Node, outputs: Sequence[Outlet | None]) -> None:
    """Replace a node's outputs. One that is dropped but still read needs a new producer."""
    graph, following = node.graph, node._next
    mutations.detach_node(node)
    graph._tree.set(node, "_outputs", list(outputs))
    _insert_in_order(graph, node, following)


def _insert_in_order(graph: Graph, node: Node, before: Node | None) -> None:
    was_sorted = graph.nodes.is_sorted
    mutations.insert_node(graph, node, before)
    if was_sorted and not graph.nodes.is_sorted:
        graph._tree.set(graph.nodes, "is_sorted", True)


def admit(node: Node, inputs: Iterable[Outlet | None]) -> None:
    """Keep names and order valid now that a node has some new inputs."""
    for value in inputs:
        edits._admit(node.graph, node, value)


def redirect(old: Outlet, new: Outlet) -> None:
    """Make the nodes that read one value read another."""
    edits._redirect(old, new, list(old._uses), ())


def replace_output(graph: Graph, old: Outlet, new: Outlet) -> None:
    """Have a graph return a node's result in place of another value."""
    mutations.replace_output(graph, old, new)
    graph._tree.set(new, "_extras", old._extras)
    # Inferring the node again notes the types with which the output's declaration holds.
    if new._producer is not None:
        trust_declarations(new._producer)
        mutations.mark_stale(new._producer)


def pass_name(old: Outlet, new: Outlet) -> None:
    """Move a name to another value of its graph, unless that is no output and it would clash."""
    graph, name = old.graph, old._name
    mutations.set_name(old, naming.fresh_name(graph, name))
    if new._output_of or not naming.is_taken(graph, name):
        mutations.set_name(new, name)
        for reader, _ in new._uses:
            naming.unshadow(reader.graph, new)


def free_node_name(graph: Graph, name: str) -> str:
    """`name` if no node has it, and otherwise one like it."""
    tree, free = graph._tree, name
    while free in tree.labels:
        free = f"{name}_{tree.next_number()}"
    return free


# Blocks


class UndoError(Exception):
    """Leaves an `attempt`."""


@guarded
def attempt(*graphs: Graph) -> Iterator[None]:
    """A block whose changes to some graphs any exception undoes. UndoError goes no further."""
    with contextlib.suppress(UndoError), Atomic(*(graph._tree for graph in graphs)):
        yield


@guarded
def building_at(graph: Graph, before: Node | None, added: dict[Node, None]) -> Iterator[None]:
    """Send the builder's nodes to a place, even from code that closes over the main graph's `op`.

    They are put in `added` at the end.
    """
    tree, main = graph._tree, (graph._tree.host or graph._tree).root
    stand_in = graph
    if tree is not main._tree:
        stand_in = main._new_subgraph(graph.name)
        stand_in._op = graph._op
    count, outer = len(tree.labels), (tree.building, main._tree.building, tree.building_before)
    with Atomic(tree):
        tree.set(main._tree, "building", stand_in)
        tree.set(tree, "building", graph)
        tree.set(tree, "building_before", before)
        yield
        tree.building, main._tree.building, tree.building_before = outer
    newest = itertools.islice(reversed(tree.labels.values()), max(len(tree.labels) - count, 0))
    added.update((node, None) for node in reversed(list(newest)) if node._graph is graph)


def assume_opset(graph: Graph, version: int) -> None:
    """Have new nodes built at another opset, in an `attempt` that will be undone."""
    tree = graph._tree
    # With nothing left to infer, no old node is read by the wrong opset's rules.
    propagation.refresh(tree.root)
    tree.set(tree, "opsets", {**tree.opsets, ONNX_DOMAIN: version})


# Whole models


def set_functions(module: Module, functions: Iterable[Function]) -> None:
    """Replace the table of a model's functions, which every call must still find its own in."""
    tree = module.graph._tree
    tree.set(tree, "functions", {function.key: function for function in functions})


def state_ir_version(module: Module, version: int | None) -> None:
    """Set the IR version; None lets saving choose."""
    module._state_ir_version(version)


def define_once(cloner: Cloner, value: Outlet, graph: Graph) -> Outlet:
    """A value's copy in a graph, made now if there is none yet."""
    copy = cloner.values.get(value)
    return cloner.define(value, graph) if copy is None else copy


def empty_model(
    like: AnyModule,
    versions: Mapping[str, int],
    functions: Iterable[Function],
    registry: Registry | None,
) -> AnyModule:
    """A model with no nodes, the header of another, and copies of some functions."""
    graph = Graph(like.graph.name, registry=registry)
    graph.doc, graph.metadata = like.graph.doc, like.graph.metadata
    imports.set_opsets(graph._tree, versions)
    module = type(like)._around(graph, like)
    # Such things as training information describe the old graph.
    module._extras = None
    set_functions(module, [function._copy_body() for function in functions])
    for function in module.functions:
        function._tree.host, function._tree.functions = graph._tree, {}
    return module

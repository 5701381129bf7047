"""Graphs as the records that files and pickles hold. Nothing here is judged or inferred.

Reading gives a record for each node, value and root. A `Filling` makes a graph from the same
records. Records share their lists and dictionaries with the graph, so they are not to be changed.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from graphkit.ir.changes import imports
from graphkit.ir.core import mutations
from graphkit.ir.core.annotated import NO_METADATA, Annotated
from graphkit.ir.function import Function
from graphkit.ir.graph import Graph
from graphkit.ir.module import Module
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet
from graphkit.ops import ONNX_DOMAIN, Registry, standard_names
from graphkit.types import SparseTensor, Tensor, ValueType


class NodeRecord(NamedTuple):
    """A node, with its attributes in stored form."""

    op_type: str
    name: str
    inputs: Sequence[Outlet | None]
    outputs: Sequence[Outlet | None]
    attrs: dict[str, Any]
    label: str = ""
    domain: str = ""
    overload: str = ""
    doc: str = ""
    metadata: Mapping[str, str] = NO_METADATA
    extras: Any = None


class ValueRecord(NamedTuple):
    """What was stated about a value. An edit outdates `declared` only once inference reaches it."""

    declared: ValueType | None = None
    tensor: Tensor | SparseTensor | None = None
    doc: str = ""
    metadata: Mapping[str, str] = NO_METADATA
    extras: Any = None


class RootRecord(NamedTuple):
    """What a main graph or a function shares with its subgraphs."""

    opsets: Mapping[str, int]
    registry: Registry | None = None
    provisional: frozenset[str] = frozenset()
    counter: int = 0
    states_opset: bool = True


# Reading

_node_fields = operator.attrgetter(*(f"_{field}" for field in NodeRecord._fields))
_value_fields = operator.attrgetter(*(f"_{field}" for field in ValueRecord._fields))


def node_record(node: Node) -> NodeRecord:
    """The record of a node."""
    return tuple.__new__(NodeRecord, _node_fields(node))


def node_fields(graph: Graph, *fields: str) -> Iterator[tuple[Any, ...]]:
    """Two or more fields of each node's record, which is much quicker than making the records."""
    return map(operator.attrgetter(*(f"_{field}" for field in fields)), graph._nodes)


def value_record(value: Outlet) -> ValueRecord:
    """The record of a value."""
    return tuple.__new__(ValueRecord, _value_fields(value))


def root_record(graph: Graph) -> RootRecord:
    """The record of a main graph or function, or of the one around a subgraph."""
    tree, states_opset = graph._tree, not isinstance(graph, Function) or graph._states_opset
    return RootRecord(tree.opsets, tree.registry, tree.provisional, tree.counter, states_opset)


def names(graph: Graph) -> Mapping[str, Outlet]:
    """A graph's own values by name. A name that is defined twice means the first."""
    return graph._names


def values(graph: Graph) -> list[Outlet]:
    """All of a graph's own values, undefined ones and second definitions too."""
    return [*graph._names.values(), *graph._duplicates]


def described_values(graph: Graph) -> Iterator[tuple[Outlet, ValueRecord]]:
    """Those of `values` whose records are not blank, with their records."""
    for value in values(graph):
        if value._extras or value._declared or value._tensor or value._doc or value._metadata:
            yield value, value_record(value)


def extras(part: Annotated) -> Any:
    """The file format's own record of what a file held beyond the IR, or None."""
    return part._extras


def stated_ir_version(module: Module) -> int | None:
    """The IR version that a file or the user gave."""
    return module._ir_version


def was_edited(graph: Graph) -> bool:
    """Whether an edit has reached the main graph or function that a graph is part of."""
    return graph._tree.has_baseline


# Filling


class Filling:
    """Fills an empty graph. A name that is defined twice means the latest node's output."""

    def __init__(self, graph: Graph, root: RootRecord | None = None) -> None:
        self.graph = graph
        self.values: dict[str, Outlet] = {}
        self._outer: Filling | None = None
        if root is not None:
            tree = graph._tree
            imports.set_registry(tree, root.registry)
            imports.set_opsets(tree, root.opsets)
            tree.provisional, tree.counter = root.provisional, root.counter
            if isinstance(graph, Function):
                graph._states_opset = root.states_opset

    def subgraph(self, name: str) -> Filling:
        """Begin a graph for an attribute of the next node."""
        inner = Filling(self.graph._new_subgraph(name))
        inner._outer = self
        return inner

    def define(self, name: str) -> Outlet:
        """Add a value, which is yet to become an input, an initializer or a node's output."""
        value = Outlet(name)
        mutations.enter(self.graph, value)
        self.values.setdefault(name, value)
        return value

    def refer(self, name: str) -> Outlet:
        """The value that a name means here; a new, undefined one if it means none."""
        scope: Filling | None = self
        while scope is not None and (value := scope.values.get(name)) is None:
            scope = scope._outer
        if scope is None or value is None:
            return self.define(name)
        if value._producer is None and not value.is_defined:
            scope.graph._nodes.is_sorted = False
        return value

    def describe(self, value: Outlet, record: ValueRecord) -> None:
        """Give a value what a record states and no earlier one did."""
        annotate(value, record.doc, record.metadata, record.extras)
        if record.declared is not None and value._declared is None:
            mutations.set_declared(value, record.declared)
        if record.tensor is not None and value._tensor is None:
            mutations.set_initializer(value, record.tensor)

    def set_inputs(self, inputs: Sequence[Outlet]) -> None:
        """State the inputs, before the first node."""
        mutations.splice_inputs(self.graph, 0, 0, inputs)

    def add_node(self, record: NodeRecord) -> None:
        """Add a node, whose outputs have been defined."""
        mutations.insert_node(self.graph, loose_node(record))
        if self.graph._duplicates:
            self.values.update((v._name, v) for v in record.outputs if v is not None)

    def finish(self, outputs: Sequence[Outlet]) -> Graph:
        """State the outputs, and return the graph."""
        graph = self.graph
        mutations.splice_outputs(graph, 0, 0, outputs)
        undefined = (v for v in self.values.values() if v._producer is None and not v.is_defined)
        tree = graph._tree
        tree.unresolved.update(dict.fromkeys(undefined))
        operators = {node._op_type for node in graph._nodes._as_list() if not node._domain}
        unknown = {name for name in operators if tree.find_schema(ONNX_DOMAIN, name) is None}
        if unknown:
            tree.plugins |= unknown - standard_names(ONNX_DOMAIN).keys()
        return graph


def loose_node(record: NodeRecord) -> Node:
    """A node that is in no graph."""
    op_type, name, inputs, outputs, attrs, label, domain, overload, doc, metadata, extras = record
    node = Node._wired(op_type, domain, name, list(inputs), list(outputs), attrs)
    node._label, node._overload = label, overload
    if doc or metadata or extras:
        annotate(node, doc, metadata, extras)
    return node


def annotate(
    part: Annotated, doc: str = "", metadata: Mapping[str, str] = NO_METADATA, extras: Any = None
) -> None:
    """Give something a doc string and metadata unless it has them, and any new extras."""
    part._doc, part._metadata = part._doc or doc, part._metadata or metadata or NO_METADATA
    part._extras = extras or part._extras


def leave_opsets_open(root: Graph) -> None:
    """Have a graph or function that came with no opsets take those of the model that it joins."""
    if isinstance(root, Function):
        root._states_opset = False
    for node in root.all_nodes():
        root._tree.import_domain(node._domain, node._op_type)


def add_function(module: Module, function: Function) -> None:
    """Register a function. A second definition stays, under a key that no node calls."""
    functions, key = module._graph._tree.functions, function.key
    function._tree.host = module._graph._tree
    while key in functions:
        key = (*key[:2], f"{function._overload}\0{len(functions)}{key[2]}")
    functions[key] = function

"""Writes the statements that fill one graph.

A node is a `g.op` call wherever that rebuilds it exactly. Any other is wired by name, which takes
faulty nodes too, as are the nodes of subgraphs, since names are how they reach outer values.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from graphkit.formats.python import syntax
from graphkit.formats.python.literals import Literals, float_literal
from graphkit.formats.python.syntax import Code, Identifiers, around, call, dict_of, list_of, quote
from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ir.doors import looking, stored
from graphkit.ops import AttrKind, AttrList, AttrRef, kind_of
from graphkit.types import SparseTensor, Tensor, ValueType, types_conflict

_BUILDER_KEYWORDS = ("name", "domain", "outputs", "self")
_ATTRIBUTE_IMPORT = "from graphkit.schema import AttrKind, AttrList, AttrRef"
_GENERATED_NAME = re.compile(r"(.*)_\d+", re.DOTALL)


class GraphWriter:
    """The statements that fill a graph held in the variable `g`.

    `subgraph` gives the expression for a graph attribute, from the graph and a name for it.
    """

    def __init__(
        self,
        graph: Graph,
        literals: Literals,
        identifiers: Identifiers,
        subgraph: Callable[[Graph, str], Code],
        fluent: bool,
    ) -> None:
        self._graph, self._literals, self._identifiers = graph, literals, identifiers
        self._subgraph = subgraph
        self._fluent = fluent and _is_well_wired(graph)
        inner = list(graph.all_graphs())[1:]
        self._nested_names = {name for each in inner for name in stored.names(each)}
        self._outputs = set(graph.outputs)
        self._variables: dict[Outlet, str] = {}

    def sections(self) -> list[list[Code]]:
        """The inputs and initializers, the nodes, the outputs, and the annotations."""
        graph = self._graph
        sources = [*map(self._input, graph.inputs), *map(self._initializer, graph.initializers)]
        nodes = [statement for node in graph.nodes for statement in self._node(node)]
        outputs = call("g.set_outputs", list_of(map(self._output, graph.outputs)))
        return [sources, [*nodes, outputs], list(self._annotations())]

    def attribute(self, name: str, value: Any) -> Code:
        """An attribute's value."""
        if isinstance(value, AttrRef):
            self._literals.imports.add(_ATTRIBUTE_IMPORT)
            return call("AttrRef", quote(value.name), f"AttrKind.{value.kind.name}")
        if isinstance(value, AttrList):
            if not value and value.kind != AttrKind.INTS:
                self._literals.imports.add(_ATTRIBUTE_IMPORT)
                return call("AttrList", "[]", f"AttrKind.{value.kind.name}")
            items = [self.attribute(name, item) for item in value]
            return syntax.Group("[", items, "]", value.kind in (AttrKind.INTS, AttrKind.FLOATS))
        if isinstance(value, Graph):
            return self._subgraph(value, name)
        if isinstance(value, Tensor | SparseTensor):
            return self._literals.tensor(value, name)
        if isinstance(value, ValueType):
            return self._literals.type_object(value)
        if isinstance(value, str | bytes):
            return quote(value)
        return float_literal(value) if isinstance(value, float) else str(int(value))

    def _input(self, value: Outlet) -> Code:
        declared = [] if value.declared_type is None else [self._declared(value)]
        return self._assigned(value, call("g.input", quote(value.name), *declared))

    def _initializer(self, value: Outlet) -> Code:
        assert value.initializer is not None
        name, data = quote(value.name), self._literals.tensor(value.initializer, value.name)
        if value.is_input:
            return call("g.initializer", name, data, overridable="True")
        return self._assigned(value, call("g.initializer", name, data))

    def _assigned(self, value: Outlet, code: Code) -> Code:
        if not self._fluent or not looking.uses(value):
            return code
        return around(f"{self._variable(value)} = ", code)

    def _variable(self, value: Outlet) -> str:
        self._variables[value] = self._identifiers.like(value.name)
        return self._variables[value]

    def _output(self, value: Outlet) -> Code:
        if _is_second_definition(value, self._graph):
            return self._reference(value)
        if value.declared_type is None or value.is_input:
            return self._variables.get(value, quote(value.name))
        return self._described(value)

    def _described(self, value: Outlet) -> Code:
        return call("gk.Outlet", quote(value.name), self._declared(value))

    def _declared(self, value: Outlet) -> Code:
        assert value.declared_type is not None
        return self._literals.type(value.declared_type)

    def _node(self, node: Node) -> Iterator[Code]:
        if self._fluent and _suits_builder(node, self._nested_names):
            yield from self._builder_call(node)
        else:
            yield call("g.add_node", self._node_by_name(node))

    def _builder_call(self, node: Node) -> Iterator[Code]:
        operands = [self._operand(value) for value in node.inputs]
        keywords = {name: self._keyword(name, value) for name, value in node.attrs.stored.items()}
        if node.name:
            keywords["name"] = quote(node.name)
        function, outputs = node.function, node.outputs
        is_bare = len(outputs) == 1 and (function is None or len(function.outputs) == 1)
        if not is_bare:
            keywords["outputs"] = str(len(outputs))
        if node.domain:
            keywords["domain"] = quote(node.domain)
        if node.domain or function is not None:
            code = call("g.op", quote(node.op_type), *operands, **keywords)
        else:
            code = call(f"g.op.{node.op_type}", *operands, **keywords)
        names = [self._variable(value) for value in outputs]
        renames = [f".rename({quote(value.name)})" for value in outputs]
        if is_bare:
            yield around(f"{names[0]} = ", code, renames[0])
        else:
            yield around(f"{', '.join(names)}{',' * (len(names) == 1)} = ", code)
            yield from map(str.__add__, names, renames)
        for name, value in zip(names, outputs, strict=True):
            if self._declaration_matters(value):
                yield around(f"{name}.declared_type = ", self._declared(value))

    def _operand(self, value: Outlet | None) -> str:
        return "None" if value is None else self._variables.get(value, f"g[{quote(value.name)}]")

    def _keyword(self, name: str, value: Any) -> Code:
        graph = self._graph
        if isinstance(value, AttrRef) and isinstance(graph, Function) and value.name in graph.attrs:
            default = graph.attrs[value.name]
            if default is None or kind_of(default) == value.kind:
                return call("g.attr", quote(value.name))
        return self.attribute(name, value)

    def _node_by_name(self, node: Node) -> Code:
        inputs = [self._reference(value) for value in node.inputs]
        outputs = [self._result(value) for value in node.outputs]
        optional = {"name": node.name, "domain": node.domain, "overload": node.overload}
        keywords: dict[str, Code] = {key: quote(text) for key, text in optional.items() if text}
        if held := node.attrs.stored:
            keywords["attrs"] = dict_of({k: self.attribute(k, v) for k, v in held.items()})
        return call("gk.Node", quote(node.op_type), list_of(inputs), list_of(outputs), **keywords)

    def _reference(self, value: Outlet | None) -> str:
        """A value by name, unless it is a second definition, which its name would not reach."""
        if value is None:
            return '""'
        producer = value.producer
        if producer is None or not _is_second_definition(value, self._graph):
            return quote(value.name)
        position = self._graph.nodes.index(producer)
        return f"g.nodes[{position}].outputs[{producer.outputs.index(value)}]"

    def _result(self, value: Outlet | None) -> Code:
        if value is None:
            return '""'
        return self._described(value) if self._declaration_matters(value) else quote(value.name)

    def _declaration_matters(self, value: Outlet) -> bool:
        """Whether an intermediate's declared type says more than inference will."""
        if value.declared_type is None or value in self._outputs:
            return False
        assert value.producer is not None
        schema, inferred = value.producer.schema, looking.inferred_type(value)
        if schema is None or not schema.is_standard or inferred is None:
            return True
        return value.type != inferred or types_conflict(value.declared_type, inferred)

    def _annotations(self) -> Iterator[Code]:
        yield from annotating("g", self._graph)
        for index, node in enumerate(self._graph.nodes):
            yield from annotating(f"g.nodes[{index}]", node)
        for name, value in stored.names(self._graph).items():
            if value.is_defined:
                yield from annotating(f"g[{quote(name)}]", value)


def annotating(target: str, source: Module | Graph | Node | Outlet) -> Iterator[Code]:
    """The statements that give something its doc string and metadata."""
    if source.doc:
        yield f"{target}.doc = {quote(source.doc)}"
    if entries := {key: quote(value) for key, value in source.metadata.items()}:
        yield around(f"{target}.metadata = ", dict_of(entries))


def _is_second_definition(value: Outlet, graph: Graph) -> bool:
    return value.graph is graph and stored.names(graph)[value.name] is not value


def _is_well_wired(graph: Graph) -> bool:
    """Whether each value is defined once, and before it is read."""
    return graph.nodes.is_sorted and all(
        (value.is_defined or not value.is_used) and not _is_second_definition(value, each)
        for each in graph.all_graphs()
        for value in stored.values(each)
    )


def _suits_builder(node: Node, nested_names: set[str]) -> bool:
    """Whether `g.op` would accept a node, and rebuild it exactly."""
    inner = [each for subgraph in node.subgraphs for each in subgraph.all_nodes()]
    if not all(_is_sound(each, node.graph) for each in (node, *inner)):
        return False
    if not node.outputs or node.overload or (node.inputs and node.inputs[-1] is None):
        return False
    if not all(syntax.is_identifier(name) and name not in _BUILDER_KEYWORDS for name in node.attrs):
        return False
    return all(
        value is not None and _can_be_named(value, node, nested_names) for value in node.outputs
    )


def _is_sound(node: Node, root: Graph) -> bool:
    """Whether a node passes its checks at the moment when the rebuilt graph gets it."""
    if looking.failure(node):
        return False
    if node.function is not None:
        # A function's body is built before it joins the model, and so cannot see the others.
        return not isinstance(root, Function) and stored.root_record(root).registry is None
    schema = node.schema
    return schema is not None and schema.is_standard and not schema.deprecated


def _can_be_named(value: Outlet, node: Node, nested: set[str]) -> bool:
    """Whether renaming and declaring a fresh output would succeed."""
    declared, inferred = value.declared_type, looking.inferred_type(value)
    if declared is not None and inferred is not None and types_conflict(declared, inferred):
        return False
    generated = _GENERATED_NAME.fullmatch(value.name)
    stem = generated and generated[1]
    hits_sibling = stem == node.op_type and len(node.outputs) > 1
    return not (value.name in nested or stem in nested or hits_sibling)

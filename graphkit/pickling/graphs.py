"""A model as flat tuples, so that pickling a long chain of nodes needs no deep recursion.

The order of each tuple's fields is part of the stored format. Values are referred to by number.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ir.doors import stored
from graphkit.ir.doors.stored import Filling, NodeRecord, RootRecord, ValueRecord
from graphkit.ops import AttrKind, AttrList

_Packed: TypeAlias = tuple[Any, ...]
_HEADER = ("producer_name", "producer_version", "domain", "model_version")


def pack_module(module: Module) -> dict[str, Any]:
    """The arguments of `unpack_module`, less the class."""
    header = {name: getattr(module, name) for name in _HEADER}
    return {
        "header": header | {"ir_version": stored.stated_ir_version(module)},
        "notes": _notes(module),
        "roots": [_Packer().root(root) for root in (module.graph, *module.functions)],
    }


def unpack_module(
    cls: type[Module], header: Mapping[str, Any], notes: _Packed, roots: list[_Packed]
) -> Module:
    """A model of a class, whose own `__init__` is not called. Types are inferred when needed."""
    module = cls.__new__(cls)
    Module.__init__(module, **header)
    stored.annotate(module, *notes)
    _Unpacker().root(roots[0], module.graph)
    for root in roots[1:]:
        function = _Unpacker().root(root)
        assert isinstance(function, Function)
        stored.add_function(module, function)
    return module


class _Packer:
    """Packs a main graph, a function, or a graph that is the default of a function's attribute."""

    def __init__(self) -> None:
        self._numbers: dict[Outlet, int] = {}

    def root(self, root: Graph) -> _Packed:
        shared, signature = stored.root_record(root), None
        if isinstance(root, Function):
            defaults = _with_graphs(root.attrs, lambda body: _Packer().root(body))
            signature = (root.domain, root.overload, defaults, shared.states_opset)
        graph = self._graph(root)
        return graph, shared.opsets, shared.provisional, shared.registry, shared.counter, signature

    def _graph(self, graph: Graph) -> _Packed:
        values = [
            (
                *self._numbered([value]),
                value.name,
                value.declared_type,
                value.initializer,
                _notes(value),
            )
            for value in dict.fromkeys([*graph.initializers, *stored.values(graph)])
        ]
        inputs, outputs = self._numbered(graph.inputs), self._numbered(graph.outputs)
        nodes = list(map(self._node, graph.nodes))
        return graph.name, values, inputs, outputs, nodes, _notes(graph)

    def _node(self, node: Node) -> _Packed:
        own = stored.node_record(node)
        operator, notes = (
            (own.domain, own.op_type, own.overload),
            (own.doc, own.metadata, own.extras),
        )
        inputs, outputs = self._numbered(own.inputs), self._numbered(own.outputs)
        attributes = _with_graphs(own.attrs, self._graph)
        return operator, own.name, node.label, inputs, outputs, attributes, notes

    def _numbered(self, values: Iterable[Outlet | None]) -> list[int | None]:
        numbers = self._numbers
        return [None if v is None else numbers.setdefault(v, len(numbers)) for v in values]


class _Unpacker:
    def __init__(self) -> None:
        self._values: dict[int | None, Any] = {None: None}

    def root(self, packed: _Packed, main: Graph | None = None) -> Graph:
        graph, opsets, provisional, registry, counter, *_, signature = packed
        root, states_opset = Graph() if main is None else main, True
        if signature is None:
            root.name = graph[0]
        else:
            domain, overload, defaults, states_opset = signature
            defaults = _with_graphs(defaults, lambda body: _Unpacker().root(body))
            root = Function(graph[0], domain, defaults, overload=overload)
        shared = RootRecord(opsets, registry, provisional, counter, states_opset)
        return self._fill(Filling(root, shared), graph)

    def _fill(self, filling: Filling, packed: _Packed) -> Graph:
        _, values, inputs, outputs, nodes, own_notes = packed
        stored.annotate(filling.graph, *own_notes)
        for number, name, declared, tensor, notes in values:
            value = self._values[number] = filling.define(name)
            filling.describe(value, ValueRecord(declared, tensor, *notes))
        filling.set_inputs(self._outlets(inputs))
        for node in nodes:
            filling.add_node(self._node(filling, node))
        return filling.finish(self._outlets(outputs))

    def _node(self, filling: Filling, packed: _Packed) -> NodeRecord:
        (domain, op_type, overload), name, label, inputs, outputs, attributes, notes = packed
        attrs = _with_graphs(attributes, lambda body: self._fill(filling.subgraph(body[0]), body))
        inputs, outputs = self._outlets(inputs), self._outlets(outputs)
        return NodeRecord(op_type, name, inputs, outputs, attrs, label, domain, overload, *notes)

    def _outlets(self, numbers: Iterable[int | None]) -> list[Any]:
        return [self._values[number] for number in numbers]


def _with_graphs(attributes: Mapping[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    """Attributes with each graph, or packed graph, converted."""
    converted = dict(attributes)
    for name, value in attributes.items():
        if isinstance(value, AttrList):
            if value.kind == AttrKind.GRAPHS:
                converted[name] = AttrList(map(convert, value), value.kind)
        elif isinstance(value, Graph | tuple):
            converted[name] = convert(value)
    return converted


def _notes(part: Module | Graph | Outlet) -> _Packed:
    return part.doc, dict(part.metadata), stored.extras(part)

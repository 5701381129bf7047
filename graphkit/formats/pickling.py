"""Pickles a model as flat records, so that a long chain of nodes needs no deep recursion.

Tensors and the registry go to the caller's pickler as they are: weights can travel out of band,
and cloudpickle can carry a user's kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ir.core import mutations
from graphkit.ir.core.annotated import Annotated
from graphkit.ir.inference import propagation
from graphkit.ir.module import _HEADER
from graphkit.ops import AttrKind, AttrList, Registry
from graphkit.types import SparseTensor, Tensor, ValueType

__all__ = ["reduce_module"]

_Notes: TypeAlias = tuple[str, Mapping[str, str], Any]


class _Value(NamedTuple):
    number: int
    name: str
    declared: ValueType | None
    tensor: Tensor | SparseTensor | None
    notes: _Notes


class _Node(NamedTuple):
    operator: tuple[str, str, str]
    name: str
    label: str
    inputs: list[int | None]
    outputs: list[int | None]
    attributes: dict[str, Any]
    notes: _Notes


class _Graph(NamedTuple):
    name: str
    values: list[_Value]
    inputs: list[int]
    outputs: list[int]
    nodes: list[_Node]
    notes: _Notes


class _Signature(NamedTuple):
    domain: str
    overload: str
    defaults: dict[str, Any]
    states_opset: bool


class _Root(NamedTuple):
    """A main graph, a function, or a graph that is the default of a function's attribute."""

    graph: _Graph
    opsets: dict[str, int]
    provisional: frozenset[str]
    registry: Registry | None
    counter: int
    doubtful: list[int]
    signature: _Signature | None


def reduce_module(module: Module) -> tuple[Callable[..., Module], tuple[Any, ...]]:
    """What `__reduce__` returns for a model. Weights travel whole, even from external files."""
    header = {name: getattr(module, name) for name in _HEADER}
    roots = [_Packer().root(root) for root in (module.graph, *module.functions)]
    return _restore_module, (type(module), header, _notes(module), roots)


def _restore_module(
    cls: type[Module], header: dict[str, Any], notes: _Notes, roots: list[_Root]
) -> Module:
    module = cls.__new__(cls)
    _annotate(module, notes)
    for name, value in header.items():
        setattr(module, name, value)
    module._graph, *functions = (_Unpacker().root(root) for root in roots)
    tree = module._graph._tree
    for function in functions:
        assert isinstance(function, Function)
        function._tree.host = tree
        tree.functions[function.key] = function
    return module


class _Packer:
    """Turns one tree of graphs into records, in which values are numbers."""

    def __init__(self) -> None:
        self._numbers: dict[Outlet, int] = {}

    def root(self, root: Graph) -> _Root:
        tree = root._tree
        if tree.has_baseline:
            # Declared types that edits have outdated go only when inference reaches them.
            propagation.refresh(root)
        graph = self._graph(root)
        signature = None
        if isinstance(root, Function):
            defaults = _with_graphs(root.attrs, Graph, lambda body: _Packer().root(body))
            signature = _Signature(root.domain, root.overload, defaults, root._states_opset)
        doubtful = [self._numbers[value] for value in tree.doubtful if value in self._numbers]
        return _Root(
            graph, tree.opsets, tree.provisional, tree.registry, tree.counter, doubtful, signature
        )

    def _graph(self, graph: Graph) -> _Graph:
        own = dict.fromkeys([*graph.initializers, *graph._names.values(), *graph._duplicates])
        return _Graph(
            graph.name,
            [_Value(self._number(v), v._name, v._declared, v._tensor, _notes(v)) for v in own],
            [self._number(value) for value in graph._inputs],
            [self._number(value) for value in graph._outputs],
            [self._node(node) for node in graph.nodes],
            _notes(graph),
        )

    def _node(self, node: Node) -> _Node:
        return _Node(
            (node.domain, node.op_type, node.overload),
            node.name,
            node.label,
            [None if value is None else self._number(value) for value in node._inputs],
            [None if value is None else self._number(value) for value in node._outputs],
            _with_graphs(node._attrs, Graph, self._graph) if node.subgraphs else node._attrs,
            _notes(node),
        )

    def _number(self, value: Outlet) -> int:
        return self._numbers.setdefault(value, len(self._numbers))


class _Unpacker:
    """Rebuilds one tree of graphs. Its types are inferred again when they are needed."""

    def __init__(self) -> None:
        self._values: dict[int, Outlet] = {}

    def root(self, record: _Root) -> Graph:
        name, signature = record.graph.name, record.signature
        if signature is None:
            root = Graph(name)
        else:
            defaults = _with_graphs(signature.defaults, _Root, lambda body: _Unpacker().root(body))
            root = Function(name, signature.domain, defaults, overload=signature.overload)
            root._states_opset = signature.states_opset
        tree = root._tree
        tree.opsets, tree.provisional = dict(record.opsets), record.provisional
        tree.registry, tree.counter = record.registry, record.counter
        self._fill(root, record.graph)
        tree.doubtful.update(dict.fromkeys(self._values[number] for number in record.doubtful))
        return root

    def _fill(self, graph: Graph, record: _Graph) -> Graph:
        _annotate(graph, record.notes)
        for number, name, declared, tensor, notes in record.values:
            value = self._values[number] = Outlet(name, declared)
            _annotate(value, notes)
            mutations.enter(graph, value)
            if tensor is not None:
                mutations.set_initializer(value, tensor)
        mutations.splice_inputs(graph, 0, 0, [self._values[number] for number in record.inputs])
        for node in record.nodes:
            mutations.insert_node(graph, self._node(node, graph))
        mutations.splice_outputs(graph, 0, 0, [self._values[number] for number in record.outputs])
        return graph

    def _node(self, record: _Node, graph: Graph) -> Node:
        domain, op_type, overload = record.operator
        attributes = _with_graphs(
            record.attributes, _Graph, lambda body: self._fill(graph._new_subgraph(body.name), body)
        )
        inputs, outputs = self._outlets(record.inputs), self._outlets(record.outputs)
        node = Node._wired(op_type, domain, record.name, inputs, outputs, attributes)
        node._overload, node._label = overload, record.label
        _annotate(node, record.notes)
        return node

    def _outlets(self, numbers: Iterable[int | None]) -> list[Outlet | None]:
        return [None if number is None else self._values[number] for number in numbers]


def _with_graphs(
    attributes: Mapping[str, Any], kind: type, convert: Callable[[Any], Any]
) -> dict[str, Any]:
    """Attributes with each graph, or record of one, converted."""
    converted = dict(attributes)
    for name, value in attributes.items():
        if isinstance(value, kind):
            converted[name] = convert(value)
        elif isinstance(value, AttrList) and value.kind == AttrKind.GRAPHS:
            converted[name] = AttrList(map(convert, value), value.kind)
    return converted


def _notes(source: Annotated) -> _Notes:
    return source._doc, source._metadata, source._extras


def _annotate(target: Annotated, notes: _Notes) -> None:
    target._doc, target._metadata, target._extras = notes

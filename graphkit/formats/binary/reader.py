"""Builds the IR from ONNX's protobuf messages, without judging the graph or inferring types."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import onnx
from google.protobuf.message import Error as ProtobufError

from graphkit.errors import GraphError, LoadError
from graphkit.formats.binary import headers, name_references, versions, wire
from graphkit.formats.binary.attributes import AttributeReader, BodyReader, strict_text
from graphkit.formats.binary.extras import (
    NEW_NODE,
    GraphExtras,
    ModelExtras,
    NodeExtras,
    keep_rest,
    read_annotations,
)
from graphkit.formats.binary.scanner import Weights
from graphkit.formats.binary.tensors import TensorReader, encode_tensor
from graphkit.formats.binary.value_infos import InfoReader
from graphkit.formats.external.data_files import DataFolder
from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ir.changes import imports
from graphkit.ir.core import mutations
from graphkit.ops import ONNX_DOMAIN, Registry, normalize_domain

_GRAPH_PARTS = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
_FUNCTION_PARTS = ("node", "input", "output", "value_info", "attribute_proto")
_FIRST_IR_WITH_OPSETS = 3


def function_from_proto(proto: onnx.FunctionProto) -> Function:
    """The IR of a function, such as an operator's body. The message is left as it is."""
    scratch = onnx.FunctionProto()
    scratch.CopyFrom(proto)
    with as_load_errors():
        return Reader(DataFolder(None)).function(scratch)


@contextlib.contextmanager
def as_load_errors() -> Iterator[None]:
    """Report whatever stops a message from becoming IR as a LoadError."""
    try:
        yield
    except (GraphError, ProtobufError) as error:
        raise LoadError(str(error)) from None
    except RecursionError:
        raise LoadError("It nests too deeply to be read.") from None


@attrs.define
class _Scope:
    """What names mean in a graph that is being read. A name defined twice means the latest."""

    graph: Graph
    outer: _Scope | None
    values: dict[str, Outlet] = attrs.Factory(dict)

    def define(self, name: str | bytes) -> Outlet:
        value = Outlet(wire.decode_text(name))
        mutations.enter(self.graph, value)
        self.values.setdefault(value._name, value)
        return value

    def refer(self, name: str | bytes) -> Outlet:
        text = wire.decode_text(name)
        scope: _Scope | None = self
        while scope is not None and text not in scope.values:
            scope = scope.outer
        if scope is None:
            value = self.define(text)
            self.graph._tree.doubtful[value] = None
            return value
        value = scope.values[text]
        if value._producer is None and not value.is_defined:
            scope.graph._nodes.is_sorted = False
        return value


class Reader:
    """Reads the messages of one file. It takes them apart, so they must not be anyone else's."""

    def __init__(self, folder: DataFolder, weights: Weights | None = None) -> None:
        self._tensors = TensorReader(folder, weights or [])
        self._attributes = AttributeReader(self._tensors)
        self._initializers_are_constant = False
        self._node_patterns: dict[bytes, Node] = {}
        self._mentioned: list[Outlet | None] = []

    def model(self, message: onnx.ModelProto, registry: Registry | None) -> Module:
        """A whole model."""
        if not message.HasField("graph"):
            raise LoadError("It holds no graph, so it is truncated or is not an ONNX model.")
        module = _model_header(message)
        self._initializers_are_constant = 0 < message.ir_version < versions.FREE_INITIALIZERS
        graph = module._graph = Graph(wire.decode_text(message.graph.name), registry=registry)
        imports.set_opsets(graph._tree, _model_opsets(message))
        self.fill(graph, message.graph)
        for function in map(self.function, message.functions):
            _register(function, graph)
        if message.training_info:
            name_references.remember_names(graph._names.values())
            self._embed_training_data(message)
        own = headers.model_fields(module, message.ir_version)
        kept = keep_rest(message, own, "graph", "functions")
        module._extras = ModelExtras(kept, module._ir_version, versions.needed_versions(module))
        return module

    def function(self, message: onnx.FunctionProto) -> Function:
        """A function that belongs to no model yet."""
        function = Function(
            strict_text(message.name, "function name"),
            strict_text(message.domain, "domain"),
            [strict_text(name, "attribute name") for name in message.attribute],
            overload=strict_text(message.overload, "overload"),
        )
        function._states_opset = True
        imports.set_opsets(function._tree, _opsets(message))
        read_annotations(function, message)
        defaults, attributes = self._attributes.read_all(message.attribute_proto, self.loose_graph)
        function._attrs |= defaults
        scope, infos = _Scope(function, None), InfoReader(function)
        mutations.splice_inputs(function, 0, 0, [scope.define(name) for name in message.input])
        self._nodes(scope, message.node)
        mutations.splice_outputs(function, 0, 0, [scope.refer(name) for name in message.output])
        self._describe(scope, infos, message.value_info)
        kept = keep_rest(message, headers.function_fields(function), *_FUNCTION_PARTS)
        function._extras = GraphExtras(kept, tuple(infos.foreign["infos"]), attributes=attributes)
        return function

    def loose_graph(self, message: onnx.GraphProto) -> Graph:
        """A graph outside any model, which will take its opsets and outer values from one."""
        graph = self.fill(Graph(wire.decode_text(message.name)), message)
        for node in graph.all_nodes():
            graph._tree.import_domain(node._domain, node._op_type)
        return graph

    def loose_node(self, message: onnx.NodeProto) -> Node:
        """A node outside any graph, wired by name."""
        inputs, outputs = (
            [Outlet(name) if name else None for name in names]
            for names in (message.input, message.output)
        )
        return self._node(message, inputs, outputs, self.loose_graph)

    def loose_attribute(self, message: onnx.AttributeProto) -> tuple[str, Any]:
        """The name and stored value of an attribute outside any node."""
        return self._attributes.read_all([message], self.loose_graph)[0].popitem()

    def fill(self, graph: Graph, message: onnx.GraphProto, outer: _Scope | None = None) -> Graph:
        """Read a message into an empty graph."""
        scope, infos = _Scope(graph, outer), InfoReader(graph)
        read_annotations(graph, message)
        inputs = [scope.define(info.name) for info in message.input]
        self._initializers(scope, message)
        listed = inputs
        if self._initializers_are_constant:
            listed = [value for value in inputs if value._tensor is None]
        mutations.splice_inputs(graph, 0, 0, listed)
        self._nodes(scope, message.node)
        outputs = [scope.refer(info.name) for info in message.output]
        mutations.splice_outputs(graph, 0, 0, outputs)
        infos.add("inputs", message.input, inputs)
        infos.add("outputs", message.output, outputs)
        annotated = {annotation.tensor_name for annotation in message.quantization_annotation}
        if annotated:
            self._mentioned += graph._names.values()
        self._describe(scope, infos, message.value_info)
        graph._extras = GraphExtras(
            keep_rest(message, headers.graph_fields(graph, graph._name), *_GRAPH_PARTS),
            tuple(infos.foreign["infos"]),
            tuple(infos.foreign["outputs"]),
            frozenset(annotated & scope.values.keys()),
        )
        return graph

    def _describe(self, scope: _Scope, infos: InfoReader, messages: Any) -> None:
        values = [scope.values.get(wire.decode_text(info.name)) for info in messages]
        infos.add("infos", messages, values)
        infos.finish(self._initializers_are_constant)
        if scope.outer is None:
            name_references.remember_names(self._mentioned)
            self._mentioned = []

    def _initializers(self, scope: _Scope, graph: onnx.GraphProto) -> None:
        dense = [(each, each, self._tensors.dense) for each in graph.initializer]
        sparse = [(each.values, each, self._tensors.sparse) for each in graph.sparse_initializer]
        described: list[tuple[onnx.TensorProto, Any, Any]] = [*dense, *sparse]
        for labels, message, read in described:
            value = scope.values.get(wire.decode_text(labels.name))
            if value is None or value._tensor is not None:
                value = scope.define(labels.name)
            read_annotations(value, labels)
            mutations.set_initializer(value, read(message))

    def _nodes(self, scope: _Scope, repeated: Any) -> None:
        graph, messages = scope.graph, list(repeated)

        def subgraph(body: onnx.GraphProto) -> Graph:
            return self.fill(graph._new_subgraph(wire.decode_text(body.name)), body, scope)

        # Outputs come first, so that a node out of order never reads an outer namesake instead.
        produced = [
            [scope.define(name) if name else None for name in message.output]
            for message in messages
        ]
        for message, outputs in zip(messages, produced, strict=True):
            inputs = [scope.refer(name) if name else None for name in message.input]
            mutations.insert_node(graph, self._node(message, inputs, outputs, subgraph))
            if graph._duplicates:
                scope.values.update((v._name, v) for v in outputs if v is not None)

    def _node(
        self,
        message: onnx.NodeProto,
        inputs: Sequence[Outlet | None],
        outputs: Sequence[Outlet | None],
        body: BodyReader,
    ) -> Node:
        name, op_type = wire.decode_text(message.name), strict_text(message.op_type, "operator")
        try:
            values, attributes = self._attributes.read_all(message.attribute, body)
        except LoadError as error:
            raise LoadError(f"In node {name or op_type!r}: {error}") from None
        like = self._node_pattern(message, name, op_type)
        node = Node._wired(op_type, like._domain, name, list(inputs), list(outputs), values)
        node._overload = like._overload
        node._annotate_like(like)
        if attributes:
            node._extras = NodeExtras((like._extras or NEW_NODE).kept, attributes)
        if like._extras is not None and headers.NODE_DEVICES in like._extras.kept:
            self._mentioned += [*inputs, *outputs]
        return node

    def _node_pattern(self, message: onnx.NodeProto, name: str, op_type: str) -> Node:
        """A blank node with the message's rarer fields, which most nodes of a file share."""
        clear = message.ClearField
        clear("input")
        clear("output")
        clear("attribute")
        if name:
            clear("name")
        if op_type:
            clear("op_type")
        rest = message.SerializeToString()
        if rest not in self._node_patterns:
            domain = normalize_domain(strict_text(message.domain, "domain"))
            like = self._node_patterns[rest] = Node._wired("", domain, "", [], [], {})
            like._overload = strict_text(message.overload, "overload")
            read_annotations(like, message)
            if kept := keep_rest(message, headers.node_fields(like)):
                like._extras = NodeExtras(kept)
        return self._node_patterns[rest]

    def _embed_training_data(self, model: onnx.ModelProto) -> None:
        """Training info is kept as bytes, so it must not refer to files that a save replaces."""
        roots = [g for info in model.training_info for g in (info.initialization, info.algorithm)]
        for graph in (graph for root in roots for graph in name_references.graphs_within(root)):
            in_nodes = [t for n in graph.node for a in n.attribute for t in (a.t, *a.tensors)]
            for message in (*graph.initializer, *in_nodes):
                if message.data_location == onnx.TensorProto.EXTERNAL:
                    tensor = self._tensors.dense(message)
                    message.ParseFromString(wire.join(encode_tensor(tensor, None)))


def _model_header(message: onnx.ModelProto) -> Module:
    module = Module(
        producer_name=wire.decode_text(message.producer_name),
        producer_version=wire.decode_text(message.producer_version),
        domain=wire.decode_text(message.domain),
        model_version=message.model_version,
    )
    module._ir_version = message.ir_version if message.ir_version > 0 else None
    read_annotations(module, message)
    return module


def _model_opsets(message: onnx.ModelProto) -> dict[str, int]:
    if not message.opset_import and 0 < message.ir_version < _FIRST_IR_WITH_OPSETS:
        return {ONNX_DOMAIN: 1}
    return _opsets(message)


def _opsets(message: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    """By ONNX's rule, a domain that is imported twice takes the higher version."""
    found: dict[str, int] = {}
    for opset in message.opset_import:
        domain = normalize_domain(strict_text(opset.domain, "domain"))
        found[domain] = max(opset.version, found.get(domain, opset.version))
    return found


def _register(function: Function, graph: Graph) -> None:
    functions = graph._tree.functions
    function._tree.host = graph._tree
    key = function.key
    # A second definition stays, under a key that no node calls, for check() to find.
    while key in functions:
        key = (*key[:2], f"{function._overload}\0{len(functions)}{key[2]}")
    functions[key] = function

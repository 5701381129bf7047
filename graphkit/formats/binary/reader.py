"""Builds the IR from ONNX's protobuf messages, without judging the graph or inferring types."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import Error as ProtobufError

from graphkit.errors import GraphError, LoadError
from graphkit.formats.binary import headers, name_references, versions, wire
from graphkit.formats.binary.attributes import AttributeReader, BodyReader, strict_text
from graphkit.formats.binary.extras import NEW_NODE, GraphExtras, ModelExtras, NodeExtras, keep_rest
from graphkit.formats.binary.scanner import Weights
from graphkit.formats.binary.tensors import TensorReader, encode_tensor
from graphkit.formats.binary.value_infos import InfoReader
from graphkit.formats.binary.wire import decode_text, read_notes
from graphkit.formats.external.data_files import DataFolder
from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ir.doors import stored, unchecked
from graphkit.ir.doors.stored import Filling, NodeRecord, RootRecord, ValueRecord
from graphkit.ops import ONNX_DOMAIN, Registry, normalize_domain

_GRAPH_PARTS = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
_FUNCTION_PARTS = ("node", "input", "output", "value_info", "attribute_proto")
_FIRST_IR_WITH_OPSETS = 3


def function_from_proto(proto: onnx.FunctionProto) -> Function:
    """The IR of a function, such as an operator's body. The message is left as it is."""
    with as_load_errors():
        return Reader(DataFolder(None)).function(copy.deepcopy(proto))


@contextlib.contextmanager
def as_load_errors() -> Iterator[None]:
    """Report whatever stops a message from becoming IR as a LoadError."""
    try:
        yield
    except (GraphError, ProtobufError) as error:
        raise LoadError(str(error)) from None
    except RecursionError:
        raise LoadError("It nests too deeply to be read.") from None


class Reader:
    """Reads the messages of one file. It takes them apart, so they must not be anyone else's."""

    def __init__(self, folder: DataFolder, weights: Weights | None = None) -> None:
        self._tensors = TensorReader(folder, weights or [])
        self._attributes = AttributeReader(self._tensors)
        self._initializers_are_constant = False
        self._shared_fields: dict[bytes, NodeRecord] = {}
        self._referred_to: list[Outlet | None] = []

    def model(self, message: onnx.ModelProto, registry: Registry | None) -> Module:
        """A whole model."""
        if not message.HasField("graph"):
            raise LoadError("It holds no graph, so it is truncated or is not an ONNX model.")
        ir_version = message.ir_version if message.ir_version > 0 else None
        module = Module(
            producer_name=decode_text(message.producer_name),
            producer_version=decode_text(message.producer_version),
            domain=decode_text(message.domain),
            model_version=message.model_version,
            ir_version=ir_version,
        )
        stored.annotate(module, *read_notes(message))
        self._initializers_are_constant = 0 < message.ir_version < versions.FREE_INITIALIZERS
        implied = {ONNX_DOMAIN: 1} if 0 < message.ir_version < _FIRST_IR_WITH_OPSETS else {}
        module.graph.name = decode_text(message.graph.name)
        root = RootRecord(_opsets(message) or implied, registry)
        self._graph(Filling(module.graph, root), message.graph)
        for function in message.functions:
            stored.add_function(module, self.function(function))
        if message.training_info:
            name_references.remember_names(stored.values(module.graph))
            self._embed_training_data(message)
        own = headers.model_fields(module, message.ir_version)
        kept = keep_rest(message, own, "graph", "functions")
        needs = versions.needed_versions(module)
        stored.annotate(module, extras=ModelExtras(kept, ir_version, needs))
        return module

    def function(self, message: onnx.FunctionProto) -> Function:
        """A function that belongs to no model yet."""
        function = Function(
            strict_text(message.name, "function name"),
            strict_text(message.domain, "domain"),
            [strict_text(name, "attribute name") for name in message.attribute],
            overload=strict_text(message.overload, "overload"),
        )
        filling = Filling(function, RootRecord(_opsets(message)))
        stored.annotate(function, *read_notes(message))
        defaults, attributes = self._attributes.read_all(message.attribute_proto, self.loose_graph)
        unchecked.set_defaults(function, {**function.attrs, **defaults})
        filling.set_inputs([filling.define(decode_text(name)) for name in message.input])
        self._nodes(filling, message.node)
        filling.finish([filling.refer(decode_text(name)) for name in message.output])
        infos = InfoReader(filling)
        self._describe(infos, message.value_info)
        kept = keep_rest(message, headers.function_fields(function), *_FUNCTION_PARTS)
        extras = GraphExtras(kept, tuple(infos.foreign["infos"]), attributes=attributes)
        stored.annotate(function, extras=extras)
        return function

    def loose_graph(self, message: onnx.GraphProto) -> Graph:
        """A graph outside any model, which will take its opsets and outer values from one."""
        graph = self._graph(Filling(Graph(decode_text(message.name))), message)
        stored.leave_opsets_open(graph)
        return graph

    def loose_node(self, message: onnx.NodeProto) -> Node:
        """A node outside any graph, wired by name."""
        inputs = [Outlet(name) if name else None for name in message.input]
        outputs = [Outlet(name) if name else None for name in message.output]
        return stored.loose_node(self._node(message, inputs, outputs, self.loose_graph))

    def loose_attribute(self, message: onnx.AttributeProto) -> tuple[str, Any]:
        """The name and stored value of an attribute outside any node."""
        return self._attributes.read_all([message], self.loose_graph)[0].popitem()

    def _graph(self, filling: Filling, message: onnx.GraphProto) -> Graph:
        stored.annotate(filling.graph, *read_notes(message))
        inputs = [filling.define(decode_text(info.name)) for info in message.input]
        for dense in message.initializer:
            _initialize(filling, dense.name, read_notes(dense), self._tensors.dense(dense))
        for sparse in message.sparse_initializer:
            labels = sparse.values
            _initialize(filling, labels.name, read_notes(labels), self._tensors.sparse(sparse))
        hides_constants = self._initializers_are_constant
        filling.set_inputs([v for v in inputs if not (hides_constants and v.initializer)])
        self._nodes(filling, message.node)
        outputs = [filling.refer(decode_text(info.name)) for info in message.output]
        graph, infos = filling.finish(outputs), InfoReader(filling)
        infos.add("inputs", message.input, inputs)
        infos.add("outputs", message.output, outputs)
        annotated = {annotation.tensor_name for annotation in message.quantization_annotation}
        if annotated:
            self._referred_to += stored.values(graph)
        self._describe(infos, message.value_info)
        extras = GraphExtras(
            keep_rest(message, headers.graph_fields(graph, graph.name), *_GRAPH_PARTS),
            tuple(infos.foreign["infos"]),
            tuple(infos.foreign["outputs"]),
            frozenset(annotated & filling.values.keys()),
        )
        stored.annotate(graph, extras=extras)
        return graph

    def _describe(self, infos: InfoReader, messages: Any) -> None:
        values = infos.filling.values
        infos.add("infos", messages, (values.get(decode_text(info.name)) for info in messages))
        infos.finish(self._initializers_are_constant)
        if infos.filling.graph.parent is None:
            name_references.remember_names(self._referred_to)
            self._referred_to = []

    def _nodes(self, filling: Filling, messages: Any) -> None:
        def subgraph(body: onnx.GraphProto) -> Graph:
            return self._graph(filling.subgraph(decode_text(body.name)), body)

        # Outputs come first, so that a node out of order never reads an outer namesake instead.
        # They wait in one list: a list for each node would keep the cycle collector busy.
        produced: list[Outlet | None] = []
        counts = []
        for message in messages:
            counts.append(len(names := message.output[:]))
            produced += [filling.define(decode_text(name)) if name else None for name in names]
        for message, count, end in zip(messages, counts, itertools.accumulate(counts), strict=True):
            inputs = [filling.refer(decode_text(n)) if n else None for n in message.input[:]]
            filling.add_node(self._node(message, inputs, produced[end - count : end], subgraph))

    def _node(
        self,
        message: onnx.NodeProto,
        inputs: list[Outlet | None],
        outputs: list[Outlet | None],
        body: BodyReader,
    ) -> NodeRecord:
        name, op_type = decode_text(message.name), strict_text(message.op_type, "operator")
        try:
            values, attributes = self._attributes.read_all(message.attribute, body)
        except LoadError as error:
            raise LoadError(f"In node {name or op_type!r}: {error}") from None
        shared = self._shared(message, name)
        extras = shared.extras
        if extras is not None and wire.NODE.device_configurations in extras.kept:
            self._referred_to += [*inputs, *outputs]
        if attributes:
            extras = NodeExtras((extras or NEW_NODE).kept, attributes)
        return NodeRecord(shared.op_type, name, inputs, outputs, values, *shared[5:-1], extras)

    def _shared(self, message: onnx.NodeProto, name: str) -> NodeRecord:
        """A record of the message's operator and rarer fields, which many nodes have in common."""
        clear = message.ClearField
        clear("input")
        clear("output")
        clear("attribute")
        if name:
            clear("name")
        rest = message.SerializeToString()
        if rest not in self._shared_fields:
            domain = normalize_domain(strict_text(message.domain, "domain"))
            overload, op_type = strict_text(message.overload, "overload"), message.op_type
            record = NodeRecord(op_type, "", (), (), {}, "", domain, overload, *read_notes(message))
            kept = keep_rest(message, headers.node_fields(record))
            self._shared_fields[rest] = record._replace(extras=NodeExtras(kept)) if kept else record
        return self._shared_fields[rest]

    def _embed_training_data(self, model: onnx.ModelProto) -> None:
        """Training info is kept as bytes, so it must not refer to files that a save replaces."""
        roots = [g for info in model.training_info for g in (info.initialization, info.algorithm)]
        for graph in name_references.graphs_within(*roots):
            in_nodes = [t for n in graph.node for a in n.attribute for t in (a.t, *a.tensors)]
            for message in (*graph.initializer, *in_nodes):
                if message.data_location == onnx.TensorProto.EXTERNAL:
                    tensor = self._tensors.dense(message)
                    tensor.numpy()  # raises if the file was not opened
                    message.ParseFromString(wire.join(encode_tensor(tensor, None)))


def _initialize(filling: Filling, name: str, notes: wire.Notes, tensor: Any) -> None:
    value = filling.values.get(decode_text(name))
    if value is None or value.initializer is not None:
        value = filling.define(decode_text(name))
    filling.describe(value, ValueRecord(None, tensor, *notes))


def _opsets(message: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    """By ONNX's rule, a domain that is imported twice takes the higher version."""
    found: dict[str, int] = {}
    for opset in message.opset_import:
        domain = normalize_domain(strict_text(opset.domain, "domain"))
        found[domain] = max(opset.version, found.get(domain, opset.version))
    return found

"""Encodes the IR as ONNX's protobuf messages."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import onnx
from google.protobuf.message import DecodeError, EncodeError

from graphkit.errors import GraphError
from graphkit.formats.binary import headers, name_references, tensors, versions, wire
from graphkit.formats.binary.extras import NEW_GRAPH, NEW_MODEL, NEW_NODE, NEW_VALUE, Kept, restore
from graphkit.formats.binary.shadowing import unshadowed_names
from graphkit.formats.binary.value_infos import InfoWriter
from graphkit.formats.binary.wire import FUNCTION, GRAPH, MODEL, NODE
from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ir.doors import stored, unchecked
from graphkit.ir.doors.stored import NodeRecord
from graphkit.ops import AttrKind, AttrList, AttrRef, kind_of
from graphkit.types import STRING, SparseTensor, Tensor, ValueType

Placement: TypeAlias = Callable[[Tensor], Mapping[str, str] | None]
"""Gives a tensor's reference to external data, or None if its contents go inside the model."""

_TOO_DEEP = f"The model {wire.TOO_DEEP} back. That allows about 31 levels of subgraphs."
# Each level of subgraph is three messages and each level of type two, so these are always safe.
_SAFE_GRAPH_DEPTH, _SAFE_TYPE_DEPTH = 20, 12


def placeholders(least_bytes: int) -> Placement:
    """Leaves out large and unread contents, under a location that onnx takes on trust."""

    def place(tensor: Tensor) -> Mapping[str, str] | None:
        is_omitted = tensor.nbytes >= least_bytes or tensors.is_unread(tensor)
        return {"location": "#omitted"} if is_omitted else None

    return place


def module_to_proto(module: Module) -> onnx.ModelProto:
    """A new message holding the whole model, external data included."""
    return proto_of(Writer().model(module))


def node_to_proto(node: Node) -> onnx.NodeProto:
    """A new message holding one node, with its subgraphs."""
    with _as_graph_errors():
        return onnx.NodeProto.FromString(wire.join(Writer().node(stored.node_record(node))))


def function_to_bytes(function: Function) -> bytes:
    """A function as a file would hold it."""
    with _as_graph_errors():
        return wire.join(Writer().function(function))


def proto_of(model: wire.Chunks) -> onnx.ModelProto:
    """An encoded model as a message."""
    check_size(model)
    with _as_graph_errors():
        return onnx.ModelProto.FromString(wire.join(model))


def check_size(model: wire.Chunks) -> None:
    """Raise unless protobuf can hold an encoded model."""
    if (size := wire.size_of(model)) > wire.MAX_MESSAGE_BYTES:
        raise GraphError(
            f"The model takes {size:,} bytes, and protobuf holds at most 2 GB. Save it to a path, "
            "with external data."
        )


@contextlib.contextmanager
def _as_graph_errors() -> Iterator[None]:
    try:
        yield
    except (DecodeError, EncodeError, RecursionError):
        raise GraphError(_TOO_DEEP) from None
    except UnicodeEncodeError as error:
        raise GraphError(f"The text {error.object[:80]!r} cannot be saved as UTF-8.") from None


class _Names(dict[Outlet | None, bytes]):
    """Each value's saved name, encoded behind its length."""

    def __init__(self) -> None:
        super().__init__({None: b"\0"})
        self.changed: dict[Outlet, str] = {}

    def text(self, value: Outlet) -> str:
        return self.changed.get(value) or value.name

    def prepare(self, graph: Graph) -> None:
        """Encode a graph's names together, which is quicker than as each is first missed."""
        for name, value in stored.names(graph).items():
            if name.isascii() and value not in self.changed:
                self[value] = wire.varint(len(name)) + name.encode()

    def __missing__(self, value: Outlet) -> bytes:
        name = wire.encode_text(self.text(value))
        encoded = self[value] = wire.varint(len(name)) + name
        return encoded

    def listed(self, number: int, values: Iterable[Outlet | None]) -> bytes:
        tag, encoded = wire.varint(number << 3 | wire.DELIMITED), [b""]
        for value in values:
            encoded.append(self[value])
        return tag.join(encoded)


class Writer:
    """Encodes one model once. Afterwards `tensors` lists those that could be external."""

    def __init__(self, place: Placement = lambda tensor: None) -> None:
        self.tensors: dict[Tensor, None] = {}
        self._place = place
        self._names = _Names()
        self._lists_initializers = False
        self._types: dict[int, ValueType] = {}
        self._deepest_graph = self._depth = 0
        self._shared_fields: dict[Hashable, tuple[bytes, bytes, bytes]] = {}
        self._attributes: dict[tuple[str, Any], wire.Chunks] = {}

    def model(self, module: Module) -> wire.Chunks:
        """A ModelProto, with names resolved and nodes sorted as far as the model is sound."""
        with _as_graph_errors():
            chunks = self.any_model(module)
            deepest_type = max(map(_type_depth, self._types.values()), default=0)
            if self._deepest_graph > _SAFE_GRAPH_DEPTH or deepest_type > _SAFE_TYPE_DEPTH:
                onnx.ModelProto.FromString(wire.join(Writer(placeholders(1024)).any_model(module)))
        return chunks

    def any_model(self, module: Module) -> wire.Chunks:
        """Like `model`, even if it nests too deeply to be read back."""
        for root in (module.graph, *module.functions):
            with contextlib.suppress(GraphError):
                unchecked.resolve(root)
            self._names.changed |= unshadowed_names(root)
        version = versions.ir_version_of(module)
        self._lists_initializers = version < versions.FREE_INITIALIZERS
        kept = (stored.extras(module) or NEW_MODEL).kept
        fields = restore(headers.model_fields(module, version), kept)
        if training := fields.get(MODEL.training_info):
            names = name_references.new_names(stored.values(module.graph), self._names.text)
            fields[MODEL.training_info] = name_references.renamed_training(training, names)
        parts = {
            MODEL.graph: [self._graph(module.graph)],
            MODEL.functions: map(self.function, module.functions),
        }
        return wire.assemble(fields, parts)

    def _graph(self, graph: Graph) -> wire.Chunks:
        extras = stored.extras(graph) or NEW_GRAPH
        usual = "main" if graph.parent is None else "subgraph"
        name = graph.name or (usual if extras is NEW_GRAPH else "")
        fields = restore(headers.graph_fields(graph, name), extras.kept)
        if extras.annotated_names:
            names = name_references.new_names(stored.values(graph), self._names.text)
            fields[GRAPH.quantization_annotation] = name_references.renamed_quantization(
                fields[GRAPH.quantization_annotation], names, extras.annotated_names
            )
        self._names.prepare(graph)
        infos = InfoWriter(graph, self._names.text, self._types)
        fields[GRAPH.input] = wire.repeated(GRAPH.input, infos.inputs(self._lists_initializers))
        fields[GRAPH.output] = wire.repeated(GRAPH.output, infos.outputs())
        fields[GRAPH.value_info] = wire.repeated(GRAPH.value_info, infos.infos())
        initializers = graph.initializers
        dense = [value for value in initializers if isinstance(value.initializer, Tensor)]
        sparse = [value for value in initializers if isinstance(value.initializer, SparseTensor)]
        parts = {
            GRAPH.node: map(self.node, stored.node_fields(graph, *NodeRecord._fields)),
            GRAPH.initializer: map(self._initializer, dense),
            GRAPH.sparse_initializer: map(self._initializer, sparse),
        }
        self._depth += 1
        self._deepest_graph = max(self._deepest_graph, self._depth)
        chunks = wire.assemble(fields, parts)
        self._depth -= 1
        return chunks

    def function(self, function: Function) -> wire.Chunks:
        """A FunctionProto."""
        extras = stored.extras(function) or NEW_GRAPH
        fields = restore(headers.function_fields(function), extras.kept)
        infos = InfoWriter(function, self._names.text, self._types).infos()
        fields[FUNCTION.input] = self._names.listed(FUNCTION.input, function.inputs)
        fields[FUNCTION.output] = self._names.listed(FUNCTION.output, function.outputs)
        fields[FUNCTION.value_info] = wire.repeated(FUNCTION.value_info, infos)
        nodes = [*map(_constant, function.initializers), *map(stored.node_record, function.nodes)]
        defaults = (
            self._attribute(name, value, extras.attributes.get(name, {}))
            for name, value in function.attrs.items()
            if value is not None
        )
        parts = {FUNCTION.node: map(self.node, nodes), FUNCTION.attribute_proto: defaults}
        return wire.assemble(fields, parts)

    def node(self, record: tuple[Any, ...]) -> wire.Chunks:
        """A NodeProto, from the fields of a `NodeRecord`."""
        op_type, name, inputs, outputs, attrs, _, domain, overload, doc, metadata, extras = record
        extras = extras or NEW_NODE
        key = (op_type, domain, overload, doc, id(metadata), id(extras.kept))
        shared = self._shared_fields.get(key) or self._shared(NodeRecord(*record), extras.kept, key)
        no_name, operator, tail = shared
        chunks: wire.Chunks = [
            self._names.listed(NODE.input, inputs),
            self._names.listed(NODE.output, outputs),
            wire.text(NODE.name, name) if name else no_name,
            operator,
        ]
        for name, value in attrs.items():
            if name in extras.attributes:
                attribute = self._attribute(name, value, extras.attributes[name])
                chunks += wire.nested(NODE.attribute, attribute)
            else:
                chunks += self._usual_attribute(name, value)
        chunks.append(tail)
        return chunks

    def _shared(self, node: NodeRecord, kept: Kept, key: Hashable) -> tuple[bytes, bytes, bytes]:
        """A node's fields other than its wiring and attributes, which many have in common."""
        fields = restore(headers.node_fields(node), kept)
        if devices := fields.get(NODE.device_configurations):
            names = name_references.new_names([*node.inputs, *node.outputs], self._names.text)
            fields[NODE.device_configurations] = name_references.renamed_devices(devices, names)
        shared = fields.pop(NODE.name, b""), fields.pop(NODE.op_type, b""), wire.join_fields(fields)
        if not devices:
            self._shared_fields[key] = shared
        return shared

    def _usual_attribute(self, name: str, value: Any) -> wire.Chunks:
        """An attribute as a field of a node, encoded once for all the nodes that have it."""
        by_value = type(value) in (int, str) or (
            type(value) is AttrList and value.kind == AttrKind.INTS
        )
        # Equal floats may differ in sign, and equal lists in kind, so the rest go by identity.
        key = (name, value if by_value else ("id", id(value)))
        if key not in self._attributes:
            self._attributes[key] = wire.nested(NODE.attribute, self._attribute(name, value, {}))
        return self._attributes[key]

    def _attribute(self, name: str, value: Any, kept: Kept) -> wire.Chunks:
        number = None if isinstance(value, AttrRef) else headers.PART_FIELDS.get(kind_of(value))
        items = value if isinstance(value, AttrList) else [value]
        if items and isinstance(items[0], ValueType):
            self._types.update((id(item), item) for item in items)
        if number is None and not kept:
            return [headers.plain_attribute(name, value)]
        fields = restore(headers.attribute_fields(name, value), kept)
        parts = {} if number is None else {number: map(self._part, items)}
        return wire.assemble(fields, parts)

    def _initializer(self, value: Outlet) -> wire.Chunks:
        record = stored.value_record(value)
        assert record.tensor is not None
        labels = headers.initializer_fields(record, self._names.text(value))
        return self._part(
            record.tensor, restore(labels, (record.extras or NEW_VALUE).initializer or {})
        )

    def _part(
        self, part: Tensor | SparseTensor | Graph, labels: wire.Fields | None = None
    ) -> wire.Chunks:
        if isinstance(part, Graph):
            return self._graph(part)
        if isinstance(part, SparseTensor):
            return tensors.encode_sparse(part, labels)
        if part.dtype == STRING:
            return tensors.encode_tensor(part, labels)
        self.tensors[part] = None
        return tensors.encode_tensor(part, labels, self._place(part))


def _constant(value: Outlet) -> NodeRecord:
    """The node that stands for an initializer in a function, which can have none."""
    key = "sparse_value" if isinstance(value.initializer, SparseTensor) else "value"
    return NodeRecord("Constant", "", (), [value], {key: value.initializer})


def _type_depth(type_: ValueType | None) -> int:
    depth = 0
    while type_ is not None:
        type_, depth = getattr(type_, "element", None), depth + 1
    return depth

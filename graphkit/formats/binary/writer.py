"""Encodes the IR as ONNX's protobuf messages."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import onnx
from google.protobuf.message import DecodeError, EncodeError

from graphkit.errors import GraphError
from graphkit.formats.binary import headers, name_references, tensors, versions, wire
from graphkit.formats.binary.extras import (
    NEW_GRAPH,
    NEW_MODEL,
    NEW_NODE,
    NEW_VALUE,
    NOTHING_KEPT,
    Kept,
    restore,
)
from graphkit.formats.binary.shadowing import unshadowed_names
from graphkit.formats.binary.value_infos import InfoWriter
from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ir.changes import check
from graphkit.ir.core import naming
from graphkit.ops import AttrKind, AttrList, AttrRef, kind_of
from graphkit.types import STRING, SparseTensor, Tensor, ValueType

Placement: TypeAlias = Callable[[Tensor], Mapping[str, str] | None]
"""Gives a tensor's reference to external data, or None if its contents go inside the model."""

_TOO_DEEP = (
    f"The model nests more than the {wire.MAX_MESSAGE_DEPTH} messages deep that protobuf can read "
    "back. That allows about 31 levels of subgraphs."
)
# Each level of subgraph is three messages and each level of type two, so these are always safe.
_SAFE_GRAPH_DEPTH, _SAFE_TYPE_DEPTH = 20, 12


def _inside(tensor: Tensor) -> None:
    return None


def placeholders(least_bytes: int) -> Placement:
    """Leaves out the contents of large tensors, under a location that onnx takes on trust."""
    return lambda tensor: {"location": "#omitted"} if tensor.nbytes >= least_bytes else None


def module_to_proto(module: Module) -> onnx.ModelProto:
    """A new message holding the whole model, external data included."""
    return proto_of(Writer().model(module))


def node_to_proto(node: Node) -> onnx.NodeProto:
    """A new message holding one node, with its subgraphs."""
    with _as_graph_errors():
        return onnx.NodeProto.FromString(wire.join(Writer().node(node)))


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
        return self.changed.get(value, value._name)

    def __missing__(self, value: Outlet) -> bytes:
        name = self.changed.get(value, value._name).encode("utf-8", "surrogateescape")
        encoded = self[value] = wire.varint(len(name)) + name
        return encoded

    def listed(self, tag: bytes, values: Iterable[Outlet | None]) -> bytes:
        return tag.join([b"", *map(self.__getitem__, values)])


class Writer:
    """Encodes one model once. Afterwards `tensors` lists those that could be external."""

    def __init__(self, place: Placement = _inside) -> None:
        self.tensors: dict[Tensor, None] = {}
        self._place = place
        self._names = _Names()
        self._lists_initializers = False
        self._nests_deeply = False
        self._frames: dict[tuple[Any, ...], tuple[bytes, bytes, bytes]] = {}
        self._attributes: dict[tuple[str, Any], wire.Chunks] = {}

    def model(self, module: Module) -> wire.Chunks:
        """A ModelProto, with names resolved and nodes sorted as far as the model is sound."""
        with _as_graph_errors():
            chunks = self._model(module)
            if self._nests_deeply:
                onnx.ModelProto.FromString(wire.join(Writer(placeholders(1024))._model(module)))
        return chunks

    def _model(self, module: Module) -> wire.Chunks:
        main = module._graph
        for root in (main, *module.functions):
            with contextlib.suppress(GraphError):
                check.resolve(root)
            self._names.changed |= unshadowed_names(root)
        version = versions.ir_version_of(module)
        self._lists_initializers = version < versions.FREE_INITIALIZERS
        fields = restore(headers.model_fields(module, version), (module._extras or NEW_MODEL).kept)
        if training := fields.get(headers.MODEL_TRAINING):
            names = name_references.new_names(main._names.values(), self._names.text)
            fields[headers.MODEL_TRAINING] = name_references.renamed_training(training, names)
        parts = {
            7: wire.nested(7, self._graph(main)),
            25: _repeated(25, map(self._function, module.functions)),
        }
        return wire.assemble(fields, parts)

    def _graph(self, graph: Graph) -> wire.Chunks:
        extras = graph._extras or NEW_GRAPH
        usual = "main" if graph._parent is None else "subgraph"
        name = graph._name or ("" if graph._extras else usual)
        fields = restore(headers.graph_fields(graph, name), extras.kept)
        if extras.annotated_names:
            names = name_references.new_names(graph._names.values(), self._names.text)
            fields[headers.GRAPH_QUANTIZATION] = name_references.renamed_quantization(
                fields[headers.GRAPH_QUANTIZATION], names, extras.annotated_names
            )
        infos = InfoWriter(graph, self._names.text)
        initializers = graph.initializers
        dense = [value for value in initializers if isinstance(value._tensor, Tensor)]
        sparse = [value for value in initializers if isinstance(value._tensor, SparseTensor)]
        parts = {
            11: _messages(11, infos.inputs(self._lists_initializers)),
            12: _messages(12, infos.outputs()),
            13: _messages(13, infos.infos()),
            1: _repeated(1, map(self.node, graph._nodes._as_list())),
            5: _repeated(5, map(self._initializer, dense)),
            15: _repeated(15, map(self._initializer, sparse)),
        }
        self._note_depth(graph)
        return wire.assemble(fields, parts)

    def _function(self, function: Function) -> wire.Chunks:
        extras = function._extras or NEW_GRAPH
        defaults = {name: value for name, value in function._attrs.items() if value is not None}
        constants = [
            Node._wired("Constant", "", "", [], [value], {_constant_key(value): value._tensor})
            for value in function.initializers
        ]
        parts: dict[int, wire.Chunks] = {
            4: [self._names.listed(b"\x22", function._inputs)],
            5: [self._names.listed(b"\x2a", function._outputs)],
            12: _messages(12, InfoWriter(function, self._names.text).infos()),
            7: _repeated(7, map(self.node, [*constants, *function._nodes._as_list()])),
            11: _repeated(
                11,
                (
                    self._attribute(name, value, extras.attributes.get(name, NOTHING_KEPT))
                    for name, value in defaults.items()
                ),
            ),
        }
        self._note_depth(function)
        return wire.assemble(restore(headers.function_fields(function), extras.kept), parts)

    def node(self, node: Node) -> wire.Chunks:
        """A NodeProto."""
        extras = node._extras or NEW_NODE
        no_name, op_type, tail = self._frame(node, extras.kept)
        chunks: wire.Chunks = [
            self._names.listed(b"\x0a", node._inputs),
            self._names.listed(b"\x12", node._outputs),
            wire.text(headers.NODE_NAME, node._name) if node._name else no_name,
            op_type,
        ]
        for name, value in node._attrs.items():
            if name in extras.attributes:
                chunks += wire.nested(5, self._attribute(name, value, extras.attributes[name]))
            else:
                chunks += self._usual_attribute(name, value)
        chunks.append(tail)
        return chunks

    def _frame(self, node: Node, kept: Kept) -> tuple[bytes, bytes, bytes]:
        """A node's fields other than its wiring and attributes, which most nodes share."""
        key = (node._op_type, node._domain, node._overload, node._doc, id(node._metadata), id(kept))
        frame = self._frames.get(key)
        if frame is None:
            fields = headers.node_fields(node)
            fields[headers.NODE_OP_TYPE] = wire.text(headers.NODE_OP_TYPE, node._op_type)
            restore(fields, kept)
            if devices := fields.get(headers.NODE_DEVICES):
                names = name_references.new_names([*node._inputs, *node._outputs], self._names.text)
                fields[headers.NODE_DEVICES] = name_references.renamed_devices(devices, names)
            no_name, op_type = fields.pop(headers.NODE_NAME, b""), fields.pop(headers.NODE_OP_TYPE)
            frame = no_name, op_type, wire.join_fields(fields)
            if not devices:
                self._frames[key] = frame
        return frame

    def _usual_attribute(self, name: str, value: Any) -> wire.Chunks:
        """An attribute as a field of a node, encoded once for all the nodes that have it."""
        by_value = type(value) in (int, str) or (
            type(value) is AttrList and value.kind == AttrKind.INTS
        )
        # Equal floats may differ in sign, and equal lists in kind, so the rest go by identity.
        key = (name, value if by_value else ("id", id(value)))
        if key not in self._attributes:
            self._attributes[key] = wire.nested(5, self._attribute(name, value, NOTHING_KEPT))
        return self._attributes[key]

    def _attribute(self, name: str, value: Any, kept: Kept) -> wire.Chunks:
        number = None if isinstance(value, AttrRef) else headers.PART_FIELDS.get(kind_of(value))
        items = value if isinstance(value, AttrList) else [value]
        if items and isinstance(items[0], ValueType):
            self._nests_deeply |= max(map(_type_depth, items)) > _SAFE_TYPE_DEPTH
        if number is None and not kept:
            return [headers.plain_attribute(name, value)]
        fields = restore(headers.attribute_fields(name, value), kept)
        parts = {} if number is None else {number: _repeated(number, map(self._part, items))}
        return wire.assemble(fields, parts)

    def _initializer(self, value: Outlet) -> wire.Chunks:
        assert value._tensor is not None
        labels = headers.initializer_fields(value, self._names.text(value))
        kept = (value._extras or NEW_VALUE).initializer or NOTHING_KEPT
        return self._part(value._tensor, restore(labels, kept))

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

    def _note_depth(self, graph: Graph) -> None:
        types = {value._declared for value in graph._names.values()}
        types.update(value._fact.type for value in (*graph._inputs, *graph._outputs))
        self._nests_deeply |= (
            len(list(naming.enclosing(graph))) > _SAFE_GRAPH_DEPTH
            or max(map(_type_depth, types), default=0) > _SAFE_TYPE_DEPTH
        )


def _repeated(number: int, messages: Iterable[wire.Chunks]) -> wire.Chunks:
    chunks: wire.Chunks = []
    for message in messages:
        chunks += wire.nested(number, message)
    return chunks


def _messages(number: int, messages: Iterable[bytes]) -> wire.Chunks:
    return [wire.delimited(number, message) for message in messages]


def _constant_key(value: Outlet) -> str:
    return "sparse_value" if isinstance(value._tensor, SparseTensor) else "value"


def _type_depth(type_: ValueType | None) -> int:
    depth = 0
    while type_ is not None:
        type_, depth = getattr(type_, "element", None), depth + 1
    return depth

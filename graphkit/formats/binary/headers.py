"""graphkit's own encoding of each message's small fields. Loading compares a file's with these."""

from __future__ import annotations

import functools
from types import SimpleNamespace
from typing import Any

import onnx

from graphkit.formats.binary import wire
from graphkit.formats.binary.wire import ATTRIBUTE, FUNCTION, GRAPH, MODEL, NODE, OPSET, VALUE_INFO
from graphkit.ir import Function, Graph, Module
from graphkit.ir.doors.stored import NodeRecord, ValueRecord
from graphkit.ops import AttrRef, kind_of
from graphkit.ops.schema.attribute_proto import ATTRIBUTE_FIELDS, write_attribute
from graphkit.types import ValueType
from graphkit.types.proto import type_to_proto

PART_FIELDS = {
    kind: getattr(ATTRIBUTE, field)
    for kind, field in ATTRIBUTE_FIELDS.items()
    if "TENSOR" in kind.name or "GRAPH" in kind.name
}
"""The attribute kinds whose values are encoded on their own, with the fields that hold them."""


def model_fields(module: Module, ir_version: int) -> wire.Fields:
    """A ModelProto without its graph and functions."""
    names = ("producer_name", "producer_version", "domain", "model_version")
    header = {name: getattr(module, name) for name in names}
    return _fields(MODEL, module, ir_version=ir_version, **header) | _opsets(MODEL, module.graph)


def graph_fields(graph: Graph, name: str) -> wire.Fields:
    """A GraphProto without its nodes and values."""
    return _fields(GRAPH, graph, name=name)


def function_fields(function: Function) -> wire.Fields:
    """A FunctionProto without its nodes, values and attribute defaults."""
    bare = [name for name, default in function.attrs.items() if default is None]
    return {
        **_fields(FUNCTION, function, name=function.name, overload=function.overload),
        **_opsets(FUNCTION, function),
        FUNCTION.attribute: b"".join(wire.text(FUNCTION.attribute, name) for name in bare),
        FUNCTION.domain: wire.text(FUNCTION.domain, function.domain),
    }


def node_fields(node: NodeRecord) -> wire.Fields:
    """A NodeProto without its name, wiring and attributes."""
    return _fields(NODE, node, op_type=node.op_type, domain=node.domain, overload=node.overload)


def info_fields(value: ValueRecord, type_: ValueType | None) -> wire.Fields:
    """A ValueInfoProto without its name."""
    fields = _fields(VALUE_INFO, value) if value.doc or value.metadata else {}
    if type_ is not None:
        fields[VALUE_INFO.type] = _type_field(type_)
    return fields


def initializer_fields(value: ValueRecord, name: str) -> wire.Fields:
    """The fields of a TensorProto that describe its value."""
    return _fields(wire.TENSOR, value, name=name)


def attribute_fields(name: str, value: Any) -> wire.Fields:
    """An AttributeProto without its tensors or graphs."""
    kind = kind_of(value)
    if kind in PART_FIELDS and not isinstance(value, AttrRef):
        return wire.encode(ATTRIBUTE, name=name, type=kind)
    return wire.split(plain_attribute(name, value))


def plain_attribute(name: str, value: Any) -> bytes:
    """The whole AttributeProto for a value that holds no tensor or graph."""
    message = onnx.AttributeProto()
    write_attribute(name, value, message)
    return message.SerializeToString()


def _fields(
    numbers: SimpleNamespace, part: Module | Graph | NodeRecord | ValueRecord, **values: str | int
) -> wire.Fields:
    return wire.encode(numbers, doc_string=part.doc, metadata_props=part.metadata, **values)


@functools.lru_cache(maxsize=4096)
def _type_field(type_: ValueType) -> bytes:
    return wire.delimited(VALUE_INFO.type, type_to_proto(type_).SerializeToString())


def _opsets(numbers: SimpleNamespace, root: Graph) -> wire.Fields:
    opsets = (
        wire.text(OPSET.domain, opset.domain) + wire.integer(OPSET.version, opset.version)
        for opset in root.opsets
    )
    return {numbers.opset_import: wire.repeated(numbers.opset_import, opsets)}

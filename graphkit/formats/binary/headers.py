"""graphkit's own encoding of each message's small fields. Loading compares a file's with these."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import onnx

from graphkit.formats.binary import tensors, wire
from graphkit.formats.binary.extras import annotation_fields
from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ops import AttrKind, AttrRef, kind_of
from graphkit.ops.schema.attribute_proto import write_attribute
from graphkit.types import ValueType
from graphkit.types.proto import type_to_proto

INFO_NAME, INFO_TYPE = 1, 2
NODE_NAME, NODE_OP_TYPE, NODE_DEVICES = 3, 4, 10
GRAPH_QUANTIZATION = 14
MODEL_TRAINING = 20

PART_FIELDS = {
    AttrKind.TENSOR: 5,
    AttrKind.GRAPH: 6,
    AttrKind.TENSORS: 10,
    AttrKind.GRAPHS: 11,
    AttrKind.SPARSE_TENSOR: 22,
    AttrKind.SPARSE_TENSORS: 23,
}
"""The attribute kinds whose values are encoded on their own, with the fields that hold them."""


def model_fields(module: Module, ir_version: int) -> wire.Fields:
    """A ModelProto without its graph and functions."""
    return {
        1: wire.integer(1, ir_version),
        2: wire.text(2, module._producer_name),
        3: wire.text(3, module._producer_version),
        4: wire.text(4, module._domain),
        5: wire.integer(5, module._model_version) if module._model_version else b"",
        8: _opsets(8, module._graph._tree.opsets),
        **annotation_fields(module, 6, 14),
    }


def graph_fields(graph: Graph, name: str) -> wire.Fields:
    """A GraphProto without its nodes and values."""
    return {2: wire.text(2, name), **annotation_fields(graph, 10, 16)}


def function_fields(function: Function) -> wire.Fields:
    """A FunctionProto without its nodes, values and attribute defaults."""
    bare = [name for name, default in function._attrs.items() if default is None]
    return {
        1: wire.text(1, function._name),
        6: b"".join(wire.text(6, name) for name in bare),
        9: _opsets(9, function._tree.opsets),
        10: wire.delimited(10, wire.encode_text(function._domain)),
        13: wire.text(13, function._overload),
        **annotation_fields(function, 8, 14),
    }


def node_fields(node: Node) -> wire.Fields:
    """A NodeProto without its name, operator, wiring and attributes."""
    return {
        7: wire.text(7, node._domain),
        8: wire.text(8, node._overload),
        **annotation_fields(node, 6, 9),
    }


def info_fields(value: Outlet, type_: ValueType | None) -> wire.Fields:
    """A ValueInfoProto without its name."""
    fields = annotation_fields(value, 3, 4)
    if type_ is not None:
        fields[INFO_TYPE] = _type_field(type_)
    return fields


def initializer_fields(value: Outlet, name: str) -> wire.Fields:
    """The fields of a TensorProto that describe its value."""
    fields = annotation_fields(value, tensors.DOC, tensors.METADATA)
    fields[tensors.NAME] = wire.text(tensors.NAME, name)
    return fields


def attribute_fields(name: str, value: Any) -> wire.Fields:
    """An AttributeProto without its tensors or graphs."""
    kind = kind_of(value)
    if kind in PART_FIELDS and not isinstance(value, AttrRef):
        return {1: wire.text(1, name), 20: wire.integer(20, kind)}
    return wire.split(plain_attribute(name, value))


def plain_attribute(name: str, value: Any) -> bytes:
    """The whole AttributeProto for a value that holds no tensor or graph."""
    message = onnx.AttributeProto()
    write_attribute(name, value, message)
    return message.SerializeToString()


@functools.lru_cache(maxsize=4096)
def _type_field(type_: ValueType) -> bytes:
    return wire.delimited(INFO_TYPE, type_to_proto(type_).SerializeToString())


def _opsets(number: int, opsets: Mapping[str, int]) -> bytes:
    return b"".join(
        wire.delimited(
            number, wire.delimited(1, wire.encode_text(domain)) + wire.integer(2, version)
        )
        for domain, version in opsets.items()
    )

"""Attributes as ONNX's protobuf messages."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import onnx

from graphkit.ops.schema.attributes import ITEM_KINDS, AttrKind, AttrRef, kind_of
from graphkit.types.proto import sparse_to_proto, tensor_to_proto, write_type

ATTRIBUTE_FIELDS = {
    AttrKind.FLOAT: "f",
    AttrKind.INT: "i",
    AttrKind.STRING: "s",
    AttrKind.TENSOR: "t",
    AttrKind.GRAPH: "g",
    AttrKind.SPARSE_TENSOR: "sparse_tensor",
    AttrKind.TYPE_PROTO: "tp",
    AttrKind.FLOATS: "floats",
    AttrKind.INTS: "ints",
    AttrKind.STRINGS: "strings",
    AttrKind.TENSORS: "tensors",
    AttrKind.GRAPHS: "graphs",
    AttrKind.SPARSE_TENSORS: "sparse_tensors",
    AttrKind.TYPE_PROTOS: "type_protos",
}

MessageWriter = Callable[[Any, Any], object]
MESSAGE_WRITERS: Mapping[AttrKind, MessageWriter] = {
    AttrKind.TENSOR: lambda tensor, proto: proto.CopyFrom(tensor_to_proto(tensor)),
    AttrKind.SPARSE_TENSOR: lambda sparse, proto: proto.CopyFrom(sparse_to_proto(sparse)),
    AttrKind.TYPE_PROTO: write_type,
}


def write_attribute(
    name: str,
    value: Any,
    proto: onnx.AttributeProto,
    writers: Mapping[AttrKind, MessageWriter] = MESSAGE_WRITERS,
) -> None:
    """Fill an empty message. `writers` fill the nested messages, and must cover graphs if any."""
    kind = kind_of(value)
    proto.name = name
    if kind:
        proto.type = kind  # type: ignore[assignment]
    if isinstance(value, AttrRef):
        proto.ref_attr_name = value.name
        return
    field = ATTRIBUTE_FIELDS[kind]
    if kind in writers:
        getattr(proto, field).SetInParent()
        writers[kind](value, getattr(proto, field))
    elif kind not in ITEM_KINDS:
        setattr(proto, field, _encoded(value))
    elif ITEM_KINDS[kind] in writers:
        for item in value:
            writers[ITEM_KINDS[kind]](item, getattr(proto, field).add())
    else:
        getattr(proto, field).extend(map(_encoded, value) if kind == AttrKind.STRINGS else value)


def _encoded(value: Any) -> Any:
    return value.encode() if isinstance(value, str) else value

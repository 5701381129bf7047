"""Reads attributes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import onnx

from graphkit.errors import LoadError
from graphkit.formats.binary import headers
from graphkit.formats.binary.extras import NOTHING_KEPT, Kept, keep_rest
from graphkit.formats.binary.tensors import TensorReader, text_or_bytes
from graphkit.formats.binary.value_infos import read_type
from graphkit.ir import Graph
from graphkit.ops import AttrKind, AttrList, AttrRef
from graphkit.ops.schema.attribute_proto import ATTRIBUTE_FIELDS
from graphkit.ops.schema.attributes import ITEM_KINDS
from graphkit.types import ValueType

BodyReader: TypeAlias = Callable[[onnx.GraphProto], Graph]

_KINDS_BY_FIELD = {field: kind for kind, field in ATTRIBUTE_FIELDS.items()}
_SHARED_KINDS = frozenset(int(kind) for kind in ATTRIBUTE_FIELDS if kind not in headers.PART_FIELDS)
_SHARED_TENSOR_SIZE = 64


def strict_text(value: str | bytes, what: str) -> str:
    """A string that has to be UTF-8, since onnx itself is asked about it."""
    if isinstance(value, bytes):
        raise LoadError(f"The {what} {value!r} is not valid UTF-8.")
    return value


class AttributeReader:
    """Reads the attributes of one file. Exporters repeat themselves, so equal ones are shared."""

    def __init__(self, tensors: TensorReader) -> None:
        self._readers: dict[AttrKind, Callable[[Any], Any]] = {
            AttrKind.INT: int,
            AttrKind.FLOAT: float,
            AttrKind.STRING: text_or_bytes,
            AttrKind.TENSOR: tensors.dense,
            AttrKind.SPARSE_TENSOR: tensors.sparse,
            AttrKind.TYPE_PROTO: _whole_type,
        }
        self._seen: dict[bytes, tuple[str, Any, Kept]] = {}

    def read_all(self, messages: Any, body: BodyReader) -> tuple[dict[str, Any], dict[str, Kept]]:
        """The stored values of some attributes, and what else the file said about them."""
        values: dict[str, Any] = {}
        extras: dict[str, Kept] = {}
        for message in messages[:]:
            kind = message.type
            if kind in _SHARED_KINDS or (
                kind == AttrKind.TENSOR and math.prod(message.t.dims) <= _SHARED_TENSOR_SIZE
            ):
                encoded = message.SerializeToString()
                if encoded not in self._seen:
                    self._seen[encoded] = self._read(message, body, encoded)
                name, value, kept = self._seen[encoded]
            else:
                name, value, kept = self._read(message, body, None)
            if name in values:
                raise LoadError(f"Attribute {name!r} is given twice.")
            values[name] = value
            if kept:
                extras[name] = kept
        return values, extras

    def _read(
        self, message: onnx.AttributeProto, body: BodyReader, encoded: bytes | None
    ) -> tuple[str, Any, Kept]:
        name = strict_text(message.name, "attribute name")
        value: Any
        if message.ref_attr_name:
            target = strict_text(message.ref_attr_name, "attribute name")
            value = AttrRef(target, AttrKind(message.type))
        else:
            kind = attribute_kind(message)
            field = ATTRIBUTE_FIELDS[kind]
            read, held = (
                self._readers.get(ITEM_KINDS.get(kind, kind), body),
                getattr(message, field),
            )
            value = AttrList(map(read, held), kind) if kind in ITEM_KINDS else read(held)
            if kind in headers.PART_FIELDS:
                return name, value, keep_rest(message, headers.attribute_fields(name, value), field)
        if encoded == headers.plain_attribute(name, value):
            return name, value, NOTHING_KEPT
        return name, value, keep_rest(message, headers.attribute_fields(name, value))


def attribute_kind(message: onnx.AttributeProto) -> AttrKind:
    """The stated kind or, as in the oldest files, that of the field which is set."""
    if message.type:
        return AttrKind(message.type)
    for field, _ in message.ListFields():
        if field.name in _KINDS_BY_FIELD:
            return _KINDS_BY_FIELD[field.name]
    raise LoadError(f"Attribute {message.name!r} has neither a kind nor a value.")


def _whole_type(message: onnx.TypeProto) -> ValueType:
    type_ = read_type(message)
    if type_ is None:
        raise LoadError("A type attribute has no element type that ONNX knows.")
    return type_

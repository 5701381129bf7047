"""A model's message in any of the text formats. What is written is read back, to lose nothing."""

from __future__ import annotations

import decimal
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf import json_format, text_format
from google.protobuf.unknown_fields import UnknownFieldSet

from graphkit.errors import GraphError, LoadError
from graphkit.formats.binary import wire
from graphkit.formats.binary.tensors import NUMERIC_FIELDS, check_numbers, raw_contents
from graphkit.formats.binary.writer import proto_of
from graphkit.formats.sniffing import Format
from graphkit.formats.text import parser, printer

_Pair = tuple[str, Any, Any]
# A comment, a field's name, or a value, in JSON or in protobuf's text. Both may quote.
_WORD = re.compile(
    r"""#[^\n]*|("(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|[-+\w.]++)(\s*:)?""", re.DOTALL
)
_LARGE_NUMBER = re.compile(r"\d[.]?[eE][+\d]|(?<![.\d])\d{16}")
_DECIMAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_NUMBER_TYPES = {
    name: {field.TYPE_FLOAT: "float", field.TYPE_DOUBLE: "double"}.get(field.type, "integer")
    for message in (onnx.TensorProto, onnx.AttributeProto, onnx.TensorShapeProto.Dimension)
    for field in message.DESCRIPTOR.fields
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE, field.TYPE_INT64, field.TYPE_UINT64)
    for name in (field.name, field.json_name)
}


def parse_message(text: str, format: Format) -> onnx.ModelProto:
    """The message for a model in one of the text formats."""
    if format == Format.TEXT:
        return parser.model(text)
    message = onnx.ModelProto()
    try:
        if format == Format.JSON:
            json_format.Parse(text, message, max_recursion_depth=wire.MAX_MESSAGE_DEPTH + 1)
        else:
            text_format.Parse(text, message)
    except (json_format.Error, text_format.Error, ValueError, TypeError, OverflowError) as error:
        detail = str(error).split("\n")[0][:400]
        raise LoadError(f"It is not an ONNX model in {format.value} form: {detail}") from None
    _check_large_numbers(text)
    return message


def _check_large_numbers(text: str) -> None:
    """Protobuf reads too large a float as infinity, and rounds an integer with a point in it."""
    number_type = None
    for word in _WORD.finditer(text):
        bare = (word[1] or "").strip("\"'")
        if word[2]:
            number_type = _NUMBER_TYPES.get(bare)
        elif number_type and _LARGE_NUMBER.search(bare) and not _fits(bare, number_type):
            line = text.count("\n", 0, word.start()) + 1
            raise LoadError(f"Line {line} has {bare[:40]}, which cannot be read as {number_type}.")


def _fits(literal: str, number_type: str) -> bool:
    literal = literal.rstrip("fF")
    if not _DECIMAL.fullmatch(literal):
        return True
    if number_type == "integer":
        is_exact = literal.lstrip("-+").isdigit() or abs(float(literal)) < 2**53
        return is_exact or decimal.Decimal(literal) == int(float(literal))
    with np.errstate(over="ignore"):
        return math.isfinite(np.float32(literal) if number_type == "float" else float(literal))


def render(model: wire.Chunks, format: Format) -> bytes:
    """An encoded model in a text format; GraphError if that cannot hold all of it."""
    message = proto_of(model)
    try:
        text = _print(message, format)
        encoded = text.encode()
        lost = _first_difference(message, parse_message(text, format))
    except (LoadError, json_format.Error, TypeError, UnicodeError) as error:
        raise GraphError(f"The model cannot be saved as {format.value} text: {error}") from None
    if lost is not None:
        raise GraphError(
            f"Saving as {format.value} text would lose {lost}. Save as binary .onnx, which holds "
            "everything."
        )
    return encoded


def _print(message: onnx.ModelProto, format: Format) -> str:
    if format == Format.TEXT:
        return printer.model(message)
    if format == Format.JSON:
        return str(json_format.MessageToJson(message, preserving_proto_field_name=True)) + "\n"
    return str(text_format.MessageToString(message))


def _first_difference(before: onnx.ModelProto, after: onnx.ModelProto) -> str | None:
    """The path of a field that differs in meaning: storage forms and empty strings do not count."""
    pending: list[_Pair] = [("model", before, after)]
    while pending:
        path, old, new = pending.pop()
        if not hasattr(old, "DESCRIPTOR"):
            # By repr, NaN equals itself and the two zeros differ.
            if repr(old) != repr(new):
                return path
        elif new is None:
            return path
        elif old.SerializeToString() != new.SerializeToString():
            if len(UnknownFieldSet(old)) != len(UnknownFieldSet(new)):
                return f"fields of {path} that this version of ONNX does not know"
            pending += reversed(list(_field_pairs(path, old, new)))
    return None


def _field_pairs(path: str, old: Any, new: Any) -> Iterator[_Pair]:
    skipped: tuple[str, ...] = ()
    if isinstance(old, onnx.TensorProto) and old.data_type != onnx.TensorProto.STRING:
        skipped = NUMERIC_FIELDS
        if old.data_location != onnx.TensorProto.EXTERNAL:
            if not new.HasField("raw_data"):
                check_numbers(new)
            yield f"the exact contents of {path}", raw_contents(old) == raw_contents(new), True
    present = {field.name: field for field, _ in (*old.ListFields(), *new.ListFields())}
    for name, field in present.items():
        before, after = getattr(old, name), getattr(new, name)
        if name in skipped:
            continue
        if field.message_type is None or hasattr(before, "DESCRIPTOR"):
            if name == "shape":
                yield f"{path}.{name}", old.HasField(name), new.HasField(name)
            if name != "type" or not isinstance(old, onnx.AttributeProto) or before:
                yield f"{path}.{name}", before, after
        elif len(before) != len(after):
            yield f"{path}.{name}", len(before), len(after)
        else:
            if isinstance(old, onnx.FunctionProto) and name == "value_info":
                # The signature holds the types of the inputs and outputs, which so come first.
                before, after = (
                    sorted(each, key=lambda info: info.name) for each in (before, after)
                )
            for index, (item, twin) in enumerate(zip(before, after, strict=True)):
                yield f"{path}.{name}[{index}]", item, twin

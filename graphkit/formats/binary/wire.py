"""Protobuf's wire format.

Models are written field by field rather than through a message, so that weights go from where
they lie to the file with no copy, and fields that graphkit does not know are passed on as bytes.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, BinaryIO, Protocol, TypeAlias

import onnx

from graphkit.errors import LoadError

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
FIXED_SIZES = {FIXED64: 8, FIXED32: 4}
MAX_MESSAGE_BYTES = 2**31 - 1
MAX_MESSAGE_DEPTH = 100
DAMAGED = "It is damaged, or is not an ONNX model"
TOO_DEEP = f"nests more than the {MAX_MESSAGE_DEPTH} messages deep that protobuf can read"


def _field_numbers(message: Any) -> SimpleNamespace:
    return SimpleNamespace(**{field.name: field.number for field in message.DESCRIPTOR.fields})


MODEL, OPSET = _field_numbers(onnx.ModelProto), _field_numbers(onnx.OperatorSetIdProto)
GRAPH, FUNCTION = _field_numbers(onnx.GraphProto), _field_numbers(onnx.FunctionProto)
NODE, ATTRIBUTE = _field_numbers(onnx.NodeProto), _field_numbers(onnx.AttributeProto)
TENSOR, SPARSE = _field_numbers(onnx.TensorProto), _field_numbers(onnx.SparseTensorProto)
VALUE_INFO, ENTRY = _field_numbers(onnx.ValueInfoProto), _field_numbers(onnx.StringStringEntryProto)


class Bulk(Protocol):
    """Bytes that are counted while a model is encoded, and fetched only when it is written."""

    def __len__(self) -> int: ...

    def fetch(self) -> bytes | memoryview: ...

    def write_to(self, file: BinaryIO) -> None: ...


Chunks: TypeAlias = list[bytes | Bulk]
Fields: TypeAlias = dict[int, bytes]
"""A message's encoded fields by number, tags included."""
Notes: TypeAlias = tuple[str, Mapping[str, str]]
"""A doc string and metadata."""


@functools.lru_cache(maxsize=4096)
def varint(number: int) -> bytes:
    """An integer in base 128; a negative one as its 64-bit complement."""
    number &= 2**64 - 1
    digits = bytearray()
    while number >= 128:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def integer(number: int, value: int) -> bytes:
    """An integer field."""
    return varint(number << 3) + varint(value)


@functools.lru_cache(maxsize=4096)
def header(number: int, size: int) -> bytes:
    """What comes before the `size` bytes of a string or message field."""
    return varint(number << 3 | DELIMITED) + varint(size)


def delimited(number: int, body: bytes) -> bytes:
    """A bytes or message field."""
    return header(number, len(body)) + body


def text(number: int, value: str) -> bytes:
    """A string field."""
    body = value.encode("utf-8", "surrogateescape")
    return header(number, len(body)) + body


def repeated(number: int, messages: Iterable[bytes]) -> bytes:
    """A list of small messages."""
    return b"".join([delimited(number, message) for message in messages])


def encode(numbers: SimpleNamespace, **values: str | int | Mapping[str, str]) -> Fields:
    """Strings, integers and tables of strings, by their fields' names, without empty ones."""
    fields = {}
    for name, value in values.items():
        if value:
            number = getattr(numbers, name)
            if isinstance(value, str):
                fields[number] = text(number, value)
            elif isinstance(value, int):
                fields[number] = integer(number, value)
            else:
                entries = (text(ENTRY.key, k) + text(ENTRY.value, v) for k, v in value.items())
                fields[number] = repeated(number, entries)
    return fields


def encode_text(value: str) -> bytes:
    """The inverse of `decode_text`."""
    return value.encode("utf-8", "surrogateescape")


def decode_text(value: str | bytes) -> str:
    """A string field's value. Protobuf gives bytes for what is not UTF-8, and those are kept."""
    return value if isinstance(value, str) else value.decode("utf-8", "surrogateescape")


def read_entries(entries: Iterable[onnx.StringStringEntryProto]) -> dict[str, str]:
    """A list of keys and values. Of two entries with one key, the later counts."""
    return {decode_text(entry.key): decode_text(entry.value) for entry in entries}


def read_notes(message: Any) -> Notes:
    """A message's doc string and metadata."""
    return decode_text(message.doc_string), read_entries(message.metadata_props[:])


def nested(number: int, chunks: Chunks) -> Chunks:
    """A message field, in one piece unless it holds bulk."""
    try:
        body = b"".join(chunks)  # type: ignore[arg-type]
    except TypeError:
        return [header(number, size_of(chunks)), *chunks]
    return [header(number, len(body)) + body]


def assemble(fields: Mapping[int, bytes], parts: Mapping[int, Iterable[Chunks]]) -> Chunks:
    """A message from its encoded fields and its lists of parts, in the order that protobuf uses."""
    chunks: Chunks = []
    for number in sorted({*fields, *parts}):
        if number not in parts:
            chunks.append(fields[number])
        for part in parts.get(number, ()):
            chunks += nested(number, part)
    return chunks


def join_fields(fields: Mapping[int, bytes]) -> bytes:
    """A message that has only small fields."""
    return b"".join([fields[number] for number in sorted(fields)])


def size_of(chunks: Chunks) -> int:
    """The number of bytes in all."""
    return sum(map(len, chunks))


def join(chunks: Chunks) -> bytes:
    """All the bytes, bulk included."""
    return b"".join([chunk if isinstance(chunk, bytes) else chunk.fetch() for chunk in chunks])


def write(chunks: Chunks, file: BinaryIO) -> None:
    """Write all the bytes to a file that takes all that it is given."""
    pending: list[bytes] = []
    for chunk in chunks:
        if isinstance(chunk, bytes):
            pending.append(chunk)
        else:
            file.write(b"".join(pending))
            pending.clear()
            chunk.write_to(file)
    file.write(b"".join(pending))


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """The integer at a position of a message, and the position after it."""
    value = shift = 0
    while (byte := data[position]) >= 128:
        if shift > 56:
            raise LoadError(f"{DAMAGED}: it is not valid protobuf.")
        value |= (byte & 127) << shift
        shift += 7
        position += 1
    return value | byte << shift, position + 1


def read_head(data: bytes, start: int) -> tuple[int, int, int]:
    """The tag of the field at a position, where its body starts, and where the field ends."""
    tag, body = read_varint(data, start)
    kind = tag & 7
    if kind in FIXED_SIZES:
        return tag, body, body + FIXED_SIZES[kind]
    if kind not in (VARINT, DELIMITED):
        raise LoadError(f"{DAMAGED}: it is not valid protobuf.")
    value, body = read_varint(data, body)
    return tag, body, body + value if kind == DELIMITED else body


def split(data: bytes) -> Fields:
    """The fields of a message that protobuf has serialized."""
    found: dict[int, list[bytes]] = {}
    start = 0
    while start < len(data):
        tag, _, end = read_head(data, start)
        found.setdefault(tag >> 3, []).append(data[start:end])
        start = end
    return {number: b"".join(pieces) for number, pieces in found.items()}

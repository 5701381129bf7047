"""Protobuf's wire format.

Models are written field by field rather than through a message, so that weights go from where
they lie to the file with no copy, and fields that graphkit does not know are passed on as bytes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import BinaryIO, Protocol, TypeAlias

from graphkit.errors import LoadError

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
FIXED_SIZES = {FIXED64: 8, FIXED32: 4}
MAX_MESSAGE_BYTES = 2**31 - 1
MAX_MESSAGE_DEPTH = 100

_ONE_BYTE = [bytes([number]) for number in range(128)]


class Bulk(Protocol):
    """Bytes that are counted while a model is encoded, and fetched only when it is written."""

    def __len__(self) -> int: ...

    def fetch(self) -> bytes | memoryview: ...

    def write_to(self, file: BinaryIO) -> None: ...


Chunks: TypeAlias = list[bytes | Bulk]
Fields: TypeAlias = dict[int, bytes]
"""A message's encoded fields by number, tags included."""


def varint(number: int) -> bytes:
    """An integer in base 128; a negative one as its 64-bit complement."""
    if 0 <= number < 128:
        return _ONE_BYTE[number]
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


def header(number: int, size: int) -> bytes:
    """What comes before the `size` bytes of a string or message field."""
    return varint(number << 3 | DELIMITED) + varint(size)


def delimited(number: int, body: bytes) -> bytes:
    """A bytes or message field."""
    return header(number, len(body)) + body


def text(number: int, value: str) -> bytes:
    """A string field; nothing if the string is empty."""
    return delimited(number, encode_text(value)) if value else b""


def encode_text(value: str) -> bytes:
    """The inverse of `decode_text`."""
    return value.encode("utf-8", "surrogateescape")


def decode_text(value: str | bytes) -> str:
    """A string field's value. Protobuf gives bytes for what is not UTF-8, and those are kept."""
    return value if isinstance(value, str) else value.decode("utf-8", "surrogateescape")


def entries(number: int, pairs: Mapping[str, str]) -> bytes:
    """A list of key and value messages."""
    return b"".join(
        delimited(number, delimited(1, encode_text(key)) + delimited(2, encode_text(value)))
        for key, value in pairs.items()
    )


def nested(number: int, chunks: Chunks) -> Chunks:
    """A message field, in one piece unless it holds bulk."""
    try:
        return [delimited(number, b"".join(chunks))]  # type: ignore[arg-type]
    except TypeError:
        return [header(number, size_of(chunks)), *chunks]


def assemble(fields: Mapping[int, bytes], parts: Mapping[int, Chunks]) -> Chunks:
    """A message from its small fields and its large parts, in the order that protobuf uses."""
    chunks: Chunks = []
    for number in sorted({*fields, *parts}):
        chunks += parts[number] if number in parts else [fields[number]]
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
    """Write all the bytes to a buffered file."""
    for chunk in chunks:
        if isinstance(chunk, bytes):
            file.write(chunk)
        else:
            chunk.write_to(file)


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """The integer at a position of a well-formed message, and the position after it."""
    value = shift = 0
    while (byte := data[position]) >= 128:
        value |= (byte & 127) << shift
        shift += 7
        position += 1
    return value | byte << shift, position + 1


def split(data: bytes) -> Fields:
    """The fields of a message that protobuf has serialized."""
    found: dict[int, list[bytes]] = {}
    start = 0
    while start < len(data):
        tag, end = read_varint(data, start)
        kind = tag & 7
        if kind in FIXED_SIZES:
            end += FIXED_SIZES[kind]
        elif kind in (VARINT, DELIMITED):
            value, end = read_varint(data, end)
            end += value if kind == DELIMITED else 0
        else:
            raise LoadError("It is damaged: it holds a protobuf group, and ONNX has none.")
        found.setdefault(tag >> 3, []).append(data[start:end])
        start = end
    return {number: b"".join(pieces) for number, pieces in found.items()}

"""Reads a binary model with its large weights set aside, so that protobuf never copies them."""

from __future__ import annotations

from typing import BinaryIO, TypeAlias

import onnx
from google.protobuf.message import DecodeError

from graphkit.errors import LoadError
from graphkit.formats.binary import wire
from graphkit.types import Array
from graphkit.types.memory import allocate

SET_ASIDE_FIELD = 2**29 - 1
"""A field that stands in a tensor for its contents, as an index into the weights."""

Weights: TypeAlias = list[tuple[int, Array]]
"""The number of the field that held each, and its bytes."""

_LARGE = 16 * 1024
_ROUTES = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    # Packed float_data and double_data have the same bytes as raw_data.
    "tensor": {4: "weights", 9: "weights", 10: "weights"},
}
_TOO_DEEP = f"It nests more than the {wire.MAX_MESSAGE_DEPTH} messages deep that protobuf can read."
_DAMAGED = "It is damaged, or is not an ONNX model"


def scan_model(file: BinaryIO, size: int) -> tuple[onnx.ModelProto, Weights]:
    """The model in the next `size` bytes of a buffered file, and the weights that it refers to."""
    scanner = _Scanner(file)
    skeleton = scanner.message("model", size, depth=0)
    try:
        return onnx.ModelProto.FromString(skeleton), scanner.weights
    except DecodeError as error:
        too_deep = "depth" in str(error).lower()
        raise LoadError(_TOO_DEEP if too_deep else f"{_DAMAGED}: {error}") from None


class _Scanner:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.weights: Weights = []

    def message(self, kind: str, size: int, depth: int) -> bytes:
        if depth > wire.MAX_MESSAGE_DEPTH:
            raise LoadError(_TOO_DEEP)
        routes, pieces = _ROUTES[kind], []
        first_weight = len(self.weights)
        while size > 0:
            tag, length, head = self._field_head()
            size -= len(head) + length
            if size < 0:
                raise _overrun(tag, -size, depth)
            inner = routes.get(tag >> 3) if length >= _LARGE else None
            if inner is None:
                pieces += [head, self._read(length)]
            elif inner != "weights":
                pieces.append(wire.delimited(tag >> 3, self.message(inner, length, depth + 1)))
            elif len(self.weights) == first_weight:
                pieces.append(self._set_aside(tag >> 3, length))
            else:
                raise LoadError(f"{_DAMAGED}: a tensor's contents are stored twice.")
        return b"".join(pieces)

    def _field_head(self) -> tuple[int, int, bytes]:
        """A field's tag, the number of its bytes that are yet to read, and those that were read."""
        tag, head = self._varint()
        kind = tag & 7
        if kind in wire.FIXED_SIZES:
            return tag, wire.FIXED_SIZES[kind], head
        if kind not in (wire.VARINT, wire.DELIMITED):
            raise LoadError(f"{_DAMAGED}: it is not valid protobuf.")
        value, digits = self._varint()
        return tag, value if kind == wire.DELIMITED else 0, head + digits

    def _varint(self) -> tuple[int, bytes]:
        digits = self._read(1)
        if digits[0] < 128:
            return digits[0], digits
        while digits[-1] >= 128:
            if len(digits) == 10:
                raise LoadError(f"{_DAMAGED}: it is not valid protobuf.")
            digits += self._read(1)
        return wire.read_varint(digits, 0)[0], digits

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size:
            raise LoadError("It is truncated.")
        return data

    def _set_aside(self, number: int, size: int) -> bytes:
        # Each weight gets memory of its own: aligned, freed with it, and safe from the file's fate.
        buffer = allocate(size)
        if self._file.readinto(buffer.data) < size:  # type: ignore[attr-defined]
            raise LoadError("It is truncated.")
        buffer.flags.writeable = False
        self.weights.append((number, buffer))
        return wire.integer(SET_ASIDE_FIELD, len(self.weights) - 1)


def _overrun(tag: int, excess: int, depth: int) -> LoadError:
    if depth == 0 and tag >> 3 in onnx.ModelProto.DESCRIPTOR.fields_by_number:
        return LoadError(f"It is truncated: at least {excess:,} bytes are missing from its end.")
    return LoadError(f"{_DAMAGED}: it is not valid protobuf.")

"""Reads a binary model with its large weights set aside, so that protobuf never copies them."""

from __future__ import annotations

import io
from typing import Any, BinaryIO, TypeAlias

import attrs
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
_LONGEST_HEAD = 20
_ROUTES = {"graph", "functions", "node", "initializer", "attribute", "t", "tensors", "g", "graphs"}
"""The fields that lead to weights."""
# Packed float_data and double_data have the same bytes as raw_data.
_WEIGHTS = {"raw_data", "float_data", "double_data"}


def scan_model(file: BinaryIO, size: int) -> tuple[onnx.ModelProto, Weights]:
    """The model in the next `size` bytes of a buffered file, and the weights that it refers to."""
    scanner = _Scanner(file)
    skeleton = scanner.message(onnx.ModelProto.DESCRIPTOR, size)
    try:
        return onnx.ModelProto.FromString(skeleton), scanner.weights
    except DecodeError as error:
        # Protobuf has one error for every fault, so look for one that can be named.
        search = _Scanner(io.BytesIO(skeleton), enters_every_message=True)
        search.message(onnx.ModelProto.DESCRIPTOR, len(skeleton))
        raise LoadError(f"{wire.DAMAGED}: {error}") from None


@attrs.define
class _Scanner:
    file: BinaryIO
    enters_every_message: bool = False
    weights: Weights = attrs.Factory(list)

    def message(self, descriptor: Any, size: int, depth: int = 0) -> bytes:
        if depth > wire.MAX_MESSAGE_DEPTH:
            raise LoadError(f"It {wire.TOO_DEEP}.")
        pieces, first_weight, enters_all = [], len(self.weights), self.enters_every_message
        while size > 0:
            small, tag, head, length = self._next_head(min(size, _LARGE // 4), depth)
            pieces.append(small)
            size -= len(small) + len(head) + length
            if size < 0:
                raise _overrun(-size, depth == 0 and tag >> 3 in descriptor.fields_by_number)
            matters = tag & 7 == wire.DELIMITED and (length >= _LARGE or enters_all)
            field = descriptor.fields_by_number.get(tag >> 3) if matters else None
            if field and field.message_type and (enters_all or field.name in _ROUTES):
                inner = self.message(field.message_type, length, depth + 1)
                pieces.append(wire.delimited(field.number, inner))
            elif enters_all or not field or field.name not in _WEIGHTS:
                pieces += [head, body := self.file.read(length)]
                if len(body) < length:
                    raise LoadError("It is truncated.")
            elif len(self.weights) == first_weight:
                pieces.append(self._set_aside(field.number, length))
            else:
                raise LoadError(f"{wire.DAMAGED}: a tensor's contents are stored twice.")
        return b"".join(pieces)

    def _next_head(self, most: int, depth: int) -> tuple[bytes, int, bytes, int]:
        """Read some small fields, then the head of another. Gives its tag and its body's size."""
        ahead, start = self.file.read(most), 0
        try:
            tag, body, end = wire.read_head(ahead, start)
            while end + _LONGEST_HEAD < len(ahead) and not self.enters_every_message:
                start, (tag, body, end) = end, wire.read_head(ahead, end)
        except IndexError:
            raise _overrun(1, depth == 0) from None
        self.file.seek(body - len(ahead), io.SEEK_CUR)
        return ahead[:start], tag, ahead[start:body], end - body

    def _set_aside(self, number: int, size: int) -> bytes:
        # Each weight gets memory of its own: aligned, freed with it, and safe from the file's fate.
        buffer = allocate(size)
        if self.file.readinto(buffer.data) < size:  # type: ignore[attr-defined]
            raise LoadError("It is truncated.")
        buffer.flags.writeable = False
        self.weights.append((number, buffer))
        return wire.integer(SET_ASIDE_FIELD, len(self.weights) - 1)


def _overrun(excess: int, is_at_end: bool) -> LoadError:
    if is_at_end:
        return LoadError(f"It is truncated: at least {excess:,} bytes are missing from its end.")
    return LoadError(f"{wire.DAMAGED}: it is not valid protobuf.")

"""Reads tensors lazily, and writes them back in the form in which they were stored."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import BinaryIO

import attrs
import numpy as np
import onnx
from onnx import numpy_helper

from graphkit.errors import GraphError, LoadError
from graphkit.formats.binary import wire
from graphkit.formats.binary.extras import NOTHING_KEPT, Kept, keep_rest
from graphkit.formats.binary.scanner import SET_ASIDE_FIELD, Weights
from graphkit.formats.binary.wire import SPARSE, TENSOR
from graphkit.formats.external.data_files import DataFolder, Region, Unresolved
from graphkit.types import (
    INT64,
    STRING,
    Array,
    DType,
    SparseTensor,
    Tensor,
    as_dtype,
    dtype_code,
    dtype_name,
)
from graphkit.types.dtypes import DTYPES_BY_NAME

MAX_RANK = 64
LABEL_FIELDS = (TENSOR.name, TENSOR.doc_string, TENSOR.metadata_props)
"""The fields that belong to an initializer's value rather than to its contents."""

NUMERIC_FIELDS = (
    "raw_data",
    "float_data",
    "double_data",
    "int32_data",
    "int64_data",
    "uint64_data",
)
_CONTENT_FIELDS = {getattr(TENSOR, name) for name in NUMERIC_FIELDS}
_IS_EXTERNAL = wire.integer(TENSOR.data_location, onnx.TensorProto.EXTERNAL)
_NARROW = {
    2: ("int2", "uint2"),
    4: ("int4", "uint4", "float4e2m1"),
    6: ("float6e2m3", "float6e3m2"),
}
PACKED_BITS = {
    dtype: bits
    for name, dtype in DTYPES_BY_NAME.items()
    for bits, names in _NARROW.items()
    if name in names
}
_BULK_FROM_BYTES = 1024


@attrs.frozen(eq=False)
class Stored:
    """A tensor as a file held it: `Tensor.source`."""

    dtype: DType
    shape: tuple[int, ...]
    fields: Mapping[int, bytes]
    payload: bytes | Array | Region | Unresolved | None
    """The contents as raw bytes; None if they are among the fields."""
    payload_field: int
    """The field that held the payload."""

    def tensor(self) -> Tensor:
        """A tensor that is decoded from this on first use."""
        return Tensor.lazy(self.dtype, self.shape, self.read, self)

    def read(self) -> Array:
        """The contents, as a view of the payload where that can be."""
        if self.payload is None:
            message = onnx.TensorProto.FromString(wire.join_fields(self.fields))
            message.data_type = dtype_code(self.dtype)  # Sparse indices may leave it unset.
            if self.dtype != STRING:
                return numpy_helper.to_array(message)
            strings = [text_or_bytes(item) for item in message.string_data]
            return np.array(strings, dtype=object).reshape(self.shape)
        raw = self.raw_bytes()
        if _needs_recoding(self.dtype):
            code = dtype_code(self.dtype)
            message = onnx.TensorProto(dims=self.shape, data_type=code, raw_data=bytes(raw))
            return numpy_helper.to_array(message)
        array = np.frombuffer(raw, self.dtype).reshape(self.shape)
        return array if array.flags.aligned else array.copy()

    def raw_bytes(self) -> memoryview:
        """The payload, with no copy."""
        payload = self.payload
        assert payload is not None
        if isinstance(payload, Region | Unresolved):
            return payload.fetch()
        return memoryview(payload) if isinstance(payload, bytes) else payload.data


@attrs.frozen
class StoredSparse:
    """A sparse tensor as a file held it: `SparseTensor.source`."""

    values: Tensor
    indices: Tensor
    kept: Kept = NOTHING_KEPT


def text_or_bytes(data: bytes) -> str | bytes:
    """A string element: text if it is UTF-8."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def raw_size(dtype: DType, count: int) -> int:
    """The number of bytes that some elements take in a file."""
    return -(-count * PACKED_BITS.get(dtype, 8 * dtype.itemsize) // 8)


def stored_form(tensor: Tensor) -> Stored | None:
    """How a file held a tensor, if it came from one."""
    return tensor.source if isinstance(tensor.source, Stored) else None


def external_origin(tensor: Tensor) -> Region | Unresolved | None:
    """Where a tensor's external data is, if it has any."""
    stored = stored_form(tensor)
    return stored.payload if stored and isinstance(stored.payload, Region | Unresolved) else None


def is_unread(tensor: Tensor) -> bool:
    """Whether a tensor is only a reference to a data file that was not opened."""
    return isinstance(external_origin(tensor), Unresolved)


def raw_contents(message: onnx.TensorProto) -> bytes:
    """The contents of a numeric tensor's message as raw data, however it stores them."""
    if message.HasField("raw_data"):
        return message.raw_data
    return numpy_helper.from_array(numpy_helper.to_array(message)).raw_data


def _needs_recoding(dtype: DType) -> bool:
    return dtype in PACKED_BITS or sys.byteorder == "big"


# Reading


@attrs.frozen
class TensorReader:
    """Reads the tensors of one file. It takes their messages apart."""

    folder: DataFolder
    weights: Weights = attrs.Factory(list)

    def dense(self, message: onnx.TensorProto) -> Tensor:
        """A tensor whose size has been checked, and whose contents are decoded on first use."""
        try:
            return self._stored(message).tensor()
        except LoadError as error:
            subject = f"Tensor {message.name!r}" if message.name else "A tensor"
            raise LoadError(f"{subject} {error}") from None

    def sparse(self, message: onnx.SparseTensorProto) -> SparseTensor:
        """A sparse tensor, with its indices checked."""
        values, shape = self.dense(message.values), tuple(message.dims)
        has_indices = message.HasField("indices")
        indices = self._indices(message.indices) if has_indices else Tensor.wrap(np.empty(0, INT64))
        source = StoredSparse(values, indices, keep_rest(message, {}, "values", "indices", "dims"))
        _check_shape(shape, values.dtype, "A sparse tensor ")
        return SparseTensor(values.numpy(), indices.numpy(), shape, source=source)

    def _indices(self, message: onnx.TensorProto) -> Tensor:
        """A sparse tensor's indices. With no element type they are int64, and it stays unset."""
        if message.data_type:
            return self.dense(message)
        unset = wire.integer(TENSOR.data_type, 0) if message.HasField("data_type") else b""
        message.data_type = onnx.TensorProto.INT64
        stored = stored_form(self.dense(message))
        assert stored is not None
        return attrs.evolve(stored, fields={**stored.fields, TENSOR.data_type: unset}).tensor()

    def _stored(self, message: onnx.TensorProto) -> Stored:
        dtype, shape = _element_type(message), tuple(message.dims)
        _check_shape(shape, dtype)
        size = raw_size(dtype, math.prod(shape))
        payload: bytes | Array | None = message.raw_data if message.HasField("raw_data") else None
        is_external = message.data_location == onnx.TensorProto.EXTERNAL and dtype != STRING
        message.ClearField("raw_data")
        number, fields = TENSOR.raw_data, wire.split(message.SerializeToString())
        marker = fields.pop(SET_ASIDE_FIELD, None)
        if is_external:
            region = self.folder.region(wire.read_entries(message.external_data), size)
            return Stored(dtype, shape, fields, region, number)
        if marker is not None:
            number, payload = self._set_aside(marker, message)
        if payload is None:
            check_numbers(message)
        elif dtype == STRING:
            raise LoadError("holds strings, which cannot be stored as raw data.")
        elif len(payload) != size:
            raise LoadError(
                f"has {len(payload):,} bytes, but its shape {list(shape)} needs {size:,}."
            )
        return Stored(dtype, shape, fields, payload, number)

    def _set_aside(self, marker: bytes, message: onnx.TensorProto) -> tuple[int, Array]:
        index, _ = wire.read_varint(marker, wire.read_varint(marker, 0)[1])
        own_field = getattr(TENSOR, onnx.helper.tensor_dtype_to_field(message.data_type))
        if index >= len(self.weights) or self.weights[index][0] not in (TENSOR.raw_data, own_field):
            raise LoadError("has its contents in a field that is not for its element type.")
        return self.weights[index]


def _element_type(message: onnx.TensorProto) -> DType:
    if message.HasField("segment"):
        raise LoadError("is a segment of a larger one, and no runtime reads those.")
    try:
        return as_dtype(message.data_type)
    except GraphError:
        raise LoadError(f"has the unknown element type {message.data_type}.") from None


def _check_shape(shape: tuple[int, ...], dtype: DType, subject: str = "") -> None:
    if len(shape) > MAX_RANK:
        raise LoadError(f"{subject}has {len(shape)} dimensions, and the limit is {MAX_RANK}.")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
        raise LoadError(f"{subject}has the impossible shape {list(shape)}.")


def check_numbers(message: onnx.TensorProto) -> None:
    """Raise unless the numbers that a message lists fit its shape and its element type."""
    dtype, count = _element_type(message), math.prod(message.dims)
    field = onnx.helper.tensor_dtype_to_field(message.data_type)
    numbers, bits = getattr(message, field), PACKED_BITS.get(dtype, 8 * dtype.itemsize)
    needed = raw_size(dtype, count) if bits <= 4 else count * (2 if dtype.kind == "c" else 1)
    if len(numbers) != needed:
        shape = list(message.dims)
        raise LoadError(f"has {len(numbers):,} values, but its shape {shape} needs {needed:,}.")
    # These fields are wider than most of the types that they serve, and decoding would wrap.
    if not needed or field not in ("int32_data", "uint64_data"):
        return
    listed, what = np.asarray(numbers), dtype_name(dtype)
    if bits <= 4:
        # The last byte may be only partly used. A signed type's bytes are written either way.
        is_signed, what = what.startswith("int"), f"{what}, packed into bytes,"
        for part, width in ((listed[:-1], 8), (listed[-1:], count * bits % 8 or 8)):
            _check_range(part, -(2 ** (width - 1)) * is_signed, 2**width - 1, what)
    elif dtype.kind in "iu":
        _check_range(listed, np.iinfo(dtype).min, np.iinfo(dtype).max, what)
    elif dtype.kind == "b":
        _check_range(listed, 0, 1, what)
    else:
        _check_range(listed, 0, 2**bits - 1, f"{what}, as bit patterns,")


def _check_range(numbers: Array, low: int, high: int, what: str) -> None:
    for number in numbers[(numbers < low) | (numbers > high)]:
        raise LoadError(f"has the number {number}, but {what} takes {low} to {high}.")


# Writing


@attrs.frozen
class Contents:
    """A numeric tensor's raw bytes, as `wire.Bulk`."""

    tensor: Tensor

    def __len__(self) -> int:
        return raw_size(self.tensor.dtype, self.tensor.size)

    def fetch(self) -> bytes | memoryview:
        """The bytes, with no copy where they are already in the file's form."""
        stored = stored_form(self.tensor)
        if stored is not None and stored.payload is not None:
            return stored.raw_bytes()
        array = self.tensor.numpy()
        if _needs_recoding(array.dtype):
            return numpy_helper.from_array(array).raw_data
        return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data

    def write_to(self, file: BinaryIO) -> None:
        """Write the bytes."""
        origin = external_origin(self.tensor)
        if isinstance(origin, Region):
            origin.write_to(file)
        else:
            file.write(self.fetch())


def loaded_reference(tensor: Tensor) -> dict[str, str]:
    """The entries with which a file referred to a tensor's external data."""
    stored = stored_form(tensor)
    assert stored is not None
    message = onnx.TensorProto.FromString(stored.fields[TENSOR.external_data])
    return wire.read_entries(message.external_data)


def encode_tensor(
    tensor: Tensor, labels: wire.Fields | None, reference: Mapping[str, str] | None = None
) -> wire.Chunks:
    """A TensorProto, with the given `LABEL_FIELDS` or else its own, and with its contents inside
    unless there is a `reference` to them."""
    stored = stored_form(tensor)
    fields = _plain_fields(tensor) if stored is None else dict(stored.fields)
    if labels is not None:
        fields = {n: field for n, field in fields.items() if n not in LABEL_FIELDS} | labels
    if reference is not None:
        fields = {n: field for n, field in fields.items() if n not in _CONTENT_FIELDS}
        fields |= wire.encode(TENSOR, external_data=reference)
        return [wire.join_fields(fields | {TENSOR.data_location: _IS_EXTERNAL})]
    is_whole = tensor.dtype == STRING if stored is None else stored.payload is None
    if is_whole or is_unread(tensor):
        return [wire.join_fields(fields)]
    if fields.get(TENSOR.data_location) == _IS_EXTERNAL:
        del fields[TENSOR.external_data]
        fields[TENSOR.data_location] = wire.integer(TENSOR.data_location, onnx.TensorProto.DEFAULT)
    number = TENSOR.raw_data if stored is None else stored.payload_field
    contents = Contents(tensor)
    body = bytes(contents.fetch()) if len(contents) < _BULK_FROM_BYTES else contents
    return wire.assemble(fields, {number: [[body]]})


def encode_sparse(sparse: SparseTensor, labels: wire.Fields | None) -> wire.Chunks:
    """A SparseTensorProto, whose values take the labels. Its contents are always inside."""
    stored = sparse.source
    if not isinstance(stored, StoredSparse):
        stored = StoredSparse(Tensor.wrap(sparse.values), Tensor.wrap(sparse.indices))
    return [
        *wire.nested(SPARSE.values, encode_tensor(stored.values, labels)),
        *wire.nested(SPARSE.indices, encode_tensor(stored.indices, None)),
        *(wire.integer(SPARSE.dims, size) for size in sparse.shape),
        *(in_file for _, in_file in stored.kept.values()),
    ]


def _plain_fields(tensor: Tensor) -> wire.Fields:
    fields = {
        TENSOR.dims: b"".join([wire.integer(TENSOR.dims, size) for size in tensor.shape]),
        TENSOR.data_type: wire.integer(TENSOR.data_type, dtype_code(tensor.dtype)),
    }
    if tensor.dtype == STRING:
        items = (wire.encode_text(x) if isinstance(x, str) else x for x in tensor.numpy().flat)
        fields[TENSOR.string_data] = wire.repeated(TENSOR.string_data, items)
    return fields

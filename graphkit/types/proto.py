"""Types and tensors as ONNX's protobuf messages, and back."""

from __future__ import annotations

import onnx
from onnx import numpy_helper

from graphkit.types.dims import Dim, canonical
from graphkit.types.dtypes import as_dtype, dtype_code
from graphkit.types.tensors import SparseTensor, Tensor
from graphkit.types.value_types import (
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    ValueType,
)


def write_type(type_: ValueType, proto: onnx.TypeProto) -> None:
    """Fill an empty message with a type."""
    if isinstance(type_, TensorType | SparseTensorType):
        tensor = proto.tensor_type if isinstance(type_, TensorType) else proto.sparse_tensor_type
        tensor.elem_type = dtype_code(type_.dtype)
        if type_.shape is not None:
            tensor.shape.SetInParent()
            for dim in type_.shape:
                if isinstance(dim, str):
                    tensor.shape.dim.add(dim_param=dim)
                else:
                    tensor.shape.dim.add(dim_value=dim)
    elif isinstance(type_, SequenceType):
        write_type(type_.element, proto.sequence_type.elem_type)
    elif isinstance(type_, OptionalType):
        write_type(type_.element, proto.optional_type.elem_type)
    elif isinstance(type_, MapType):
        proto.map_type.key_type = dtype_code(type_.key)
        write_type(type_.element, proto.map_type.value_type)
    elif isinstance(type_, OpaqueType):
        proto.opaque_type.domain = type_.domain
        proto.opaque_type.name = type_.name


def type_to_proto(type_: ValueType | None) -> onnx.TypeProto:
    """A new message for a type; an empty one for None."""
    proto = onnx.TypeProto()
    if type_ is not None:
        write_type(type_, proto)
    return proto


def type_from_proto(proto: onnx.TypeProto) -> ValueType | None:
    """The type in a message, or None if it does not state its element type."""
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        tensor = getattr(proto, kind)
        if not tensor.elem_type:
            return None
        shape = tuple(map(_read_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
        make = TensorType if kind == "tensor_type" else SparseTensorType
        return make(as_dtype(tensor.elem_type), shape)
    if kind in ("sequence_type", "optional_type"):
        element = type_from_proto(getattr(proto, kind).elem_type)
        return element and (SequenceType if kind == "sequence_type" else OptionalType)(element)
    if kind == "map_type":
        element = type_from_proto(proto.map_type.value_type)
        return element and MapType(as_dtype(proto.map_type.key_type), element)
    if kind == "opaque_type":
        return OpaqueType(proto.opaque_type.domain, proto.opaque_type.name)
    return None


def _read_dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        # Several exporters write -1 for an unknown size.
        return dim.dim_value if dim.dim_value >= 0 else None
    return canonical(dim.dim_param)


def tensor_to_proto(tensor: Tensor, name: str = "") -> onnx.TensorProto:
    """A new message holding a tensor's contents."""
    return numpy_helper.from_array(tensor.numpy(), name)


def sparse_to_proto(sparse: SparseTensor, name: str = "") -> onnx.SparseTensorProto:
    """A new message holding a sparse tensor's contents."""
    return onnx.SparseTensorProto(
        values=numpy_helper.from_array(sparse.values, name),
        indices=numpy_helper.from_array(sparse.indices),
        dims=sparse.shape,
    )

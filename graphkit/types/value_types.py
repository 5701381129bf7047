"""The types of values: tensors, sequences, maps, optionals and sparse tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import TypeAlias

import attrs

from graphkit.errors import GraphError
from graphkit.types.dims import Dim, canonical
from graphkit.types.dtypes import DType, DTypeLike, as_dtype, dtype_name

Shape: TypeAlias = tuple[Dim, ...]


@attrs.frozen(repr=False)
class ValueType:
    """The type of a value. `str` gives it in ONNX text syntax."""

    @property
    def signature(self) -> str:
        """The type without its shape, as operator schemas spell it: `seq(tensor(float))`."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self})"


@attrs.frozen(repr=False, cache_hash=True)
class TensorType(ValueType):
    """A dense tensor. A dimension is an int, a name or None; an unknown rank is None."""

    dtype: DType
    shape: Shape | None = None

    @property
    def signature(self) -> str:
        return _tensor_signature(self.dtype)

    def __str__(self) -> str:
        return dtype_name(self.dtype) + _shape_text(self.shape)


@attrs.frozen(repr=False)
class SparseTensorType(ValueType):
    """A sparse tensor, with the shape that it would have if dense."""

    dtype: DType
    shape: Shape | None = None

    @property
    def signature(self) -> str:
        return f"sparse_tensor({dtype_name(self.dtype)})"

    def __str__(self) -> str:
        return f"sparse_tensor({dtype_name(self.dtype)}{_shape_text(self.shape)})"


@attrs.frozen(repr=False)
class SequenceType(ValueType):
    """A list of values of one type."""

    element: ValueType

    @property
    def signature(self) -> str:
        return f"seq({self.element.signature})"

    def __str__(self) -> str:
        return f"seq({self.element})"


@attrs.frozen(repr=False)
class OptionalType(ValueType):
    """A value that may be absent."""

    element: ValueType

    @property
    def signature(self) -> str:
        return f"optional({self.element.signature})"

    def __str__(self) -> str:
        return f"optional({self.element})"


@attrs.frozen(repr=False)
class MapType(ValueType):
    """A dictionary from integers or strings to values of one type."""

    key: DType
    element: ValueType

    @property
    def signature(self) -> str:
        element = self.element
        bare = dtype_name(element.dtype) if isinstance(element, TensorType) else element.signature
        return f"map({dtype_name(self.key)}, {bare})"

    def __str__(self) -> str:
        return f"map({dtype_name(self.key)}, {self.element})"


@attrs.frozen(repr=False)
class OpaqueType(ValueType):
    """A type that only its own domain understands."""

    domain: str
    name: str

    @property
    def signature(self) -> str:
        return str(self)

    def __str__(self) -> str:
        return f"opaque({self.domain},{self.name})" if self.domain else f"opaque({self.name})"


def tensor_type(dtype: DTypeLike, shape: Iterable[Dim] | None = None) -> TensorType:
    """A tensor type from a user's dtype and dimensions, both checked."""
    return TensorType(as_dtype(dtype), None if shape is None else as_shape(shape))


def as_shape(dims: Iterable[Dim]) -> Shape:
    """A user's dimensions, checked."""
    if isinstance(dims, str) or not isinstance(dims, Iterable):
        raise GraphError(f"A shape is a list of dimensions, not {dims!r}.")
    return tuple(_as_dim(dim) for dim in dims)


@functools.cache
def _tensor_signature(dtype: DType) -> str:
    return f"tensor({dtype_name(dtype)})"


def _as_dim(dim: Dim) -> Dim:
    if dim is None or isinstance(dim, str):
        return canonical(dim)
    if not hasattr(dim, "__index__") or not 0 <= dim < 2**63:
        raise GraphError(f"A dimension is a size, a name, or None if unknown; {dim!r} is not.")
    return operator.index(dim)


def _shape_text(shape: Shape | None) -> str:
    if shape is None:
        return "[]"
    return f"[{','.join(map(_dim_text, shape))}]" if shape else ""


def _dim_text(dim: Dim) -> str:
    if isinstance(dim, str) and not (dim.isascii() and dim.isidentifier()):
        return '"' + dim.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return "?" if dim is None else str(dim)

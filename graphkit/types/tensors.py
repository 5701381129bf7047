"""Immutable dense, lazy and sparse tensors, which models, copies and sessions share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import attrs
import numpy as np
import numpy.typing as npt
from onnx import TensorProto, numpy_helper

from graphkit.errors import GraphError
from graphkit.types.dtypes import FLOAT32, STRING, Array, DType, as_dtype
from graphkit.types.value_types import SparseTensorType, TensorType


@attrs.define(eq=False, repr=False)
class Tensor:
    """A read-only array that may be read only when first needed. It hashes by identity.

    `source` belongs to the file format that made the tensor, which uses it to write an
    untouched tensor back in the form in which it was stored.
    """

    dtype: DType
    shape: tuple[int, ...]
    _array: Array | None = None
    _read: Callable[[], Array] | None = None
    source: object = None

    @classmethod
    def copy_of(cls, data: npt.ArrayLike) -> Self:
        """A tensor that later changes to `data` do not reach."""
        return cls.wrap(_owned_array(data))

    @classmethod
    def wrap(cls, array: Array) -> Self:
        """A tensor over `array` with no copy. The caller gives up changing it."""
        array = np.asarray(array)
        return cls(array.dtype, array.shape, _frozen(array))

    @classmethod
    def lazy(
        cls, dtype: DType, shape: tuple[int, ...], read: Callable[[], Array], source: object = None
    ) -> Self:
        """A tensor whose contents come from `read`, on first use."""
        return cls(dtype, shape, None, read, source)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size in memory."""
        return self.size * self.dtype.itemsize

    @property
    def type(self) -> TensorType:
        """The dtype and shape as a value type."""
        return _tensor_type(self.dtype, self.shape)

    def numpy(self) -> Array:
        """The contents, read-only."""
        if self._array is None:
            assert self._read is not None
            self._array = _frozen(self._read())
        return self._array

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Tensor({self.type})"


# Sharing one object for equal types saves memory and hashing in models with many constants.
_tensor_type = functools.lru_cache(maxsize=1024)(TensorType)


def _frozen(array: Array) -> Array:
    # numpy lets an owner be made writable again, but not a view of a read-only owner.
    if array.base is None:
        array.setflags(write=False)
    view = array.view()
    view.setflags(write=False)
    return view


def _owned_array(data: npt.ArrayLike | TensorProto) -> Array:
    if type(data) is np.ndarray and data.dtype == FLOAT32:
        return data.copy()
    try:
        given = numpy_helper.to_array(data) if isinstance(data, TensorProto) else data
        array = np.array(given, order="C")
    except (ValueError, TypeError) as error:
        raise GraphError(f"Cannot make a tensor of this {type(data).__name__}: {error}") from None
    dtype = as_dtype(array.dtype)
    array = array.astype(dtype, copy=False)
    if dtype == STRING:
        for item in array.flat:
            if not isinstance(item, str | bytes):
                raise GraphError(f"A tensor holds numbers or strings, not {type(item).__name__}.")
    return array


def _read_only_copy(data: npt.ArrayLike) -> Array:
    return _frozen(_owned_array(data))


def _index_array(data: npt.ArrayLike) -> Array:
    indices = _owned_array(data)
    if indices.size and indices.dtype.kind not in "iu":
        raise GraphError(f"A sparse tensor's indices are integers, not {indices.dtype}.")
    return _frozen(indices.astype(np.int64))


def _sizes(shape: Iterable[Any]) -> tuple[int, ...]:
    return tuple(int(size) for size in shape)


@attrs.frozen(eq=False, repr=False)
class SparseTensor:
    """`values` at `indices` in a tensor of zeros. Indices are flat, or one row of coordinates each.

    `source` is as for `Tensor`.
    """

    values: Array = attrs.field(converter=_read_only_copy)
    indices: Array = attrs.field(converter=_index_array)
    shape: tuple[int, ...] = attrs.field(converter=_sizes)
    source: object = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        count = self.values.size
        if self.values.ndim != 1 or self.indices.shape not in ((count,), (count, len(self.shape))):
            raise GraphError(
                f"A sparse tensor of shape {self.shape} needs n values and indices of shape [n] or "
                f"[n,{len(self.shape)}], not {self.values.shape} and {self.indices.shape}."
            )
        limit = math.prod(self.shape) if self.indices.ndim == 1 else np.array(self.shape)
        if ((self.indices < 0) | (self.indices >= limit)).any():
            raise GraphError(f"A sparse tensor has an index outside its shape {self.shape}.")

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.values.dtype

    @property
    def type(self) -> SparseTensorType:
        """The dtype and shape as a value type."""
        return SparseTensorType(self.dtype, self.shape)

    def to_dense(self) -> Array:
        """A new array with the zeros written out."""
        try:
            dense = np.full(self.shape, "" if self.dtype == STRING else 0, self.dtype)
        except (MemoryError, ValueError):
            raise GraphError(f"A {self.type} is too large to make dense.") from None
        if self.indices.ndim == 1:
            dense.reshape(-1)[self.indices] = self.values
        else:
            dense[tuple(self.indices.T)] = self.values
        return dense

    def as_dense_tensor(self) -> Tensor:
        """The dense form, computed on first use."""
        return Tensor.lazy(self.dtype, self.shape, self.to_dense)

    def __repr__(self) -> str:
        return f"SparseTensor({self.type}, {self.values.size} values)"

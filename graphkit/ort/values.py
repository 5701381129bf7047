"""`OrtValue`: a value on the host or on a device."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import FeedError
from graphkit.ort.providers import gpu_index
from graphkit.providers.base import DeviceArray, Value, to_host
from graphkit.types import (
    STRING,
    Array,
    DTypeLike,
    SparseTensor,
    TensorType,
    as_dtype,
    dtype_code,
)

HOST = "cpu"

# OpenCL memory has no address, so `data_ptr` gives a handle that binding looks up here.
_by_handle: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class OrtValue:
    """A tensor, or other value, with the place where it is. Make one with `ortvalue_from_numpy`.

    Any device but "cpu" is an OpenCL GPU. Without one, the value stays in host memory.
    """

    def __init__(self, value: Value, device_type: str = HOST) -> None:
        self._value = value
        self._device_type = device_type.lower()

    @property
    def graphkit_value(self) -> Value:
        """The value as a `gk.Session` takes it."""
        return self._value

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: Array, device_type: str = HOST, device_id: int = 0
    ) -> OrtValue:
        """A value that shares an array's memory, or a copy of it on a device."""
        if not isinstance(numpy_obj, np.ndarray):
            raise FeedError(f"An OrtValue is made from an array, not {type(numpy_obj).__name__}.")
        if device_type.lower() == HOST:
            return OrtValue(np.asarray(numpy_obj, order="C"))
        return OrtValue(_on_gpu(numpy_obj, device_id), device_type)

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(data: Array, onnx_element_type: int) -> OrtValue:
        """A value that reads an array's memory as another element type of the same size."""
        dtype = as_dtype(onnx_element_type)
        if dtype.itemsize != data.dtype.itemsize or STRING in (dtype, data.dtype):
            raise FeedError(f"An array of {data.dtype} cannot be read as {dtype}.")
        return OrtValue.ortvalue_from_numpy(data.view(dtype))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: DTypeLike, device_type: str = HOST, device_id: int = 0
    ) -> OrtValue:
        """A new tensor, for an output to be written to."""
        zeros = np.zeros(shape, as_dtype(element_type))
        return OrtValue.ortvalue_from_numpy(zeros, device_type, device_id)

    def numpy(self) -> Array:
        """The tensor as an array: the same memory on the host, and a copy from a device."""
        tensor = tensor_of(self)
        is_copy = self._device_type != HOST and not isinstance(tensor, DeviceArray)
        return np.array(to_host(tensor), copy=is_copy or None)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Overwrite the tensor with one of the same dtype and shape, wherever it is bound."""
        target = tensor_of(self)
        source = tensor_of(data) if isinstance(data, OrtValue) else np.asarray(data)
        if (source.dtype, source.shape) != (target.dtype, target.shape):
            raise FeedError(
                f"Cannot update {target.dtype} {target.shape} from {source.dtype} {source.shape}."
            )
        if isinstance(target, DeviceArray):
            target.copy_from(source)
        else:
            target[...] = to_host(source)

    def data_ptr(self) -> int:
        """What `IOBinding` takes as `buffer_ptr`: an address on the host, a handle on a device."""
        tensor = tensor_of(self)
        if self._device_type == HOST and isinstance(tensor, np.ndarray):
            return int(tensor.ctypes.data)
        _by_handle[id(tensor)] = tensor
        return id(tensor)

    def device_name(self) -> str:
        """The device that was asked for, such as "cpu" or "cuda"."""
        return self._device_type

    def shape(self) -> list[int]:
        """The tensor's dimensions."""
        return list(tensor_of(self).shape)

    def element_type(self) -> int:
        """The tensor's `TensorProto.DataType`."""
        return dtype_code(as_dtype(tensor_of(self).dtype))

    def data_type(self) -> str:
        """The type, as in "tensor(float)"."""
        if self.is_sparse_tensor():
            return str(self._value.type.signature)
        if self.is_tensor_sequence() and self._value:
            return f"seq({OrtValue(self._value[0]).data_type()})"
        return TensorType(as_dtype(tensor_of(self).dtype)).signature

    def tensor_size_in_bytes(self) -> int:
        """The size of the tensor's elements together."""
        tensor = tensor_of(self)
        return math.prod(tensor.shape) * tensor.dtype.itemsize

    def has_value(self) -> bool:
        """False for an empty optional."""
        return self._value is not None

    def is_tensor(self) -> bool:
        """Whether the value is a dense tensor."""
        return isinstance(self._value, np.ndarray | DeviceArray)

    def is_sparse_tensor(self) -> bool:
        """Whether the value is a sparse tensor."""
        return isinstance(self._value, SparseTensor)

    def is_tensor_sequence(self) -> bool:
        """Whether the value is a sequence of tensors."""
        is_list = isinstance(self._value, list)
        return is_list and all(isinstance(item, np.ndarray) for item in self._value)


def tensor_of(value: OrtValue) -> Array | DeviceArray:
    """What an `OrtValue` holds, which has to be a tensor."""
    if not isinstance(value.graphkit_value, np.ndarray | DeviceArray):
        raise FeedError(
            f"This OrtValue holds a {type(value.graphkit_value).__name__}, not a tensor."
        )
    return value.graphkit_value


def at_pointer(
    pointer: int, device_type: str, element_type: DTypeLike, shape: Sequence[int]
) -> OrtValue:
    """The tensor at a host address, which the caller keeps alive, or behind a device's handle."""
    dtype, shape = as_dtype(element_type), tuple(shape)
    if device_type.lower() != HOST:
        tensor = _by_handle.get(pointer)
        if tensor is None:
            raise FeedError(
                f"OpenCL cannot reach {device_type} memory at {pointer:#x}. "
                "Bind an OrtValue, or its data_ptr(), or an array on the host."
            )
        if (tensor.dtype, tensor.shape) != (dtype, shape):
            raise FeedError(f"The buffer is {tensor.dtype} {tensor.shape}, not {dtype} {shape}.")
        return OrtValue(tensor, device_type)
    size = math.prod(shape) * dtype.itemsize
    if dtype == STRING or (size and not pointer):
        raise FeedError("A buffer_ptr is the address of numbers. For strings use bind_cpu_input.")
    memory = (ctypes.c_byte * size).from_address(pointer) if size else bytearray()
    return OrtValue(np.ndarray(shape, dtype, memoryview(memory)))


def _on_gpu(array: Array, device_id: int) -> Array | DeviceArray:
    from graphkit.providers.opencl import OpenCLProvider

    index = gpu_index(device_id)
    return array.copy() if index is None else OpenCLProvider(index).to_device(array)

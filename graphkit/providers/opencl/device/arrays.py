"""Values that stay on an OpenCL device between runs."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from graphkit.errors import FeedError
from graphkit.providers.base import DeviceArray, to_host
from graphkit.types import Array, DType, TensorType

if TYPE_CHECKING:
    from pyopencl import Buffer

    from graphkit.providers.opencl.device.driver import Device


class OpenCLArray(DeviceArray):
    """A row-major tensor at the start of a buffer that nothing else writes."""

    def __init__(
        self, device: Device, buffer: Buffer, shape: tuple[int, ...], dtype: DType
    ) -> None:
        self.device = device
        self.buffer = buffer
        self.shape = shape
        self.dtype = dtype

    def numpy(self, out: Array | None = None) -> Array:
        if out is None:
            out = np.empty(self.shape, self.dtype)
        self._check_matches(out)
        if not out.flags.writeable:
            raise FeedError("Cannot copy a device array into a read-only array.")
        if out.flags.c_contiguous:
            self.device.read(self.buffer, out)
        else:
            out[...] = self.numpy()
        return out

    def into_numpy(self) -> Array:
        """The value on the host, for a caller that drops this array. A CPU copies nothing."""
        memory = self.device.host_memory(self.buffer)
        if memory is None or memory.nbytes != math.prod(self.shape) * self.dtype.itemsize:
            return self.numpy()
        return memory.view(self.dtype).reshape(self.shape)

    def copy_from(self, source: Array | DeviceArray) -> None:
        self._check_matches(source)
        nbytes = math.prod(self.shape) * self.dtype.itemsize
        if isinstance(source, OpenCLArray) and source.device is self.device:
            if source.buffer is not self.buffer:
                self.device.write(self.buffer, source.buffer, nbytes)
        else:
            self.device.write(self.buffer, np.ascontiguousarray(to_host(source)), nbytes)

    def synchronize(self) -> None:
        self.device.synchronize()

    def _check_matches(self, other: Array | DeviceArray) -> None:
        if other.shape != self.shape or other.dtype != self.dtype:
            raise FeedError(
                f"Cannot copy between a device array of {self.dtype} {self.shape} "
                f"and an array of {other.dtype} {other.shape}."
            )

    def __repr__(self) -> str:
        return f"DeviceArray({TensorType(self.dtype, self.shape)} on {self.device.name})"

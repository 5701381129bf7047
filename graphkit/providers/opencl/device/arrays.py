"""Values that stay on an OpenCL device between runs."""

from __future__ import annotations

import math
import threading
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from graphkit.errors import FeedError
from graphkit.providers.base import DeviceArray, to_host
from graphkit.providers.opencl.device.memory import AnyBuffer
from graphkit.types import Array, DType, TensorType

if TYPE_CHECKING:
    from graphkit.providers.opencl.device.driver import Device


class OpenCLArray(DeviceArray):
    """A row-major tensor at the start of a buffer that nothing else writes."""

    def __init__(
        self, device: Device, buffer: AnyBuffer, shape: tuple[int, ...], dtype: DType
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
        return np.ndarray(self.shape, self.dtype, memory)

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


class Room:
    """A buffer with `capacity` rows for each head of a cache, which are each written only once."""

    def __init__(self, buffer: AnyBuffer, capacity: int, written: int) -> None:
        self.buffer, self.capacity = buffer, capacity
        self._written: int | None = written
        self._lock = threading.Lock()

    def claim(self, start: int, end: int) -> bool:
        """Take some rows, if they are the first that are free."""
        with self._lock:
            is_free = self._written == start and end <= self.capacity
            if is_free:
                self._written = end
            return is_free

    def close(self) -> None:
        """Refuse every claim from now on."""
        self._written = None


class GrowingArray(OpenCLArray):
    """[batch, heads, rows, features] as the first rows of a room, which longer arrays may share."""

    def __init__(self, device: Device, room: Room, shape: tuple[int, ...], dtype: DType) -> None:
        self.device, self.shape, self.dtype = device, shape, dtype
        self.room: Room | None = room

    @cached_property
    def buffer(self) -> AnyBuffer:  # type: ignore[override]
        """The array moves to a dense buffer of its own for whatever reads or writes it as such."""
        buffer = self._dense().buffer
        vars(self).update(buffer=buffer, room=None)
        return buffer

    def numpy(self, out: Array | None = None) -> Array:
        return self._dense().numpy(out)

    def into_numpy(self) -> Array:
        return self._dense().into_numpy()

    def _dense(self) -> OpenCLArray:
        if (room := self.room) is None:
            return OpenCLArray(self.device, self.buffer, self.shape, self.dtype)
        batch, heads, rows, features = self.shape
        row = features * self.dtype.itemsize
        buffer = self.device.gathered(room.buffer, batch * heads, rows * row, room.capacity * row)
        return OpenCLArray(self.device, buffer, self.shape, self.dtype)

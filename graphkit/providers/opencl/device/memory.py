"""Device memory that outlives a compiled region: one session's weights and scratch buffers."""

from __future__ import annotations

import ctypes
import operator
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast
from weakref import WeakKeyDictionary

import attrs
import numpy as np

from graphkit.providers.opencl.codegen.matrix_stacks import round_up
from graphkit.providers.opencl.codegen.programs import Entry
from graphkit.types import Array, Tensor

if TYPE_CHECKING:
    from pyopencl import Buffer, Kernel, Program

    from graphkit.providers.opencl.device.driver import Device

Background: TypeAlias = Callable[[Callable[[], None], int], None]
"""Takes a job that writes so many bytes, and that may go on in another thread."""
_Entry = TypeVar("_Entry")
_ALIGNMENT = 128
_first_byte = ctypes.c_char.from_buffer
# One alone mostly waits for the interpreter's lock, and then leaves a core idle at the end.
_FILLING_THREADS = 2
# A smaller job is mostly Python, so it would only hold up the planning. It waits until the end.
_OVERLAPPED_FROM_BYTES = 1 << 20


def address_of(array: Any) -> int:
    """Where an array's first element is."""
    try:
        # Three times as quick as numpy's own way, and a run asks for each feed and result.
        return ctypes.addressof(_first_byte(array))
    except (TypeError, ValueError):  # it is read-only, empty or strided
        return int(array.ctypes.data)


class HostBuffer:
    """Host memory in place of a buffer, for a table of steps, which needs only its address."""

    __slots__ = ("address", "handle", "hostbuf", "is_fed")

    def __init__(self, hostbuf: Array, address: int, is_fed: bool = False) -> None:
        self.hostbuf, self.address, self.is_fed = hostbuf, address, is_fed
        self.handle: Buffer | None = None
        """The driver's own buffer, once something has needed one."""


AnyBuffer: TypeAlias = "Buffer | HostBuffer"


def host_buffer(nbytes: int) -> HostBuffer:
    """New host memory that suits any vector."""
    memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
    start = -(address := address_of(memory)) % _ALIGNMENT
    return HostBuffer(memory[start : start + nbytes], address + start)


def host_buffers(sizes: Sequence[int]) -> list[HostBuffer]:
    """Several such buffers in one allocation."""
    pitch = round_up(max(sizes), _ALIGNMENT)
    whole = host_buffer(pitch * len(sizes))
    places = zip(range(0, pitch * len(sizes), pitch), sizes, strict=True)
    return [HostBuffer(whole.hostbuf[at : at + size], whole.address + at) for at, size in places]


def aligned_bytes(nbytes: int) -> Array:
    """The bytes of a new `host_buffer`."""
    return host_buffer(nbytes).hostbuf


@attrs.frozen
class _Level:
    entries: dict[Hashable, Any] = attrs.Factory(dict)
    by_tensor: WeakKeyDictionary[Tensor, _Level] = attrs.Factory(WeakKeyDictionary)


class WeightCache:
    """Uploaded constants. An entry goes when any tensor that it was made from is garbage."""

    def __init__(self) -> None:
        self._top = _Level()

    def get(self, key: Hashable, tensors: Sequence[Tensor], make: Callable[[], _Entry]) -> _Entry:
        """The entry for a key and tensors, from `make` the first time."""
        level = self._top
        for tensor in tensors:
            if tensor not in level.by_tensor:
                level.by_tensor[tensor] = _Level()
            level = level.by_tensor[tensor]
        if key not in level.entries:
            level.entries[key] = make()
        return cast("_Entry", level.entries[key])

    @contextmanager
    def filling(self) -> Iterator[Background]:
        """Threads that fill new entries. If any of that fails, no entry is trusted any more."""
        jobs: list[Future[None]] = []
        small: list[Callable[[], None]] = []

        def take(job: Callable[[], None], nbytes: int) -> None:
            (small.append if nbytes < _OVERLAPPED_FROM_BYTES else start)(job)

        def start(job: Callable[[], None]) -> None:
            try:
                jobs.append(threads.submit(job))
            except RuntimeError:
                # Executors refuse work once the main thread has ended.
                job()

        try:
            with ThreadPoolExecutor(_FILLING_THREADS) as threads:
                try:
                    yield take
                finally:
                    while small:
                        start(small[-1])
                        small.pop()
        finally:
            if small or not all(job.done() and job.exception() is None for job in jobs):
                self._top = _Level()
        for job in jobs:
            job.result()


class Arena:
    """The kernels and scratch buffers that a session's regions share.

    A buffer only grows, until a run fails. A run holds `lock` until its kernels have ended.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self.lock = threading.Lock()
        self.buffers: list[Buffer] = []
        self.addresses: list[int] = []
        """Of the buffers, if the device runs tables."""
        self.run_buffers = device.run_buffers()
        self._sizes: list[int] = []
        self._kernels: dict[tuple[Program, str], Kernel] = {}
        self.latest_region: object = None
        """Identifies the compiled region whose arguments the kernels still have."""

    def kernel(self, program: Program, entry: Entry) -> Kernel:
        """The session's object for an entry's kernel."""
        key = program, entry.kernel
        if key not in self._kernels:
            self._kernels[key] = self._device.kernel(program, entry)
        return self._kernels[key]

    def reserve(self, sizes: Sequence[int]) -> None:
        """Make the buffers at least this large. The caller holds `lock`."""
        if len(sizes) <= len(self._sizes) and all(map(operator.le, sizes, self._sizes)):
            return
        self.latest_region, self._sizes = None, []
        for slot, size in enumerate(sizes):
            if slot == len(self.buffers):
                self.buffers.append(self._device.allocate(size))
            elif self.buffers[slot].size < size:
                # What has grown tends to grow again, as a decoder's buffers do with each token.
                roomy = min(self.buffers[slot].size * 5 // 4, self._device.max_allocation)
                self.buffers[slot] = self._device.allocate(max(size, roomy))
        if self._device.runs_tables:
            self.addresses = self._device.addresses(self.buffers)
        self._sizes = [buffer.size for buffer in self.buffers]

    def release(self) -> None:
        """Drop all buffers, so that a run that was too large leaves the device to the others."""
        with self.lock:
            self._device.synchronize()
            self.buffers, self._sizes, self.latest_region = [], [], None
            self.run_buffers = self._device.run_buffers()

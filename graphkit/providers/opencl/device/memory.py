"""Device memory that outlives a plan: one session's weights and scratch buffers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from graphkit.providers.opencl.codegen.programs import Entry
from graphkit.providers.opencl.codegen.sources import KernelSource
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import Storage, View
from graphkit.types import Tensor

if TYPE_CHECKING:
    from pyopencl import Buffer, Kernel

    from graphkit.providers.opencl.device.driver import Device


class WeightCache:
    """Uploaded constants. An entry goes when any tensor that it was made from is garbage."""

    def __init__(self) -> None:
        self._views: dict[Hashable, View] = {}
        self._by_tensor: WeakKeyDictionary[Tensor, WeightCache] = WeakKeyDictionary()

    def get(self, key: Hashable, tensors: Sequence[Tensor], make: Callable[[], View]) -> View:
        """The view for a key and tensors, from `make` the first time."""
        level = self
        for tensor in tensors:
            if tensor not in level._by_tensor:
                level._by_tensor[tensor] = WeightCache()
            level = level._by_tensor[tensor]
        if key not in level._views:
            level._views[key] = make()
        return level._views[key]


class Arena:
    """The kernels and scratch buffers that a session's plans share. A buffer only ever grows.

    A run holds `lock` while it queues its kernels. The queue is in order, so runs never overlap.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self.lock = threading.Lock()
        self.buffers: list[Buffer] = []
        self.run_buffers = device.run_buffers()
        self._entries: dict[KernelSource, Entry] = {}
        self._kernels: dict[str, Kernel] = {}
        self.latest_plan: object = None
        """Identifies the plan whose arguments the kernels still have."""

    def kernel(self, target: Target, source: KernelSource) -> tuple[Kernel, Entry]:
        """The session's kernel object for a built source, and how to call it."""
        if source not in self._entries:
            self._entries[source] = self._device.entry(target, source)
        entry = self._entries[source]
        if entry.kernel not in self._kernels:
            self._kernels[entry.kernel] = self._device.kernel(target, source)
        return self._kernels[entry.kernel], entry

    def reserve(self, sizes: Sequence[int]) -> None:
        """Make the buffers at least this large."""
        with self.lock:
            for slot, size in enumerate(sizes):
                if slot == len(self.buffers):
                    self.buffers.append(self._device.allocate(size))
                elif self.buffers[slot].size < size:
                    # A queued run may still be using the host memory behind the old buffer.
                    self._device.synchronize()
                    self.buffers[slot] = self._device.allocate(size)
                    self.latest_plan = None


def assign_slots(lifetimes: Mapping[Storage, range]) -> tuple[dict[Storage, int], list[int]]:
    """A slot for each storage, shared where lifetimes do not meet, and the slots' sizes."""
    slots: dict[Storage, int] = {}
    sizes: list[int] = []
    busy_steps: list[int] = []
    for storage in sorted(lifetimes, key=lambda storage: -storage.nbytes):
        steps = (1 << lifetimes[storage].stop) - (1 << lifetimes[storage].start)
        slot = next((n for n, busy in enumerate(busy_steps) if not busy & steps), len(sizes))
        if slot == len(sizes):
            sizes.append(storage.nbytes)
            busy_steps.append(0)
        busy_steps[slot] |= steps
        slots[storage] = slot
    return slots, sizes

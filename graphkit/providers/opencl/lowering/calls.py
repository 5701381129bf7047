"""Launches of built kernels, and where their arguments are found in a run."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from graphkit.providers.opencl.codegen.views import Storage
from graphkit.providers.opencl.device.memory import AnyBuffer
from graphkit.types.tracing import Deferred, fingerprint, is_traced

if TYPE_CHECKING:
    from pyopencl import Kernel


class Call(NamedTuple):
    """A launch of a kernel, or of a dispatcher's `function`."""

    kernel: Kernel
    function: int | None
    args: Sequence[Storage | bytes | Deferred]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]


class RunValues(NamedTuple):
    """What may differ from run to run. The scratch buffers are the first of the arena's."""

    own: Sequence[AnyBuffer]
    scratch_count: int
    traced: Sequence[Any]


class Places:
    """Numbers a run's buffers, its own before the scratch, and what follows from traced sizes."""

    def __init__(self, own: Sequence[Storage], slots: Mapping[Storage, int]) -> None:
        self.own_count = len(own)
        self.buffer_count = len(own) + len(set(slots.values()))
        self._buffers = {storage: index for index, storage in enumerate(own)}
        self._buffers |= {storage: len(own) + slot for storage, slot in slots.items()}
        self._indices: dict[Hashable, int] = {}
        self.traced: list[Any] = []

    def of_buffer(self, storage: Storage) -> int:
        """The number of a storage that is no constant."""
        return self._buffers[storage]

    def of_value(self, value: Any) -> Any:
        """A traced value's position in `traced`. Any other value stands for itself."""
        if not is_traced(value):
            return value
        key = value if isinstance(value, Deferred) else fingerprint(value)
        if key not in self._indices:
            self._indices[key] = len(self.traced)
            self.traced.append(value)
        return self._indices[key]

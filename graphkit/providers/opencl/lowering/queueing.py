"""Launches that are queued one by one, each with arguments of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

from graphkit.providers.base import RunContext
from graphkit.providers.opencl.codegen.views import Storage
from graphkit.providers.opencl.device.memory import Arena
from graphkit.providers.opencl.lowering.calls import Call, Places, RunValues

if TYPE_CHECKING:
    from pyopencl import Buffer, CommandQueue, Event, Kernel

    from graphkit.providers.opencl.device.driver import Device

_Argument: TypeAlias = "Buffer | bytes | int"

# Queued kernels cannot be cancelled, so a run stays at most two batches ahead of the device.
_BATCH = 64
# A driver need not start on launches until they are flushed.
_FLUSH_EVERY = 16
# Equals no argument, so the one that follows is always set.
_UNKNOWN = -1


@attrs.frozen
class _Step:
    """A launch, with the arguments to set before it.

    An int stands for one of a run's values: its buffers, and then what follows from traced sizes.
    """

    kernel: Kernel
    args: list[tuple[int, _Argument]]
    global_size: tuple[int, ...] | int
    local_size: tuple[int, ...]


class QueuedLaunches:
    """Calls of kernels. A repeat run sets only the arguments that a kernel does not have yet.

    A session has one object for each kernel, because making one costs a hundred launches.
    """

    def __init__(self, device: Device, arena: Arena, calls: Sequence[Call], places: Places) -> None:
        self._device, self._arena = device, arena
        self._identity = object()

        def placed(value: Any) -> Any:
            if isinstance(value, Storage):
                return places.of_buffer(value) if value.buffer is None else value.buffer
            place = places.of_value(value)
            return places.buffer_count + place if isinstance(place, int) else place

        self._steps = [
            _Step(c.kernel, [*enumerate(map(placed, c.args))], placed(c.global_size), c.local_size)
            for c in calls
        ]
        self._repeat_steps = self._without_kept(range(places.own_count, places.buffer_count))

    def _without_kept(self, scratch: range) -> list[_Step]:
        # A run's own buffers and sizes are new, so they are not kept from the run before.
        held = {
            id(step.kernel): [
                _UNKNOWN if isinstance(arg, int) and arg not in scratch else arg
                for _, arg in step.args
            ]
            for step in self._steps
        }
        steps = []
        for step in self._steps:
            before = held[id(step.kernel)]
            args = [(index, arg) for index, arg in step.args if not _is_same(arg, before[index])]
            steps.append(_Step(step.kernel, args, step.global_size, step.local_size))
            held[id(step.kernel)] = [arg for _, arg in step.args]
        return steps

    def run(self, queue: CommandQueue, values: RunValues, context: RunContext) -> list[Event]:
        """Queue every launch, and give their events."""
        arena, enqueue, set_bytes = self._arena, self._device.enqueue, self._device.set_bytes
        is_repeat, arena.latest_region = arena.latest_region is self._identity, None
        steps = self._repeat_steps if is_repeat else self._steps
        own = map(self._device.handle, values.own)
        table: list[Any] = [*own, *arena.buffers[: values.scratch_count], *values.traced]
        events: list[Event] = []
        for first in range(0, len(steps), _FLUSH_EVERY):
            if first > _BATCH and first % _BATCH == 0:
                events[first - _BATCH - 1].wait()
            context.raise_if_cancelled()
            for step in steps[first : first + _FLUSH_EVERY]:
                kernel, size = step.kernel, step.global_size
                for index, arg in step.args:
                    value = table[arg] if isinstance(arg, int) else arg
                    if isinstance(value, bytes):
                        set_bytes(kernel, index, value)
                    else:
                        kernel.set_arg(index, value)
                grid = table[size] if isinstance(size, int) else size
                events.append(enqueue(queue, kernel, grid, step.local_size))
            queue.flush()
        arena.latest_region = self._identity
        return events


def _is_same(arg: _Argument, other: _Argument) -> bool:
    return arg is other or (
        isinstance(arg, int | bytes) and type(arg) is type(other) and arg == other
    )

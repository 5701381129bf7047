"""A CPU's launches as a table of steps, which kernels_cl/walk.cl runs with few launches."""

from __future__ import annotations

import bisect
import itertools
import os
import struct
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphkit.errors import DeviceError
from graphkit.providers.base import RunContext
from graphkit.providers.opencl.codegen.views import Storage
from graphkit.providers.opencl.device.memory import Arena, address_of, aligned_bytes
from graphkit.providers.opencl.lowering.calls import Call, Places, RunValues
from graphkit.types.tracing import Deferred, defer, present_value

if TYPE_CHECKING:
    from pyopencl import CommandQueue, Event

    from graphkit.providers.opencl.device.driver import Device

# A launch cannot be cancelled, so the host looks up after this many steps.
_STEPS_IN_A_ROUND = 256
_LINE_BYTES = 128
_STEP, _IS_STOPPED = 0, 1
_INT_BYTES = 4
_STEP_INTS = 4
_BRIEF_SECONDS = 3e-4
# On a busy machine, yielding can cost a whole time slice. A late run therefore stops the polling.
_BRIEF_RUNS_BEFORE_POLLING = 16
_COMPLETE = 0


class StepTable:
    """Calls of dispatchers. Neighbours that have the same dispatcher share a launch."""

    def __init__(self, device: Device, arena: Arena, calls: Sequence[Call], places: Places) -> None:
        self._device, self._arena = device, arena
        self._kernels = [call.kernel for call in calls]
        self._starts = [
            step
            for step, kernel in enumerate(self._kernels)
            if step % _STEPS_IN_A_ROUND == 0 or kernel is not self._kernels[step - 1]
        ] + [len(calls)]
        self._workers = device.capabilities.compute_units
        self._progress = aligned_bytes((2 + self._workers) * _LINE_BYTES).view(np.uint64)

        storages = dict.fromkeys([x for call in calls for x in call.args if type(x) is Storage])
        constants = {s: s.buffer for s in storages if s.buffer is not None}
        self._constants = list(constants.values())  # kept alive
        self._first_changing = 1 + len(constants)
        self._addresses = np.zeros(self._first_changing + places.buffer_count, np.uint64)
        self._addresses[1 : self._first_changing] = device.addresses(self._constants)
        self._where = address_of(self._progress), address_of(self._addresses)
        numbers = {storage: number for number, storage in enumerate(constants, 1)}
        numbers |= {
            s: self._first_changing + places.of_buffer(s) for s in storages if s not in numbers
        }
        self._table = places.of_value(_table(calls, numbers))
        self._latest_table = b""
        self._brief_runs = 0

    def run(self, queue: CommandQueue, values: RunValues, context: RunContext) -> list[Event]:
        """Run every step, and wait. A recorded run gives an event for each."""
        table = values.traced[self._table] if isinstance(self._table, int) else self._table
        if table is not self._latest_table:
            self._addresses[0] = address_of(np.frombuffer(table, np.uint8))
            self._latest_table = table
        scratch = self._arena.addresses[: values.scratch_count]
        self._addresses[self._first_changing :] = self._device.addresses(values.own) + scratch
        progress, starts, count = self._progress, self._starts, len(self._kernels)
        progress.fill(0)
        if context.recorder is not None:
            starts = list(range(count + 1))
        events = []
        while (step := progress.item(_STEP)) < count:
            context.raise_if_cancelled()
            progress[_IS_STOPPED] = 0
            round_end = min(step - step % _STEPS_IN_A_ROUND + _STEPS_IN_A_ROUND, count)
            for index in range(
                bisect.bisect(starts, step) - 1, bisect.bisect_left(starts, round_end)
            ):
                first, end = starts[index : index + 2]
                kernel = self._kernels[first]
                self._device.set_bytes(kernel, 0, struct.pack("QQii", *self._where, first, end))
                events.append(self._device.enqueue(queue, kernel, (self._workers,), (1,)))
            self._wait(events[-1])
            if progress.item(_STEP) == step:
                raise DeviceError(f"{self._device.name} ended a launch without running it.")
        return events

    def _wait(self, event: Event) -> None:
        """Waking from sleep takes as long as a small table does, so those are polled for."""
        deadline = time.perf_counter() + _BRIEF_SECONDS
        if self._brief_runs >= _BRIEF_RUNS_BEFORE_POLLING and hasattr(os, "sched_yield"):
            while event.command_execution_status > _COMPLETE and time.perf_counter() < deadline:
                os.sched_yield()
        event.wait()
        self._brief_runs = self._brief_runs + 1 if time.perf_counter() < deadline else 0


def _table(calls: Sequence[Call], numbers: dict[Storage, int]) -> bytes | Deferred:
    """The table that walk.cl describes. Layers repeat their sizes, so few parts are deferred."""
    parts: list[Any] = []
    offsets = [len(calls)]
    for call in calls:
        buffers = [numbers[arg] for arg in call.args if type(arg) is Storage]
        scalars = defer(_joined, *[arg for arg in call.args if type(arg) is not Storage])
        parts += [
            struct.pack("2i", call.function, len(buffers)),
            defer(struct.pack, "2i", *(*call.global_size, 1)[:2]),
            struct.pack(f"{len(buffers)}i", *buffers),
            scalars,
        ]
        length = _STEP_INTS + len(buffers) + len(present_value(scalars)) // _INT_BYTES
        offsets.append(offsets[-1] + length)
    parts.insert(0, struct.pack(f"{len(calls)}i", *offsets[:-1]))
    runs = itertools.groupby(parts, type)
    return defer(
        _joined, *[x for kind, run in runs for x in ([_joined(*run)] if kind is bytes else run)]
    )


def _joined(*parts: bytes) -> bytes:
    joined = b"".join(parts)
    return joined + bytes(-len(joined) % _INT_BYTES)

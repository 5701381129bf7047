"""A lowered region as kernels with bound arguments, ready to be queued again and again."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np

from graphkit.errors import RunError
from graphkit.providers.base import Executable, Recorder, RunContext, Value, to_host
from graphkit.providers.opencl.arrays import OpenCLArray
from graphkit.providers.opencl.lowering import FLAG_DTYPE, Launch, Lowering
from graphkit.providers.opencl.memory import Arena, assign_slots
from graphkit.providers.opencl.views import Storage, View

if TYPE_CHECKING:
    from pyopencl import Buffer, Event, Kernel

    from graphkit.providers.opencl.driver import Device

# Queued kernels cannot be cancelled, so a run stays at most two batches ahead of the device.
_BATCH = 64


@attrs.frozen
class Result:
    """A region's output, alone in its storage. If it has `shape`, kernels write its sizes there."""

    view: View
    shape: View | None = None


@attrs.frozen
class _Step:
    kernel: Kernel
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    name: str
    details: dict[str, object]


class Plan(Executable):
    """Runs a region's launches and waits for them, so that failures surface where they happen."""

    def __init__(
        self, device: Device, arena: Arena, lowered: Lowering, results: list[Result], reuse: bool
    ) -> None:
        self._device = device
        self._arena = arena
        self._inputs = lowered.inputs
        self._results = results
        self._flags = lowered.flags
        self._flag_messages = lowered.flag_messages
        self._uses: dict[Storage, list[tuple[Kernel, int]]] = {}
        self._lifetimes: dict[Storage, range] = {}
        device.build(lowered.target, lowered.sources)
        self._steps: list[_Step] = []
        with device.doing("prepare a kernel"):
            for launch in lowered.launches:
                self._add_step(launch, device.kernel(lowered.target, launch.source))
        self._place_storage(reuse)

    def _add_step(self, launch: Launch, kernel: Kernel) -> None:
        now = len(self._steps)
        for index, arg in enumerate(launch.args):
            if isinstance(arg, bytes):
                kernel.set_arg(index, arg)
                continue
            # This also keeps a constant's buffer alive, which a kernel does not.
            self._uses.setdefault(arg, []).append((kernel, index))
            if arg.buffer is not None:
                kernel.set_arg(index, arg.buffer)
            else:
                first = self._lifetimes[arg].start if arg in self._lifetimes else now
                self._lifetimes[arg] = range(first, now + 1)
        details: dict[str, object] = {
            "provider": "opencl",
            "kernel": launch.source.name,
            "op_types": [node.op_type for node in launch.nodes],
            "nodes": [node.label for node in launch.nodes],
        }
        name = launch.nodes[0].label if launch.nodes else "copy"
        self._steps.append(_Step(kernel, launch.global_size, launch.local_size, name, details))

    def _place_storage(self, reuse: bool) -> None:
        """Give scratch storage its slots in the arena. The rest gets new buffers for each run."""
        returned = [v.storage for r in self._results for v in (r.view, r.shape) if v is not None]
        external = {self._flags, *returned, *[view.storage for view in self._inputs]}
        scratch = {s: life for s, life in self._lifetimes.items() if s not in external}
        self._fresh = returned if reuse else [*returned, *scratch]
        for storage in [*external, *scratch]:
            self._device.check_size(storage.nbytes)
        self._slots, sizes = assign_slots(scratch if reuse else {})
        self._arena.reserve(sizes)
        self._generation: int | None = None

    def run(self, inputs: Sequence[Value], context: RunContext) -> Sequence[Value]:
        device = self._device
        with device.doing("run kernels"):
            buffers = {storage: device.allocate(storage.nbytes) for storage in self._fresh}
            for view, value in zip(self._inputs, inputs, strict=True):
                if view.storage in self._uses:
                    buffers[view.storage] = self._fed(view, value, context.recorder)
            if self._flag_messages:
                buffers[self._flags] = device.upload(np.zeros(len(self._flag_messages), FLAG_DTYPE))
            events = self._execute(buffers, context)
            if context.recorder is not None:
                self._record(events, context.recorder)
        if self._flag_messages:
            flags = self._read_integers(buffers[self._flags], len(self._flag_messages))
            if any(flags):
                raise RunError(self._flag_messages[np.flatnonzero(flags)[0]])
        return [self._result(result, buffers) for result in self._results]

    def _fed(self, view: View, value: Value, recorder: Recorder | None) -> Buffer:
        start = time.perf_counter_ns()
        is_here = isinstance(value, OpenCLArray) and value.device is self._device
        if not is_here:
            value = np.asarray(to_host(value))
        if value.dtype != view.dtype or value.shape != view.shape:
            raise RunError(
                f"OpenCL kernels for {view.dtype} {view.shape} were given "
                f"{value.dtype} {value.shape}: a value does not have its declared type."
            )
        buffer: Buffer = value.buffer if is_here else self._device.share(value)
        if recorder is not None and not is_here:
            elapsed = time.perf_counter_ns() - start
            recorder.record("transfer", "to device", start, elapsed, bytes=value.nbytes)
        return buffer

    def _execute(self, buffers: dict[Storage, Buffer], context: RunContext) -> list[Event]:
        try:
            with self._arena.lock:
                self._bind(buffers)
                events = self._enqueue(context)
            if events:
                events[-1].wait()
        except BaseException:
            # Queued kernels still use this run's buffers, some of which are host memory.
            self._device.synchronize()
            raise
        return events

    def _bind(self, buffers: dict[Storage, Buffer]) -> None:
        if self._generation != self._arena.generation:
            scratch = {s: self._arena.buffers[slot] for s, slot in self._slots.items()}
            buffers = buffers | scratch
        for storage, buffer in buffers.items():
            for kernel, index in self._uses.get(storage, ()):
                kernel.set_arg(index, buffer)
        self._generation = self._arena.generation

    def _enqueue(self, context: RunContext) -> list[Event]:
        enqueue = self._device.enqueue
        events: list[Event] = []
        for first in range(0, len(self._steps), _BATCH):
            if first > _BATCH:
                events[first - _BATCH - 1].wait()
            context.raise_if_cancelled()
            events += [
                enqueue(step.kernel, step.global_size, step.local_size)
                for step in self._steps[first : first + _BATCH]
            ]
        return events

    def _record(self, events: list[Event], recorder: Recorder) -> None:
        offset = self._device.clock_offset()
        for step, event in zip(self._steps, events, strict=True):
            start, end = event.profile.start, event.profile.end
            recorder.record("kernel", step.name, start + offset, end - start, **step.details)

    def _read_integers(self, buffer: Buffer, count: int) -> list[int]:
        numbers = np.empty(count, np.int32)
        self._device.read(buffer, numbers)
        return [int(number) for number in numbers]

    def _result(self, result: Result, buffers: dict[Storage, Buffer]) -> OpenCLArray:
        shape = result.view.shape
        if result.shape is not None:
            shape = tuple(self._read_integers(buffers[result.shape.storage], result.shape.size))
            assert math.prod(shape) <= result.view.size
        return OpenCLArray(self._device, buffers[result.view.storage], shape, result.view.dtype)

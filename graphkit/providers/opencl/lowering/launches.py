"""A lowered region as kernels and their arguments, ready to be queued again and again."""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

import attrs
import numpy as np

from graphkit.errors import DeviceError, RunError
from graphkit.providers.base import Executable, Recorder, RunContext, Value, to_host
from graphkit.providers.opencl.codegen.sources import INT32
from graphkit.providers.opencl.codegen.views import Storage, View
from graphkit.providers.opencl.device.arrays import OpenCLArray
from graphkit.providers.opencl.device.memory import Arena
from graphkit.providers.opencl.lowering.context import Context, Launch
from graphkit.providers.opencl.lowering.scratch import assign_slots, lifetimes_of

if TYPE_CHECKING:
    from pyopencl import Buffer, CommandQueue, Event, Kernel

    from graphkit.providers.opencl.device.driver import Device

_Argument: TypeAlias = "Buffer | bytes | int"

# Queued kernels cannot be cancelled, so a run stays at most two batches ahead of the device.
_BATCH = 64
# A driver need not start on launches until they are flushed.
_FLUSH_EVERY = 16
# Most versions of pyopencl refuse None for a buffer.
_NULL_BUFFER = struct.pack("P", 0)
# Equals no argument, so the one that follows is always set.
_UNKNOWN = -1


@attrs.frozen
class Result:
    """A region's output, alone in its storage. If it has `shape`, kernels write its sizes there."""

    view: View
    shape: View | None = None


@attrs.frozen
class _Step:
    """A launch, with the arguments to set before it. An int stands for one of the run's buffers."""

    kernel: Kernel
    args: list[tuple[int, _Argument]]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]


class CompiledRegion(Executable):
    """Runs a region's launches and waits for them, so that failures surface where they happen.

    A session has one object for each kernel, because making one costs a hundred launches.
    A repeat run sets only the arguments that differ from those that a kernel already has.
    """

    def __init__(
        self, device: Device, arena: Arena, lowered: Context, results: list[Result], reuse: bool
    ) -> None:
        self._device = device
        self._arena = arena
        self._identity = object()
        self._reuse = reuse
        self._inputs = lowered.inputs
        self._results = results
        self._flags = lowered.flags
        self._flag_errors = lowered.flag_errors
        self._target = lowered.target
        device.build(self._target, lowered.sources, {launch.source for launch in lowered.launches})
        places = self._place_storage(lowered.launches, reuse)
        self._steps = [self._step(launch, places) for launch in lowered.launches]
        self._repeat_steps = self._without_kept_arguments()
        self._descriptions = [_description(launch) for launch in lowered.launches]

    def group_limit(self) -> int | None:
        """The lowest of the kernels' own limits that a launch's work-groups exceed, if any does."""
        sizes = {step.kernel: math.prod(step.local_size) for step in self._steps}
        limits = {kernel: self._device.group_limit(kernel) for kernel in sizes if sizes[kernel] > 1}
        return min(
            (limit for kernel, limit in limits.items() if limit < sizes[kernel]), default=None
        )

    def _place_storage(self, launches: Sequence[Launch], reuse: bool) -> dict[Storage, int]:
        """Where each storage is among a run's buffers: first its own, then the arena's."""
        lifetimes = lifetimes_of(launches)
        for storage in lifetimes:
            self._device.check_size(storage.nbytes)
        self._read = [view.storage in lifetimes for view in self._inputs]
        returned = [v.storage for r in self._results for v in (r.view, r.shape) if v is not None]
        fed = [view.storage for view in self._inputs if view.storage in lifetimes]
        external = {self._flags, *returned, *fed}
        scratch = {s: life for s, life in lifetimes.items() if s not in external}
        self._fresh = returned if reuse else [*returned, *scratch]
        self._own = [*self._fresh, *fed, *([self._flags] if self._flag_errors else [])]
        slots, self._scratch_sizes = assign_slots(scratch if reuse else {})
        places = {storage: len(self._own) + slot for storage, slot in slots.items()}
        return places | {storage: index for index, storage in enumerate(self._own)}

    def _step(self, launch: Launch, places: dict[Storage, int]) -> _Step:
        args: list[_Argument] = []
        kernel, entry = self._arena.kernel(self._target, launch.source)
        for arg in entry.arguments(launch.args):
            if isinstance(arg, Storage):
                args.append(places[arg] if arg.buffer is None else arg.buffer)
            else:
                args.append(_NULL_BUFFER if arg is None else arg)
        return _Step(kernel, list(enumerate(args)), launch.global_size, launch.local_size)

    def _without_kept_arguments(self) -> list[_Step]:
        # A run's own buffers are new, so they are not kept from the run before.
        held = {
            id(step.kernel): [
                _UNKNOWN if isinstance(arg, int) and arg < len(self._own) else arg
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

    def run(self, inputs: Sequence[Value], context: RunContext) -> Sequence[Value]:
        try:
            with self._device.doing("run kernels"):
                own = self._own_buffers(inputs, context.recorder)
                if context.recorder is None:
                    self._execute(own, context)
                else:
                    self._execute_timed(own, context, context.recorder)
        except DeviceError:
            # After a fork this refuses too, and the lock may never come free.
            with suppress(DeviceError), self._device.doing("release buffers"):
                self._arena.release()
            raise
        buffers = dict(zip(self._own, own, strict=True))
        if self._flag_errors:
            flags = self._read_integers(buffers[self._flags], len(self._flag_errors))
            if any(flags):
                raise self._flag_errors[np.flatnonzero(flags)[0]]()
        return [self._result(result, buffers) for result in self._results]

    def _own_buffers(self, inputs: Sequence[Value], recorder: Recorder | None) -> list[Buffer]:
        run_buffers = self._arena.run_buffers
        allocate = run_buffers.allocate if self._reuse else self._device.allocate
        own = [allocate(storage.nbytes) for storage in self._fresh]
        for view, value, is_read in zip(self._inputs, inputs, self._read, strict=True):
            if is_read:
                own.append(self._fed(view, value, recorder))
        if self._flag_errors:
            own.append(run_buffers.fed(np.zeros(len(self._flag_errors), INT32), is_written=True))
        return own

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
        buffer: Buffer = value.buffer if is_here else self._arena.run_buffers.fed(value)
        if recorder is not None and not is_here:
            elapsed = time.perf_counter_ns() - start
            recorder.record("transfer", "to device", start, elapsed, bytes=value.nbytes)
        return buffer

    def _execute(self, own: list[Buffer], context: RunContext) -> None:
        try:
            with self._arena.lock:
                events = self._enqueue(self._device.queue, own, context)
            if events:
                events[-1].wait()
        except BaseException:
            # Queued kernels still use this run's buffers, some of which are host memory.
            self._device.synchronize()
            raise

    def _execute_timed(self, own: list[Buffer], context: RunContext, recorder: Recorder) -> None:
        # Two queues keep no order between them, so other runs wait until this one has finished.
        with self._arena.lock, self._device.timed_queue() as queue:
            events = self._enqueue(queue, own, context)
            if events:
                events[-1].wait()
        times = self._device.times(events)
        for (name, details), (start, elapsed) in zip(self._descriptions, times, strict=True):
            recorder.record("kernel", name, start, elapsed, **details)

    def _enqueue(self, queue: CommandQueue, own: list[Buffer], context: RunContext) -> list[Event]:
        arena, enqueue, set_bytes = self._arena, self._device.enqueue, self._device.set_bytes
        is_repeat, arena.latest_region = arena.latest_region is self._identity, None
        if not is_repeat:
            arena.reserve(self._scratch_sizes)
        steps, buffers = self._repeat_steps if is_repeat else self._steps, own + arena.buffers
        events: list[Event] = []
        for first in range(0, len(steps), _FLUSH_EVERY):
            if first > _BATCH and first % _BATCH == 0:
                events[first - _BATCH - 1].wait()
            context.raise_if_cancelled()
            for step in steps[first : first + _FLUSH_EVERY]:
                kernel = step.kernel
                for index, arg in step.args:
                    if isinstance(arg, bytes):
                        set_bytes(kernel, index, arg)
                    else:
                        kernel.set_arg(index, buffers[arg] if isinstance(arg, int) else arg)
                events.append(enqueue(queue, kernel, step.global_size, step.local_size))
            queue.flush()
        arena.latest_region = self._identity
        return events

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


def _is_same(arg: _Argument, other: _Argument) -> bool:
    return arg is other or (
        isinstance(arg, int | bytes) and type(arg) is type(other) and arg == other
    )


def _description(launch: Launch) -> tuple[str, dict[str, object]]:
    """A launch's name and details in a profile."""
    details: dict[str, object] = {
        "provider": "opencl",
        "kernel": launch.source.name,
        "op_types": [node.op_type for node in launch.nodes],
        "nodes": [node.label for node in launch.nodes],
    }
    return launch.nodes[0].label if launch.nodes else "copy", details

"""A lowered region as kernels and their arguments, ready to be queued again and again."""

from __future__ import annotations

import copy
import itertools
import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import numpy as np

from graphkit.errors import DeviceError, RunError
from graphkit.providers.base import Recorder, Resizable, RunContext, Value, to_host
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.device.arrays import OpenCLArray
from graphkit.providers.opencl.device.memory import AnyBuffer, Arena
from graphkit.providers.opencl.lowering.calls import Call, Places, RunValues
from graphkit.providers.opencl.lowering.context import Context, Launch, failure
from graphkit.providers.opencl.lowering.queueing import QueuedLaunches
from graphkit.providers.opencl.lowering.scratch import assign_slots, lifetimes_of
from graphkit.providers.opencl.lowering.tables import StepTable
from graphkit.types import INT32, Array, DType
from graphkit.types.tracing import Kept, Replay, keep

if TYPE_CHECKING:
    from pyopencl import CommandQueue, Event

    from graphkit.providers.opencl.device.driver import Device


@attrs.frozen
class Result:
    """A region's output, alone in its storage. If it has `shape`, kernels write its sizes there."""

    view: View
    shape: View | None = None


class _Sizes(NamedTuple):
    """All of a region that may differ from shape to shape."""

    inputs: list[tuple[int, ...]]
    results: list[tuple[int, ...]]
    fresh: list[int]
    scratch: list[int]
    tables: list[Array]
    arguments: list[bytes | tuple[int, ...]]
    problems: list[tuple[str, str, str]]


class CompiledRegion(Resizable):
    """Runs a region's launches and waits for them, so that failures surface where they happen."""

    def __init__(
        self, device: Device, arena: Arena, lowered: Context, results: list[Result], reuse: bool
    ) -> None:
        self._device = device
        self._arena = arena
        self._reuse = reuse
        self._dtypes = [view.dtype for view in lowered.inputs]
        self._results = results
        counts = Counter(launch.source for launch in lowered.launches)
        counts.update(dict.fromkeys(lowered.awaited, 0))
        built = device.build(lowered.target, lowered.sources, counts)
        entries = {source: (arena.kernel(*at), at[1].function) for source, at in built.items()}
        places, scratch = self._place_storage(lowered, reuse)
        self._place = places.of_buffer
        calls = [
            Call(*entries[launch.source], launch.args, launch.global_size, launch.local_size)
            for launch in lowered.launches
        ]
        self._groups = {call.kernel: math.prod(call.local_size) for call in calls}
        self._parts = [
            (QueuedLaunches if is_kernel else StepTable)(device, arena, list(part), places)
            for is_kernel, part in itertools.groupby(calls, lambda call: call.function is None)
        ]
        self._descriptions = [_description(launch) for launch in lowered.launches]
        sizes = (
            [view.shape for view in lowered.inputs],
            [result.view.shape for result in results],
            [storage.nbytes for storage in self._fresh],
            scratch,
            [table for _, table in lowered.tables],
            places.traced,
            lowered.flag_errors,
        )
        self._kept: Kept[Any] = keep(sizes)
        self._sizes = _Sizes(*self._kept.value)

    def at(self, replay: Replay) -> CompiledRegion:
        resized = copy.copy(self)
        resized._sizes = _Sizes(*self._kept.at(replay))  # noqa: SLF001
        return resized

    def group_limit(self) -> int | None:
        """The lowest of the kernels' own limits that a launch's work-groups exceed, if any does."""
        sizes = self._groups
        limits = {kernel: self._device.group_limit(kernel) for kernel in sizes if sizes[kernel] > 1}
        return min(
            (limit for kernel, limit in limits.items() if limit < sizes[kernel]), default=None
        )

    def _place_storage(self, lowered: Context, reuse: bool) -> tuple[Places, list[int]]:
        """Each storage's place among a run's own buffers or the arena's, and the latter's sizes."""
        lifetimes = lifetimes_of(lowered.launches)
        for storage in lifetimes:
            self._device.check_size(storage.nbytes)
        inputs, tables = [v.storage for v in lowered.inputs], [v.storage for v, _ in lowered.tables]
        self._read = [index for index, storage in enumerate(inputs) if storage in lifetimes]
        self._read_tables = [index for index, storage in enumerate(tables) if storage in lifetimes]
        returned = [v.storage for r in self._results for v in (r.view, r.shape) if v is not None]
        fed = [storage for storage in (*inputs, *tables) if storage in lifetimes] + lowered.lent
        external = {lowered.flags, *returned, *fed}
        scratch = {s: life for s, life in lifetimes.items() if s not in external}
        self._fresh = returned if reuse else [*returned, *scratch]
        own = [*self._fresh, *fed, *([lowered.flags] if lowered.flag_errors else [])]
        slots, sizes = assign_slots(scratch if reuse else {})
        return Places(own, slots), sizes

    def run(
        self, inputs: Sequence[Value], context: RunContext, lent: Sequence[AnyBuffer] = ()
    ) -> Sequence[Value]:
        """The results. `lent` has a buffer for each storage in the lowering's list of that name."""
        try:
            with self._device.doing("run kernels"):
                own = self._own_buffers(inputs, lent, context.recorder)
                if context.recorder is None:
                    self._execute(own, context)
                else:
                    self._execute_timed(own, context, context.recorder)
        except DeviceError:
            # After a fork this refuses too, and the lock may never come free.
            with suppress(DeviceError), self._device.doing("release buffers"):
                self._arena.release()
            raise
        if problems := self._sizes.problems:
            flags = self._read_integers(own[-1], len(problems))
            if any(flags):
                raise failure(*problems[np.flatnonzero(flags)[0]])
        shaped = zip(self._results, self._sizes.results, strict=True)
        return [self._result(result, shape, own) for result, shape in shaped]

    def _own_buffers(
        self, inputs: Sequence[Value], lent: Sequence[AnyBuffer], recorder: Recorder | None
    ) -> list[AnyBuffer]:
        """The buffer for flags comes last."""
        run_buffers, sizes, dtypes = self._arena.run_buffers, self._sizes, self._dtypes
        own = list(map(run_buffers.allocate if self._reuse else self._device.allocate, sizes.fresh))
        for index in self._read:
            own.append(self._fed(inputs[index], dtypes[index], sizes.inputs[index], recorder))
        for index in self._read_tables:
            own.append(run_buffers.fed(sizes.tables[index]))
        own += lent
        if sizes.problems:
            own.append(run_buffers.fed(np.zeros(len(sizes.problems), INT32), is_written=True))
        return own

    def _fed(
        self, value: Value, dtype: DType, shape: tuple[int, ...], recorder: Recorder | None
    ) -> AnyBuffer:
        start = 0 if recorder is None else time.perf_counter_ns()
        is_here = False
        if type(value) is not np.ndarray:
            is_here = isinstance(value, OpenCLArray) and value.device is self._device
            value = value if is_here else np.asarray(to_host(value))
        if value.dtype != dtype or value.shape != shape:
            raise RunError(
                f"OpenCL kernels for {dtype} {shape} were given "
                f"{value.dtype} {value.shape}: a value does not have its declared type."
            )
        buffer: AnyBuffer = value.buffer if is_here else self._arena.run_buffers.fed(value)
        if recorder is not None and not is_here:
            elapsed = time.perf_counter_ns() - start
            recorder.record("transfer", "to device", start, elapsed, bytes=value.nbytes)
        return buffer

    def _execute(self, own: list[AnyBuffer], context: RunContext) -> None:
        with self._arena.lock:
            try:
                if events := self._enqueue(self._device.queue, own, context):
                    events[-1].wait()
            except BaseException:
                # Queued kernels still use this run's buffers, some of which are host memory.
                self._device.synchronize()
                raise

    def _execute_timed(self, own: list[AnyBuffer], context: RunContext, recorder: Recorder) -> None:
        # Two queues keep no order between them, so other runs wait until this one has finished.
        with self._arena.lock, self._device.timed_queue() as queue:
            events = self._enqueue(queue, own, context)
            if events:
                events[-1].wait()
        times = self._device.times(events)
        for (name, details), (start, elapsed) in zip(self._descriptions, times, strict=True):
            recorder.record("kernel", name, start, elapsed, **details)

    def _enqueue(
        self, queue: CommandQueue, own: list[AnyBuffer], context: RunContext
    ) -> list[Event]:
        self._arena.reserve(self._sizes.scratch)
        values = RunValues(own, len(self._sizes.scratch), self._sizes.arguments)
        return [event for part in self._parts for event in part.run(queue, values, context)]

    def _read_integers(self, buffer: AnyBuffer, count: int) -> list[int]:
        array = np.empty(count, np.int32)
        self._device.read(buffer, array)
        numbers: list[int] = array.tolist()
        return numbers

    def _result(self, result: Result, shape: tuple[int, ...], own: list[AnyBuffer]) -> OpenCLArray:
        view, place = result.view, self._place
        if result.shape is not None:
            most = math.prod(shape)
            shape = tuple(self._read_integers(own[place(result.shape.storage)], result.shape.size))
            assert math.prod(shape) <= most
        return OpenCLArray(self._device, own[place(view.storage)], shape, view.dtype)


def _description(launch: Launch) -> tuple[str, dict[str, object]]:
    """A launch's name and details in a profile."""
    details: dict[str, object] = {
        "provider": "opencl",
        "kernel": launch.source.name,
        "op_types": [node.op_type for node in launch.nodes],
        "nodes": [node.label for node in launch.nodes],
    }
    return launch.nodes[0].label if launch.nodes else "copy", details

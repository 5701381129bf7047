"""A device, through pyopencl. Importing it loads the OpenCL library."""

from __future__ import annotations

import itertools
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import cached_property, partial
from typing import cast

import attrs
import numpy as np
import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from graphkit.errors import DeviceError
from graphkit.providers.opencl.codegen.programs import Entry, programs
from graphkit.providers.opencl.codegen.sources import KernelSource, read_file
from graphkit.providers.opencl.codegen.targets import Capabilities, Target
from graphkit.providers.opencl.device.compiler import build_program, new_kernel
from graphkit.providers.opencl.device.discovery import FORK_MESSAGE
from graphkit.providers.opencl.device.memory import (
    AnyBuffer,
    Background,
    HostBuffer,
    address_of,
    aligned_bytes,
    host_buffer,
    host_buffers,
)
from graphkit.types import Array

_SMALLEST_SHARED_BYTES = 1 << 14
_SMALLEST_BACKGROUND_BYTES = 1 << 15
_MANY_LAUNCHES = 16
_SPARE_POOL_BYTES = 1 << 24
# A larger feed or result gets the driver's buffer and its checks, which then cost next to nothing.
_LARGEST_BARE_BYTES = 1 << 20
_APPLE_TICK_NS = Fraction(125, 3)
# With this guard defined, an old PoCL skips its declarations of the built-in functions.
_WITHOUT_HEADER = "-D_OPENCL_H_"


def list_devices() -> list[Device]:
    """Every device that a driver lists, working or not."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    found: list[Device] = []
    for platform in platforms:
        try:
            found += [Device(handle) for handle in platform.get_devices()]
        except cl.Error:
            continue
    return found


class _Action:
    """A class, since every run enters one and `contextmanager` is slow."""

    __slots__ = ("_action", "_device")

    def __init__(self, device: str, action: str) -> None:
        self._device, self._action = device, action

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, cl.Error | MemoryError):
            raise DeviceError(f"{self._device} could not {self._action}: {error}") from error


class Device:
    """One device's context, queue and built kernels, which all sessions in a process share."""

    context: cl.Context
    queue: cl.CommandQueue
    _probe: cl.Program
    # The public set_arg tries bytes as other types first, which takes 11 us against 0.2 us, where
    # a whole launch takes 3 us.
    set_bytes = staticmethod(getattr(cl.Kernel, "_set_arg_buf", cl.Kernel.set_arg))

    def __init__(self, handle: cl.Device) -> None:
        self._handle = handle
        self._process = os.getpid()
        self._build_lock = threading.Lock()
        self._programs: dict[tuple[Hashable, KernelSource], tuple[cl.Program, Entry]] = {}
        self.shares_memory = False
        self._has_host_addresses = False
        self.programs_built = 0
        self.name = handle.name.strip()
        self.platform = handle.platform.name.strip()
        self.driver_version = handle.driver_version.strip()
        self.memory = handle.global_mem_size
        self.max_allocation = handle.max_mem_alloc_size
        self.type = _type_name(handle)
        self.is_integrated = bool(handle.host_unified_memory)
        is_apple_silicon = self.platform == "Apple" and self.name.startswith("Apple")
        self._tick_ns = _APPLE_TICK_NS if is_apple_silicon else 1
        self.capabilities = Capabilities(
            is_cpu=self.type == "cpu",
            native_width=handle.native_vector_width_float,
            compute_units=handle.max_compute_units,
            max_group_size=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
            local_memory=handle.local_mem_size,
            has_double="cl_khr_fp64" in handle.extensions.split(),
            explicit_fma=self.type == "cpu" and not self._is_pocl_before(4),
        )

    def _is_pocl_before(self, major: int) -> bool:
        version = re.match(r"\d+", self.driver_version)
        return "Portable" in self.platform and version is not None and int(version[0]) < major

    def doing(self, action: str) -> _Action:
        """Refuse to work after a fork, and turn the driver's failures into DeviceError."""
        if os.getpid() != self._process:
            raise DeviceError(FORK_MESSAGE)
        return _Action(self.name, action)

    def start(self) -> None:
        """Make the context, and prove that the device can build and run a kernel."""
        with self.doing("build and run a kernel"):
            self.context = cl.Context([self._handle])
            self.queue = cl.CommandQueue(self.context)
            options = [_WITHOUT_HEADER] if self._is_pocl_before(4) else []
            if self.type == "cpu" and "Portable" in self.platform:
                options.append("-DASKS_PROCESSOR")
            self._probe = self._build(read_file("probe.cl"), *options)
            self.shares_memory = self.type == "cpu"
            self.capabilities = attrs.evolve(self.capabilities, dot_widths=self._run_probe())

    def is_lost(self) -> bool:
        """Whether a device that once worked cannot even run the test kernel any more."""
        try:
            with self.doing("run a kernel"):
                self._run_probe()
        except DeviceError:
            return True
        return False

    def _run_probe(self) -> int:
        numbers = np.arange(5, dtype=np.int64) << 20
        buffer, kernel = self.upload(numbers), new_kernel(self._probe, "probe")
        kernel.set_arg(0, buffer)
        self.enqueue(self.queue, kernel, (1,), (1,)).wait()
        # A driver may keep a copy of the host's memory rather than work in it.
        memory = self.host_memory(buffer)
        self.shares_memory = memory is not None and memory.tobytes() != numbers.tobytes()
        results = np.empty_like(numbers)
        self.read(buffer, results)
        if not np.array_equal(results[1:4], numbers[1:4] ** 2):
            raise DeviceError(f"{self.name} ran a test kernel and gave a wrong result.")
        self._has_host_addresses = self.shares_memory and [results[4]] == self.addresses([buffer])
        return int(results[0])

    @property
    def runs_tables(self) -> bool:
        """Whether kernels_cl/walk.cl works here."""
        has_atomics = "cl_khr_int64_base_atomics" in self._handle.extensions
        return self.shares_memory and self._has_host_addresses and has_atomics

    def build(
        self, target: Target, sources: Collection[KernelSource], launches: Counter[KernelSource]
    ) -> dict[KernelSource, tuple[cl.Program, Entry]]:
        """Each source's program and entry. What this device lacks is built in one program."""
        in_tables = target.family == "cpu" and self.runs_tables
        form = target.preamble, in_tables
        with self.doing("build kernels"), self._build_lock:
            missing = {source for source in sources if (form, source) not in self._programs}
            # Each change of program takes a launch, so sources that alternate are built together.
            frequent = {source for source, count in launches.items() if count >= _MANY_LAUNCHES}
            if in_tables and missing & frequent:
                missing |= frequent
            for text, entries in programs(target, missing, launches if in_tables else None):
                if all(entry.function is not None for entry in entries.values()):
                    program = self._build_functions(text)
                else:
                    program = self._build(text)
                self._programs |= {(form, s): (program, entry) for s, entry in entries.items()}
            return {source: self._programs[form, source] for source in launches}

    def _build_functions(self, text: str) -> cl.Program:
        """Spare PoCL 3.1 its header, and the optimising that it repeats at the first launch."""
        if not (self._is_pocl_before(4) and self.driver_version.startswith("3.1")):
            return self._build(text)
        # Clang bars the later optimising of any function that lacks this. `noinline` overrules it.
        start = "#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)"
        parts = [read_file("builtins.cl"), start, text, "#pragma clang attribute pop\n"]
        return self._build("\n".join(parts), "-cl-opt-disable", _WITHOUT_HEADER)

    def _build(self, text: str, *extra_options: str) -> cl.Program:
        options = ["-cl-std=CL1.2", "-w", *extra_options]
        exact_division = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        if self.type != "cpu" and self._handle.single_fp_config & exact_division:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        program = build_program(self.context, text, options)
        self.programs_built += 1
        return program

    def kernel(self, program: cl.Program, entry: Entry) -> cl.Kernel:
        """An entry's kernel, with arguments of its own."""
        with self.doing("prepare a kernel"):
            return new_kernel(program, entry.kernel)

    def group_limit(self, kernel: cl.Kernel) -> int:
        """The most work-items in a group of this kernel, which may be fewer than the device's."""
        query = cl.kernel_work_group_info.WORK_GROUP_SIZE
        return cast("int", kernel.get_work_group_info(query, self._handle))

    def enqueue(
        self,
        queue: cl.CommandQueue,
        kernel: cl.Kernel,
        global_size: tuple[int, ...],
        local_size: tuple[int, ...],
    ) -> cl.Event:
        """Queue a kernel with its present arguments."""
        return cl.enqueue_nd_range_kernel(queue, kernel, global_size, local_size)

    def allocate(self, nbytes: int) -> cl.Buffer:
        """A buffer with undefined contents."""
        self.check_size(nbytes)
        with self.doing(f"allocate {nbytes:,} bytes"):
            if self.shares_memory:
                # A CPU driver allocates at first use, and may abort if that fails.
                return self._wrap(aligned_bytes(max(nbytes, 1)), cl.mem_flags.READ_WRITE)
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))

    def upload(self, array: Array) -> cl.Buffer:
        """A buffer with a row-major copy of an array."""
        if not array.size:
            return self.allocate(0)
        self.check_size(array.nbytes)
        with self.doing(f"allocate {array.nbytes:,} bytes"):
            if self.shares_memory:
                memory = aligned_bytes(array.nbytes)
                np.copyto(memory.view(array.dtype).reshape(array.shape), array)
                return self._wrap(memory, cl.mem_flags.READ_WRITE)
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            return cl.Buffer(self.context, flags, hostbuf=np.ascontiguousarray(array))

    def filled(
        self, nbytes: int, fills: Iterable[Callable[[Array], None]], background: Background
    ) -> cl.Buffer:
        """A buffer of bytes that `fills` write, perhaps only by the end of the background work."""
        if not self.shares_memory or nbytes < _SMALLEST_BACKGROUND_BYTES:
            self.check_size(nbytes)
            with self.doing(f"allocate {nbytes:,} bytes"):
                memory = np.empty(nbytes, np.uint8)
                for fill in fills:
                    fill(memory)
            return self.upload(memory)
        buffer = self.allocate(nbytes)
        for fill in fills:
            background(partial(fill, cast("Array", buffer.hostbuf)), nbytes)
        return buffer

    def share(self, array: Array) -> cl.Buffer:
        """A read-only buffer for an array that will not change. A CPU reads it in place."""
        in_place = self.shares_memory and array.flags.c_contiguous and array.flags.aligned
        if not in_place or array.nbytes < _SMALLEST_SHARED_BYTES:
            return self.upload(array)
        self.check_size(array.nbytes)
        with self.doing(f"map {array.nbytes:,} bytes"):
            return self._wrap(array, cl.mem_flags.READ_ONLY)

    def _wrap(self, memory: Array, access: int) -> cl.Buffer:
        return cl.Buffer(self.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=memory)

    def run_buffers(self) -> RunBuffers:
        """A new source of buffers for a session's feeds and results."""
        return RunBuffers(self)

    def check_size(self, nbytes: int) -> None:
        """Raise DeviceError if no single buffer can be this large."""
        if nbytes > self.max_allocation:
            raise DeviceError(
                f"A tensor of {nbytes:,} bytes is over the limit for one buffer on {self.name}, "
                f"which is {self.max_allocation:,} bytes."
            )

    def host_memory(self, buffer: AnyBuffer) -> Array | None:
        """The very bytes of a buffer from `allocate` or `upload`, if the host can reach them."""
        return cast("Array", buffer.hostbuf) if self.shares_memory else None

    def handle(self, buffer: AnyBuffer) -> cl.Buffer:
        """A buffer as the driver's calls take it."""
        if not isinstance(buffer, HostBuffer):
            return buffer
        if buffer.handle is None:
            memory, access = buffer.hostbuf, cl.mem_flags.READ_WRITE
            buffer.handle = self.share(memory) if buffer.is_fed else self._wrap(memory, access)
        return buffer.handle

    def addresses(self, buffers: Iterable[AnyBuffer]) -> list[int]:
        """Where buffers are, on a device that shares the host's memory."""
        return [b.address if type(b) is HostBuffer else address_of(b.hostbuf) for b in buffers]

    def read(self, buffer: AnyBuffer, out: Array) -> None:
        """Fill a contiguous array from the start of a buffer that no queued work writes."""
        with self.doing("read a buffer"):
            memory = self.host_memory(buffer)
            if memory is not None:
                out[...] = np.ndarray(out.shape, out.dtype, memory)
            elif out.size:
                cl.enqueue_copy(self.queue, out, self.handle(buffer))

    def write(self, buffer: AnyBuffer, source: Array | AnyBuffer, nbytes: int) -> None:
        """Overwrite the start of a buffer, from a contiguous array or another buffer."""
        with self.doing("write a buffer"):
            if not nbytes:
                return
            if isinstance(source, np.ndarray):
                cl.enqueue_copy(self.queue, self.handle(buffer), source)
            else:
                ends = self.handle(buffer), self.handle(source)
                cl.enqueue_copy(self.queue, *ends, byte_count=nbytes).wait()

    def gathered(self, source: AnyBuffer, count: int, nbytes: int, pitch: int) -> cl.Buffer:
        """A new buffer with `count` runs of bytes, which start `pitch` bytes apart in another."""
        buffer = self.allocate(count * nbytes)
        if count * nbytes:
            with self.doing("copy a buffer"):
                cl.enqueue_copy(
                    self.queue, buffer, self.handle(source), src_origin=(0, 0), dst_origin=(0, 0),
                    region=(nbytes, count), src_pitches=(pitch,), dst_pitches=(nbytes,),
                ).wait()  # fmt: skip
        return buffer

    def synchronize(self) -> None:
        """Wait for all queued work."""
        with self.doing("finish its work"):
            self.queue.finish()

    @cached_property
    def _timed_queue(self) -> cl.CommandQueue:
        timed = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self.context, properties=timed)

    @contextmanager
    def timed_queue(self) -> Iterator[cl.CommandQueue]:
        """A queue whose events have times, which slows some drivers. Earlier work ends first."""
        self.queue.finish()
        try:
            yield self._timed_queue
        finally:
            self._timed_queue.finish()

    def times(self, events: Iterable[cl.Event]) -> list[tuple[int, int]]:
        """The start and length of the timed queue's events, on `time.perf_counter_ns`'s clock."""
        marker = cl.enqueue_marker(self._timed_queue)
        now = time.perf_counter_ns()
        marker.wait()
        origin, tick = marker.profile.queued, self._tick_ns
        spans = [(event.profile.start, event.profile.end) for event in events]
        return [(now + int((a - origin) * tick), int((b - a) * tick)) for a, b in spans]


class RunBuffers:
    """Buffers for one session's feeds and results. A GPU is slow to allocate, so it reuses them."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._pool = MemoryPool(ImmediateAllocator(device.queue))
        self._most_in_use = 0
        self._runs_tables = device.runs_tables

    def allocate(self, nbytes: int) -> AnyBuffer:
        """A buffer with undefined contents, which returns here when it is garbage."""
        if self._runs_tables and 0 < nbytes <= _LARGEST_BARE_BYTES:
            return host_buffer(nbytes)
        if self._device.shares_memory:
            return self._device.allocate(nbytes)
        self._device.check_size(nbytes)
        pool = self._pool
        self._most_in_use = max(self._most_in_use, pool.active_bytes + nbytes)
        # Changing shapes leave buffers that no run asks for again.
        if pool.managed_bytes > _SPARE_POOL_BYTES + 2 * self._most_in_use:
            pool.free_held()
        return cast("cl.Buffer", pool.allocate(max(nbytes, 1)))

    def allocate_all(self, sizes: Sequence[int]) -> list[AnyBuffer]:
        """`allocate` for many buffers of like size that end together. Small ones share memory."""
        if not self._runs_tables or not 0 < min(sizes) <= max(sizes) <= _LARGEST_BARE_BYTES:
            return list(map(self.allocate, sizes))
        each = _LARGEST_BARE_BYTES // max(sizes)
        groups = (sizes[first : first + each] for first in range(0, len(sizes), each))
        return [*itertools.chain.from_iterable(map(host_buffers, groups))]

    def fed(self, array: Array, is_written: bool = False) -> AnyBuffer:
        """A buffer for an array that stays as it is until the run ends."""
        if self._runs_tables and 0 < array.nbytes <= _LARGEST_BARE_BYTES:
            if not is_written and (flags := array.flags).c_contiguous and flags.aligned:
                return HostBuffer(array, address_of(array), is_fed=True)
            copy = host_buffer(array.nbytes)
            np.ndarray(array.shape, array.dtype, copy.hostbuf)[...] = array
            return copy
        if self._device.shares_memory:
            return self._device.upload(array) if is_written else self._device.share(array)
        buffer = self.allocate(array.nbytes)
        self._device.write(buffer, np.ascontiguousarray(array), array.nbytes)
        return buffer


def _type_name(handle: cl.Device) -> str:
    if handle.type & cl.device_type.GPU:
        return "gpu"
    return "cpu" if handle.type & cl.device_type.CPU else "accelerator"

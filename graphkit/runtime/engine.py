"""A model made ready to run: `gk.Session`, less the reading of files."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from graphkit.errors import DeviceError, FeedError, GraphError, RunError
from graphkit.ir import Module, Outlet, OutletList
from graphkit.ir.doors.looking import describe_interface
from graphkit.ops import Registry
from graphkit.providers.base import ARRAYS, DeviceArray, RunContext, Value, is_on_device, to_host
from graphkit.runtime.binding import Destination, HostArray, IOBinding
from graphkit.runtime.context import Log, SessionContext, merged
from graphkit.runtime.feeds import FeedChecker, Feeds
from graphkit.runtime.profiling import Profiler
from graphkit.runtime.provider_order import ProviderList, ProviderOrder
from graphkit.runtime.repeated_feeds import RepeatedFeeds
from graphkit.runtime.results import Buffer, ResultCopier, check_buffer
from graphkit.runtime.runner import Runner
from graphkit.runtime.settings import RunOptions, SessionOptions
from graphkit.runtime.snapshots.program import Slot, needed_ops
from graphkit.runtime.snapshots.snapshot import ModelMetadata, Snapshot, take_snapshot

if TYPE_CHECKING:
    from graphkit.providers.opencl import DeviceInfo


class Engine:
    """Runs a snapshot of a model, which later edits do not reach. Threads may share it."""

    _profiler: Profiler | None

    def __init__(
        self,
        module: Module,
        options: SessionOptions | None = None,
        providers: ProviderList | None = None,
        registry: Registry | None = None,
        *,
        loading_since_ns: int | None = None,
    ) -> None:
        start = time.perf_counter_ns()
        if options is not None and not isinstance(options, SessionOptions):
            raise GraphError(
                f"options must be a gk.SessionOptions, not {options!r}. Providers go in providers=."
            )
        options = attrs.evolve(options, pin=dict(options.pin)) if options else SessionOptions()
        order = ProviderOrder(providers, options)
        self._start(take_snapshot(module, order, registry), order)
        self._runner.planner.require_providers(self._snapshot.program)
        if self._options.profile:
            origin = loading_since_ns or start
            self._profiler = profiler = Profiler(self._options.profile_prefix, origin)
            profiler.record("session", "model_loading", origin, start - origin)
            elapsed = time.perf_counter_ns() - start
            profiler.record("session", "session_initialization", start, elapsed)
        if self._log.verbosity:
            size = len(self._snapshot.labels)
            self._log.say(1, f"Session made: {size} nodes, providers {self.providers}.")

    def _start(self, snapshot: Snapshot, providers: ProviderOrder) -> None:
        self._snapshot, self._providers, self._options = snapshot, providers, providers.options
        self._runner = Runner(self._providers, snapshot.opsets, self._options.optimize)
        self._placements: Mapping[int, Mapping[str, str]] = {}
        self._log = Log(self._options.log_id, "", self._options.verbosity)
        self._profiler = None
        self._feeds = RepeatedFeeds(snapshot)

    def __getstate__(self) -> tuple[Snapshot, SessionOptions, ProviderList | None]:
        # Stored pickles hold this very triple.
        return self._snapshot, self._options, self._providers.listed

    def __setstate__(self, state: tuple[Snapshot, SessionOptions, ProviderList | None]) -> None:
        snapshot, options, listed = state
        self._start(snapshot, ProviderOrder(listed, options))

    def _snapshot_(self) -> Snapshot:
        """The hook through which an `IOBinding` checks names and types."""
        return self._snapshot

    @property
    def inputs(self) -> OutletList:
        """The inputs that must be fed."""
        slots = self._snapshot.inputs
        return OutletList(Outlet(name, slots[name].fact.type) for name in self._snapshot.required)

    @property
    def optional_inputs(self) -> OutletList:
        """The initializers that a run may override."""
        return OutletList(
            Outlet(slot.name, slot.fact.type) for slot in self._snapshot.program.defaults
        )

    @property
    def outputs(self) -> OutletList:
        """The model's outputs."""
        return OutletList(Outlet(name, type_) for name, type_ in self._snapshot.outputs.items())

    @property
    def metadata(self) -> ModelMetadata:
        """The model's producer, graph name, domain, description, version and custom entries."""
        return self._snapshot.metadata

    @property
    def providers(self) -> list[str]:
        """The names of the providers, in order of priority."""
        return self._providers.names

    @property
    def device(self) -> DeviceInfo | None:
        """The OpenCL device in use; None while there is none, or no work has been worth one."""
        return self._providers.device

    @property
    def execution_order(self) -> list[str]:
        """The labels of the nodes that the outputs need, each after those that it depends on."""
        program = self._snapshot.program
        needed = {
            *program.labels_without_ops,
            *(op.origin for op in needed_ops(program.ops, program.outputs)),
        }
        return [label for label in self._snapshot.labels if label in needed]

    @property
    def placement(self) -> dict[str, str]:
        """For the latest run, each node's provider by label; "plan" if planning computed it."""
        return merged(self._placements)

    def run(
        self,
        feeds: Feeds = (),
        outputs: Iterable[str | Outlet] | None = None,
        out: Mapping[str, Buffer] | None = None,
        options: RunOptions | None = None,
    ) -> dict[str, Any]:
        """Compute the outputs, or any values named in `outputs`, and return them by name.

        `feeds` maps input names to values, or lists them in the order of `inputs`; a model with
        one input also takes a bare array. `out` holds preallocated buffers for some of the results.
        """
        wanted = self._snapshot.outputs if outputs is None else _names_of(outputs)
        destinations: dict[str, Destination] = dict.fromkeys(wanted, False)
        if out is not None and not isinstance(out, Mapping):
            raise FeedError(f"out= maps output names to buffers, not {type(out).__name__}.")
        for name, buffer in (out or {}).items():
            check_buffer(name, buffer)
            if name not in destinations:
                raise FeedError(
                    f"out= has a buffer for {name!r}, "
                    f"which is not among the outputs {list(destinations)}."
                )
            destinations[name] = buffer
        return self._run(feeds, destinations, options, needs_all_inputs=outputs is None)

    def io_binding(self) -> IOBinding:
        """An empty binding for `run_bound`."""
        return IOBinding(self)

    def run_bound(self, binding: IOBinding, options: RunOptions | None = None) -> dict[str, Any]:
        """Run with a binding's inputs, and leave the results in `binding.outputs`."""
        if binding.session is not self:
            raise FeedError("This binding belongs to another session.")
        destinations = binding.destinations or dict.fromkeys(self._snapshot.outputs)
        results = self._run(binding.inputs, destinations, options, needs_all_inputs=False)
        binding.outputs = {name: _bound(value) for name, value in results.items()}
        return binding.outputs

    def to_device(self, array: Any) -> DeviceArray | HostArray:
        """A copy of an array on the OpenCL device, or on the host if the session runs without."""
        host = to_host(FeedChecker().check("array", None, array))
        if not isinstance(host, np.ndarray):
            raise FeedError(f"Only a tensor can go to a device, not {type(array).__name__}.")
        try:
            provider = self._providers.opencl()
        except DeviceError as error:
            if "opencl" in self.providers:
                self._providers.keeps_opencl_after(error)
            return host.copy().view(HostArray)
        return provider.to_device(host)

    def start_profiling(self, prefix: str | os.PathLike[str] | None = None) -> None:
        """Record the following runs, for a file whose name starts with `prefix`."""
        prefix = self._options.profile_prefix if prefix is None else prefix
        self._profiler = self._profiler or Profiler(prefix, time.perf_counter_ns())
        self._profiler.prefix = os.fspath(prefix)

    def end_profiling(self) -> str:
        """Stop recording, write a Chrome trace, and return its path."""
        if self._profiler is None:
            raise RunError(
                "Profiling is off. Call start_profiling, or pass SessionOptions(profile=True)."
            )
        path = self._profiler.write()
        self._profiler = None
        return path

    def _run(
        self,
        feeds: Feeds,
        destinations: Mapping[str, Destination],
        options: RunOptions | None,
        needs_all_inputs: bool,
    ) -> dict[str, Any]:
        start = time.perf_counter_ns()
        if options is not None and not isinstance(options, RunOptions):
            raise FeedError(f"A run's options must be a gk.RunOptions, not {options!r}.")
        fed = self._feeds.checked(feeds)
        if needs_all_inputs:
            self._snapshot.require_inputs(fed, self._snapshot.program.inputs)
        context = SessionContext(self._profiler, self._log)
        if options is not None:
            verbosity = max(self._log.verbosity, options.verbosity)
            context.log = Log(self._log.log_id, options.tag, verbosity)
            context.is_cancelled = lambda: options.cancelled
            context.raise_if_cancelled()
        try:
            results = self._execute(self._runner, fed, destinations, context)
        except DeviceError as error:
            # The runner copes with a region's failure, so this is a transfer's or the device's.
            is_kept = self._providers.keeps_opencl_after(error)
            on_host = self._providers.without_opencl()
            runner = Runner(on_host, self._snapshot.opsets, self._options.optimize)
            if not is_kept:
                self._runner = runner
            results = self._execute(runner, fed, destinations, context)
        self._placements = context.placements
        elapsed = time.perf_counter_ns() - start
        if context.recorder is not None:
            context.recorder.record("run", "model_run", start, elapsed, tag=context.log.tag)
        if context.log.verbosity:
            context.log.say(1, f"Run took {elapsed / 1e6:.3f} ms.")
        return results

    def _execute(
        self,
        runner: Runner,
        fed: dict[Slot, Value],
        destinations: Mapping[str, Destination],
        context: RunContext,
    ) -> dict[str, Any]:
        snapshot = self._snapshot
        wanted = list(map(snapshot.value, destinations))
        schedule = runner.schedule(snapshot.program, wanted, fed)
        snapshot.require_inputs(fed, schedule.inputs)
        values = dict(fed)
        runner.run(schedule, values, context)
        computed = dict(zip(destinations, map(values.__getitem__, wanted), strict=True))
        copier = ResultCopier([*fed.values(), *computed.values()], context)
        results: dict[str, Any] = {}
        buffers: dict[str, Buffer] = {}
        for name, where in destinations.items():
            if where is False:
                results[name] = copier.on_host(computed[name])
            elif isinstance(where, ARRAYS):
                results[name] = buffers[name] = where
            else:
                results[name] = self._moved(computed[name], where, copier)
        if buffers:
            copier.fill(buffers, computed)
        return results

    def _moved(self, value: Value, to_device: object, copier: ResultCopier) -> Value:
        if is_on_device(value):
            return self.to_device(value) if copier.is_shared(value) else value
        return self.to_device(value) if to_device else copier.on_host(value)

    def __repr__(self) -> str:
        interface = describe_interface(self.inputs, self.outputs)
        return f"{type(self).__name__}({interface}, providers {self.providers})"


def _names_of(values: Iterable[str | Outlet] | str | Outlet) -> list[str]:
    listed = [values] if isinstance(values, (str, Outlet)) else values
    return [value.name if isinstance(value, Outlet) else value for value in listed]


def _bound(value: Value) -> Value:
    return value.view(HostArray) if type(value) is np.ndarray else value

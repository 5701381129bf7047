"""A stage made ready to run for one set of input shapes."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from graphkit.errors import DeviceError, GraphkitError
from graphkit.providers.base import (
    Executable,
    Provider,
    Resizable,
    RunContext,
    Value,
    blame,
    checked_results,
    is_on_device,
)
from graphkit.runtime.context import note_placement
from graphkit.runtime.planning.partition import Group
from graphkit.runtime.planning.regions import Region
from graphkit.runtime.snapshots.program import Op, Slot
from graphkit.types import Array
from graphkit.types.tracing import Kept, Replay

PLANNED = "plan"


class RegionError(Exception):
    """A provider's `error` in one group of a plan that already kept `barred` from OpenCL."""

    def __init__(self, error: DeviceError, group: Group, barred: frozenset[Op]) -> None:
        super().__init__(error)
        self.error, self.group, self.barred = error, group, barred


@attrs.frozen
class Step:
    """One compiled region."""

    executable: Executable
    group: Group
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]
    last_read: Sequence[Slot]

    def at(self, replay: Replay) -> Step:
        """The same region for the sizes of a replay."""
        if not isinstance(self.executable, Resizable):
            return self
        resized = self.executable.at(replay)
        return Step(resized, self.group, self.inputs, self.outputs, self.last_read)


@attrs.frozen
class Plan:
    """Steps in order, and the values that planning has already computed."""

    steps: Sequence[Step]
    known: Sequence[Slot]
    arrays: Kept[list[Value]]
    """What the `known` slots hold."""
    placement: Mapping[str, str]
    barred: frozenset[Op]
    """The ops that have failed on OpenCL with these shapes."""

    def at(self, replay: Replay) -> Plan:
        """A plan that was made in a trace, for the sizes of a replay."""
        steps = [step.at(replay) for step in self.steps]
        return Plan(steps, self.known, Kept(self.arrays.at(replay)), self.placement, self.barred)

    def run(self, values: dict[Slot, Value], context: RunContext) -> None:
        """Add the stage's outputs to `values`, which holds its inputs."""
        note_placement(context, self.placement)
        if self.known:
            values.update(zip(self.known, self.arrays.value, strict=True))
        for step in self.steps:
            context.raise_if_cancelled()
            inputs = list(map(values.__getitem__, step.inputs))
            if not step.group.provider.on_device and any(map(is_on_device, inputs)):
                inputs = [download(value, context) for value in inputs]
            try:
                values.update(zip(step.outputs, step.executable.run(inputs, context), strict=True))
            except DeviceError as error:
                raise RegionError(error, step.group, self.barred) from error
            for slot in step.last_read:
                del values[slot]


def download(value: Value, context: RunContext, out: Array | None = None) -> Value:
    """A value in host memory; the copy shows in a profile."""
    if not is_on_device(value):
        return value
    if context.recorder is None:
        return value.numpy(out)
    value.synchronize()
    start = time.perf_counter_ns()
    array = value.numpy(out)
    context.recorder.record(
        "transfer", "device to host", start, time.perf_counter_ns() - start, bytes=array.nbytes
    )
    return array


def compile_region(provider: Provider, region: Region) -> Executable:
    """What a provider makes of a region, as an `Executable` even if it is a plain function."""
    compiled = provider.compile(region.graph)
    if isinstance(compiled, Executable) and not any(o.has_users_rule for o in region.ops.values()):
        return compiled
    return _Checked(compiled, provider, region)


class _Checked(Executable):
    """Holds a user's function, or whatever relies on a user's rule, to the planned types."""

    def __init__(self, compiled: Any, provider: Provider, region: Region) -> None:
        self._compiled, self._provider_name = compiled, provider.name
        self._labels = [op.label for op in region.ops.values()]
        self._op_types = "+".join(op.op_type for op in region.ops.values())
        self._types = [value.type for value in region.graph.outputs]

    def run(self, inputs: Sequence[Value], context: RunContext) -> list[Value]:
        start, compiled = time.perf_counter_ns(), self._compiled
        takes_context = isinstance(compiled, Executable)
        try:
            results = compiled.run(inputs, context) if takes_context else compiled(*inputs)
            checked = checked_results(results, self._types)
        except GraphkitError:
            raise
        except Exception as error:  # a user's function may raise anything
            raise blame(
                self._labels[0], f"{self._op_types} on {self._provider_name!r}", error
            ) from error
        if context.recorder is not None and not takes_context:
            context.recorder.record(
                "kernel", self._labels[0], start, time.perf_counter_ns() - start,
                op_type=self._op_types, provider=self._provider_name, labels=self._labels,
            )  # fmt: skip
        return checked

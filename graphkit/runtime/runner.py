"""Runs programs stage by stage, planning each for shapes that no plan serves."""

from __future__ import annotations

import functools
import itertools
import threading
import time
from collections.abc import Collection, Hashable, Mapping, Sequence

import attrs
import numpy as np

from graphkit.ops import constant_fact
from graphkit.providers.base import ARRAYS, RunContext, Value, is_on_device
from graphkit.providers.control_flow import Subgraph
from graphkit.runtime import limits
from graphkit.runtime.cache import RecentCache
from graphkit.runtime.context import Log, SessionContext, note_placement
from graphkit.runtime.planning.open_plans import Signature
from graphkit.runtime.planning.plan import PLANNED, Plan, RegionError, download
from graphkit.runtime.planning.planner import Planner
from graphkit.runtime.planning.schedule import Stage, shape_arithmetic, split_stages
from graphkit.runtime.planning.specializing import UnknownSizesError
from graphkit.runtime.provider_order import OPENCL, ProviderOrder
from graphkit.runtime.snapshots.program import Op, Program, Slot, external_inputs, needed_ops
from graphkit.types import Tensor, TensorType


@attrs.frozen
class Schedule:
    """All that it takes to compute some outputs, whatever the shapes."""

    stages: Sequence[Stage]
    inputs: frozenset[Slot]
    """What must be fed."""
    known: Mapping[Slot, Value]
    """The outputs that are constants."""
    placement: Mapping[str, str]


class Runner:
    """A session's schedules and plans. Many threads may run; one plans at a time."""

    def __init__(self, providers: ProviderOrder, opsets: Mapping[str, int], optimize: bool) -> None:
        self.planner = Planner(providers, opsets, optimize)
        self._lock = threading.RLock()
        self._schedules: dict[Program, RecentCache[Schedule]] = {}

    def schedule(self, program: Program, wanted: Sequence[Slot], fed: Collection[Slot]) -> Schedule:
        """The schedule for some outputs. An optional input that is not fed counts as a constant."""
        cache = self._schedules.get(program)
        if cache is None:
            cache = self._schedules.setdefault(program, RecentCache(limits.SCHEDULES_PER_GRAPH))
        overridden = frozenset(filter(program.defaults.__contains__, fed))
        key = (tuple(wanted), overridden)
        return cache.get(key) or cache.add(
            key, lambda: self._make_schedule(program, wanted, overridden), self._lock
        )

    def run(self, schedule: Schedule, values: dict[Slot, Value], context: RunContext) -> None:
        """Add a schedule's outputs to `values`, which holds its inputs."""
        note_placement(context, schedule.placement)
        values.update(schedule.known)
        for stage in schedule.stages:
            self._run_stage(stage, values, context)

    def _run_stage(self, stage: Stage, values: dict[Slot, Value], context: RunContext) -> None:
        if not stage.parts:
            try:
                self._run_plan(stage, values, context)
            except UnknownSizesError as error:
                stage.split_after(*error.args)
            else:
                for slot in stage.last_read:
                    del values[slot]
                return
        for part in stage.parts:
            self._run_stage(part, values, context)

    def _run_plan(self, stage: Stage, values: dict[Slot, Value], context: RunContext) -> None:
        """Run a stage. If OpenCL fails in a region, a plan with that on the host takes over."""
        barred: frozenset[Op] = frozenset()
        if stage.awaits_device:
            stage.count(context)
        for failures in itertools.count(1):
            try:
                return self._plan_for(stage, values, context, barred).run(values, context)
            except RegionError as failure:
                error, group, barred = failure.error, failure.group, failure.barred
            providers = self.planner.providers
            if group.provider.name != OPENCL or not providers.keeps_opencl_after(error):
                raise error
            barred = barred.union(group.ops if failures < limits.FAILURES_PER_PLAN else stage.ops)

    def _make_schedule(
        self, program: Program, wanted: Sequence[Slot], overridden: frozenset[Slot]
    ) -> Schedule:
        needed = needed_ops(program.ops, wanted)
        read = [*external_inputs(needed), *wanted]
        constants = {slot: slot.fact for slot in read if slot.fact.tensor is not None}
        constants |= {
            s: constant_fact(t) for s, t in program.defaults.items() if s not in overridden
        }
        ops = self.planner.fold_constants(needed, constants)
        ops = self.planner.move_levels(ops, constants, wanted)
        arithmetic = shape_arithmetic(ops, constants, self.planner.can_fold)
        tensors = {slot: constants[slot].tensor for slot in wanted if slot in constants}
        return Schedule(
            split_stages(ops, constants, wanted, arithmetic),
            frozenset(program.inputs).intersection(read).difference(constants),
            {slot: t.numpy() if isinstance(t, Tensor) else t for slot, t in tensors.items()},
            dict.fromkeys([*program.labels_without_ops, *[op.origin for op in needed]], PLANNED),
        )

    def _plan_for(
        self, stage: Stage, values: Mapping[Slot, Value], context: RunContext, barred: frozenset[Op]
    ) -> Plan:
        key = tuple(map(_kind_of, map(values.__getitem__, stage.inputs)))
        structural = []
        for slot in stage.structural_inputs:
            structural.append(download(values[slot], context))
            key += (structural[-1].tobytes(),)
        if barred:
            stage.plans.discard(key)
        return stage.plans.get(key) or stage.plans.add(
            key,
            functools.partial(self._make_plan, stage, values, structural, context, barred),
            self._lock,
        )

    def _make_plan(
        self,
        stage: Stage,
        values: Mapping[Slot, Value],
        structural: list[Value],
        context: RunContext,
        barred: frozenset[Op],
    ) -> Plan:
        inputs = list(map(values.__getitem__, stage.inputs))
        signature = Signature(inputs, structural)
        if not barred and (plan := stage.open_plans.find(signature)):
            return plan
        start = time.perf_counter_ns()
        log = context.log if isinstance(context, SessionContext) else Log()

        def plan_for(sizes: Sequence[int]) -> Plan:
            on_device, body = any(map(is_on_device, inputs)), functools.partial(_Body, self)
            return self.planner.plan(stage, signature.facts(sizes), on_device, body, barred)

        plan = None
        if not barred and self.planner.may_trace(stage):
            expected = signature.likely_to_change(stage.inputs) if stage.traces_at_once else ()
            plan = stage.open_plans.make(signature, expected, plan_for, log)
        plan = plan or plan_for(signature.sizes)
        if log.verbosity:
            _log_plan(log, stage, inputs, plan)
        if context.recorder is not None:
            context.recorder.record("session", "planning", start, time.perf_counter_ns() - start)
        return plan


def _log_plan(log: Log, stage: Stage, inputs: Sequence[Value], plan: Plan) -> None:
    shapes = ", ".join(
        f"{slot.name}: {TensorType(x.dtype, x.shape) if isinstance(x, ARRAYS) else slot.fact.type}"
        for slot, x in zip(stage.inputs, inputs, strict=True)
    )
    groups = [step.group for step in plan.steps]
    size = sum(len(group.ops) for group in groups)
    log.say(
        1,
        f"Planned for ({shapes}): plan size {size} nodes in {len(groups)} steps, "
        f"{len(stage.ops) - size} more computed while planning.",
    )
    for number, group in enumerate(groups, 1):
        log.say(2, f"Step {number} on {group.provider.name}: {[op.label for op in group.ops]}")


def _kind_of(value: Value) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype
    return (value.shape, value.dtype, "device") if is_on_device(value) else None


class _Body(Subgraph):
    def __init__(self, runner: Runner, program: Program) -> None:
        self._runner, self._program = runner, program
        self.num_captures = len(program.captures)
        self.output_types = [slot.fact.type for slot in program.outputs]

    def run(
        self, arguments: Sequence[Value], captures: Sequence[Value], context: RunContext
    ) -> list[Value]:
        program = self._program
        values = dict(zip(program.inputs, arguments, strict=False))
        schedule = self._runner.schedule(program, program.outputs, values)
        values.update(zip(program.captures, captures, strict=True))
        self._runner.run(schedule, values, context)
        return [values[slot] for slot in program.outputs]

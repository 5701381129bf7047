"""Makes a stage's plan: concrete shapes, shape arithmetic, partitioning and compiling."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np

from graphkit.errors import GraphError
from graphkit.providers.base import DeviceArray, Value
from graphkit.providers.control_flow import Subgraph
from graphkit.runtime import folding, limits
from graphkit.runtime.logs import Log
from graphkit.runtime.partition import Group, partition
from graphkit.runtime.plan import PLANNED, Plan, Step, compile_region
from graphkit.runtime.program import Op, Program, Slot, external_inputs, needed_ops
from graphkit.runtime.regions import RegionMaker
from graphkit.runtime.roster import Roster
from graphkit.runtime.schedule import Stage, shape_arithmetic
from graphkit.schema import Fact, constant_fact
from graphkit.schema.cost import estimate_flops
from graphkit.types import OptionalType, Tensor, TensorType

# Below this, numpy finishes in about a millisecond and would never repay compiling.
MIN_DEVICE_FLOPS = 20_000_000


@attrs.define
class Planner:
    """Plans for one session."""

    roster: Roster
    opsets: Mapping[str, int]
    optimize: bool
    subgraph: Callable[[Program], Subgraph]
    _folded: dict[tuple[Op, tuple[Fact | None, ...]], list[Fact] | None] = attrs.Factory(dict)

    def can_fold(self, op: Op) -> bool:
        """Whether planning may compute an op whose inputs it knows."""
        return op.origin not in self.roster.pins and folding.can_fold(op)

    def require_providers(self, program: Program) -> None:
        """Raise for a node that can be seen, before any run, to have nothing to run it."""
        if all(op.has_provider for op in program.ops):
            return
        ops = needed_ops(program.ops, program.outputs)
        constants = [s for s in external_inputs(ops) if s.fact.tensor or s in program.defaults]
        arithmetic = shape_arithmetic(ops, constants, self.can_fold)
        for op in ops:
            if not op.has_provider and op not in arithmetic:
                operator = f"{op.domain}.{op.op_type}" if op.domain else op.op_type
                hint = " Give it a kernel in a gk.Registry." if op.schema is None else ""
                raise GraphError(
                    f"Node {op.label!r} ({operator}): "
                    f"none of the providers {self.roster.names} can run it.{hint}"
                )

    def fold_constants(self, ops: Sequence[Op], constants: dict[Slot, Fact]) -> list[Op]:
        """Add to `constants` what follows from them, and return the other ops.

        Results are kept for the session, so that a provider uploads each just once.
        """
        remaining = []
        for op in ops:
            results = None
            if (
                self.optimize
                and all(s is None or s in constants for s in op.inputs)
                and self.can_fold(op)
            ):
                inputs = tuple(slot and constants[slot] for slot in op.inputs)
                if (op, inputs) not in self._folded:
                    facts = folding.infer(op, inputs)
                    fits = sum(map(folding.byte_size, facts)) <= limits.MAX_FOLDED_CONSTANT_BYTES
                    self._folded[op, inputs] = folding.fold(op, inputs, facts) if fits else None
                results = self._folded[op, inputs]
            if results is None:
                remaining.append(op)
            else:
                constants.update(
                    (s, fact) for s, fact in zip(op.outputs, results, strict=True) if s
                )
        return remaining

    def plan(
        self, stage: Stage, values: Mapping[Slot, Value], keyed: Sequence[Value], log: Log
    ) -> Plan:
        """The plan for inputs like `values`; `keyed` are the host values of `stage.keyed`."""
        facts = {slot: _fact_of(slot, values[slot]) for slot in stage.inputs}
        facts |= {
            s: constant_fact(Tensor.copy_of(v)) for s, v in zip(stage.keyed, keyed, strict=True)
        }
        ops = needed_ops(self._specialize(stage, facts), stage.outputs)
        maker = RegionMaker(ops, facts, stage.outputs, self.opsets, self.subgraph)
        on_device = any(isinstance(values[slot], DeviceArray) for slot in stage.inputs)
        providers = self.roster.for_work(on_device or _repays_compiling(ops, facts))
        groups = partition(maker, providers, self.roster.pins) if ops else []
        placement = dict.fromkeys((op.origin for op in stage.ops), PLANNED)
        placement |= {op.origin: group.provider.name for group in groups for op in group.ops}
        known = {
            slot: array
            for slot in stage.outputs
            if facts[slot].tensor and (array := facts[slot].array) is not None
        }
        plan = Plan(_compile(maker, groups, {*stage.inputs, *stage.outputs}), known, placement)
        shapes = ", ".join(f"{slot.name}: {facts[slot].type}" for slot in stage.inputs)
        log.say(
            1,
            f"Planned for ({shapes}): plan size {len(ops)} nodes in {len(groups)} steps, "
            f"{len(stage.ops) - len(ops)} more computed while planning.",
        )
        if log.verbosity > 1:
            for number, group in enumerate(groups, 1):
                log.say(
                    2, f"Step {number} on {group.provider.name}: {[op.label for op in group.ops]}"
                )
        return plan

    def _specialize(self, stage: Stage, facts: dict[Slot, Fact]) -> list[Op]:
        """Add every value's concrete fact, and return the ops that planning does not compute."""
        remaining = []
        for op in stage.ops:
            for slot in op.inputs:
                if slot is not None and slot not in facts:
                    facts[slot] = stage.constants[slot]
            inputs = [slot and facts[slot] for slot in op.inputs]
            results = folding.infer(op, inputs)
            folded = (
                folding.fold(op, inputs, results) if self._should_fold(stage, op, results) else None
            )
            if folded is None:
                remaining.append(op)
            facts.update(
                (s, fact) for s, fact in zip(op.outputs, folded or results, strict=True) if s
            )
        return remaining

    def _should_fold(self, stage: Stage, op: Op, results: Sequence[Fact]) -> bool:
        if op not in stage.arithmetic:
            return False
        if not op.has_provider or not stage.structural.isdisjoint(op.outputs):
            return True
        if not self.optimize:
            return all(fact.computed is not None for fact in results)
        return sum(map(folding.byte_size, results)) <= limits.MAX_FOLDED_SHAPE_BYTES


def _fact_of(slot: Slot, value: Value) -> Fact:
    if isinstance(value, np.ndarray | DeviceArray) and not isinstance(slot.fact.type, OptionalType):
        return Fact(TensorType(value.dtype, value.shape))
    return folding.shapeless(slot)


def _repays_compiling(ops: Sequence[Op], facts: Mapping[Slot, Fact]) -> bool:
    def flops(op: Op) -> int:
        inputs, outputs = (
            [s and facts[s].type for s in slots] for slots in (op.inputs, op.outputs)
        )
        return estimate_flops(op.op_type, op.attrs, inputs, outputs) or 0

    return any(total >= MIN_DEVICE_FLOPS for total in itertools.accumulate(map(flops, ops)))


def _compile(maker: RegionMaker, groups: Sequence[Group], kept: set[Slot]) -> list[Step]:
    regions = [maker.region(group.ops) for group in groups]
    last_reader = {slot: region for region in regions for slot in region.inputs}
    return [
        Step(
            compile_region(group.provider, region),
            group.provider.on_device,
            region.inputs,
            region.outputs,
            [slot for slot in region.inputs if last_reader[slot] is region and slot not in kept],
        )
        for group, region in zip(groups, regions, strict=True)
    ]

"""Makes a stage's plan: concrete shapes, shape arithmetic, partitioning and compiling."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence

import attrs

from graphkit.errors import DeviceError, GraphError
from graphkit.ops import Fact, OpSchema, Trait, can_fold, estimate_flops, has_trait
from graphkit.providers.base import Value
from graphkit.providers.control_flow import Subgraph
from graphkit.runtime import limits
from graphkit.runtime.planning import op_facts
from graphkit.runtime.planning.moved_levels import with_moved_levels
from graphkit.runtime.planning.packed_products import PackedProducts
from graphkit.runtime.planning.partition import Group, partition
from graphkit.runtime.planning.plan import PLANNED, Plan, RegionError, Step, compile_region
from graphkit.runtime.planning.regions import RegionMaker
from graphkit.runtime.planning.schedule import Stage, shape_arithmetic
from graphkit.runtime.planning.traced_values import TracedValues
from graphkit.runtime.provider_order import ProviderOrder
from graphkit.runtime.snapshots.program import Op, Program, Slot, external_inputs, needed_ops
from graphkit.types import OptionalType, static_shape
from graphkit.types.tracing import active_trace, fingerprint, keep, present_value

# Below this, numpy finishes in about a millisecond and would never repay compiling.
MIN_DEVICE_FLOPS = 20_000_000
_FLOPS_IN_A_BRANCH = 500
_NODES_THAT_REPAY_A_LAUNCH = 20
_Done = dict[Hashable, list[Fact]]


class UnknownSizesError(Exception):
    """A user's rule, whose schema this holds, left open some sizes that the stage depends on."""


@attrs.define
class Planner:
    """Plans for one session."""

    providers: ProviderOrder
    opsets: Mapping[str, int]
    optimize: bool
    _constants: _Done = attrs.Factory(dict)
    _products: PackedProducts = attrs.Factory(PackedProducts)

    def can_fold(self, op: Op) -> bool:
        """Whether planning may compute an op whose inputs it knows."""
        if op.schema is None or op.origin in self.providers.pins:
            return False
        return can_fold(op.schema, op.attrs, [slot and slot.fact for slot in op.inputs])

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
                    f"none of the providers {self.providers.names} can run it.{hint}"
                )

    def fold_constants(self, ops: Sequence[Op], constants: dict[Slot, Fact]) -> list[Op]:
        """Add to `constants` what follows from them, and return the other ops.

        Results are kept for the session, so that a provider uploads each just once.
        """
        remaining, budget = [], limits.MAX_FOLDED_CONSTANT_BYTES
        for op in self._products.replace(ops, constants):
            is_known = self.optimize and all(map(constants.__contains__, filter(None, op.inputs)))
            if is_known and self.can_fold(op):
                inputs = [slot and constants[slot] for slot in op.inputs]
                results = self._fold(op, inputs, budget, self._constants)
                if all(fact.tensor for fact in results):
                    constants.update((s, f) for s, f in zip(op.outputs, results, strict=True) if s)
                    continue
            remaining.append(op)
        return remaining

    def move_levels(
        self, ops: list[Op], constants: dict[Slot, Fact], wanted: Sequence[Slot]
    ) -> list[Op]:
        """`with_moved_levels`, unless the user may expect to see the model's own nodes."""
        may_change = self.optimize and self.providers.are_built_in and not self.providers.pins
        return with_moved_levels(ops, constants, wanted) if may_change else ops

    def may_trace(self, stage: Stage) -> bool:
        """Whether sizes may be left open. Users' providers and operators see concrete shapes."""
        return self.providers.are_built_in and all(
            op.schema is None or op.schema.is_built_in for op in stage.ops
        )

    def plan(
        self,
        stage: Stage,
        given: tuple[Sequence[Fact | None], Sequence[Fact]],
        on_device: bool,
        subgraph: Callable[[Program], Subgraph],
        barred: frozenset[Op],
    ) -> Plan:
        """The plan for the facts of a stage's inputs and of its structural values."""
        facts = dict(stage.constants)
        traced = TracedValues(facts)
        for slot, fact in zip(stage.inputs, given[0], strict=True):
            is_optional = isinstance(slot.fact.type, OptionalType)
            facts[slot] = op_facts.shapeless(slot) if fact is None or is_optional else fact
        for slot, fact in zip(stage.structural_inputs, given[1], strict=True):
            facts[slot] = fact
            if fact.tensor is None:
                traced.add(slot, fact)
        ops = needed_ops(self._specialize(stage, facts, traced), stage.outputs)
        maker = RegionMaker(ops, facts, stage.outputs, self.opsets, subgraph)
        # Listed providers get any work, so its size is not asked: that would leave a guard.
        is_large = on_device or not self.providers.may_add_opencl or _repays_compiling(ops, facts)
        groups = self._share_out(stage, maker, is_large, barred)
        placement = {op.origin: PLANNED for op in stage.ops}
        placement |= {op.origin: group.provider.name for group in groups for op in group.ops}
        steps = _compile(maker, groups, {*stage.inputs, *stage.outputs}, barred)
        known: dict[Slot, Value] = {
            slot: array
            for slot in stage.outputs
            if facts[slot].tensor and (array := facts[slot].array) is not None
        }
        read = [*stage.outputs, *(slot for step in steps for slot in step.inputs)]
        known |= {slot: traced.arrays[slot] for slot in read if slot in traced.arrays}
        return Plan(steps, list(known), keep(list(known.values())), placement, barred)

    def _share_out(
        self, stage: Stage, maker: RegionMaker, is_large: bool, barred: frozenset[Op]
    ) -> list[Group]:
        """The ops by provider. Small work goes to a device once numpy has run it very often."""
        providers, size = self.providers, len(maker.ops)
        if not is_large and size >= _NODES_THAT_REPAY_A_LAUNCH and providers.may_move_work:
            if stage.runs < limits.RUNS_BEFORE_MOVING:
                stage.awaits_device = True
            else:
                groups = partition(maker, providers.for_work(True), providers.pins, barred)
                if size >= _NODES_THAT_REPAY_A_LAUNCH * len(groups):
                    return groups
        return (
            partition(maker, providers.for_work(is_large), providers.pins, barred) if size else []
        )

    def _specialize(self, stage: Stage, facts: dict[Slot, Fact], traced: TracedValues) -> list[Op]:
        """Add every value's concrete fact, and return the ops that planning does not compute."""
        remaining, is_tracing = [], active_trace() is not None
        # Layers repeat their shape arithmetic, so most of it has been done earlier in the plan.
        done: _Done = {}
        unsized: dict[Slot | None, OpSchema | None] = {}
        for op in stage.ops:
            for slot in op.inputs if unsized else ():
                if slot in unsized:
                    raise UnknownSizesError(unsized[slot])
            inputs = traced.inputs_of(op) if is_tracing else [s and facts[s] for s in op.inputs]
            if op in stage.arithmetic:
                is_required = not op.has_provider or not stage.structural.isdisjoint(op.outputs)
                budget = math.inf if is_required else limits.MAX_FOLDED_SHAPE_BYTES
                if is_tracing and traced.fold(
                    op, inputs, budget if self.optimize or is_required else 0
                ):
                    continue
                results = self._fold(op, inputs, budget, done)
            else:
                results = op_facts.infer(op, inputs)
            if op not in stage.arithmetic or not all(fact.tensor for fact in results):
                remaining.append(op)
            for index, slot in enumerate(op.outputs):
                if slot is not None:
                    facts[slot] = results[index]
                    if op.has_users_rule and static_shape(results[index].type) is None:
                        unsized[slot] = op.schema
        return remaining

    def _fold(self, op: Op, inputs: list[Fact | None], budget: float, done: _Done) -> list[Fact]:
        """An op's output facts: constants, if it is computed within a budget of bytes."""
        key = (op.schema, len(op.outputs), budget, fingerprint(tuple(inputs)), *op.attrs.items())
        facts = done.get(key)
        if facts is None:
            facts = op_facts.infer(op, inputs)
            if self.optimize or budget == math.inf or all(f.elements is not None for f in facts):
                facts = op_facts.fold(op, inputs, facts, budget) or facts
            done[key] = facts
        return facts


def _repays_compiling(ops: Sequence[Op], facts: Mapping[Slot, Fact]) -> bool:
    total = 0
    for op in ops:
        inputs = [slot and facts[slot].type for slot in op.inputs]
        outputs = [slot and facts[slot].type for slot in op.outputs]
        flops = estimate_flops(op.schema, op.attrs, inputs, outputs) or 0
        total += flops * (_FLOPS_IN_A_BRANCH if has_trait(op.schema, Trait.BRANCHES) else 1)
        # Smaller shapes may as well stay on a device that has already compiled.
        if present_value(total) >= MIN_DEVICE_FLOPS:
            return True
    return total >= MIN_DEVICE_FLOPS


def _compile(
    maker: RegionMaker, groups: Sequence[Group], kept: set[Slot], barred: frozenset[Op]
) -> list[Step]:
    regions = [maker.region(group.ops) for group in groups]
    last_reader = {slot: region for region in regions for slot in region.inputs}
    steps = []
    for group, region in zip(groups, regions, strict=True):
        try:
            compiled = compile_region(group.provider, region)
        except DeviceError as error:
            raise RegionError(error, group, barred) from error
        last_read = [s for s in region.inputs if last_reader[s] is region and s not in kept]
        steps.append(Step(compiled, group, region.inputs, region.outputs, last_read))
    return steps

"""Makes a stage's plan: concrete shapes, shape arithmetic, partitioning and compiling."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

import attrs

from graphkit.errors import DeviceError, GraphError
from graphkit.ops import Fact, Trait, can_fold, estimate_flops, has_trait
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
from graphkit.runtime.planning.specializing import Specialization
from graphkit.runtime.provider_order import ProviderOrder
from graphkit.runtime.snapshots.program import Op, Program, Slot, external_inputs, needed_ops
from graphkit.types.tracing import keep, present_value

# Below this, numpy finishes in about a millisecond and would never repay compiling.
MIN_DEVICE_FLOPS = 20_000_000
_FLOPS_IN_A_BRANCH = 500
_NODES_THAT_REPAY_A_LAUNCH = 20


@attrs.define
class Planner:
    """Plans for one session."""

    providers: ProviderOrder
    opsets: Mapping[str, int]
    optimize: bool
    _constants: dict[Hashable, list[Fact]] = attrs.Factory(dict)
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
                key = (op.schema, len(op.outputs), tuple(inputs), *op.attrs.items())
                if (results := self._constants.get(key)) is None:
                    results = self._constants[key] = op_facts.folded(op, inputs, budget, True)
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
        specialized = Specialization(stage, given, self.optimize)
        facts, arrays = specialized.facts, specialized.arrays
        ops = needed_ops(specialized.remaining, stage.outputs)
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
        known |= {slot: arrays[slot] for slot in read if slot in arrays}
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

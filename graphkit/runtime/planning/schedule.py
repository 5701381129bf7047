"""Splits the work for some outputs into stages, inside each of which shapes can be planned.

A stage ends where a shape depends on data: after NonZero, say, or before a Reshape whose target
is computed from more than shapes. Most models are one stage.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import TypeAlias

import attrs

from graphkit.ops import Fact, OpSchema
from graphkit.runtime import limits
from graphkit.runtime.cache import RecentCache
from graphkit.runtime.planning.open_plans import OpenPlans
from graphkit.runtime.planning.plan import Plan
from graphkit.runtime.snapshots.program import Op, Slot, external_inputs, needed_ops

_Inputs: TypeAlias = dict[Op, Sequence[Slot | None]]
"""For each op, the inputs whose values must be known while planning."""


@attrs.define(eq=False)
class Stage:
    """Ops that are planned together, for their inputs' shapes and structural values."""

    ops: Sequence[Op]
    constants: Mapping[Slot, Fact]
    inputs: Sequence[Slot]
    structural_inputs: Sequence[Slot]
    """The inputs whose values, and not just shapes, a plan depends on."""
    structural: frozenset[Slot]
    """The values that must be known while planning."""
    arithmetic: Set[Op]
    outputs: Sequence[Slot]
    last_read: Sequence[Slot]
    traces_at_once: bool
    """Whether even the first plan leaves sizes open, which makes it slower."""
    plans: RecentCache[Plan] = attrs.Factory(lambda: RecentCache(limits.PLANS_PER_STAGE))
    open_plans: OpenPlans = attrs.Factory(OpenPlans)
    parts: Sequence[Stage] = ()
    """What runs in its place once it has been split."""
    awaits_device: bool = False
    """Whether a plan keeps to the host only until the stage has run more often."""
    runs: int = 0
    _latest_run: object = None

    def count(self, run: object) -> None:
        """Count a run of the session, once even in a loop. Forget the plans when they are due."""
        if run is not self._latest_run:
            self._latest_run, self.runs = run, self.runs + 1
        if self.runs >= limits.RUNS_BEFORE_MOVING:
            self.awaits_device, self._latest_run = False, None
            self.plans, self.open_plans = RecentCache(limits.PLANS_PER_STAGE), OpenPlans()

    def split_after(self, operator: OpSchema) -> None:
        """End a stage after each node of an operator whose rule turns out to leave sizes open."""
        kept = {*self.outputs, *self.inputs}.difference(self.last_read)
        self.parts = split_stages(self.ops, self.constants, kept, self.arithmetic, operator)


def split_stages(
    ops: Sequence[Op],
    constants: Mapping[Slot, Fact],
    wanted: Iterable[Slot],
    arithmetic: Set[Op],
    unsized: OpSchema | None = None,
) -> list[Stage]:
    """Each op in the earliest stage at whose start the shapes of its inputs can be known."""
    to_know: _Inputs = {op: _structural_inputs(op) for op in ops}
    levels = _assign_levels(ops, arithmetic, to_know, unsized)
    structural = _spread_structural(ops, arithmetic, to_know)
    later = set(wanted)
    stages = []
    for level in sorted(levels, reverse=True):
        members = levels[level]
        read = external_inputs(members)
        inputs = [slot for slot in read if slot not in constants]
        own = {slot: constants[slot] for slot in read if slot in constants}
        to_check = [slot for slot in _sized_on_trust(members) if slot not in later]
        outputs = [s for op in members for s in op.outputs if s and s in later] + to_check
        needed = {slot for op in members for slot in to_know[op]}
        by_value = [slot for slot in inputs if slot in needed]
        done = [slot for slot in inputs if slot not in later] + to_check
        # Where shapes depend on data, they seldom come twice.
        at_once = len(levels) > 1 and len(members) >= limits.OPS_TRACED_AT_ONCE
        stages.append(
            Stage(members, own, inputs, by_value, structural, arithmetic, outputs, done, at_once)
        )
        later.update(inputs)
    return stages[::-1]


def shape_arithmetic(
    ops: Sequence[Op], constants: Iterable[Slot], can_fold: Callable[[Op], bool]
) -> set[Op]:
    """The ops whose results follow from shapes and constants alone."""
    plannable: set[Slot | None] = {None, *constants}
    arithmetic = set()
    for op in ops:
        is_known = op.reads_only_shape or plannable.issuperset(op.inputs)
        if is_known and not op.has_dynamic_shape and can_fold(op):
            arithmetic.add(op)
            plannable.update(op.outputs)
    return arithmetic


def _sized_on_trust(ops: Sequence[Op]) -> list[Slot]:
    """The results of users' operators whose shapes planning reads.

    A rule may be wrong, so these are computed and checked even if nothing else needs them.
    """
    if not any(op.has_users_rule for op in ops):
        return []
    measured = needed_ops(ops, [s for op in ops if op.reads_only_shape for s in op.inputs if s])
    return [slot for op in measured if op.has_users_rule for slot in op.outputs if slot]


def _assign_levels(
    ops: Sequence[Op], arithmetic: Set[Op], to_know: _Inputs, unsized: OpSchema | None
) -> dict[int, list[Op]]:
    shape_known: dict[Slot | None, int] = {}
    value_known: dict[Slot | None, int] = {}
    levels: dict[int, list[Op]] = {}
    for op in ops:
        level = 0
        for slot in op.inputs:
            level = max(level, shape_known.get(slot, 0))
        for slot in to_know[op]:
            level = max(level, value_known.get(slot, 0))
        for slot in filter(None, op.outputs):
            shape_known[slot] = level + (op.has_dynamic_shape or op.schema is unsized)
            value_known[slot] = level + (op not in arithmetic)
        levels.setdefault(level, []).append(op)
    return levels


def _spread_structural(ops: Sequence[Op], arithmetic: Set[Op], to_know: _Inputs) -> frozenset[Slot]:
    """Add to `to_know` what its values are computed from, and return all of them."""
    structural: set[Slot] = set()
    for op in reversed(ops):
        if op in arithmetic and not op.reads_only_shape and not structural.isdisjoint(op.outputs):
            to_know[op] = op.inputs
        structural.update(filter(None, to_know[op]))
    return frozenset(structural)


def _structural_inputs(op: Op) -> Sequence[Slot | None]:
    positions = op.schema and op.schema.structural_inputs
    return [op.inputs[index] for index in positions if index < len(op.inputs)] if positions else ()

"""Splits the work for some outputs into stages, inside each of which shapes can be planned.

A stage ends where a shape depends on data: after NonZero, say, or before a Reshape whose target
is computed from more than shapes. Most models are one stage.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING

import attrs

from graphkit.runtime import limits
from graphkit.runtime.cache import RecentCache
from graphkit.runtime.program import Op, Slot, external_inputs
from graphkit.schema import Fact, structural_inputs

if TYPE_CHECKING:
    from graphkit.runtime.plan import Plan


@attrs.frozen(eq=False)
class Stage:
    """Ops that are planned together, once for each set of input shapes and structural values."""

    ops: Sequence[Op]
    constants: Mapping[Slot, Fact]
    inputs: Sequence[Slot]
    keyed: Sequence[Slot]
    """The inputs whose values, and not just shapes, a plan depends on."""
    structural: frozenset[Slot]
    """The values that must be known while planning."""
    arithmetic: Set[Op]
    outputs: Sequence[Slot]
    last_read: Sequence[Slot]
    plans: RecentCache[Plan] = attrs.Factory(lambda: RecentCache(limits.PLANS_PER_STAGE))


def split_stages(
    ops: Sequence[Op],
    constants: Mapping[Slot, Fact],
    wanted: Sequence[Slot],
    can_fold: Callable[[Op], bool],
) -> list[Stage]:
    """Each op in the earliest stage at whose start the shapes of its inputs can be known."""
    arithmetic = shape_arithmetic(ops, constants, can_fold)
    levels = _assign_levels(ops, arithmetic)
    structural = _structural_values(ops, arithmetic)
    later = set(wanted)
    stages = []
    for level in sorted(levels, reverse=True):
        members = levels[level]
        inputs = [slot for slot in external_inputs(members) if slot not in constants]
        outputs = [
            slot for op in members for slot in op.outputs if slot is not None and slot in later
        ]
        needed = {
            op.inputs[i] for op in members for i in _inputs_to_know(op, structural, arithmetic)
        }
        keyed = [slot for slot in inputs if slot in needed]
        last_read = [slot for slot in inputs if slot not in later]
        stages.append(
            Stage(members, constants, inputs, keyed, structural, arithmetic, outputs, last_read)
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
        if (op.reads_only_shape or plannable.issuperset(op.inputs)) and can_fold(op):
            arithmetic.add(op)
            plannable.update(op.outputs)
    return arithmetic


def _assign_levels(ops: Sequence[Op], arithmetic: set[Op]) -> dict[int, list[Op]]:
    shape_known: dict[Slot | None, int] = {}
    value_known: dict[Slot | None, int] = {}
    levels: dict[int, list[Op]] = {}
    for op in ops:
        level = max((shape_known.get(slot, 0) for slot in op.inputs), default=0)
        for index in _structural_positions(op):
            level = max(level, value_known.get(op.inputs[index], 0))
        for slot in filter(None, op.outputs):
            shape_known[slot] = level + op.has_dynamic_shape
            value_known[slot] = level + (op not in arithmetic)
        levels.setdefault(level, []).append(op)
    return levels


def _structural_values(ops: Sequence[Op], arithmetic: set[Op]) -> frozenset[Slot]:
    structural: set[Slot] = set()
    for op in reversed(ops):
        structural.update(
            filter(None, (op.inputs[i] for i in _inputs_to_know(op, structural, arithmetic)))
        )
    return frozenset(structural)


def _inputs_to_know(op: Op, structural: Set[Slot], arithmetic: set[Op]) -> Sequence[int]:
    if op in arithmetic and not op.reads_only_shape and not structural.isdisjoint(op.outputs):
        return range(len(op.inputs))
    return _structural_positions(op)


def _structural_positions(op: Op) -> list[int]:
    return [index for index in structural_inputs(op.schema) if index < len(op.inputs)]

"""Works out a stage's shapes and shape arithmetic for the facts of its inputs."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from graphkit.ops import Fact, OpSchema
from graphkit.runtime import limits
from graphkit.runtime.planning import op_facts, traced_values
from graphkit.runtime.planning.schedule import Stage
from graphkit.runtime.snapshots.program import Op, Slot
from graphkit.types import OptionalType, static_shape
from graphkit.types.tracing import Deferred, active_trace, fingerprint


class UnknownSizesError(Exception):
    """A user's rule, whose schema this holds, left open some sizes that the stage depends on."""


class _Known(NamedTuple):
    """What planning knows of a value. Values with one `likeness` cannot be told apart."""

    fact: Fact
    array: Deferred | None
    likeness: Hashable


class Specialization:
    """Every value's fact in one plan. Ops that are alike, as in layers, are worked out once."""

    def __init__(
        self, stage: Stage, given: tuple[Sequence[Fact | None], Sequence[Fact]], optimize: bool
    ) -> None:
        self.facts = dict(stage.constants)
        self.arrays: dict[Slot | None, Deferred] = {}
        """The values that planning knows, but that each new shape computes again."""
        self.remaining: list[Op] = []
        """The ops that planning does not compute."""
        self._stage, self._optimize = stage, optimize
        self._likeness: dict[Slot | None, Hashable] = {s: f.tensor for s, f in self.facts.items()}
        self._numbers: dict[Hashable, int] = {}
        for slot, fact in zip(stage.inputs, given[0], strict=True):
            is_optional = isinstance(slot.fact.type, OptionalType)
            self._set(slot, op_facts.shapeless(slot) if fact is None or is_optional else fact)
        for slot, fact in zip(stage.structural_inputs, given[1], strict=True):
            self._set(slot, *((fact, None) if fact.tensor else traced_values.given(fact)))
        self._add_ops()

    def _add_ops(self) -> None:
        facts, likeness, arithmetic = self.facts, self._likeness, self._stage.arithmetic
        done: dict[Hashable, tuple[list[_Known], bool]] = {}
        unsized: dict[Slot | None, OpSchema | None] = {}
        for op in self._stage.ops:
            for slot in op.inputs if unsized else ():
                if slot in unsized:
                    raise UnknownSizesError(unsized[slot])
            budget = self._budget(op) if op in arithmetic else None
            operands = tuple(map(likeness.get, op.inputs))
            key = (op.schema, len(op.outputs), budget, operands, *op.attrs.items())
            if (outcome := done.get(key)) is None:
                outcome = self._work_out(op, budget)
                if self._serves_others(op, operands, outcome[0]):
                    done[key] = outcome
            results, is_computed = outcome
            if not is_computed:
                self.remaining.append(op)
            for slot, known in zip(op.outputs, results, strict=True):
                if slot is not None:
                    facts[slot], array, likeness[slot] = known
                    if array is not None:
                        self.arrays[slot] = array
                    if op.has_users_rule and static_shape(known.fact.type) is None:
                        unsized[slot] = op.schema

    def _budget(self, op: Op) -> float:
        is_required = not op.has_provider or not self._stage.structural.isdisjoint(op.outputs)
        return math.inf if is_required else limits.MAX_FOLDED_SHAPE_BYTES

    def _work_out(self, op: Op, budget: float | None) -> tuple[list[_Known], bool]:
        """An op's results, and whether they are computed. Only shape arithmetic has a budget."""
        inputs = [slot and self.facts[slot] for slot in op.inputs]
        if self.arrays and op.schema and op.schema.structural_inputs:
            inputs = self._with_structure(op, inputs)
        if budget is None:
            return list(map(self._known, op_facts.infer(op, inputs))), False
        if active_trace() is not None:
            arrays = list(map(self.arrays.get, op.inputs))
            allowed = budget if self._optimize or budget == math.inf else 0
            if traced := traced_values.fold(op, inputs, arrays, allowed):
                return [self._known(*each) for each in traced], True
        facts = op_facts.folded(op, inputs, budget, self._optimize)
        return list(map(self._known, facts)), all(fact.tensor for fact in facts)

    def _serves_others(self, op: Op, operands: Hashable, results: Sequence[_Known]) -> bool:
        """Not if it pinned an input, asked a user's rule, or fell back on the model's own types."""
        return (
            operands == tuple(map(self._likeness.get, op.inputs))
            and op.schema is not None
            and op.schema.is_built_in
            and all(known.fact.shape is not None for known in results)
        )

    def _with_structure(self, op: Op, inputs: list[Fact | None]) -> list[Fact | None]:
        """The inputs as a rule reads them. Those that it needs but cannot follow are pinned."""
        assert op.schema is not None
        structure = op.schema.structural_inputs
        traced = {
            n: s for n, s in enumerate(op.inputs) if n in structure and s and s in self.arrays
        }
        followed = {
            index: traced_values.with_whole_number(self.facts[slot], self.arrays[slot])
            for index, slot in traced.items()
        }
        inputs = [followed.get(index, fact) for index, fact in enumerate(inputs)]
        if not traced or (
            all(fact.computed for fact in followed.values())
            and all(static_shape(fact.type) is not None for fact in op_facts.infer(op, inputs))
        ):
            return inputs
        for slot in dict.fromkeys(traced.values()):
            self._set(slot, traced_values.pinned(self.arrays.pop(slot)))
        return [slot and self.facts[slot] for slot in op.inputs]

    def _set(self, slot: Slot, fact: Fact, array: Deferred | None = None) -> None:
        self.facts[slot], _, self._likeness[slot] = self._known(fact, array)
        if array is not None:
            self.arrays[slot] = array

    def _known(self, fact: Fact, array: Deferred | None = None) -> _Known:
        if fact.tensor is not None:
            return _Known(fact, None, fact.tensor)
        key = fingerprint(fact), array
        return _Known(fact, array, self._numbers.setdefault(key, len(self._numbers)))

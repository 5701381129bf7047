"""Plans that serve many sizes, and the choice of which sizes to leave open."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

import attrs
import numpy as np

from graphkit.ops import MAX_TRACKED_ELEMENTS, Fact, constant_fact
from graphkit.providers.base import ARRAYS, Value, is_on_device
from graphkit.runtime import limits
from graphkit.runtime.context import Log
from graphkit.runtime.planning.plan import Plan
from graphkit.runtime.snapshots.program import Slot
from graphkit.types import Dim, Tensor, TensorType
from graphkit.types.tracing import Replay, Trace, is_traced


class Signature:
    """What a plan depends on: the sizes that it may leave open, and the `kind`, which is the rest.

    The sizes are those of a stage's inputs, and then the elements of its small structural ones.
    """

    def __init__(self, inputs: Sequence[Value], structural: Sequence[Value]) -> None:
        self._inputs, self._structural = inputs, structural
        self.sizes: list[int] = []
        ranks: list[int | None] = []
        rest: list[Hashable] = []
        for value in inputs:
            if (is_on_host := isinstance(value, np.ndarray)) or is_on_device(value):
                self.sizes += (shape := value.shape)
                ranks.append(len(shape))
                rest += value.dtype, is_on_host
            else:
                ranks.append(None)
        for array in structural:
            if _lists_sizes(array):
                self.sizes += map(int, array.flat)
                ranks.append(array.size)
            else:
                ranks.append(None)
                rest.append(array.tobytes())
            rest.append(array.shape)
        self.ranks, self.kind = tuple(ranks), (*ranks, *rest)

    def likely_to_change(self, declared: Sequence[Slot]) -> list[int]:
        """The positions of the sizes that the inputs' types leave open, and of structural ones."""
        dims: list[Dim] = []
        for slot, rank in zip(declared, self.ranks, strict=False):
            shape = slot.fact.shape
            dims += shape if shape is not None and len(shape) == rank else [None] * (rank or 0)
        # A named size of 0 starts a series, as a decoder's prompt does, and is unlike what follows.
        if any(isinstance(dim, str) and not n for dim, n in zip(dims, self.sizes, strict=False)):
            return []
        return [n for n in range(len(self.sizes)) if n >= len(dims) or not isinstance(dims[n], int)]

    def facts(self, sizes: Sequence[int]) -> tuple[list[Fact | None], list[Fact]]:
        """Of the inputs that are tensors and of the structural values, with these sizes."""
        source = iter(sizes)
        shapes = [tuple([next(source) for _ in range(rank or 0)]) for rank in self.ranks]
        inputs = [
            Fact(TensorType(value.dtype, shape)) if isinstance(value, ARRAYS) else None
            for value, shape in zip(self._inputs, shapes, strict=False)
        ]
        structural = [
            Fact(TensorType(array.dtype, array.shape), None, elements)
            if is_traced(elements)
            else constant_fact(Tensor.copy_of(array))
            for array, elements in zip(self._structural, shapes[len(inputs) :], strict=True)
        ]
        return inputs, structural


def _lists_sizes(array: Value) -> bool:
    if array.dtype.kind == "f":
        return bool(array.size == 1 and array > 0 and float(array.item()).is_integer())
    return bool(array.dtype.kind in "iu" and array.size <= MAX_TRACKED_ELEMENTS)


@attrs.frozen
class _OpenPlan:
    kind: Hashable
    replay: Callable[[list[int]], Replay | None]
    plan: Plan

    def at(self, sizes: list[int]) -> Plan | None:
        try:
            with np.errstate(all="ignore"):
                replay = self.replay(sizes)
        except Exception:  # planning for these very sizes will say what is wrong with them
            return None
        return None if replay is None else self.plan.at(replay)


class OpenPlans:
    """A stage's plans over traced sizes. Those expected or seen to change are left open."""

    def __init__(self) -> None:
        self._plans: list[_OpenPlan] = []
        self._seen: dict[Hashable, tuple[list[int], set[int]]] = {}
        # Tracing is slower than plain planning, so it stops where its plans are never used again.
        self._credit = limits.TRACES_WITHOUT_REUSE

    def find(self, signature: Signature) -> Plan | None:
        """A plan for these sizes, if the guards of one hold."""
        for index, candidate in enumerate(self._plans):
            if candidate.kind == signature.kind and (plan := candidate.at(signature.sizes)):
                self._plans.insert(0, self._plans.pop(index))
                self._credit = min(self._credit + 1, limits.PLANS_PER_STAGE)
                return plan
        return None

    def make(
        self,
        signature: Signature,
        expected: Iterable[int],
        plan_for: Callable[[Sequence[int]], Plan],
        log: Log,
    ) -> Plan | None:
        """Plan with the `expected` and the changed sizes open, unless that cannot pay, or fails."""
        if self._credit <= 0 or len(self._seen) > limits.PLANS_PER_STAGE:
            return None
        first, changed = self._seen.setdefault(signature.ranks, (signature.sizes, set(expected)))
        changed.update(n for n, size in enumerate(signature.sizes) if size != first[n])
        if not changed or not (trace := Trace(signature.sizes, changed)).serves_other_sizes:
            return None
        self._credit -= 1
        try:
            with trace.recording(), np.errstate(all="ignore"):
                plan = plan_for(trace.sizes)
        except Exception as error:  # if the fault is the model's, plain planning meets it too
            log.say(2, f"No plan with open sizes could be made: {error!r}")
            return None
        if trace.serves_other_sizes:
            self._plans.insert(0, _OpenPlan(signature.kind, trace.compiled(), plan))
            del self._plans[limits.PLANS_PER_STAGE :]
        return plan

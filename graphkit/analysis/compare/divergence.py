"""Finds the node at which a changed model's results first part from the original's.

Names cannot be trusted after fusion or renaming, so a value counts as sound if the original
computes it anywhere. The suspects are the unsound values that lead to a wrong output.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from graphkit.analysis.compare.closeness import Tolerance, are_same_kind, as_numbers
from graphkit.analysis.signatures import Signatures
from graphkit.ir import Node, Outlet
from graphkit.ir.doors import looking
from graphkit.types import Array

_SAMPLE_SIZE = 64


@attrs.frozen
class Divergence:
    """A value of the changed model, and the one of the original that it should equal."""

    value: Outlet
    original: Outlet


def find_divergence(
    before: Mapping[Outlet, Any],
    after: Mapping[Outlet, Any],
    wrong_outputs: Mapping[Outlet, Outlet],
    tolerance: Tolerance,
) -> Divergence | None:
    """The earliest wrong value of `after`. `wrong_outputs` maps its outputs to the original's."""
    search = _Search(before, after, tolerance, _Catalogue(before, tolerance))
    suspects = search.suspects(wrong_outputs)
    named = {value.name: value for value in before if value.producer is not None}
    pairs = ((value, named[value.name]) for value in suspects if value.name in named)
    wrong = {new: old for new, old in pairs if are_same_kind(before[old], after.get(new))}
    wrong = search.followed_upstream({**wrong, **wrong_outputs})
    first = min((value for value in wrong if value.producer), key=_position, default=None)
    if first is None or first.producer is None:
        return None
    # Where the graphs no longer line up, look among what leads here for a node that used to have
    # a counterpart: one that read the same values, and whose result is now computed nowhere.
    earlier = set(looking.ancestors([first.producer])) - {first.producer}
    for value in sorted((v for v in suspects if v.producer in earlier), key=_position):
        if (original := search.lost_counterpart(value)) is not None:
            return Divergence(value, original)
    return Divergence(first, wrong[first])


def _position(value: Outlet) -> list[int]:
    return looking.position(value.producer)


@attrs.define
class _Search:
    before: Mapping[Outlet, Any]
    after: Mapping[Outlet, Any]
    tolerance: Tolerance
    originals: _Catalogue
    signatures: Signatures = attrs.Factory(Signatures)
    _equals: dict[Outlet, list[Outlet]] = attrs.Factory(dict)
    _survivors: _Catalogue | None = None

    def equals(self, value: Outlet) -> list[Outlet]:
        """The values of the original that a value of the changed model is equal to."""
        if value not in self._equals:
            self._equals[value] = self.originals.find(self.after.get(value))
        return self._equals[value]

    def suspects(self, outputs: Iterable[Outlet]) -> list[Outlet]:
        """The wrong outputs, and the unsound values from which they are computed."""
        found = list(outputs)
        seen = set(found)
        for value in found:
            for source in self._variables(value.producer):
                if source not in seen and source.producer is not None and not self.equals(source):
                    seen.add(source)
                    found.append(source)
        return found

    def followed_upstream(self, wrong: dict[Outlet, Outlet]) -> dict[Outlet, Outlet]:
        """Add the inputs to blame where the same operation gave a different result."""
        wrong = {value: old for value, old in wrong.items() if self._differs(value, old)}
        pending = list(wrong.items())
        for value, original in pending:
            new, old = value.producer, original.producer
            if new is None or old is None:
                continue
            if self.signatures.operation(new) != self.signatures.operation(old):
                continue
            for pair in zip(new.reads, old.reads, strict=False):
                is_new = pair[0] not in wrong
                is_alike = are_same_kind(self.after.get(pair[0]), self.before.get(pair[1]))
                if is_new and is_alike and self._differs(*pair) and self._may_be_at_fault(pair[0]):
                    wrong[pair[0]] = pair[1]
                    pending.append(pair)
        return wrong

    def lost_counterpart(self, value: Outlet) -> Outlet | None:
        """A value like this one that the original made from the same inputs, and that is gone."""
        sources = self._variables(value.producer)
        if not sources or not all(map(self.equals, sources)):
            return None
        self._survivors = self._survivors or _Catalogue(self.after, self.tolerance)
        allowed = {original for source in sources for original in self.equals(source)}
        for reader in (node for each in self.equals(sources[0]) for node in each.consumers):
            if not allowed.issuperset(
                v for v in reader.inputs if self._is_variable(v, self.before)
            ):
                continue
            results: list[Outlet] = reader.outputs
            for result in results:
                old, new = self.before.get(result), self.after.get(value)
                is_alike = _shape(old) is not None and _shape(old) == _shape(new)
                if is_alike and are_same_kind(old, new) and not self._survivors.find(old):
                    return result
        return None

    def _differs(self, value: Outlet, original: Outlet) -> bool:
        if value not in self.after or original not in self.before or value.tensor is not None:
            return False
        return self.tolerance.judge(self.before[original], self.after[value]).problem is not None

    def _may_be_at_fault(self, value: Outlet) -> bool:
        """A sound value is not, unless that is only because its node passes an input through."""
        originals = set(self.equals(value))
        sources = self._variables(value.producer)
        return not originals or any(originals.intersection(self.equals(v)) for v in sources)

    def _variables(self, node: Node | None) -> list[Outlet]:
        return [v for v in node.reads if self._is_variable(v, self.after)] if node else []

    @staticmethod
    def _is_variable(value: Outlet | None, trace: Mapping[Outlet, Any]) -> bool:
        return value is not None and value in trace and value.tensor is None


def _shape(value: Any) -> tuple[int, ...] | None:
    return value.shape if isinstance(value, np.ndarray) else None


class _Catalogue:
    """Finds the values of a run that hold the same elements as a given one, in any shape."""

    def __init__(self, trace: Mapping[Outlet, Any], tolerance: Tolerance) -> None:
        self._trace, self._tolerance = trace, tolerance
        self._by_size: dict[int | None, list[Outlet]] = {}
        self._samples: dict[int, tuple[Array, Array]] = {}
        for value, contents in trace.items():
            self._by_size.setdefault(_numeric_size(contents), []).append(value)

    def find(self, contents: Any) -> list[Outlet]:
        """The values with these contents."""
        size = _numeric_size(contents)
        candidates = self._by_size.get(size, [])
        if size is not None and candidates:
            samples, limits = self._sampled(size)
            with np.errstate(invalid="ignore", over="ignore"):
                is_far = (np.abs(samples - _sample(contents)) > limits).any(axis=1)
            candidates = [candidates[index] for index in np.flatnonzero(~is_far)]
        return [value for value in candidates if self._agrees(self._trace[value], contents, size)]

    def _agrees(self, known: Any, contents: Any, size: int | None) -> bool:
        if size is not None:
            known, contents = known.ravel(), contents.ravel()
        return self._tolerance.judge(known, contents).problem is None

    def _sampled(self, size: int) -> tuple[Array, Array]:
        """A few elements of each value of one size, and how far off each may be."""
        if size not in self._samples:
            arrays = [self._trace[value] for value in self._by_size[size]]
            samples = np.stack([_sample(array) for array in arrays])
            floors = np.array([[self._tolerance.floor(array)] for array in arrays])
            self._samples[size] = samples, floors + self._tolerance.rtol * np.abs(samples)
        return self._samples[size]


def _numeric_size(contents: Any) -> int | None:
    is_numeric = isinstance(contents, np.ndarray) and contents.dtype != object
    return contents.size if is_numeric else None


def _sample(array: Array) -> Array:
    positions = np.linspace(0, array.size - 1, min(array.size, _SAMPLE_SIZE)).astype(np.int64)
    return as_numbers(array.flat[positions])

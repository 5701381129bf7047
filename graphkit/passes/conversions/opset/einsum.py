"""Spells Einsum out as matrix products and sums, for the opsets before 12."""

from __future__ import annotations

import attrs

from graphkit.ir import Outlet
from graphkit.ops.standard.linalg import axis_labels
from graphkit.passes.conversions.opset.adapters import ObstacleError, OpsetPatch, downgrade
from graphkit.types import Dim


@attrs.frozen
class _Term:
    """A value, with a label for each axis."""

    value: Outlet
    labels: list[str]

    def size(self, label: str) -> Dim:
        """The size under a label."""
        return None if self.value.shape is None else self.value.shape[self.labels.index(label)]

    def summed(self, needed: list[str]) -> _Term:
        """Added up along every axis that is not needed."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        kept = [label for label in self.labels if label in needed]
        return _Term(self.value.sum(axes), kept) if axes else self

    def arranged(self, labels: list[str]) -> Outlet:
        """With these axes, of size 1 where the term has no such label."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        missing = [axis for axis, label in enumerate(labels) if label not in self.labels]
        value = self.value if order == sorted(order) else self.value.transpose(order)
        return value.unsqueeze(missing) if missing else value


@downgrade(12, "Einsum")
def _spell_out_einsum(patch: OpsetPatch) -> None:
    ranks = [patch.rank(at) for at in range(len(patch.facts))]
    sources, wanted = axis_labels(patch.attr("equation"), ranks)
    if any(len(set(labels)) < len(labels) for labels in sources):
        raise ObstacleError("it takes a diagonal")

    def contract(*values: Outlet) -> Outlet:
        term, *others = map(_Term, values, sources)
        while others:
            other, *others = others
            term = _product(term, other, [*wanted, *(x for t in others for x in t.labels)])
        return term.summed(wanted).arranged(wanted)

    patch.spell(contract)


def _product(left: _Term, right: _Term, needed: list[str]) -> _Term:
    left, right = left.summed(needed + right.labels), right.summed(needed + left.labels)
    labels = list(dict.fromkeys(left.labels + right.labels))
    # MatMul does not broadcast the axis that it sums along.
    shared = [x for x in labels if x not in needed and 1 not in (left.size(x), right.size(x))]
    if not shared:
        return _Term(left.arranged(labels) * right.arranged(labels), labels).summed(needed)
    inner = shared[-1]
    row = next((x for x in reversed(left.labels) if x not in right.labels), "row")
    column = next((x for x in reversed(right.labels) if x not in left.labels), "column")
    batch = [label for label in labels if label not in (inner, row, column)]
    product = left.arranged([*batch, row, inner]) @ right.arranged([*batch, inner, column])
    return _Term(product, [*batch, row, column]).summed(needed)

"""Lets a classifier whose labels are strings run on a device, which holds no strings."""

from __future__ import annotations

import attrs

from graphkit.ops import ML_DOMAIN, Fact, as_attributes, standard_schema
from graphkit.runtime.snapshots.program import Op, Slot
from graphkit.types import INT64, TensorType

_INTEGER_LABELS = {
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}


def with_numbered_labels(op: Op) -> list[Op]:
    """Such a classifier as one that numbers its classes, and a lookup. Any other op as it is."""
    if op.domain != ML_DOMAIN or op.schema is None or not op.schema.is_built_in:
        return [op]
    strings = op.attrs.get("classlabels_strings")
    if op.op_type not in _INTEGER_LABELS or not strings or (labels := op.outputs[0]) is None:
        return [op]
    numbers = Slot(f"{labels.name}/number", Fact(TensorType(INT64, labels.fact.shape)))
    codes = range(len(strings))
    kept = {name: value for name, value in op.attrs.items() if not name.startswith("classlabels_")}
    kept |= as_attributes(op.schema, {_INTEGER_LABELS[op.op_type]: codes})
    mapper = standard_schema(ML_DOMAIN, "CategoryMapper", 1)
    lookup = attrs.evolve(
        op,
        label=f"{op.label}/labels",
        op_type="CategoryMapper",
        schema=mapper,
        attrs=as_attributes(mapper, {"cats_int64s": codes, "cats_strings": strings}),
        inputs=[numbers],
        outputs=[labels],
    )
    return [attrs.evolve(op, attrs=kept, outputs=[numbers, *op.outputs[1:]]), lookup]

"""Infers and computes ops while planning, and blames a failure on its node."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphkit.errors import GraphError, RunError
from graphkit.ir.doors.looking import describe_call
from graphkit.ops import UNKNOWN, Fact, constant_fact, fold_node, infer_node
from graphkit.providers.base import blame
from graphkit.providers.narrow import folded_narrow
from graphkit.runtime import limits
from graphkit.runtime.snapshots.program import Op, Slot
from graphkit.types import Tensor, TensorType, static_shape, with_shape
from graphkit.types.tracing import cached_unless_tracing


def infer(op: Op, inputs: Sequence[Fact | None]) -> list[Fact]:
    """An op's output facts for concrete inputs; RunError if it cannot take them."""
    if op.schema is None or op.has_bodies:
        return [shapeless(slot) for slot in op.outputs]
    try:
        facts = infer_node(op.schema, inputs, op.attrs, len(op.outputs))
    except GraphError as error:
        call = describe_call(op.op_type, inputs)
        raise RunError(f"Node {op.label!r}, {call}: {error}").at(op.label) from None
    results = []
    for index, fact in enumerate(facts):
        if fact.type is None:
            fact = shapeless(op.outputs[index])
        elif (
            isinstance(fact.type, TensorType) and _byte_size(fact.type) > limits.max_tensor_bytes()
        ):
            raise RunError(
                f"Node {op.label!r} ({op.op_type}) would make a {fact.type} tensor, over the limit "
                f"of {limits.max_tensor_bytes() >> 20:,} MiB for one allocation on this machine."
            ).at(op.label)
        results.append(fact)
    return results


def shapeless(slot: Slot | None) -> Fact:
    """What the model says of a value, less its shape, which a file may have stale."""
    type_ = slot and slot.fact.type
    return Fact(with_shape(type_, None)) if type_ else UNKNOWN


def folded(op: Op, inputs: Sequence[Fact | None], budget: float, optimize: bool) -> list[Fact]:
    """An op's output facts: constants, if they can be computed now within a budget of bytes.

    Without `optimize`, it computes only what has no budget, or what the rule has worked out.
    """
    assert op.schema is not None
    outputs = infer(op, inputs)
    if not (optimize or budget == math.inf or all(f.elements is not None for f in outputs)):
        return outputs
    if outputs and (narrow := folded_narrow(op.schema, op.attrs, inputs, outputs[0])) is not None:
        return [constant_fact(narrow)]
    try:
        results = fold_node(op.schema, op.attrs, inputs, outputs, lambda size: size <= budget)
    except Exception as error:
        raise blame(op.label, op.op_type, error) from error
    return outputs if results is None else [constant_fact(Tensor.wrap(r.view())) for r in results]


@cached_unless_tracing
def _byte_size(type_: TensorType) -> int:
    return math.prod(static_shape(type_) or [0]) * type_.dtype.itemsize

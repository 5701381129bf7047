"""Estimates the arithmetic that a node does: two operations for each multiply-add."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphkit.ops.schema.op_schema import OpSchema
from graphkit.types import ValueType, static_shape


class Work(NamedTuple):
    """What a record's `cost` is given. It returns None if a shape that it needs is missing."""

    attrs: Mapping[str, Any]
    inputs: Sequence[tuple[int, ...] | None]
    size: int
    """The number of elements in the first output."""


def estimate_flops(
    schema: OpSchema | None,
    attributes: Mapping[str, Any],
    inputs: Sequence[ValueType | None],
    outputs: Sequence[ValueType | None],
) -> int | None:
    """A node's cost, or else one operation an element. None if its output's size is unknown."""
    cost = schema.cost if schema else None
    result = static_shape(outputs[0]) if outputs else None
    if result is None:
        return 0 if cost is free else None
    work = Work(attributes, [static_shape(type_) for type_ in inputs], math.prod(result))
    if cost is not None and (flops := cost(work)) is not None:
        return flops
    return max(work.size, math.prod(work.inputs[0] or ()) if inputs else 1)


def free(work: Work) -> int:
    """The cost of an operator that computes nothing."""
    return 0


def selection(work: Work) -> int:
    """The cost of an operator that reads only the elements that it gives."""
    return work.size


def product(work: Work) -> int | None:
    """The cost of a matrix product."""
    left = work.inputs[0]
    return 2 * work.size * left[0 if work.attrs.get("transA") else -1] if left else None


def convolution(work: Work, weights_at: int = 1) -> int | None:
    """The cost of a convolution."""
    weights = work.inputs[weights_at]
    return 2 * work.size * math.prod(weights[1:]) if weights else None


def recurrence(work: Work) -> int | None:
    """Of a recurrent layer, which meets each weight once for each step of each sequence."""
    data, weights, feedback = work.inputs[:3]
    if not (data and weights and feedback):
        return None
    return 2 * math.prod(data[:2]) * (math.prod(weights) + math.prod(feedback))

"""Computes a node whose inputs are known. The optimiser and the planner each bring a budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.ops.binding import bind_kernel
from graphkit.ops.facts import Fact
from graphkit.ops.schema.op_schema import OpSchema
from graphkit.ops.schema.traits import Trait
from graphkit.types import Array, TensorType, shapes_conflict, static_shape

_Facts = Sequence[Fact | None]


def draws_random_numbers(schema: OpSchema, attributes: Mapping[str, Any], inputs: _Facts) -> bool:
    """Whether a node may give other results for the same inputs."""
    if Trait.RANDOM_IN_TRAINING not in schema.traits:
        return Trait.RANDOM in schema.traits
    if "is_test" in schema.attributes:
        return not attributes.get("is_test")
    index = schema.positions.get("training_mode", len(inputs))
    training = inputs[index] if index < len(inputs) else None
    return training is not None and training.elements != (False,)


def can_fold(schema: OpSchema, attributes: Mapping[str, Any], inputs: _Facts) -> bool:
    """Whether a node may be computed ahead of time. A user's kernel may keep state, so never is."""
    if not schema.is_built_in or schema.kernel is None or Trait.GROWS_STRINGS in schema.traits:
        return False
    return not draws_random_numbers(schema, attributes, inputs)


def fold_node(
    schema: OpSchema,
    attributes: Mapping[str, Any],
    inputs: _Facts,
    outputs: _Facts,
    affords: Callable[[int], bool],
) -> list[Array] | None:
    """The results of a node that `can_fold`, which may be views of its inputs.

    None if the inputs are not known, if `affords` refuses the most bytes that the results can
    take, or if they are not the tensors that `outputs` foretell. A kernel's error passes through.
    """
    size = _largest_size(schema, inputs, outputs)
    if size is None or not affords(size):
        return None
    only = outputs[0] if len(outputs) == 1 else None
    if only and only.computed is not None and (array := only.array) is not None:
        return [array]
    arrays = [fact and _contents(schema, fact) for fact in inputs]
    if any(fact and array is None for fact, array in zip(inputs, arrays, strict=True)):
        return None
    with np.errstate(all="ignore"):
        results = bind_kernel(schema, attributes, len(outputs))(*arrays)
    is_foretold = len(results) == len(outputs) and all(map(_is_foretold, results, outputs))
    return results if is_foretold else None


def _largest_size(schema: OpSchema, inputs: _Facts, outputs: _Facts) -> int | None:
    total, is_bounded = 0, Trait.BOUNDED_BY_INPUT in schema.traits
    for fact in filter(None, outputs):
        shape = static_shape(fact.type)
        if shape is None and is_bounded and inputs[0] and inputs[0].tensor:
            data = inputs[0].tensor.shape
            shape = (max(len(data), 1), *data)
        if shape is None or not isinstance(fact.type, TensorType):
            return None
        total += math.prod(shape) * fact.type.dtype.itemsize
    return total


def _contents(schema: OpSchema, fact: Fact) -> Array | None:
    if Trait.READS_ONLY_SHAPE in schema.traits and (shape := static_shape(fact.type)) is not None:
        return np.broadcast_to(np.False_, shape)
    return fact.array


def _is_foretold(result: Array, fact: Fact | None) -> bool:
    return not fact or (
        result.dtype == fact.dtype and not shapes_conflict(result.shape, fact.shape)
    )

"""Infers and computes nodes while planning."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphkit.errors import GraphError, RunError
from graphkit.ir.inference.node_facts import describe_call
from graphkit.ops import RANDOM_OPS, UNKNOWN, Fact, constant_fact, infer_node
from graphkit.providers.base import blame
from graphkit.providers.numpy import bind_standard, kernel_for
from graphkit.runtime import limits
from graphkit.runtime.program import Op, Slot
from graphkit.types import Array, Tensor, TensorType, static_shape, with_shape


def can_fold(op: Op) -> bool:
    """Whether an op always gives the same tensors, of predictable size, for the same inputs."""
    if op.has_dynamic_shape or op.op_type in RANDOM_OPS or kernel_for(op.schema) is None:
        return False
    return op.op_type != "Dropout" or len(op.inputs) < 3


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
        elif byte_size(fact) > limits.max_tensor_bytes():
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


def byte_size(fact: Fact) -> int:
    """The size of a tensor of static shape, and 0 for anything else."""
    shape, dtype = static_shape(fact.type), fact.dtype
    return 0 if shape is None or dtype is None else math.prod(shape) * dtype.itemsize


def fold(op: Op, inputs: Sequence[Fact | None], facts: Sequence[Fact]) -> list[Fact] | None:
    """An op's outputs as constants, or None if its inputs are not known well enough."""
    if not all(isinstance(fact.type, TensorType) for fact in facts):
        return None
    if len(facts) == 1 and facts[0].computed is not None and (array := facts[0].array) is not None:
        return [constant_fact(Tensor.wrap(array))]
    arrays = [None if fact is None else _contents(op, fact) for fact in inputs]
    if any(fact is not None and array is None for fact, array in zip(inputs, arrays, strict=True)):
        return None
    assert op.schema is not None
    try:
        with np.errstate(all="ignore"):
            results = bind_standard(op.schema, op.attrs, len(facts))(*arrays)
    except Exception as error:
        raise blame(op.label, op.op_type, error) from error
    return [constant_fact(Tensor.wrap(result.view())) for result in results]


def _contents(op: Op, fact: Fact) -> Array | None:
    shape = static_shape(fact.type)
    if op.reads_only_shape and shape is not None:
        return np.broadcast_to(np.False_, shape)
    return fact.tensor.numpy() if isinstance(fact.tensor, Tensor) else None

"""Shape arithmetic on traced sizes, which each new shape does again without planning."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from graphkit.ops import Fact, Ratio, bind_kernel, constant_fact, small_shape
from graphkit.runtime.planning import op_facts
from graphkit.runtime.snapshots.program import Op
from graphkit.types import Array, DType, Tensor, TensorType, static_shape
from graphkit.types.tracing import Deferred, defer, for_each_shape, is_traced, present_value

Traced: TypeAlias = tuple[Fact, Deferred]
"""A value that planning knows, but that is no constant."""


def given(fact: Fact) -> Traced:
    """A small tensor of whole numbers, some of which are traced."""
    return fact if fact.elements else Fact(fact.type), _array_of(fact)


def pinned(array: Deferred) -> Fact:
    """A value as a constant, which keeps the plan to shapes at which it is the same."""
    bool(_holds(array, array.value))  # asking leaves the guard
    return constant_fact(Tensor.wrap(array.value))


def fold(
    op: Op, inputs: Sequence[Fact | None], arrays: Sequence[Deferred | None], budget: float
) -> list[Traced] | None:
    """Compute an op of shape arithmetic if it reads traced sizes and fits a budget of bytes."""
    if not (is_traced(inputs[0] and inputs[0].shape) if op.reads_only_shape else any(arrays)):
        return None
    facts = op_facts.infer(op, inputs)
    elements = facts[0].elements if len(facts) == 1 else None
    if elements is not None and not any(element is None for element in elements):
        return [(facts[0], _array_of(facts[0]))] if is_traced(elements) else None
    arguments = [array or (f and f.tensor) for array, f in zip(arrays, inputs, strict=True)]
    shapes = [static_shape(fact.type) for fact in facts]
    pairs = zip(inputs, arguments, strict=True)
    if None in shapes or any(fact and argument is None for fact, argument in pairs):
        return None
    types = cast("list[TensorType]", [fact.type for fact in facts])
    sizes = [math.prod(cast("Any", t.shape)) * t.dtype.itemsize for t in types]
    # Either choice is right at any size, so the guard leaves room to grow.
    if present_value(sum(sizes)) > budget or (budget < math.inf and sum(sizes) > 4 * budget):
        return None
    assert op.schema is not None
    computed = defer(_computed, bind_kernel(op.schema, op.attrs, len(facts)), *arguments)
    results = [cast("Deferred", defer(operator.getitem, computed, n)) for n in range(len(facts))]
    return [(_fact_of(*pair), pair[1]) for pair in zip(types, results, strict=True)]


def with_whole_number(fact: Fact, array: Deferred) -> Fact:
    """A float that holds a size, as the limit of a Range may, in the form that rules read."""
    if array.value.dtype.kind != "f" or is_traced(fact.shape) or array.value.size != 1:
        return fact
    is_whole, number = _as_whole_number(array)
    return Fact(fact.type, None, (Ratio(number),)) if is_whole else fact


@for_each_shape
def _as_whole_number(array: Any) -> tuple[int, int]:
    number = float(array.item())
    return (1, int(number)) if number.is_integer() else (0, 0)


def _array_of(fact: Fact) -> Deferred:
    return cast("Deferred", defer(_array, fact.computed, fact.dtype, fact.shape))


def _array(elements: Sequence[int], dtype: DType, shape: tuple[int, ...]) -> Array:
    return _read_only(np.array(elements).astype(dtype, copy=False).reshape(shape))


def _computed(kernel: Callable[..., list[Array]], *arguments: Any) -> list[Array]:
    arrays = [each.numpy() if isinstance(each, Tensor) else each for each in arguments]
    return [_read_only(result.view()) for result in kernel(*arrays)]


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _fact_of(type_: TensorType, array: Deferred) -> Fact:
    if (array.value.dtype, array.value.shape) != (type_.dtype, present_value(type_.shape)):
        raise TypeError("a kernel's result is not what its rule foretold")
    is_followed = type_.dtype.kind in "iu" and small_shape(type_) is not None
    return Fact(type_, None, _elements(array) if is_followed else None)


@for_each_shape
def _elements(array: Any) -> tuple[int, ...]:
    return tuple(array.ravel().tolist())


@for_each_shape
def _holds(array: Any, wanted: Array) -> int:
    return int(array.shape == wanted.shape and array.tobytes() == wanted.tobytes())

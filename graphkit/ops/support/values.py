"""Carries the contents of small integer and bool tensors through shape arithmetic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from graphkit.ops.facts import MAX_TRACKED_ELEMENTS, Fact
from graphkit.ops.support import dims
from graphkit.ops.support.call import Call
from graphkit.types import Array, Dim, DType, TensorType, static_shape

ElementRule = Callable[..., Dim]


def is_tracked(type_: TensorType) -> bool:
    """Whether the contents of a value of this type are worth following."""
    if type_.dtype.kind not in "biu":
        return False
    shape = static_shape(type_)
    return shape is not None and math.prod(shape) <= MAX_TRACKED_ELEMENTS


def holding(type_: TensorType, elements: Iterable[Dim] | None) -> Fact | TensorType:
    """A value with these flat contents, if they are known and small."""
    if elements is None or not is_tracked(type_):
        return type_
    return Fact(type_, None, tuple(elements))


def reshaped(call: Call, type_: TensorType) -> Fact | TensorType:
    """The first input's contents under another shape."""
    source = call.inputs[0]
    return holding(type_, source.elements if source else None)


def rearranged(
    type_: TensorType, sources: Sequence[Fact | None], move: Callable[..., Any]
) -> Fact | TensorType:
    """The result of `move`, a numpy function that is given the sources as arrays of dimensions."""
    if not is_tracked(type_) or all(not fact or fact.elements is None for fact in sources):
        return type_
    arrays = [_as_objects(fact) for fact in sources]
    if any(array is None for array in arrays):
        return type_
    return holding(type_, np.asarray(move(*arrays), dtype=object).ravel().tolist())


def mapped(
    type_: TensorType, sources: Sequence[Fact | None], element_rule: ElementRule
) -> Fact | TensorType:
    """The result of applying a rule to the broadcast elements of the sources."""
    result = rearranged(
        type_, sources, lambda *arrays: np.frompyfunc(element_rule, len(arrays), 1)(*arrays)
    )
    if not isinstance(result, Fact) or result.computed is None:
        return result
    return holding(type_, converted(result.computed, type_.dtype))


def converted(elements: Sequence[Dim], dtype: DType) -> list[Dim]:
    """Elements as values of a bool or integer dtype; None where they might not fit."""
    if dtype.kind == "b":
        return [bool(element) if isinstance(element, int) else None for element in elements]
    limits = np.iinfo(dtype)
    return [_fitted(element, limits) for element in elements]


def _fitted(element: Dim, limits: np.iinfo[Any]) -> Dim:
    if isinstance(element, int):
        return int(element) if limits.min <= element <= limits.max else None
    return element if limits.bits >= 32 else None


def _as_objects(fact: Fact | None) -> Array | None:
    shape = static_shape(fact.type) if fact else None
    if fact is None or shape is None or math.prod(shape) > MAX_TRACKED_ELEMENTS:
        return None
    elements = fact.elements
    if elements is None:
        return np.full(shape, None, object)
    return np.array(elements, object).reshape(shape)


def on_numbers(function: Callable[..., int]) -> ElementRule:
    """A rule that knows its result only when every element is a number."""

    def element_rule(*elements: Dim) -> Dim:
        known = all(isinstance(element, int) for element in elements)
        return function(*elements) if known else None

    return element_rule


def subtract(first: Dim, second: Dim) -> Dim:
    """Sub of two elements."""
    if isinstance(second, int):
        return dims.add(first, -second)
    return 0 if first is not None and first == second else None


def quotient(first: Dim, second: Dim) -> Dim:
    """Div of two elements, which truncates."""
    if not isinstance(first, int) or not isinstance(second, int) or second == 0:
        return first if second == 1 else None
    size = abs(first) // abs(second)
    return size if (first < 0) == (second < 0) else -size


def remainder(first: Dim, second: Dim, *, truncated: bool) -> Dim:
    """Mod of two elements. A truncated remainder has the dividend's sign."""
    if not isinstance(first, int) or not isinstance(second, int) or second == 0:
        return None
    if not truncated:
        return first % second
    return first % abs(second) if first >= 0 else -(-first % abs(second))


def comparison(compare: Callable[[int, int], bool]) -> ElementRule:
    """The rule for a comparison of two elements."""

    def element_rule(first: Dim, second: Dim) -> Dim:
        if isinstance(first, int) and isinstance(second, int):
            return compare(first, second)
        if isinstance(first, str) and first == second:
            return compare(0, 0)
        # A name is a size, so it lies above every negative number.
        if isinstance(first, str) and isinstance(second, int) and second < 0:
            return compare(0, second)
        if isinstance(second, str) and isinstance(first, int) and first < 0:
            return compare(first, 0)
        return None

    return element_rule


def _extreme(choose: Callable[[Sequence[int]], int]) -> ElementRule:
    known = on_numbers(lambda *elements: choose(elements))
    return lambda *elements: elements[0] if len(set(elements)) == 1 else known(*elements)


def pick(condition: Dim, chosen: Dim, otherwise: Dim) -> Dim:
    """Where, of three elements."""
    if isinstance(condition, int):
        return chosen if condition else otherwise
    return chosen if chosen == otherwise else None


def absolute(element: Dim) -> Dim:
    """Abs of an element. A name is a size, so it is not negative."""
    return abs(element) if isinstance(element, int) else element


negative, negation = on_numbers(operator.neg), on_numbers(operator.not_)
largest, smallest = _extreme(max), _extreme(min)

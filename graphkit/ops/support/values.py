"""Carries the contents of small tensors through shape arithmetic."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from graphkit.ops.facts import Fact, small_shape
from graphkit.ops.support import ratios
from graphkit.ops.support.call import Call
from graphkit.types import Array, Dim, DType, Tensor, TensorType, dims

ElementRule = Callable[..., Any]

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
# An expression with a number of ten digits may overflow, and so wrap around.
_HUGE_NUMBER = re.compile(r"\b\d{10}")


def is_tracked(type_: TensorType) -> bool:
    """Whether the contents of a value of this type are worth following."""
    if type_.dtype.kind not in "biu" and type_.dtype not in _FLOATS:
        return False
    return small_shape(type_) is not None


def _follows_floats(sources: Sequence[Fact | None]) -> bool:
    """Whether float constants are read: only beside sizes, or if all are a number or two."""
    all_tiny = True
    for fact in filter(None, sources):
        if fact.computed is not None:
            return True
        all_tiny = all_tiny and isinstance(fact.tensor, Tensor) and fact.tensor.size <= 2
    return all_tiny


def _contents(fact: Fact) -> tuple[Any, ...] | None:
    if isinstance(fact.tensor, Tensor) and fact.dtype in _FLOATS:
        return tuple(map(ratios.cacheable, fact.tensor.numpy().ravel().tolist()))
    return fact.elements if fact.computed is None else fact.computed


def holding(type_: TensorType, elements: Iterable[Any] | None) -> Fact | TensorType:
    """A value with these flat contents, if they are known and small."""
    if elements is None or not is_tracked(type_):
        return type_
    return Fact(type_, None, tuple(elements))


def reshaped(call: Call, type_: TensorType) -> Fact | TensorType:
    """The first input's contents under another shape."""
    source = call.inputs[0]
    if source is None or not _has_contents(type_, call.inputs) or not is_tracked(type_):
        return type_
    return holding(type_, _contents(source))


def _has_contents(type_: TensorType, sources: Sequence[Fact | None]) -> bool:
    if type_.dtype.kind == "f":
        return _follows_floats(sources)
    return any(fact and fact.elements is not None for fact in sources)


def rearranged(
    type_: TensorType, sources: Sequence[Fact | None], move: Callable[..., Any]
) -> Fact | TensorType:
    """The result of `move`, a numpy function that is given the sources as arrays of dimensions."""
    if not _has_contents(type_, sources) or not is_tracked(type_):
        return type_
    arrays = [_as_objects(fact) for fact in sources]
    if any(array is None for array in arrays):
        return type_
    return holding(type_, np.asarray(move(*arrays), dtype=object).ravel().tolist())


def mapped(
    type_: TensorType, sources: Sequence[Fact | None], element_rule: ElementRule
) -> Fact | TensorType:
    """The result of applying a rule to the broadcast elements of the sources."""

    def apply(*arrays: Array) -> Any:
        with np.errstate(all="ignore"):
            return np.frompyfunc(element_rule, len(arrays), 1)(*arrays)

    result = rearranged(type_, sources, apply)
    if not isinstance(result, Fact) or result.computed is None or type_.dtype.kind == "f":
        return result
    return holding(type_, converted(result.computed, type_.dtype))


def cast(source: Fact, type_: TensorType) -> Fact | TensorType:
    """A value's contents in another dtype."""
    dtype, elements = type_.dtype, source.elements
    if (elements is None and not _follows_floats([source])) or not is_tracked(type_):
        return type_
    if elements is None:
        reals = _contents(source)
        if reals is not None and dtype.kind in "iu":
            return holding(type_, converted([ratios.truncated(real) for real in reals], dtype))
        return holding(type_, reals if dtype == source.dtype else None)
    if dtype.kind == "f":
        return holding(type_, [ratios.from_dim(element, dtype) for element in elements])
    return holding(type_, converted(elements, dtype))


def converted(elements: Sequence[Dim], dtype: DType) -> list[Dim]:
    """Elements as values of a bool or integer dtype; None where they might not fit."""
    if dtype.kind == "b":
        return [unequal(element, 0) for element in elements]
    limits = np.iinfo(dtype)
    return [_fitted(element, limits) for element in elements]


def _fitted(element: Dim, limits: np.iinfo[Any]) -> Dim:
    if isinstance(element, int):
        return +element if limits.min <= element <= limits.max else None
    if element is None or _HUGE_NUMBER.search(element):
        return None
    low, high = dims.bounds(element)
    # A size is taken to fit in 32 bits.
    fits = (limits.bits >= 32 or high <= limits.max) and (limits.min < 0 or low >= 0)
    return element if fits and (limits.bits >= 32 or low >= limits.min) else None


def _as_objects(fact: Fact | None) -> Array | None:
    shape = small_shape(fact.type) if fact else None
    if fact is None or shape is None:
        return None
    elements = _contents(fact)
    if elements is None:
        return np.full(shape, None, object)
    return np.array(elements, object).reshape(shape)


def remainder(first: Dim, second: Dim, *, truncated: bool) -> Dim:
    """Mod of two elements. A truncated remainder has the dividend's sign."""
    divide = dims.truncated_divide if truncated else dims.floor_divide
    return dims.subtract(first, dims.multiply(second, divide(first, second)))


def absolute(element: Dim) -> Dim:
    """Abs of an element."""
    return dims.maximum(element, dims.negate(element))


def largest(*elements: Dim) -> Dim:
    """Max of some elements."""
    return functools.reduce(dims.maximum, elements)


def smallest(*elements: Dim) -> Dim:
    """Min of some elements."""
    return functools.reduce(dims.minimum, elements)


# A bool element is a dimension that is 0 or 1.


def less(first: Dim, second: Dim) -> Dim:
    """Less of two elements."""
    return dims.minimum(1, dims.maximum(0, dims.subtract(second, first)))


def greater(first: Dim, second: Dim) -> Dim:
    """Greater of two elements."""
    return less(second, first)


def unequal(first: Dim, second: Dim) -> Dim:
    """Whether two elements differ, which for bools is Xor."""
    return dims.add(less(first, second), less(second, first))


def negation(element: Dim) -> Dim:
    """Not of an element."""
    return dims.subtract(1, element)


def opposite(comparison: ElementRule) -> ElementRule:
    """The comparison that holds where another does not."""
    return lambda first, second: negation(comparison(first, second))


def pick(condition: Dim, chosen: Dim, otherwise: Dim) -> Dim:
    """Where, of three elements."""
    if isinstance(condition, int):
        return chosen if condition else otherwise
    return dims.add(otherwise, dims.multiply(condition, dims.subtract(chosen, otherwise)))

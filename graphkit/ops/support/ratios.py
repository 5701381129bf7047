"""Follows sizes through floats, as in Cast, Div, Ceil and Cast back, while no rounding matters.

That takes the sizes to be small enough for the float type to hold them, and their small multiples.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import numpy as np

from graphkit.types import Dim, DType, dims
from graphkit.types.tracing import is_traced

_LARGEST_FACTOR = 4096


@attrs.frozen
class Ratio:
    """A float that is a dimension over a positive number."""

    numerator: Dim
    denominator: int = 1

    @property
    def is_exact(self) -> bool:
        """Whether a float holds it unrounded. If not, it can only be shifted and made whole."""
        return self.denominator.bit_count() == 1


Real: TypeAlias = float | Ratio | None
RatioRule: TypeAlias = Callable[..., Ratio | None]


def from_dim(dim: Dim, dtype: DType) -> Real:
    """An integer element, cast to a float type."""
    if is_traced(dim):
        return None
    return float(np.array(dim).astype(dtype)) if isinstance(dim, int) else _ratio(dim, 1)


def truncated(element: Real) -> Dim:
    """A float element, cast to an integer."""
    if not isinstance(element, Ratio):
        return None if element is None or not math.isfinite(element) else int(element)
    return dims.truncated_divide(element.numerator, element.denominator)


def applied(kernel: Callable[..., Any], rule: RatioRule, dtype: DType, *elements: Real) -> Real:
    """An operator's result: by its kernel for numbers, and by `rule` for ratios."""
    if all(isinstance(element, float) for element in elements):
        return cacheable(float(kernel(*[np.array(element, dtype) for element in elements])))
    operands = [_as_ratio(element) for element in elements]
    return None if None in operands else rule(*operands)


def cacheable(number: float) -> float | None:
    """A number, unless it is NaN or -0.0, which equality cannot tell apart as a cache needs."""
    is_negative_zero = number == 0 and math.copysign(1, number) < 0
    return None if math.isnan(number) or is_negative_zero else number


def _as_ratio(element: Real) -> Ratio | None:
    if not isinstance(element, float):
        return element
    return _ratio(*element.as_integer_ratio()) if abs(element) <= _LARGEST_FACTOR else None


def _ratio(numerator: Dim, denominator: int) -> Ratio | None:
    is_known = numerator is not None and denominator <= _LARGEST_FACTOR
    return Ratio(numerator, denominator) if is_known else None


def add(first: Ratio, second: Ratio) -> Ratio | None:
    """Add of two ratios."""
    if not (first.is_exact and second.is_exact) and 1 not in (
        first.denominator,
        second.denominator,
    ):
        return None
    common = math.lcm(first.denominator, second.denominator)
    parts = [dims.multiply(x.numerator, common // x.denominator) for x in (first, second)]
    return _ratio(dims.total(parts), common)


def subtract(first: Ratio, second: Ratio) -> Ratio | None:
    """Sub of two ratios."""
    return add(first, Ratio(dims.negate(second.numerator), second.denominator))


def multiply(first: Ratio, second: Ratio) -> Ratio | None:
    """Mul of two ratios."""
    if not (first.is_exact and second.is_exact):
        return None
    product = dims.multiply(first.numerator, second.numerator)
    return _ratio(product, first.denominator * second.denominator)


def divide(first: Ratio, second: Ratio) -> Ratio | None:
    """Div of a ratio by a positive number."""
    divisor = second.numerator
    if not (first.is_exact and second.is_exact) or not isinstance(divisor, int) or divisor < 1:
        return None
    return _ratio(dims.multiply(first.numerator, second.denominator), first.denominator * divisor)


def floor(ratio: Ratio) -> Ratio | None:
    """Floor of a ratio."""
    return _ratio(dims.floor_divide(ratio.numerator, ratio.denominator), 1)


def ceil(ratio: Ratio) -> Ratio | None:
    """Ceil of a ratio."""
    return _ratio(dims.ceil_divide(ratio.numerator, ratio.denominator), 1)

"""Arithmetic on intervals of finite float32 numbers."""

from __future__ import annotations

from collections.abc import Iterable

import attrs
import numpy as np

from graphkit.types import Array

_LARGEST = float(np.finfo(np.float32).max)


@attrs.frozen
class Interval:
    """Where a tensor's finite elements lie. Infinities and NaN are the same in any precision."""

    low: float
    high: float

    @staticmethod
    def spanning(numbers: Iterable[float]) -> Interval:
        """The least interval around some numbers, cut to float32's range. NaN is left out."""
        kept = [min(max(x, -_LARGEST), _LARGEST) for x in numbers if x == x]
        return Interval(min(kept, default=0.0), max(kept, default=0.0))

    @staticmethod
    def around(magnitude: float) -> Interval:
        """From minus a magnitude to plus it."""
        return Interval.spanning((-magnitude, magnitude))

    @staticmethod
    def of(array: Array) -> Interval:
        """The least interval around an array's finite elements."""
        numbers = array.astype(np.float32) if array.dtype.kind == "V" else array
        if not numbers.size:
            return ZERO
        ends = [float(numbers.min()), float(numbers.max())]
        if not np.isfinite(ends).all():
            return Interval.of(numbers[np.isfinite(numbers)])
        return Interval.spanning(ends)

    @property
    def magnitude(self) -> float:
        """The farthest distance from zero."""
        return max(-self.low, self.high)

    @property
    def least(self) -> float:
        """The nearest distance from zero."""
        return max(self.low, -self.high, 0.0)

    @property
    def width(self) -> float:
        """The distance between the ends."""
        return self.high - self.low

    def points(self, inner: Iterable[float] = (0.0,)) -> list[float]:
        """The ends, and those of some numbers that lie between them."""
        return [self.low, self.high, *(x for x in inner if self.low < x < self.high)]

    def within(self, other: Interval) -> Interval:
        """Both ends moved into another interval."""
        return self.at_least(Interval(other.low, other.low)).at_most(
            Interval(other.high, other.high)
        )

    def at_least(self, other: Interval) -> Interval:
        """The greater of two numbers."""
        return Interval(max(self.low, other.low), max(self.high, other.high))

    def at_most(self, other: Interval) -> Interval:
        """The lesser of two numbers."""
        return Interval(min(self.low, other.low), min(self.high, other.high))

    def scaled(self, factor: float) -> Interval:
        """The product with one number."""
        return Interval.spanning((self.low * factor, self.high * factor))

    def inverse(self) -> Interval:
        """The reciprocal."""
        if self.least:
            return Interval.spanning((1 / self.low, 1 / self.high))
        return Interval(-_LARGEST if self.low < 0 else 0.0, _LARGEST if self.high > 0 else 0.0)

    def __or__(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def __add__(self, other: Interval) -> Interval:
        return Interval.spanning((self.low + other.low, self.high + other.high))

    def __sub__(self, other: Interval) -> Interval:
        return self + other.scaled(-1)

    def __mul__(self, other: Interval) -> Interval:
        return self.scaled(other.low) | self.scaled(other.high)


ZERO = Interval(0.0, 0.0)
UNIT = Interval(0.0, 1.0)
ANYTHING = Interval(-_LARGEST, _LARGEST)

"""What is proved and what is expected of one value's size.

Proved bounds alone would keep every network in float32, since they grow with each layer. So each
value also has a usual interval, which starts from data of about the size of a unit normal.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from graphkit.ir import Node
from graphkit.passes.conversions.float16.ranges.intervals import ANYTHING, Interval
from graphkit.types import Array, is_integer

PEAK = 4.0
"""How many times its root mean square the largest element of ordinary data is."""
LARGEST = float(np.finfo(np.float16).max)
SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)
ROUNDING = 2.0**-11
"""The most that float16 moves a number, as a share of it."""
NEGLIGIBLE = 2.0**-6
"""The error that one rounding may cause, as a share of the scale that matters."""
SAFELY_SMALL = NEGLIGIBLE / ROUNDING
"""Up to here, rounding is negligible beside 1."""
MAX_COUNT = 2.0**31
"""Stands for a size that is not known."""


class Origin(enum.IntEnum):
    """Why a value has its size. A result has the last of its operands', unless a rule says."""

    BOUNDED = enum.auto()
    """Constants, flags and what is computed from them: the bounds are all there is to know."""
    DATA = enum.auto()
    """It follows the inputs, which are taken to fit float16."""
    INVERSE = enum.auto()
    """The reciprocal of data, which only a product with data brings back."""
    STATISTIC = enum.auto()
    """A power, sum or exponential of data, which can leave the range that the data is in."""
    COUNT = enum.auto()
    """It comes from large integers, of which no sample tells how far they go."""
    FADING = enum.auto()
    """It comes from a loop's state that shrinks, and no upper bound tells how small it gets."""


@attrs.frozen
class Measured:
    """What some runs gave for a value."""

    seen: Interval
    faintest: float
    """The magnitude in the run where it was least, but not zero."""


@attrs.frozen
class Range:
    """The size of a value's elements."""

    bounds: Interval
    usual: Interval
    origin: Origin
    peak: float = PEAK
    """The largest magnitude over the root mean square, which is known for weights."""

    @staticmethod
    def exactly(bounds: Interval, origin: Origin = Origin.BOUNDED) -> Range:
        """A value that may be anywhere within its bounds."""
        return Range(bounds, bounds, origin)

    @staticmethod
    def of(array: Array) -> Range:
        """That of a constant."""
        if array.dtype.kind in "OSUc":
            return ORDINARY
        bounds = Interval.of(array)
        if is_integer(array.dtype):
            return Range.exactly(bounds, Origin.COUNT)
        if array.size < 2 or not bounds.magnitude:
            return Range(bounds, bounds, Origin.BOUNDED, 1.0)
        numbers = array.astype(np.float32, copy=False).ravel()
        with np.errstate(all="ignore"):
            rms = math.sqrt(float(np.dot(numbers, numbers)) / numbers.size)
        peak = bounds.magnitude / rms if 0 < rms < math.inf else 1.0
        return Range(bounds, bounds, Origin.BOUNDED, peak)

    @property
    def magnitude(self) -> float:
        """The largest that an element usually is."""
        return self.usual.magnitude

    @property
    def variation(self) -> float:
        """The scale of the differences between elements, which an offset must not drown."""
        is_data = self.origin is not Origin.BOUNDED
        return min(self.usual.width or math.inf, self.magnitude) if is_data else self.magnitude

    def mapped(self, function: Callable[[Interval], Interval]) -> Range:
        """The result of an operation on this value alone."""
        return Range(function(self.bounds), function(self.usual), self.origin)

    def at_least(self, origin: Origin) -> Range:
        """The same with a later origin, unless it does not depend on data."""
        is_fixed = self.origin is Origin.BOUNDED
        return self if is_fixed else attrs.evolve(self, origin=max(self.origin, origin))

    def settled(self) -> Range:
        """With what the bounds prove: a value that is safely small is no longer a risk."""
        bounds, origin = self.bounds, self.origin
        is_small = bounds.magnitude <= SAFELY_SMALL and not 0 < bounds.least < ROUNDING
        is_small = is_small and origin is not Origin.FADING
        if origin > Origin.DATA and (is_small or not bounds.width):
            origin = Origin.BOUNDED if origin is Origin.COUNT else Origin.DATA
        return Range(bounds, self.usual.within(bounds), origin, self.peak)


ORDINARY = Range(ANYTHING, Interval.around(PEAK), Origin.DATA)


def combined(function: Callable[[Interval, Interval], Interval], ranges: Iterable[Range]) -> Range:
    """The result of an operation on several values."""

    def pair(a: Range, b: Range) -> Range:
        bounds, usual = function(a.bounds, b.bounds), function(a.usual, b.usual)
        return Range(bounds, usual, max(a.origin, b.origin))

    return functools.reduce(pair, ranges)


def any_of(ranges: Iterable[Range]) -> Range:
    """A value whose elements come from several."""
    return combined(Interval.__or__, ranges)


@attrs.frozen
class Step:
    """A node at one call of its function, with the ranges of its inputs."""

    node: Node
    attrs: Mapping[str, Any]
    inputs: list[Range | None]

    @property
    def given(self) -> list[Range]:
        """The inputs that are not omitted."""
        return [each for each in self.inputs if each is not None]

    @property
    def first(self) -> Range:
        """The first input."""
        return self.input(0) or ORDINARY

    def input(self, index: int) -> Range | None:
        """An input, or None if it is omitted."""
        return self.inputs[index] if index < len(self.inputs) else None

    def argument(self, name: str) -> Range | None:
        """An argument that is an input in some opsets and an attribute in others."""
        index = self.node.schema.positions.get(name) if self.node.schema else None
        if index is not None:
            return self.input(index)
        return Range.of(np.asarray(self.attrs[name])) if name in self.attrs else None

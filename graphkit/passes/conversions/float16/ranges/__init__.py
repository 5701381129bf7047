"""Estimates how large each value of a model gets."""

from graphkit.passes.conversions.float16.ranges.estimates import Measured, Origin, Range
from graphkit.passes.conversions.float16.ranges.flow import find_ranges
from graphkit.passes.conversions.float16.ranges.intervals import Interval

__all__ = ["Interval", "Measured", "Origin", "Range", "find_ranges"]

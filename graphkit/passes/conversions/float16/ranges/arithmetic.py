"""The ranges that elementwise operators give."""

from __future__ import annotations

import functools

import attrs
import numpy as np

from graphkit.ops import bind_kernel
from graphkit.passes.conversions.float16.ranges.estimates import (
    PEAK,
    Origin,
    Range,
    Step,
    combined,
)
from graphkit.passes.conversions.float16.ranges.intervals import ANYTHING, Interval
from graphkit.types import is_integer

_TURNING_POINTS = (-1.5, -1.2784645, -1.1924, -1.0, -0.7517915, -1e-45, 0.0, 1e-45, 1.0)
"""Where HardSwish, Swish, Mish and Gelu are least, and where other functions' domains end."""


def unary(step: Step) -> Range:
    """Any function of one number that is monotonic between the turning points."""
    assert step.node.schema is not None
    kernel = bind_kernel(step.node.schema, step.attrs, 1)

    def image(x: Interval) -> Interval:
        points = np.array(x.points(_TURNING_POINTS))
        with np.errstate(all="ignore"):
            results = kernel(points)[0]
        # The logarithm of 0 is a true infinity, and any other stands for a very large number.
        return Interval.spanning(results[np.isfinite(results) | (points != 0)].tolist())

    return step.first.mapped(image)


def exponential(step: Step) -> Range:
    """Exp and its relatives."""
    return unary(step).at_least(Origin.STATISTIC)


def logarithm(step: Step) -> Range:
    """It brings any statistic back."""
    result = unary(step)
    return attrs.evolve(result, origin=min(result.origin, Origin.DATA))


def product(a: Range, b: Range) -> Range:
    """That of two different values."""
    result, origins = combined(Interval.__mul__, (a, b)), {a.origin, b.origin}
    if Origin.INVERSE in origins and origins & {Origin.DATA, Origin.STATISTIC}:
        result = attrs.evolve(result, origin=Origin.DATA)
    if origins == {Origin.DATA} and all(x.bounds.magnitude > x.magnitude for x in (a, b)):
        # The peaks of two factors seldom meet.
        middle = (result.usual.low + result.usual.high) / 2
        centre = Interval(middle, middle)
        return attrs.evolve(result, usual=centre + (result.usual - centre).scaled(1 / PEAK))
    return result


def multiply(step: Step) -> Range:
    """Mul, which may square."""
    if step.node.input(0) is step.node.input(1):
        return power(step.first, Range.exactly(Interval(2.0, 2.0)))
    return functools.reduce(product, step.given)


def power(base: Range, exponent: Range) -> Range:
    """Pow."""

    def image(x: Interval, y: Interval) -> Interval:
        bases = np.array(x.points((-1e-45, 0.0, 1e-45)))
        with np.errstate(all="ignore"):
            result = Interval.spanning(np.power(bases[:, None], y.points()).ravel().tolist())
            if x.low < 0 and y.width:
                result |= Interval.around(float(np.power(-x.low, y.points()).max()))
        return result

    if exponent.bounds.high < 0:
        return reciprocal(power(base, exponent.mapped(lambda y: y.scaled(-1))))
    return combined(image, (base, exponent)).at_least(Origin.STATISTIC)


def reciprocal(x: Range) -> Range:
    """One over a value."""
    if x.usual.least >= x.magnitude / PEAK or (x.origin is Origin.COUNT and x.usual.least):
        usual = x.usual.inverse()
    elif x.origin is Origin.COUNT:
        usual = x.usual.inverse().within(Interval.around(1.0))
    elif x.origin is Origin.BOUNDED:
        usual = x.usual.inverse()
    else:
        usual = x.usual.inverse().within(Interval.around(PEAK / x.magnitude))
    is_data = x.origin in (Origin.DATA, Origin.STATISTIC)
    return Range(x.bounds.inverse(), usual, Origin.INVERSE if is_data else x.origin)


def divide(step: Step) -> Range:
    """Div. Data over one of its statistics is data again, but over other data it is anything."""
    top, bottom = step.given
    divisor = step.node.inputs[1].value
    if is_integer(step.node.inputs[0].dtype or np.dtype(float)):
        return _whole_quotient(top, bottom)
    if divisor is not None:
        with np.errstate(all="ignore"):
            return product(top, Range.of(1 / divisor.astype(np.float64)))
    result = product(top, reciprocal(bottom))
    if bottom.origin is Origin.DATA and not bottom.bounds.least:
        return result.at_least(Origin.STATISTIC)
    if top.origin is bottom.origin is Origin.STATISTIC:
        # One term can be most of a sum.
        return attrs.evolve(result, usual=result.usual | Interval(1.0, 1.0))
    return result


def _whole_quotient(top: Range, bottom: Range) -> Range:
    inverse = bottom.bounds.inverse().within(Interval.around(1.0))
    bounds = top.bounds * inverse
    return Range.exactly(Interval(np.trunc(bounds.low), np.trunc(bounds.high)), Origin.COUNT)


def remainder(step: Step) -> Range:
    """Mod, which is less than its divisor."""
    top, bottom = step.given
    is_positive = top.bounds.low >= 0 and bottom.bounds.low >= 0

    def image(y: Interval) -> Interval:
        return Interval(0.0 if is_positive else -y.magnitude, y.magnitude)

    return attrs.evolve(bottom.mapped(image), origin=max(top.origin, bottom.origin))


def clip(step: Step) -> Range:
    """Clip, whose limits are attributes in old opsets."""
    result = step.first
    for name, limited in (("min", Interval.at_least), ("max", Interval.at_most)):
        if limit := step.argument(name):
            result = combined(limited, (result, limit))
    return result


def tangent(step: Step) -> Range:
    """Tan, which has poles."""
    return Range(ANYTHING, Interval.around(PEAK), max(step.first.origin, Origin.STATISTIC))

"""An int that notes what is done with it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from graphkit.types.dims.polynomials import Polynomial


class Recorder(Protocol):
    """The trace that a size belongs to."""

    results: dict[tuple[object, ...], Any]

    def operate(self, sign: str, left: Any, right: Any, value: int) -> int | bool:
        """Record `left sign right`, whose result is `value`."""

    def pin(self, size: TracedSize) -> None:
        """Keep to the sizes at which this one has its present value."""


def _binary(sign: str, function: Callable[[Any, Any], Any], is_reflected: bool = False) -> Any:
    def method(self: TracedSize, other: Any) -> Any:
        kind = type(other)
        if kind is int and not self.is_pinned:  # by far the most common case
            known = self.trace.results.get((sign, is_reflected, self.text, other))
            if known is not None:
                return known
        elif kind is TracedSize and other.is_pinned:
            other, kind = other.value, int
        if kind is not int and kind is not TracedSize:
            if isinstance(other, bool | np.integer):
                other = int(other)
            elif isinstance(other, float | np.generic | np.ndarray):
                return function(other, int(self)) if is_reflected else function(int(self), other)
            else:
                return NotImplemented
        if self.is_pinned:
            return function(other, self.value) if is_reflected else function(self.value, other)
        key = (sign, is_reflected, self.text, other.text if kind is TracedSize else other)
        result = self.trace.results.get(key)
        if result is None:
            theirs = other.value if kind is TracedSize else other
            if is_reflected:
                result = self.trace.operate(sign, other, self, function(theirs, self.value))
            else:
                result = self.trace.operate(sign, self, other, function(self.value, theirs))
            self.trace.results[key] = result
        return result

    return method


def _pinning(function: Callable[..., Any], is_reflected: bool = False) -> Any:
    if is_reflected:
        return lambda self, other: function(other, int(self))
    return lambda self, *others: function(int(self), *others)


class TracedSize:
    """A size at the shape being planned, and its polynomial over the sizes that may change.

    It is no subclass of int, whose value C code could read without leaving a guard.
    """

    __slots__ = ("is_pinned", "polynomial", "text", "trace", "value")
    __array_priority__ = 1000

    def __init__(self, trace: Recorder, polynomial: Polynomial, text: str, value: int) -> None:
        self.trace, self.polynomial, self.text, self.value = trace, polynomial, text, value
        self.is_pinned = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Shape rules tell a size from a name with `isinstance(dim, int)`."""
        return int

    def __index__(self) -> int:
        if not self.is_pinned:
            self.trace.pin(self)
        return self.value

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    __int__ = __index__
    __floor__ = __ceil__ = __trunc__ = __pos__
    __add__ = __radd__ = _binary("+", operator.add)
    __mul__ = __rmul__ = _binary("*", operator.mul)
    __sub__, __rsub__ = _binary("-", operator.sub), _binary("-", operator.sub, True)
    __mod__, __rmod__ = _binary("%", operator.mod), _binary("%", operator.mod, True)
    __floordiv__ = _binary("//", operator.floordiv)
    __rfloordiv__ = _binary("//", operator.floordiv, True)
    __eq__, __ne__ = _binary("==", operator.eq), _binary("!=", operator.ne)
    __lt__, __le__ = _binary("<", operator.lt), _binary("<=", operator.le)
    __gt__, __ge__ = _binary(">", operator.gt), _binary(">=", operator.ge)

    __hash__, __float__ = _pinning(hash), _pinning(float)
    __repr__, __format__ = _pinning(repr), _pinning(format)
    __truediv__, __rtruediv__ = _pinning(operator.truediv), _pinning(operator.truediv, True)
    __pow__, __rpow__ = _pinning(operator.pow), _pinning(operator.pow, True)
    __lshift__, __rlshift__ = _pinning(operator.lshift), _pinning(operator.lshift, True)
    __rshift__, __rrshift__ = _pinning(operator.rshift), _pinning(operator.rshift, True)
    __and__ = __rand__ = _pinning(operator.and_)
    __or__ = __ror__ = _pinning(operator.or_)
    bit_length, bit_count = _pinning(int.bit_length), _pinning(int.bit_count)

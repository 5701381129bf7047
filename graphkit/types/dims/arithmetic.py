"""Sums, products, quotients and extremes of dimensions. Numbers take a short cut."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from graphkit.types.dims.parsing import Dim, read, written
from graphkit.types.dims.polynomials import Polynomial, exact_quotient, times
from graphkit.types.dims.simplifying import extreme, floored, modulo, summed, truncated


def _computed(operation: Callable[..., Polynomial | None], first: Dim, second: Dim) -> Dim:
    # The cache is not asked about None, since being its key would pin a traced size beside it.
    return None if first is None or second is None else _cached(operation, first, second)


@functools.lru_cache(maxsize=16384)
def _cached(operation: Callable[..., Polynomial | None], *operands: Dim) -> Dim:
    try:
        result = operation(*map(read, operands))
        return None if result is None else written(result)
    except ArithmeticError:
        return None


def add(first: Dim, second: Dim) -> Dim:
    """`first + second`."""
    if isinstance(first, int) and isinstance(second, int):
        return first + second
    return _computed(summed, first, second)


def subtract(first: Dim, second: Dim) -> Dim:
    """`first - second`."""
    if isinstance(first, int) and isinstance(second, int):
        return first - second
    return _computed(_difference, first, second)


def negate(dim: Dim) -> Dim:
    """`-dim`."""
    return multiply(dim, -1)


def multiply(first: Dim, second: Dim) -> Dim:
    """`first * second`, which is 0 if either is, even beside None."""
    if isinstance(first, int) and isinstance(second, int):
        return first * second
    return 0 if first == 0 or second == 0 else _computed(times, first, second)


def total(dims: Iterable[Dim]) -> Dim:
    """The sum of any number of dimensions."""
    return functools.reduce(add, [0, *dims])


def product(dims: Iterable[Dim]) -> Dim:
    """The product of any number of dimensions."""
    return functools.reduce(multiply, [1, *dims])


def floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    """`dividend // divisor`, for the sizes at which the divisor is not 0."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor else None
    return _computed(floored, dividend, divisor)


def ceil_divide(dividend: Dim, divisor: Dim) -> Dim:
    """The quotient, rounded up."""
    return negate(floor_divide(negate(dividend), divisor))


def truncated_divide(dividend: Dim, divisor: Dim) -> Dim:
    """The quotient, rounded toward 0 as ONNX's Div does; None if the divisor's sign is open."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        is_negative = (dividend < 0) != (divisor < 0)
        return (ceil_divide if is_negative else floor_divide)(dividend, divisor)
    return _computed(truncated, dividend, divisor)


def exact_divide(dividend: Dim, divisor: Dim) -> Dim:
    """The quotient if the divisor is a factor of the dividend at every size, else None."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor and not dividend % divisor else None
    return _computed(exact_quotient, dividend, divisor)


def remainder(dividend: Dim, divisor: Dim) -> Dim:
    """`dividend % divisor`, which has the divisor's sign."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend % divisor if divisor else None
    return _computed(modulo, dividend, divisor)


def minimum(first: Dim, second: Dim) -> Dim:
    """The lesser of two dimensions."""
    if isinstance(first, int) and isinstance(second, int):
        return min(first, second)
    return _computed(_least, first, second)


def maximum(first: Dim, second: Dim) -> Dim:
    """The greater of two dimensions."""
    if isinstance(first, int) and isinstance(second, int):
        return max(first, second)
    return _computed(_greatest, first, second)


def _difference(first: Polynomial, second: Polynomial) -> Polynomial:
    return summed(first, second, -1)


def _least(*operands: Polynomial) -> Polynomial:
    return extreme("min", operands)


def _greatest(*operands: Polynomial) -> Polynomial:
    return extreme("max", operands)

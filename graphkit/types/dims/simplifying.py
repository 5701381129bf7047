"""Quotients and extremes in their simplest form, so that equal sizes are spelled alike."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Literal

from graphkit.types.dims.limits import lower_bound, never_above, upper_bound
from graphkit.types.dims.polynomials import (
    Atom,
    Polynomial,
    TooLargeError,
    applied,
    as_number,
    atoms,
    collected,
    constant,
    exact_quotient,
    plus,
    scaled,
    split,
    times,
    without,
)

_MAX_OPERANDS = 8
_EXTREMES: tuple[Literal["min", "max"], ...] = ("min", "max")


def summed(first: Polynomial, second: Polynomial = (), factor: int = 1) -> Polynomial:
    """`first + factor * second`, with no extreme of two operands subtracted or left to cancel.

    Since `min(a, b) + max(a, b)` is `a + b`, either can stand in for the other.
    """
    result = plus(first, second, factor)
    for kind in ("max", "min"):
        for atom in atoms(result):
            if atom.kind == kind and len(atom.operands) == 2:
                slope, rest = split(result, atom)
                number = as_number(slope)
                if number and (kind == "max" or number < 0):
                    result = plus(rest, _by_its_opposite(atom), number)
    return result


@functools.lru_cache(maxsize=1024)
def _by_its_opposite(atom: Atom) -> Polynomial:
    opposite = extreme("min" if atom.kind == "max" else "max", atom.operands)
    return plus(plus(atom.operands[0], atom.operands[1]), opposite, -1)


def floored(dividend: Polynomial, divisor: Polynomial) -> Polynomial:
    """`dividend // divisor`, which takes the divisor not to be 0."""
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if divisor[0][1] < 0:
        dividend, divisor = scaled(dividend, -1), scaled(divisor, -1)
    if (number := as_number(divisor)) is not None:
        return _over_number(dividend, number)
    terms = dividend + divisor
    common = functools.reduce(Counter.__and__, [Counter(monomial) for monomial, _ in terms])
    scale = math.gcd(*[coefficient for _, coefficient in terms])
    if not common and scale == 1:
        return applied("floor", dividend, divisor)
    dividend, divisor = (
        collected((without(m, common.elements()) or (), c // scale) for m, c in polynomial)
        for polynomial in (dividend, divisor)
    )
    return floored(dividend, divisor)


def truncated(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """The quotient rounded toward 0, if it is exact or the divisor's sign is known."""
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if upper_bound(divisor) <= 0:
        dividend, divisor = scaled(dividend, -1), scaled(divisor, -1)
    if lower_bound(divisor) < 0:
        return None
    above, below = (extreme("max", [(), scaled(dividend, sign)]) for sign in (1, -1))
    return summed(floored(above, divisor), floored(below, divisor), -1)


def modulo(dividend: Polynomial, divisor: Polynomial) -> Polynomial:
    """`dividend % divisor`."""
    return plus(dividend, times(divisor, floored(dividend, divisor)), -1)


def _over_number(dividend: Polynomial, divisor: int) -> Polynomial:
    # Division keeps order, so it moves inside an extreme, and chains of windows stay flat.
    for kind in _EXTREMES:
        if len(cases := _opened(kind, dividend)) > 1:
            return extreme(kind, [floored(case, constant(divisor)) for case in cases])
    # Whole multiples move outside. A constant leaves 0 or more behind, a coefficient its sign.
    whole = collected((m, -(-c // divisor) if m and c < 0 else c // divisor) for m, c in dividend)
    rest = plus(dividend, whole, -divisor)
    if as_number(rest) is not None:
        return whole
    if rest[0][1] < 0:
        return plus(whole, _over_number(plus(constant(divisor - 1), rest, -1), divisor), -1)
    scale = math.gcd(divisor, *[coefficient for monomial, coefficient in rest if monomial])
    if scale > 1:
        reduced = collected((monomial, coefficient // scale) for monomial, coefficient in rest)
        return plus(whole, _over_number(reduced, divisor // scale))
    for atom in atoms(rest):
        if atom.kind == "floor" and (inner := as_number(atom.operands[1])):
            slope, others = split(rest, atom)
            if as_number(slope) == 1:
                merged = plus(atom.operands[0], others, inner)
                return plus(whole, _over_number(merged, inner * divisor))
    low, high = lower_bound(rest), upper_bound(rest)
    if high - low < divisor and low // divisor == high // divisor:
        return plus(whole, constant(int(low // divisor)))
    return plus(whole, applied("floor", rest, constant(divisor)))


def extreme(kind: Literal["min", "max"], operands: Iterable[Polynomial]) -> Polynomial:
    """The least or the greatest of some polynomials."""
    given = _contenders(kind, operands)
    if len(given) > 1:
        given = _contenders(kind, [x for operand in given for x in _opened(kind, operand)])
    if len(given) == 1:
        return given[0]
    # What all of them share moves outside, and the number in a maximum becomes 0.
    tables = [dict(operand) for operand in given]
    monomials = {monomial for table in tables for monomial in table}
    shared = collected((m, min(table.get(m, 0) for table in tables)) for m in monomials)
    for operand in given if kind == "max" else ():
        if number := as_number(plus(operand, shared, -1)):
            shared = plus(shared, constant(number))
    given = [plus(operand, shared, -1) for operand in given]
    scale = math.gcd(*[coefficient for operand in given for _, coefficient in operand])
    reduced = [tuple([(m, c // scale) for m, c in operand]) for operand in given]
    return plus(shared, applied(kind, *reduced), scale)


def _contenders(kind: str, operands: Iterable[Polynomial]) -> list[Polynomial]:
    def beats(first: Polynomial, second: Polynomial) -> bool:
        return never_above(first, second) if kind == "min" else never_above(second, first)

    distinct = sorted(set(operands))
    if len(distinct) > _MAX_OPERANDS:
        raise TooLargeError
    kept: list[Polynomial] = []
    for operand in distinct:
        if not any(beats(other, operand) for other in kept):
            kept = [other for other in kept if not beats(operand, other)] + [operand]
    return kept


def _opened(kind: str, operand: Polynomial) -> list[Polynomial]:
    """An operand that is itself such an extreme, as its own operands."""
    extremes = [atom for atom in atoms(operand) if atom.kind in _EXTREMES]
    if len(extremes) == 1:
        slope, rest = split(operand, extremes[0])
        factor = as_number(slope)
        if factor and (factor > 0) == (extremes[0].kind == kind):
            return [plus(rest, inner, factor) for inner in extremes[0].operands]
    return [operand]


def rebuilt(polynomial: Polynomial, value_of: Callable[[str], Polynomial]) -> Polynomial:
    """A polynomial with something else in the place of each name."""

    def rebuilt_atom(atom: Atom) -> Polynomial:
        if atom.kind == "name":
            return value_of(atom.name)
        operands = [rebuilt(operand, value_of) for operand in atom.operands]
        return floored(*operands) if atom.kind == "floor" else extreme(atom.kind, operands)

    values = {atom: rebuilt_atom(atom) for atom in atoms(polynomial)}
    result: Polynomial = ()
    for monomial, coefficient in polynomial:
        factors = [values[atom] for atom in monomial]
        result = summed(result, functools.reduce(times, factors, constant(coefficient)))
    return result

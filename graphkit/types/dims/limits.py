"""Bounds on a polynomial that hold for every size of its names."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from graphkit.types.dims.polynomials import (
    Atom,
    Polynomial,
    TooLargeError,
    as_number,
    atoms,
    constant,
    plus,
    scaled,
    split,
    times,
)

# Cases multiply with each atom that is opened, so a proof may open only so many.
_MAX_STEPS = 24
_MAX_SPELLED_LENGTH = 300
_FAR = 2**70


@functools.lru_cache(maxsize=8192)
def lower_bound(polynomial: Polynomial) -> float:
    """An int that a polynomial is never below, or minus infinity."""
    return _lower_bound(polynomial, iter(range(_MAX_STEPS)))


def upper_bound(polynomial: Polynomial) -> float:
    """An int that a polynomial is never above, or infinity."""
    return -lower_bound(scaled(polynomial, -1))


def never_above(first: Polynomial, second: Polynomial) -> bool:
    """Whether `first <= second` can be proved."""
    return lower_bound(plus(second, first, -1)) >= 0


def _lower_bound(polynomial: Polynomial, steps: Iterator[int]) -> float:
    """The bound term by term, bettered by opening an atom, whose insides may cancel others."""
    plain = _interval(polynomial)[0]
    compound = [atom for atom in atoms(polynomial) if atom.operands]
    length = sum(len(atom) for monomial, _ in polynomial for atom in monomial)
    if not compound or length > _MAX_SPELLED_LENGTH or next(steps, None) is None:
        return plain
    atom = max(compound, key=lambda atom: (_needs_every_case(atom, polynomial), len(atom)))
    slope, rest = split(polynomial, atom)
    low, high = _interval(slope)
    try:
        if atom.kind != "floor":
            cases = [_lower_bound(plus(times(slope, x), rest), steps) for x in atom.operands]
            return max(plain, min(cases) if _needs_every_case(atom, polynomial) else max(cases))
        dividend, divisor = atom.operands[0], as_number(atom.operands[1])
        if divisor is None:
            return max(plain, _remainder_bound(atom, slope, rest, steps))
        if low < 0 < high:
            return plain
        # `divisor * atom` is the dividend less a remainder, which is taken at its worst.
        worst = plus(dividend, constant(1 - divisor)) if low >= 0 else dividend
        bound = _lower_bound(plus(times(slope, worst), rest, divisor), steps)
        return plain if bound == -math.inf else max(plain, -(-bound // divisor))
    except TooLargeError:
        return plain


def _needs_every_case(atom: Atom, polynomial: Polynomial) -> bool:
    """Whether an extreme may pull the sum down. If it cannot, any one operand gives a bound."""
    low, high = _interval(split(polynomial, atom)[0])
    return atom.kind != "floor" and (low < 0 if atom.kind == "max" else high > 0)


def _remainder_bound(
    atom: Atom, slope: Polynomial, rest: Polynomial, steps: Iterator[int]
) -> float:
    """The bound of `rest - b*(a // b)`, which is at least `rest - a` for a positive `b`."""
    dividend, divisor = atom.operands
    if slope != scaled(divisor, -1) or lower_bound(divisor) < 0:
        return -math.inf
    return _lower_bound(plus(rest, dividend, -1), steps)


def _interval(polynomial: Polynomial) -> tuple[float, float]:
    lows, highs = [], []
    for monomial, coefficient in polynomial:
        low, high = _near(coefficient, coefficient)
        for atom in monomial:
            ends = [a * b if a and b else 0 for a in (low, high) for b in _atom_interval(atom)]
            low, high = _near(min(ends), max(ends))
        lows.append(low)
        highs.append(high)
    return sum(lows), sum(highs)


def _near(low: float, high: float) -> tuple[float, float]:
    """An interval that holds another, and whose ends cannot overflow on meeting an infinity."""
    return -math.inf if low < -_FAR else min(low, _FAR), math.inf if high > _FAR else max(
        high, -_FAR
    )


@functools.lru_cache(maxsize=8192)
def _atom_interval(atom: Atom) -> tuple[float, float]:
    if atom.kind == "name":
        return 0, math.inf
    lows, highs = list(map(lower_bound, atom.operands)), list(map(upper_bound, atom.operands))
    if atom.kind != "floor":
        pick = min if atom.kind == "min" else max
        return pick(lows), pick(highs)
    if lows[1] < 0:
        return -math.inf, math.inf
    least = max(lows[1], 1)
    low, high = (end if math.isinf(end) else end // least for end in (lows[0], highs[0]))
    return (low, high) if lows[1] == highs[1] else (min(low, 0), max(high, 0))

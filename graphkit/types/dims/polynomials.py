"""The form that every expression is kept in: a sum of products of atoms, and its spelling."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

MAX_TERMS = 16
MAX_DEGREE = 12
MAX_COEFFICIENT = 2**64
BARE_NAME = re.compile(r"[^\W\d][\w.]*")


class TooLargeError(ArithmeticError):
    """An expression has outgrown what is worth keeping."""


class Atom(str):
    """A factor that cannot be multiplied out. Being its own spelling, it sorts and hashes fast."""

    kind: Literal["name", "floor", "min", "max"]
    name: str
    """Of a name, as it is spelled alone."""
    operands: tuple[Polynomial, ...]


Monomial: TypeAlias = tuple[Atom, ...]
Term: TypeAlias = tuple[Monomial, int]
Polynomial: TypeAlias = tuple[Term, ...]
"""Terms with a coefficient that is not 0, the highest degree first and so the constant last."""


def constant(number: int) -> Polynomial:
    """A number."""
    return (((), int(number)),) if number else ()


ONE = constant(1)


def named(name: str) -> Polynomial:
    """A name, which is quoted inside an expression unless it is an identifier."""
    is_bare = BARE_NAME.fullmatch(name)
    atom = Atom(name if is_bare else "'" + re.sub(r"(['\\])", r"\\\1", name) + "'")
    atom.kind, atom.name, atom.operands = "name", name, ()
    return alone(atom)


def applied(kind: Literal["floor", "min", "max"], *operands: Polynomial) -> Polynomial:
    """A quotient or an extreme, just as it is given."""
    if kind == "floor":
        atom = Atom(_spell_division(operands[0], "//", operands[1]))
    else:
        operands = tuple(sorted(operands, key=spell))
        atom = Atom(f"{kind}({', '.join(map(spell, operands))})")
    atom.kind, atom.operands = kind, operands
    return alone(atom)


def alone(atom: Atom) -> Polynomial:
    """An atom as a polynomial."""
    return (((atom,), 1),)


def as_number(polynomial: Polynomial) -> int | None:
    """The value of a polynomial that is a constant."""
    if not polynomial:
        return 0
    return None if polynomial[0][0] else polynomial[0][1]


def as_atom(polynomial: Polynomial) -> Atom | None:
    """The atom that is the whole of a polynomial."""
    if len(polynomial) == 1 and len(polynomial[0][0]) == 1 and polynomial[0][1] == 1:
        return polynomial[0][0][0]
    return None


def atoms(polynomial: Polynomial) -> list[Atom]:
    """The atoms of a polynomial, without those inside them."""
    return list(dict.fromkeys(atom for monomial, _ in polynomial for atom in monomial))


def collected(terms: Iterable[Term]) -> Polynomial:
    """The sum of terms in any order."""
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = sorted([term for term in sums.items() if term[1]], key=lambda t: (-len(t[0]), t[0]))
    if len(kept) > MAX_TERMS or any(
        len(monomial) > MAX_DEGREE or abs(coefficient) > MAX_COEFFICIENT
        for monomial, coefficient in kept
    ):
        raise TooLargeError
    return tuple(kept)


def plus(first: Polynomial, second: Polynomial, factor: int = 1) -> Polynomial:
    """`first + factor * second`."""
    return collected(first + scaled(second, factor))


def scaled(polynomial: Polynomial, factor: int) -> Polynomial:
    """A polynomial times a number."""
    return tuple([(monomial, c * factor) for monomial, c in polynomial]) if factor else ()


def times(first: Polynomial, second: Polynomial) -> Polynomial:
    """The product, multiplied out."""
    return collected((tuple(sorted(a + b)), c * d) for a, c in first for b, d in second)


def without(monomial: Monomial, factors: Iterable[Atom]) -> Monomial | None:
    """A monomial over some of its factors; None if it lacks one."""
    left = list(monomial)
    for factor in factors:
        if factor not in left:
            return None
        left.remove(factor)
    return tuple(left)


def split(polynomial: Polynomial, atom: Atom) -> tuple[Polynomial, Polynomial]:
    """The `slope` and `rest` of `slope * atom + rest`, where `rest` lacks the atom."""
    slope = collected((without(m, [atom]) or (), c) for m, c in polynomial if atom in m)
    return slope, tuple([term for term in polynomial if atom not in term[0]])


def exact_quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """The polynomial that gives `dividend` when it is multiplied by `divisor`, if there is one."""
    if not divisor:
        raise ZeroDivisionError
    quotient: Polynomial = ()
    while dividend:
        monomial = without(dividend[0][0], divisor[0][0])
        coefficient, left = divmod(dividend[0][1], divisor[0][1])
        if monomial is None or left:
            return None
        term = ((monomial, coefficient),)
        quotient, dividend = plus(quotient, term), plus(dividend, times(term, divisor), -1)
    return quotient


def spell(polynomial: Polynomial) -> str:
    """A polynomial as a Python expression."""
    for monomial, coefficient in polynomial:
        # A remainder is kept as `a - b*(a // b)`, so that it cancels against its quotient.
        for atom in monomial if coefficient < 0 else ():
            if atom.kind == "floor":
                dividend, divisor = atom.operands
                if polynomial == plus(dividend, times(divisor, alone(atom)), -1):
                    return _spell_division(dividend, "%", divisor)
    text = ""
    for monomial, coefficient in sorted(polynomial, key=lambda term: term[1] < 0):
        number = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
        is_exposed = len(number) + len(monomial) > 1 or (coefficient < 0 and not text)
        factors = [f"({a})" if a.kind == "floor" and is_exposed else a for a in monomial]
        signs = (" + ", " - ") if text else ("", "-")
        text += signs[coefficient < 0] + "*".join(number + factors)
    return text or "0"


def _spell_division(dividend: Polynomial, sign: str, divisor: Polynomial) -> str:
    def operand(polynomial: Polynomial) -> str:
        atom = as_atom(polynomial)
        is_plain = as_number(polynomial) is not None or (atom and atom.kind != "floor")
        return spell(polynomial) if is_plain else f"({spell(polynomial)})"

    return f"{operand(dividend)} {sign} {operand(divisor)}"

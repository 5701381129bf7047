"""The names in a dimension, and what it becomes once they are given values."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from graphkit.types.dims.arithmetic import exact_divide, subtract
from graphkit.types.dims.parsing import Dim, canonical, read, written
from graphkit.types.dims.polynomials import Atom, Polynomial, as_atom, atoms
from graphkit.types.dims.simplifying import rebuilt

_Evaluator: TypeAlias = Callable[[Mapping[str, int]], int]


@functools.lru_cache(maxsize=8192)
def names(dim: Dim) -> tuple[str, ...]:
    """The names that a dimension depends on, each once."""
    if not isinstance(canonical(dim), str):
        return ()
    return tuple(dict.fromkeys(_names(read(dim))))


def _names(polynomial: Polynomial) -> Iterator[str]:
    for atom in atoms(polynomial):
        if atom.kind == "name":
            yield atom.name
        for operand in atom.operands:
            yield from _names(operand)


def is_name(dim: Dim) -> bool:
    """Whether a dimension is one name, and not a number, an expression or a placeholder."""
    return names(dim) == (dim,)


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """A dimension with some names renamed, fixed or made unknown, all at once.

    A key may also be a whole expression in its canonical spelling.
    """
    if not isinstance(dim, str):
        return dim
    if dim in values:
        return canonical(values[dim])
    changes = tuple([(name, values[name]) for name in names(dim) if name in values])
    return _substituted(dim, changes) if changes else dim


@functools.lru_cache(maxsize=8192)
def _substituted(dim: str, changes: tuple[tuple[str, Dim], ...]) -> Dim:
    values = dict(changes)
    try:
        return written(rebuilt(read(dim), lambda name: read(values.get(name, name))))
    except ArithmeticError:
        return None


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int | None:
    """A dimension's value; None if it is unknown, lacks a name's size or divides by 0."""
    if not isinstance(dim, str):
        return dim
    try:
        return _evaluator(dim)(sizes)
    except (KeyError, ArithmeticError):
        return None


@functools.lru_cache(maxsize=8192)
def _evaluator(dim: str) -> _Evaluator:
    return _compiled(read(dim))


def _compiled(polynomial: Polynomial) -> _Evaluator:
    if atom := as_atom(polynomial):
        return _compiled_atom(atom)
    terms = [(c, [_compiled_atom(atom) for atom in monomial]) for monomial, c in polynomial]

    def value(sizes: Mapping[str, int]) -> int:
        result = 0
        for term, factors in terms:
            for factor in factors:
                term *= factor(sizes)
            result += term
        return result

    return value


def _compiled_atom(atom: Atom) -> _Evaluator:
    if atom.kind == "name":
        return operator.itemgetter(atom.name)
    operands = [_compiled(operand) for operand in atom.operands]
    if atom.kind == "floor":
        dividend, divisor = operands
        return lambda sizes: dividend(sizes) // divisor(sizes)
    pick = min if atom.kind == "min" else max
    return lambda sizes: pick([operand(sizes) for operand in operands])


def interpret(dim: str, value_of: Callable[[str], Any]) -> Any:
    """A dimension computed from objects that have Python's operators, `minimum` and `maximum`."""

    def of_polynomial(polynomial: Polynomial) -> Any:
        terms = []
        for monomial, coefficient in polynomial:
            number = [] if coefficient == 1 and monomial else [coefficient]
            terms.append(functools.reduce(operator.mul, [*map(of_atom, monomial), *number]))
        return functools.reduce(operator.add, terms) if terms else 0

    def of_atom(atom: Atom) -> Any:
        if atom.kind == "name":
            return value_of(atom.name)
        operands = [of_polynomial(operand) for operand in atom.operands]
        if atom.kind == "floor":
            return operands[0] // operands[1]
        operands.sort(key=lambda operand: isinstance(operand, int))
        if atom.kind == "min":
            return functools.reduce(lambda first, second: first.minimum(second), operands)
        return functools.reduce(lambda first, second: first.maximum(second), operands)

    return of_polynomial(read(dim))


def solve(dim: Dim, size: int, known: Mapping[str, int]) -> dict[str, int]:
    """The size of the one name of `dim` that `known` lacks, if `dim == size` is linear in it.

    The result is empty if that does not settle a name.
    """
    rest = substitute(dim, known)
    if len(names(rest)) != 1:
        return {}
    (name,) = names(rest)
    offset = substitute(rest, {name: 0})
    found = exact_divide(subtract(size, offset), exact_divide(subtract(rest, offset), name))
    return {name: found} if isinstance(found, int) and found >= 0 else {}

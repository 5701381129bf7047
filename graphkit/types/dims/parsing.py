"""From a dimension to its polynomial and back. Text is parsed here, and never executed."""

from __future__ import annotations

import functools
import re
from typing import TypeAlias

from graphkit.types.dims.polynomials import (
    BARE_NAME,
    MAX_DEGREE,
    ONE,
    Polynomial,
    TooLargeError,
    as_atom,
    as_number,
    constant,
    named,
    scaled,
    spell,
    times,
)
from graphkit.types.dims.simplifying import extreme, floored, modulo, summed

Dim: TypeAlias = int | str | None

_MAX_LENGTH = 1000
_MAX_BRACKETS = 32
_MAX_REREADINGS = 4

# Exporters write these for any unknown size, so two of them need not be equal.
_PLACEHOLDERS = frozenset(
    ("", "?", "*", "-1", "none", "null", "unk", "unknown", "undefined", "dynamic")
)
_TOKEN = re.compile(rf"'(?:[^'\\]|\\.)*'|{BARE_NAME.pattern}|[0-9]+|//|\*\*|\S", re.DOTALL)
# "batch-size" and "dim-0" are names, while "N-1" is a difference.
_HYPHENATED = re.compile(r"[\w.]+(-([^\W\d]|0)[\w.]*)+")

_Fraction: TypeAlias = tuple[Polynomial, int]
"""Over a positive number. Exporters write `floor(H/2 - 1/2)`."""


class UnknownError(ArithmeticError):
    """A dimension has no polynomial, being None or a placeholder."""


def canonical(dim: Dim) -> Dim:
    """A dimension as a file or a user wrote it, in its one spelling; None for a placeholder."""
    return _canonical(dim) if isinstance(dim, str) else dim


@functools.lru_cache(maxsize=8192)
def _canonical(text: str) -> Dim:
    try:
        return written(read(text))
    except UnknownError:
        return None


def written(polynomial: Polynomial) -> Dim:
    """A polynomial as a dimension; None if it is too large to be read again."""
    for _ in range(_MAX_REREADINGS):
        if (number := as_number(polynomial)) is not None:
            return number
        if (atom := as_atom(polynomial)) and atom.kind == "name":
            return atom.name
        # Reading may simplify further, and a spelling has to stand for what it is read as.
        text = spell(polynomial)
        again = _parsed(text)
        if again is None or again == polynomial:
            return None if again is None else text
        polynomial = again
    return None


def read(dim: Dim) -> Polynomial:
    """The polynomial of a dimension. Text that is not an expression is one name."""
    if dim is None:
        raise UnknownError
    return _read_text(dim) if isinstance(dim, str) else constant(dim)


@functools.lru_cache(maxsize=8192)
def _read_text(text: str) -> Polynomial:
    if text.strip().lower() in _PLACEHOLDERS:
        raise UnknownError
    polynomial = None if BARE_NAME.fullmatch(text) or _HYPHENATED.fullmatch(text) else _parsed(text)
    if polynomial is None or not isinstance(written(polynomial), str):
        return named(text)
    # Text such as "3" or "(N)" computes nothing, so whoever wrote it meant a label.
    atom = as_atom(polynomial)
    return named(text) if atom and atom.kind == "name" else polynomial


@functools.lru_cache(maxsize=8192)
def _parsed(text: str) -> Polynomial | None:
    if len(text) > _MAX_LENGTH or text.count("(") > _MAX_BRACKETS:
        return None
    try:
        return _Parser(text).whole()
    except (ValueError, ZeroDivisionError, TooLargeError):
        return None


class _Parser:
    """Reads Python's spelling and sympy's. Raises ValueError for anything else."""

    def __init__(self, text: str) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(text))]
        self._holds_placeholder = False

    def whole(self) -> Polynomial:
        # A size is a whole number, so rounding a fraction changes nothing.
        result = summed(_floor(self._sum()))
        if self._tokens != [""]:
            raise ValueError
        if self._holds_placeholder:
            raise UnknownError
        return result

    def _accept(self, *wanted: str) -> str:
        return self._tokens.pop() if self._tokens[-1] in wanted else ""

    def _close(self) -> None:
        if not self._accept(")"):
            raise ValueError

    def _sum(self) -> _Fraction:
        top, bottom = self._product()
        while sign := self._accept("+", "-"):
            other, under = self._product()
            top = summed(scaled(top, under), other, bottom if sign == "+" else -bottom)
            bottom *= under
        return top, bottom

    def _product(self) -> _Fraction:
        top, bottom = self._signed()
        while sign := self._accept("*", "/", "//", "%"):
            other, under = self._signed()
            if sign == "*":
                top, bottom = times(top, other), bottom * under
            elif sign == "//":
                top, bottom = floored(scaled(top, under), scaled(other, bottom)), 1
            elif sign == "%":
                top, bottom = modulo(_whole((top, bottom)), _whole((other, under))), 1
            elif (number := as_number(other)) and number > 0:
                top, bottom = scaled(top, under), bottom * number
            else:
                raise ValueError
        return top, bottom

    def _signed(self) -> _Fraction:
        sign = -1 if self._accept("-") else 1
        top, bottom = self._operand()
        if self._accept("**"):
            power = as_number(_whole(self._operand()))
            if power is None or not 0 <= power <= MAX_DEGREE:
                raise ValueError
            top, bottom = functools.reduce(times, [_whole((top, bottom))] * power, ONE), 1
        return scaled(top, sign), bottom

    def _operand(self) -> _Fraction:
        token = self._tokens.pop()
        if token == "(":
            inner = self._sum()
            self._close()
            return inner
        if token.isascii() and token.isdigit():
            return constant(int(token)), 1
        if len(token) > 1 and token[0] == "'":
            name = re.sub(r"\\(.)", r"\1", token[1:-1], flags=re.DOTALL)
        elif not BARE_NAME.fullmatch(token):
            raise ValueError
        elif self._accept("("):
            return self._call(token.lower()), 1
        else:
            name = token
        try:
            return read(name), 1
        except UnknownError:
            self._holds_placeholder = True
            return named(name), 1

    def _call(self, function: str) -> Polynomial:
        arguments = [self._sum()]
        while self._accept(","):
            arguments.append(self._sum())
        self._close()
        match function, arguments:
            case "min", _:
                return extreme("min", map(_whole, arguments))
            case "max", _:
                return extreme("max", map(_whole, arguments))
            case "floor", [fraction]:
                return _floor(fraction)
            case "ceil" | "ceiling", [(top, bottom)]:
                return scaled(_floor((scaled(top, -1), bottom)), -1)
            case "floordiv", [dividend, divisor]:
                return floored(_whole(dividend), _whole(divisor))
            case "mod" | "pythonmod", [dividend, divisor]:
                return modulo(_whole(dividend), _whole(divisor))
        raise ValueError


def _floor(fraction: _Fraction) -> Polynomial:
    return floored(fraction[0], constant(fraction[1]))


def _whole(fraction: _Fraction) -> Polynomial:
    if fraction[1] != 1:
        raise ValueError
    return fraction[0]

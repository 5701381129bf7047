"""What `==` and `!=` give for an outlet: a truth value that cannot pass for a tensor."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

from graphkit.errors import GraphError


class SamenessError(GraphError, AttributeError):
    """A comparison by identity was used as if it compared elements."""


def _counting(combine: Callable[[int, int], int]) -> Callable[[Sameness, object], Sameness]:
    """Truth values may still be joined and counted, and the result is no operand either."""

    def method(self: Sameness, other: object) -> Sameness:
        if not isinstance(other, int | Sameness):
            self.refuse()
        value = other._value if isinstance(other, Sameness) else other
        return Sameness(combine(self._value, value))

    return method


@functools.total_ordering
class Sameness:
    """Whether two things are the same outlet. It is no bool, which would become a constant."""

    __slots__ = ("_value",)
    __array_ufunc__ = None

    def __init__(self, value: int) -> None:
        self._value = value

    def refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        """Raise, for any use as a tensor."""
        raise SamenessError(
            "== and != tell whether two outlets are the same one, and compute nothing. "
            "To compare elements, write x.equal(y) or x.not_equal(y), or put the outlet first in "
            "np.equal and np.not_equal."
        )

    def __bool__(self) -> bool:
        return bool(self._value)

    def __index__(self) -> int:
        return int(self._value)

    def __eq__(self, other: object) -> Any:
        return self._value == other

    def __lt__(self, other: Any) -> Any:
        return self._value < other

    def __hash__(self) -> int:
        return hash(self._value)

    def __repr__(self) -> str:
        return repr(self._value)

    def __getattr__(self, name: str) -> NoReturn:
        self.refuse()

    __and__ = __rand__ = _counting(operator.and_)
    __or__ = __ror__ = _counting(operator.or_)
    __xor__ = __rxor__ = _counting(operator.xor)
    __add__ = __radd__ = _counting(operator.add)
    __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __matmul__ = refuse
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __rmatmul__ = refuse
    __array__ = __getitem__ = __invert__ = __neg__ = refuse

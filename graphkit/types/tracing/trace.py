"""The record of what was worked out from sizes, and the function that does it again."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias, cast

import attrs

from graphkit.types.dims.polynomials import (
    Polynomial,
    TooLargeError,
    as_number,
    constant,
    exact_quotient,
    named,
    plus,
    spell,
    times,
)
from graphkit.types.tracing.sizes import TracedSize

Replay: TypeAlias = Sequence[Any]
"""The kept values, for one set of sizes."""

_active: ContextVar[Trace | None] = ContextVar("graphkit_trace", default=None)
active_trace = _active.get
_ARITHMETIC = ("+", "-", "*", "//", "%")
_VARIABLE = re.compile(r"v\d+")


@attrs.frozen(eq=False)
class Deferred:
    """The result of a recorded call. It can only be passed to further calls, or kept."""

    text: str
    value: Any


class Trace:
    """A straight-line program over some sizes, with the guards under which it holds.

    Its source has only numbers, signs and names of our own. Any other object is passed to it.
    """

    def __init__(self, sizes: Sequence[int], open_positions: Container[int]) -> None:
        self.results: dict[tuple[object, ...], Any] = {}
        self.memo: dict[Hashable, Any] = {}
        """For results that hold traced sizes, and so must not outlive the trace."""
        self._lines: dict[str, str | None] = {}
        """Each expression in order, with the variable that it sets, or None for a guard."""
        self._interned: dict[Polynomial, TracedSize] = {}
        self._deferred: dict[str, Deferred] = {}
        self._objects: dict[Hashable, tuple[str, object]] = {}
        self._kept: list[str] = []
        self._is_recording = True
        # Equal sizes mostly are one size, and 0 and 1 behave unlike all others.
        variables: dict[int, int] = {}
        for position, size in enumerate(sizes):
            if position in open_positions and size > 1 and size not in variables:
                variables[size] = self.size(f"sizes[{position}]", size)
        self._variables = list(variables.values())
        self.sizes = [
            variables.get(s, s) if n in open_positions else s for n, s in enumerate(sizes)
        ]
        """The given sizes, of which the open ones are traced."""
        self._guard(f"sizes == {self.source_of(self.sizes)}")
        for variable in self._variables:
            self._guard(f"{self.source_of(variable)} > 1")

    @property
    def serves_other_sizes(self) -> bool:
        """Whether any size is still free to change."""
        return not all(cast("TracedSize", size).is_pinned for size in self._variables)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Make this the active trace. Afterwards its sizes refuse all use, being out of date."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)
            self._is_recording = False
            for table in (self.results, self.memo, self._interned, self._deferred):
                table.clear()

    def operate(self, sign: str, left: Any, right: Any, value: int) -> int | bool:
        """Record `left sign right`, whose result is `value`."""
        if not self._is_recording or any(
            type(each) is TracedSize and each.trace is not self for each in (left, right)
        ):
            raise RuntimeError("A traced size was used outside its trace.")
        try:
            return self._simplified(sign, left, right, value)
        except TooLargeError:  # too long to multiply out, so a replay works it out as it stands
            text = self._spelled(sign, left, right)
            if sign in _ARITHMETIC:
                return self.size(text, value)
            self._guard(text if value else f"not {text}")
            return value

    def _spelled(self, sign: str, left: Any, right: Any) -> str:
        return f"({self.source_of(left)}) {sign} ({self.source_of(right)})"

    def _simplified(self, sign: str, left: Any, right: Any, value: int) -> int | bool:
        first, second = _polynomial(left), _polynomial(right)
        if sign == "*":
            return self._of(times(first, second), value)
        if sign in "+-":
            return self._of(plus(first, second, 1 if sign == "+" else -1), value)
        text = self._spelled(sign, left, right)
        if sign not in _ARITHMETIC:
            if as_number(plus(first, second, -1)) is None:
                self._guard(text if value else f"not {text}")
            return value
        if (quotient := exact_quotient(first, second)) is None:
            return self.size(text, value)
        if type(right) is TracedSize:
            self._guard(right.text)
        return self._of(quotient, value) if sign == "//" else 0

    def pin(self, size: TracedSize) -> None:
        """Keep to the sizes at which this one has its present value."""
        if not self._is_recording:
            raise RuntimeError("A traced size was used outside its trace.")
        self._guard(f"{size.text} == {size.value}")
        size.is_pinned = True

    def size(self, source: str, value: int) -> int:
        """The size that an expression gives."""
        return self._of(named(self._variable(source)), value)

    def call(
        self, function: Callable[..., Any], args: Sequence[Any], now: Callable[[], Any]
    ) -> Any:
        """Record a call of a pure function, whose present result `now` gives."""
        source = f"{self.source_of(function)}({', '.join(map(self.source_of, args))})"
        if source not in self._deferred:
            value = now()
            self._deferred[source] = Deferred(self._variable(source), value)
        return self._deferred[source]

    def keep(self, value: object) -> int:
        """The position at which a replay will give a value."""
        self._kept.append(self.source_of(value))
        return len(self._kept) - 1

    def source_of(self, value: Any) -> str:
        """The expression for a value. Plain tuples and lists are looked into."""
        kind = type(value)
        if kind is TracedSize or kind is Deferred:
            text: str = value.text
            return text
        if kind is int or value is None:
            return str(value)
        if kind is tuple or kind is list:
            items = "".join([f"{x if type(x) is int else self.source_of(x)}," for x in value])
            if kind is list:
                return f"[{items}]"
            # Layers repeat their shapes, and a replay then makes each only once.
            return self._variable(f"({items})") if "v" in items else f"({items})"
        key = value if kind is bytes or kind is str else id(value)
        return self._objects.setdefault(key, (f"c{len(self._objects)}", value))[0]

    def compiled(self) -> Callable[[list[int]], Replay | None]:
        """A function from sizes to the kept values, or to None if a guard fails."""
        lines = [f"return [{', '.join(self._kept)}]"]
        needed = set(_VARIABLE.findall(lines[0]))
        for source, variable in reversed(self._lines.items()):
            if variable is None or variable in needed:
                needed.update(_VARIABLE.findall(source))
                lines.append(f"{variable} = {source}" if variable else f"if not ({source}): return")
        text = "def replay(sizes):\n " + "\n ".join(reversed(lines))
        scope: dict[str, Any] = dict(self._objects.values())

        @functools.cache  # compiling waits for another shape, which may never come
        def function() -> Callable[[list[int]], Replay | None]:
            exec(text, scope)
            return cast("Callable[[list[int]], Replay | None]", scope.pop("replay"))

        return lambda sizes: function()(sizes)

    def _of(self, polynomial: Polynomial, value: int) -> int:
        if as_number(polynomial) is not None:
            return value
        if polynomial not in self._interned:
            self._interned[polynomial] = TracedSize(self, polynomial, spell(polynomial), value)
        return cast("int", self._interned[polynomial])

    def _variable(self, source: str) -> str:
        return cast("str", self._lines.setdefault(source, f"v{len(self._lines)}"))

    def _guard(self, condition: str) -> None:
        self._lines[f" {condition}"] = None


def _polynomial(number: Any) -> Polynomial:
    return number.polynomial if type(number) is TracedSize else constant(number)

"""Ways to use traced sizes without pinning them. With no trace, each does the plain thing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec, TypeVar, cast

import attrs

from graphkit.types.tracing.sizes import TracedSize
from graphkit.types.tracing.trace import Deferred, Replay, Trace, active_trace

_P = ParamSpec("_P")
_T = TypeVar("_T")
_TRACED, _NESTING = (TracedSize, Deferred), (tuple, list)
_PLAIN = frozenset([int, str, float, type, type(None)])


def is_traced(value: Any) -> bool:
    """Whether a value, or anything in a plain tuple or list, may differ at another shape."""
    kind = type(value)
    if kind is tuple or kind is list:
        kinds = set(map(type, value))
        if not kinds.isdisjoint(_TRACED):
            return True
        return not kinds.isdisjoint(_NESTING) and any(map(is_traced, value))
    return kind is TracedSize or kind is Deferred


def present_value(value: _T | Deferred) -> _T:
    """A value at the shape being planned, with no guard: for a choice that is right either way."""
    item: Any = value
    kind = type(item)
    present: _T
    if kind is tuple or kind is list:
        present = kind([x if type(x) is int else present_value(x) for x in item])
    else:
        present = item.value if kind is TracedSize or kind is Deferred else item
    return present


def defer(function: Callable[..., _T], *args: Any) -> _T | Deferred:
    """A pure function's result; if an argument is traced, each new shape calls it again."""
    trace = active_trace()
    if trace is None or not is_traced(args):
        return function(*args)
    return cast("Deferred", trace.call(function, args, lambda: function(*present_value(args))))


def for_each_shape(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Run a function of sizes again for each new shape, rather than guard its branches.

    It must be pure, take traced sizes only by position, alone or in tuples and lists, and return
    ints, nested in the same way every time.
    """

    @functools.wraps(function)
    def traced(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        trace = active_trace()
        if trace is None or kwargs:
            return function(*args, **kwargs)
        result = defer(function, *args)
        if not isinstance(result, Deferred):
            return result
        return cast("_T", _as_sizes(trace, result.text, result.value))

    return traced


def _as_sizes(trace: Trace, source: str, value: Any) -> Any:
    if isinstance(value, tuple | list):
        return type(value)([_as_sizes(trace, f"{source}[{n}]", x) for n, x in enumerate(value)])
    return trace.size(source, value)


@for_each_shape
def least(*sizes: int) -> int:
    """`min`, with no guard on which size that is."""
    return min(sizes)


@for_each_shape
def greatest(*sizes: int) -> int:
    """`max`, with no guard on which size that is."""
    return max(sizes)


@attrs.frozen
class Kept(Generic[_T]):
    """A value that a run needs, as it is at the shape that was planned."""

    value: _T
    position: int | None = None

    def at(self, replay: Replay) -> _T:
        """The value for other sizes."""
        return self.value if self.position is None else cast("_T", replay[self.position])


def keep(value: _T) -> Kept[_T]:
    """Have each replay give a value, which may be plain tuples and lists of traced things."""
    trace = active_trace()
    if trace is None or not is_traced(value):
        return Kept(value)
    return Kept(present_value(value), trace.keep(value))


def fingerprint(value: Any) -> Hashable:
    """A key for a value that pins nothing. Values with one key are equal at every shape."""
    trace = active_trace()
    return cast("Hashable", value if trace is None else _fingerprint(value, trace.memo))


def _fingerprint(value: Any, memo: dict[Hashable, Any]) -> Any:
    kind: Any = type(value)
    if kind is tuple:
        return tuple([x if type(x) in _PLAIN else _fingerprint(x, memo) for x in value])
    if kind is TracedSize:
        return (TracedSize, value.text)
    # Layers share their records. An entry holds its record, so that no other gets the same id.
    if (known := memo.get(id(value))) is None:
        if not (fields := _compared_fields(kind)):
            return value
        key = _fingerprint((kind, *[getattr(value, field) for field in fields]), memo)
        known = memo[id(value)] = key, value
    return known[0]


@functools.cache
def _compared_fields(kind: Any) -> list[str]:
    is_record = attrs.has(kind) and kind.__eq__ is not object.__eq__
    return [field.name for field in attrs.fields(kind) if field.eq] if is_record else []


def cached_unless_tracing(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """`lru_cache` for a function of shapes."""
    cached = cast("Callable[_P, _T]", functools.lru_cache(maxsize=1024)(function))

    @functools.wraps(function)
    def choose(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return (cached if active_trace() is None else function)(*args, **kwargs)

    return choose

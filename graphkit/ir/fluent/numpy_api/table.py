"""Which of numpy's functions take outlets, and the error for the rest."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.blocks import guarded
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.base import all_or_none

_Function = TypeVar("_Function", bound=Callable[..., Any])
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
"""For each of numpy's functions, one that takes the same arguments in the same places."""

_IDLE: Mapping[str, tuple[Any, ...]] = {
    "out": (None,),
    "order": (None, "C", "K"),
    "where": (True,),
    "casting": ("same_kind",),
    "subok": (True, False),
    "copy": (None, True, False),
    "device": (None, "cpu"),
}
"""Options that mean nothing to a graph while they have one of these values."""


class UnsupportedCallError(GraphError, TypeError):
    """numpy was asked for something that cannot be built."""


def implements(*names: str) -> Callable[[_Function], _Function]:
    """Enter a function under numpy's names, of which an older numpy may lack some.

    One whose first parameter is `like` is given the outlet that was passed as `like=`.
    """

    def register(function: _Function) -> _Function:
        for name in names:
            home, _, last = name.rpartition(".")
            if (known := getattr(getattr(np, home) if home else np, last, None)) is not None:
                FUNCTIONS[known] = function
        return function

    return register


def call_function(
    x: Outlet, function: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    """Build what one of numpy's functions computes. `x` is the outlet that numpy asked."""
    name = f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}"
    if (build := FUNCTIONS.get(function)) is None:
        raise unsupported(name)
    parameters = inspect.signature(build).parameters
    if "like" in parameters:
        arguments = (x, *arguments)
    is_variadic = any(each.kind == each.VAR_POSITIONAL for each in parameters.values())
    places = [key for key, each in parameters.items() if each.kind < each.VAR_POSITIONAL]
    if len(arguments) > len(places) and not is_variadic:
        raise unsupported(f"{name} with {len(arguments)} arguments by position")
    placed = dict(zip(places, arguments, strict=False))
    check_options(name, {key: value for key, value in placed.items() if key in _IDLE})
    taken = {k: v for k, v in options.items() if k in parameters and k not in _IDLE}
    check_options(name, {key: value for key, value in options.items() if key not in taken})
    with building(name, x, [*arguments, *options.values()]):
        return build(*arguments, **taken)


def check_options(name: str, options: Mapping[str, Any]) -> None:
    """Raise for the first option that would change something."""
    for key, value in options.items():
        # Of all the functions, only ravel lets the order in memory decide its result.
        idle = ("C",) if (name, key) == ("numpy.ravel", "order") else _IDLE.get(key, ())
        if not isinstance(value, str | bool | None) or value not in idle:
            if key == "out":
                raise UnsupportedCallError(
                    f"{name} cannot write to out=, since an outlet has no contents yet. "
                    "Use its result: write a = a + x, and not a += x, where a is an array."
                )
            raise unsupported(f"{name} with {key}={value!r:.60}")


def unsupported(what: str) -> UnsupportedCallError:
    """The error for a function, or a use of one, that cannot be built."""
    return UnsupportedCallError(
        f"{what} is not supported on outlets. Build it from other functions, or with g.op."
    )


@guarded
def building(name: str, x: Outlet, operands: Sequence[Any]) -> Iterator[None]:
    """A block that adds all of its nodes or none, and whose errors name a function."""
    try:
        with all_or_none(x, operands):
            yield
    except UnsupportedCallError:
        raise
    except GraphError as error:
        raise type(error)(f"{name}: {error}") from None
    except (ValueError, TypeError, OverflowError) as error:  # numpy's own, about an argument
        raise GraphError(f"{name}: {error}") from error

"""Calls a user's pattern, condition or replacement with the arguments that it names."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from keyword import iskeyword
from typing import Any

from graphkit.errors import GraphError, suggest

RESERVED_NAMES = ("op", "match")
"""Arguments of these names are given the builder and the `Match`."""


class Callback:
    """A function that takes some of a pattern's arguments by name, or all of them in order."""

    def __init__(self, function: Callable[..., Any], role: str, names: Sequence[str]) -> None:
        self._function = function
        self._by_position: list[str] = []
        self._by_keyword: list[str] = []
        parameters = parameters_of(function, role)
        known = [*names, *RESERVED_NAMES]
        strangers = [p for p in parameters if _is_required(p) and p.name not in known]
        positional = [
            p for p in parameters if p.kind < p.VAR_POSITIONAL and p.name not in known[-2:]
        ]
        if any(p.kind == p.VAR_POSITIONAL for p in parameters) or (
            strangers and sum(map(_is_required, positional)) <= len(names) <= len(positional)
        ):
            self._take_in_order(parameters, names)
        elif strangers:
            raise GraphError(
                f"The {role} takes {strangers[0].name!r}, but the pattern's arguments are "
                f"({', '.join(names)}).{suggest(strangers[0].name, names)}"
            )
        else:
            self._take_by_name(parameters, names)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """Call the function with those of `values` that it takes."""
        return self._function(
            *[values[name] for name in self._by_position],
            **{name: values[name] for name in self._by_keyword},
        )

    def _take_in_order(self, parameters: Sequence[Parameter], names: Sequence[str]) -> None:
        known = [*names, *RESERVED_NAMES]
        self._by_keyword = [
            p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.name in known
        ]
        self._by_position = [name for name in names if name not in self._by_keyword]
        for index, parameter in enumerate(parameters):
            if parameter.kind < parameter.VAR_POSITIONAL and parameter.name in RESERVED_NAMES:
                self._by_position.insert(index, parameter.name)

    def _take_by_name(self, parameters: Sequence[Parameter], names: Sequence[str]) -> None:
        for parameter in parameters:
            if parameter.kind == parameter.VAR_KEYWORD:
                taken = [*self._by_position, *self._by_keyword]
                self._by_keyword += [name for name in names if name not in taken]
            elif parameter.name in (*names, *RESERVED_NAMES):
                positional = parameter.kind == parameter.POSITIONAL_ONLY
                (self._by_position if positional else self._by_keyword).append(parameter.name)


def parameters_of(function: Callable[..., Any], role: str) -> list[Parameter]:
    """The parameters of a user's function. Those of a model are its required inputs."""
    if hasattr(function, "_convert_function"):
        inputs = function._graph._inputs  # type: ignore[attr-defined]
        return _as_parameters([value._name for value in inputs if value._tensor is None])
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise GraphError(
            f"The {role} is a function such as `lambda x: x.relu()`, not {function!r}."
        ) from None


def _as_parameters(names: Sequence[str]) -> list[Parameter]:
    """A name that Python or a pattern cannot have is replaced by one for its place."""
    usable = [
        name if name.isidentifier() and not iskeyword(name) and name not in RESERVED_NAMES else ""
        for name in names
    ]
    for index, name in enumerate(usable):
        while not name or (name in usable and usable.index(name) != index):
            name = f"{name}_" if name else f"input{index}"
        usable[index] = name
    return [Parameter(name, Parameter.POSITIONAL_ONLY) for name in usable]


def _is_required(parameter: Parameter) -> bool:
    variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not variadic

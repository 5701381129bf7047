"""Reads an argument that is an attribute in some opsets and an input in others."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, Protocol, TypeAlias

import numpy as np

from graphkit.ops.schema.op_schema import OpSchema
from graphkit.types import Array

_Contents: TypeAlias = Callable[[Any], Array | None]
_value_of: _Contents = attrgetter("value")


class Applied(Protocol):
    """An operator with its arguments: a `Node`, whose inputs are outlets, or a rule's `Call`."""

    @property
    def schema(self) -> OpSchema | None:
        """The operator."""

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes that are set."""

    def input(self, index: int, /) -> Any:
        """An input, or None if it is omitted."""


def input_named(node: Applied, name: str) -> Any:
    """The input that gives an argument; None if it is omitted, or an attribute in this opset."""
    index = node.schema.positions.get(name) if node.schema else None
    return None if index is None else node.input(index)


def array_argument(
    node: Applied, name: str, default: Any = None, contents: _Contents = _value_of
) -> Array | None:
    """An argument's value: `default` if it is omitted, and None if it is computed at run time.

    `contents` gives the array that an input is known to hold, or None.
    """
    source = input_named(node, name)
    if source is not None:
        return contents(source)
    value = node.attrs.get(
        name, node.schema.defaults.get(name, default) if node.schema else default
    )
    return None if value is None else np.asarray(value)


def integers_argument(
    node: Applied, name: str, contents: _Contents = _value_of
) -> list[int] | None:
    """An argument that lists integers: empty if it is omitted, and None if it is computed."""
    array = array_argument(node, name, (), contents)
    return None if array is None else [int(number) for number in array.flat]

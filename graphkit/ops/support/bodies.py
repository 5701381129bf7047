"""What the body of an operator is written with.

A body is builder code that spells an operator out in standard ones. Sessions run it where there is
no kernel, on any provider, and `to_standard` puts it in the node's place. It is called as a kernel
is, but with outlets: the inputs by position, None for an omitted one, the attributes by keyword,
and `num_outputs` if it takes that. A constant input has its `.value`. It returns one outlet, or a
tuple for several. It raises OpsetTooOldError if the graph's opset lacks what it needs, as the
builder does, and GraphError, naming the attribute or input, for a form that it does not cover.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from graphkit.errors import GraphError

Value: TypeAlias = Any
"""An `Outlet`, which is defined above this package."""

FLOATS = ("float16", "bfloat16", "float", "double")
NARROW_FLOATS = ("float16", "bfloat16", "float")


def refuse(**arguments: object) -> None:
    """Raise if any of these inputs is given, or any of these attributes is other than 0."""
    for name, given in arguments.items():
        if given is not None and not (isinstance(given, int) and given == 0):
            raise GraphError(f"graphkit does not support its {name}.")


def rank_of(x: Value, name: str) -> int:
    """The rank of an input whose meaning depends on it."""
    if x.shape is None:
        raise GraphError(f"the rank of its {name} must be known; declare that value's type.")
    return len(x.shape)


def size_of(x: Value, axis: int) -> Value:
    """The size of an axis: a number if it is fixed, and otherwise an int64 scalar."""
    size = x.shape[axis] if x.shape else None
    return size if isinstance(size, int) else x.dim(axis)


def count_to(end: Value) -> Value:
    """0, 1, ... up to an int64 scalar."""
    return end.graph.constant(0).range(end, 1)

"""Reads the axes, sizes and counts that fluent methods are given."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from graphkit.errors import ConstantNeededError, GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.base import constant, in_pattern, is_outlet
from graphkit.ir.fluent.emit import emit
from graphkit.ir.fluent.sameness import Sameness
from graphkit.ops import AttrKind, AttrRef, checked_axis
from graphkit.types import INT64, Array, Dim, as_dtype, dims, is_integer

Axes: TypeAlias = "int | Sequence[int] | Array | AttrRef"
Size: TypeAlias = "int | str | Outlet | AttrRef"
"""A number, a dimension of the receiver or an expression over those, or an outlet."""
Sizes: TypeAlias = "Size | Sequence[Size] | Array"

_FIRST_WITH_NEGATIVE_AXES = 11


def as_int(value: Any, name: str) -> int:
    """An argument that has to be an integer when the graph is built."""
    if is_outlet(value) and value.value is not None:
        value = value.value
    if isinstance(value, Sameness):
        value.refuse()
    try:
        return operator.index(value)
    except TypeError:
        raise _refusal(f"{name} takes integers known in advance", value) from None


def flag(value: Any, name: str) -> Any:
    """An argument that is true or false, as a bool. A function's attribute is left as it is."""
    if isinstance(value, AttrRef):
        return value
    if is_outlet(value) and value.value is not None:
        value = value.value
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        value = value.item()
    if value is None or isinstance(value, int | Sameness):
        return bool(value)
    raise _refusal(f"{name} is True or False", value)


def switches(**flags: Any) -> dict[str, Any]:
    """The attributes for those flags that are set. Older opsets may lack the others."""
    return {name: flag(value, name) or None for name, value in flags.items()}


def _refusal(rule: str, given: Any) -> GraphError:
    return (ConstantNeededError if is_outlet(given) else GraphError)(f"{rule}, not {given!r}.")


def as_list(value: Any) -> list[Any]:
    """The items of a sequence or an array, or a single item as a list."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def as_ints(value: Any, name: str) -> list[int]:
    """An argument that is one integer or several."""
    if is_outlet(value) and value.value is not None:
        value = value.value
    return [as_int(item, name) for item in as_list(value)]


def spread(arguments: tuple[Any, ...]) -> Any:
    """The list that `f(a, b)` and `f([a, b])` both stand for."""
    return arguments[0] if len(arguments) == 1 else arguments


def rank_of(x: Outlet, purpose: str) -> int:
    """The rank of a value, where there is no doing without it."""
    if x.shape is None:
        raise GraphError(
            f"{purpose} needs to know the rank of {x.name!r} at opset {x.graph.opset}. "
            "Declare its shape, or reshape it first."
        )
    return len(x.shape)


def from_front(axis: int, rank: int) -> int:
    """An axis, checked and counted from the front."""
    try:
        return checked_axis(as_int(axis, "axis"), rank)
    except GraphError as error:
        raise type(error)(f"Bad axis: {error}") from None


def axis_for(x: Outlet, axis: int | AttrRef) -> int | AttrRef:
    """An axis of `x` as the graph's opset can spell it."""
    return axis if isinstance(axis, AttrRef) else _spelled(x, as_int(axis, "axis"), 0)


def _spelled(x: Outlet, axis: int, added: int) -> int:
    if axis >= 0 or x.shape is None or x.graph.opset >= _FIRST_WITH_NEGATIVE_AXES:
        return axis
    return from_front(axis, len(x.shape) + added)


def axes_for(x: Outlet, axes: Axes | Outlet, adding: bool = False) -> list[int] | Outlet | AttrRef:
    """Like `axis_for`, for several axes. Those known only at run time stay an outlet."""
    if isinstance(axes, AttrRef):
        if axes.kind == AttrKind.INT:
            return constant(x, axes).reshape(-1)
        return AttrRef(axes.name, axes.kind or AttrKind.INTS)
    if is_outlet(axes) and axes.value is None:
        return as_vector(axes)
    listed = as_ints(axes, "axes")
    return [_spelled(x, axis, len(listed) if adding else 0) for axis in listed]


def as_type(x: Outlet, dtype: Any) -> Outlet:
    """`x` in a dtype, as numpy spells them, which it may have already."""
    dtype = as_dtype(np.dtype(dtype))
    return x if x.dtype is not None and x.dtype == dtype else x.cast(dtype)


def as_int64(value: Outlet) -> Outlet:
    """An integer outlet as int64."""
    if value.dtype is None and in_pattern(value):
        return value
    if value.dtype is not None and not is_integer(value.dtype):
        raise GraphError(
            f"Sizes and indices are integers, but {value.name!r} is {value.type}. "
            "Convert it with .cast('int64')."
        )
    return value if value.dtype is not None and value.dtype == INT64 else value.cast(INT64)


def as_vector(value: Outlet) -> Outlet:
    """An integer outlet, scalar or flat, as a flat int64 one."""
    value = as_int64(value)
    if value.shape is None:
        return value if in_pattern(value) else value.reshape(-1)
    return value.unsqueeze(0) if value.shape == () else value


def size_list(x: Outlet, sizes: Sizes, name: str) -> list[int] | Outlet:
    """Sizes as plain numbers if they all are, and otherwise as one flat int64 outlet."""
    if isinstance(sizes, AttrRef) and sizes.kind != AttrKind.INT:
        return constant(x, AttrRef(sizes.name, AttrKind.INTS))
    parts = [_size(x, item, name) for item in as_list(sizes)]
    if all(isinstance(part, int) for part in parts):
        return [part for part in parts if isinstance(part, int)]
    vectors = [np.array([part]) if isinstance(part, int) else part for part in parts]
    first = vectors[0]
    return first if len(vectors) == 1 and is_outlet(first) else emit("Concat", *vectors, axis=0)


def size_vector(x: Outlet, sizes: Sizes, name: str) -> Outlet:
    """Sizes as one flat int64 outlet."""
    listed = size_list(x, sizes, name)
    return constant(x, np.array(listed, INT64)) if isinstance(listed, list) else listed


def measure(x: Outlet, dim: Dim) -> int | Outlet | None:
    """A dimension as a number, or as a vector computed from the sizes of `x` if it can be."""
    shape = x.shape or ()
    if not isinstance(dim, str):
        return dim
    if dim in shape:
        return x.shape_of().gather([shape.index(dim)])
    if all(name in shape for name in dims.names(dim)):
        computed: Outlet = dims.interpret(dim, lambda name: measure(x, name))
        return computed
    for size in shape:
        rest = dims.exact_divide(dim, size) if isinstance(size, str) else None
        if (factor := measure(x, rest)) is not None:
            return x.shape_of().gather([shape.index(size)]) * factor
    return None


def _size(x: Outlet, item: Any, name: str) -> int | Outlet:
    if is_outlet(item):
        return as_vector(item)
    if isinstance(item, AttrRef):
        return constant(x, AttrRef(item.name, AttrKind.INT)).unsqueeze(0)
    if isinstance(item, str) and (measured := measure(x, dims.canonical(item))) is not None:
        return measured
    if item is None or isinstance(item, str):
        raise GraphError(
            f"{name} cannot use {item!r}, which is not a named dimension of {x.name!r} "
            f"({x.type}). Read the size from a value that has it, as in x.dim(0)."
        )
    size = as_int(item, name)
    if not -(2**63) <= size < 2**63:
        raise GraphError(f"{name} cannot use {size}, which does not fit in int64.")
    return size

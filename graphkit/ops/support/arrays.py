"""What kernels of every family need: checked arguments and indices, and working precision."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any, Concatenate, ParamSpec, TypeAlias

import numpy as np

from graphkit.types import FLOAT32, STRING, Array, DType, is_float

# A list that is an attribute in old opsets and an input in new ones.
Integers: TypeAlias = Array | tuple[int, ...]

_Rest = ParamSpec("_Rest")


def as_ints(values: Integers | None) -> list[int]:
    """An attribute or an input as Python integers; none for an omitted one."""
    if values is None:
        return []
    return list(values) if isinstance(values, tuple) else values.reshape(-1).tolist()


def as_scalar(value: Array | float, name: str) -> Any:
    """The one element of an input, or an attribute, as a Python value."""
    value = np.asarray(value)
    if value.size != 1:
        raise ValueError(f"{name} must be a single value, but has shape {list(value.shape)}")
    return value.item()


def check_indices(indices: Array, size: int, axis: int) -> None:
    """Refuse indices that an axis of this size lacks. Negative ones count from its end."""
    if indices.size == 1 and -size <= indices.item() < size:
        return  # Shape arithmetic gathers one index at a time, and reductions are slow to start.
    if indices.size and (indices.min() < -size or indices.max() >= size):
        bad = indices[(indices < -size) | (indices >= size)].flat[0]
        raise IndexError(
            f"index {bad} is out of range [{-size}, {size - 1}] for axis {axis} of size {size}"
        )


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that an attribute cannot have."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def along(axis: int, index: slice | Array) -> tuple[Any, ...]:
    """A subscript that applies `index` to one axis, counted from the front."""
    return (*[slice(None)] * axis, index)


def zero_of(dtype: DType) -> Array:
    """The value that fills gaps: zero, false or the empty string."""
    return np.array("", STRING) if dtype == STRING else np.zeros((), dtype)


def working_dtype(dtype: DType) -> DType:
    """The dtype to compute in: float32 for the narrower floats, which round at every step."""
    return FLOAT32 if dtype.itemsize < 4 and is_float(dtype) else dtype


def widened(x: Array) -> Array:
    """An array in its working dtype."""
    return x.astype(working_dtype(x.dtype), copy=False)


def rounded_once(
    function: Callable[Concatenate[Array, _Rest], Array],
) -> Callable[Concatenate[Array, _Rest], Array]:
    """Widen a kernel's first input, and give the result that input's dtype."""

    @functools.wraps(function)
    def run(x: Array, /, *args: _Rest.args, **kwargs: _Rest.kwargs) -> Array:
        return np.asarray(function(widened(x), *args, **kwargs)).astype(x.dtype, copy=False)

    return run

"""Holds what a user's kernel or provider returns to the types that were planned for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphkit.providers.base import DeviceArray, Value
from graphkit.types import STRING, TensorType, ValueType, shapes_conflict


def checked_results(results: Sequence[Value], types: Sequence[ValueType | None]) -> list[Value]:
    """The results with scalars made arrays; ValueError if they are not of the expected types."""
    if not isinstance(results, list | tuple):
        raise ValueError(f"it must return a list of results, not a {type(results).__name__}")
    if len(results) != len(types):
        raise ValueError(f"it returned {len(results)} results where {len(types)} were expected")
    return [_checked(index, *pair) for index, pair in enumerate(zip(results, types, strict=True))]


def _checked(index: int, result: Value, type_: ValueType | None) -> Value:
    if not isinstance(type_, TensorType):
        return np.asarray(result) if isinstance(result, np.generic) else result
    array = result if isinstance(result, DeviceArray) else np.asarray(result)
    if isinstance(array, np.ndarray) and array.dtype.kind in "UT":
        array = array.astype(STRING)
    if array.dtype != type_.dtype or shapes_conflict(array.shape, type_.shape):
        raise ValueError(
            f"result {index} should be {type_}, but is {array.dtype}{list(array.shape)}"
        )
    return array

"""Reductions and running totals along axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from graphkit.ops.kernels.elementwise import divide
from graphkit.ops.kernels.support import (
    Integers,
    along,
    as_ints,
    as_scalar,
    checked_axis,
    rounded_once,
    widened,
)
from graphkit.ops.kernels.table import kernel
from graphkit.types import BOOL, INT64, Array, DType

_Axes: TypeAlias = tuple[int, ...]
# Reduces an array over axes, keeping them with size 1.
_Reducer: TypeAlias = Callable[[Array, _Axes], Any]


def _sum(x: Array, axes: _Axes) -> Any:
    return np.add.reduce(x, axes, keepdims=True)


def _product(x: Array, axes: _Axes) -> Any:
    return np.multiply.reduce(x, axes, keepdims=True)


def _mean(x: Array, axes: _Axes) -> Any:
    total = np.asarray(_sum(x, axes))
    count = math.prod(x.shape[axis] for axis in axes)
    if total.dtype.kind in "iu":
        count = max(count, 1)
    return divide(total, np.array(count, total.dtype))


def _extremes(dtype: DType) -> tuple[Any, Any]:
    if dtype == BOOL:
        return False, True
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -np.inf, np.inf


def _max(x: Array, axes: _Axes) -> Any:
    return np.maximum.reduce(x, axes, keepdims=True, initial=_extremes(x.dtype)[0])


def _min(x: Array, axes: _Axes) -> Any:
    return np.minimum.reduce(x, axes, keepdims=True, initial=_extremes(x.dtype)[1])


def _as_real(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def _log_sum_exp(x: Array, axes: _Axes) -> Any:
    x = _as_real(x)
    peak = _max(x, axes)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.log(_sum(np.exp(x - peak), axes)) + peak


_REDUCERS: dict[str, _Reducer] = {
    "ReduceL1": lambda x, axes: _sum(np.abs(x), axes),
    "ReduceL2": lambda x, axes: np.sqrt(_sum(np.square(_as_real(x)), axes)),
    "ReduceLogSum": lambda x, axes: np.log(_sum(x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _max,
    "ReduceMean": _mean,
    "ReduceMin": _min,
    "ReduceProd": _product,
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes: _sum(np.square(x), axes),
}


def _reduce(
    reducer: _Reducer,
    x: Array,
    axes: Integers | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Array:
    chosen = tuple(sorted({checked_axis(axis, x.ndim) for axis in as_ints(axes)}))
    if not chosen and not noop_with_empty_axes:
        chosen = tuple(range(x.ndim))
    result = np.asarray(reducer(widened(x), chosen)).astype(x.dtype, copy=False)
    return result if keepdims else result.squeeze(chosen)


for _op_type, _reducer in _REDUCERS.items():
    kernel(_op_type)(functools.partial(_reduce, _reducer))


def _locate(
    find: Callable[..., Array], x: Array, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Array:
    axis = checked_axis(axis, x.ndim)
    if x.shape[axis] == 0:
        raise ValueError(f"axis {axis} is empty, so it has no largest or smallest element")
    x = widened(x)
    if select_last_index:
        found = x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims))
    else:
        found = find(x, axis, keepdims=bool(keepdims))
    return np.asarray(found, INT64)


kernel("ArgMax")(functools.partial(_locate, np.argmax))
kernel("ArgMin")(functools.partial(_locate, np.argmin))


def _accumulate(ufunc: np.ufunc, x: Array, axis: int, exclusive: int, reverse: int) -> Array:
    axis = checked_axis(axis, x.ndim)
    result = np.empty(x.shape, x.dtype)
    source, target = (np.flip(x, axis), np.flip(result, axis)) if reverse else (x, result)
    if exclusive:
        target[along(axis, slice(1))] = ufunc.identity
        source, target = source[along(axis, slice(-1))], target[along(axis, slice(1, None))]
    ufunc.accumulate(source, axis, dtype=x.dtype, out=target)
    return result


@kernel("CumSum")
@rounded_once
def cumulative_sum(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    """Running sums along an axis."""
    return _accumulate(np.add, x, as_scalar(axis, "axis"), exclusive, reverse)


@kernel("CumProd")
@rounded_once
def cumulative_product(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    """Running products along an axis."""
    return _accumulate(np.multiply, x, as_scalar(axis, "axis"), exclusive, reverse)


@kernel("LogCumSumExp")
@rounded_once
def log_cumulative_sum_exp(x: Array, *, axis: int) -> Array:
    """The logarithm of running sums of exponentials."""
    return _accumulate(np.logaddexp, x, axis, exclusive=0, reverse=0)

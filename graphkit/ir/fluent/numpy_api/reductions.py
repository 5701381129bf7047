"""numpy's reductions, with the dtypes in which numpy accumulates."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import as_list, as_type
from graphkit.ir.fluent.base import in_pattern
from graphkit.ir.fluent.numpy_api.operands import (
    as_arrays,
    as_bool,
    fractional,
    is_typed,
    promoted,
    rank,
    several_axes,
    wide_dtype,
    widely,
)
from graphkit.ir.fluent.numpy_api.picking import diagonal
from graphkit.ir.fluent.numpy_api.table import implements, unsupported


def _accumulated(compute: Callable[[Outlet], Outlet], x: Outlet, dtype: Any) -> Outlet:
    if dtype is None and is_typed(x) and x.dtype is not None and x.dtype.kind in "biu":
        dtype = np.uint64 if x.dtype.kind == "u" else np.int64
    x = x if dtype is None else as_type(x, dtype)
    if x.dtype == np.uint64:  # Runtimes lack it, and int64 wraps around to the same bits.
        return compute(x.cast(np.int64)).cast(np.uint64)
    return widely(compute, x)


def _in_floats(compute: Callable[[Outlet], Outlet], x: Outlet, dtype: Any = None) -> Outlet:
    """Integers are taken as float64, and float16 is added up in float32."""
    x = fractional(x) if dtype is None else as_type(x, dtype)
    if x.dtype == np.float16 and not in_pattern(x):
        return compute(x.cast(np.float32)).cast(np.float16)
    return compute(x)


def _count(x: Outlet, axis: Any) -> Outlet:
    """How many elements each result is reduced from, in the dtype of `x`."""
    if axis is None:
        return x.size_of().cast_like(x)
    axes = as_list(axis) if x.ndim is None else several_axes(axis, x.ndim)
    return x.shape_of().gather(axes).cast_like(x).prod()


@implements("sum")
def _sum(
    a: Outlet, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Outlet:
    return _accumulated(lambda x: x.sum(axis, keepdims), a, dtype)


@implements("prod")
def _prod(
    a: Outlet, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Outlet:
    return _accumulated(lambda x: x.prod(axis, keepdims), a, dtype)


@implements("cumsum")
def _cumsum(a: Outlet, axis: int | None = None, dtype: Any = None, out: None = None) -> Outlet:
    return _accumulated(lambda x: x.cumsum(axis), a, dtype)


@implements("trace")
def _trace(
    a: Outlet, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Outlet:
    return _sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements("mean")
def _mean(
    a: Outlet, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Outlet:
    return _in_floats(lambda x: x.mean(axis, keepdims), a, dtype)


@implements("average")
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Outlet:
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    x, weight = promoted(*as_arrays([a, weights]))
    if np.result_type(getattr(a, "dtype", None) or np.asarray(a)).kind in "biu":
        x, weight = as_type(x, np.float64), as_type(weight, np.float64)
    if rank(weight) != rank(x) or (axis is not None and len(as_list(axis)) == rank(x) > 1):
        axes = [] if axis is None else several_axes(axis, rank(x))
        if len(axes) != rank(weight) or axes != sorted(axes):
            raise unsupported(f"numpy.average of {x.type} along {axis} by {weight.type}")
        weight = weight.unsqueeze([each for each in range(rank(x)) if each not in axes])
    return (x * weight).sum(axis, keepdims) / weight.sum(axis, keepdims)


def _variance(x: Outlet, axis: Any, keepdims: bool, ddof: float) -> Outlet:
    if not ddof:
        return x.var(axis, keepdims)
    squares = (x - x.mean(axis, keepdims=True)).square().sum(axis, keepdims)
    return squares / (_count(x, axis) - ddof).maximum(0)


@implements("var")
def _var(
    a: Outlet,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0,
) -> Outlet:
    return _in_floats(lambda x: _variance(x, axis, keepdims, ddof or correction), a, dtype)


@implements("std")
def _std(
    a: Outlet,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0,
) -> Outlet:
    return _in_floats(lambda x: _variance(x, axis, keepdims, ddof or correction).sqrt(), a, dtype)


@implements("max", "amax")
def _max(a: Outlet, axis: Any = None, out: None = None, keepdims: bool = False) -> Outlet:
    return widely(lambda x: x.max(axis, keepdims), a)


@implements("min", "amin")
def _min(a: Outlet, axis: Any = None, out: None = None, keepdims: bool = False) -> Outlet:
    return widely(lambda x: x.min(axis, keepdims), a)


@implements("ptp")
def _ptp(a: Outlet, axis: Any = None, out: None = None, keepdims: bool = False) -> Outlet:
    return _max(a, axis, keepdims=keepdims) - _min(a, axis, keepdims=keepdims)


@implements("any")
def _any(a: Outlet, axis: Any = None, out: None = None, keepdims: bool = False) -> Outlet:
    return a.any(axis, keepdims)


@implements("all")
def _all(a: Outlet, axis: Any = None, out: None = None, keepdims: bool = False) -> Outlet:
    return a.all(axis, keepdims)


@implements("count_nonzero")
def _count_nonzero(a: Outlet, axis: Any = None, *, keepdims: bool = False) -> Outlet:
    return as_bool(a).sum(axis, keepdims)


def _comparable(x: Outlet) -> Outlet:
    return x if (wide := wide_dtype(x)) is None else x.cast(wide)


@implements("argmax")
def _argmax(a: Outlet, axis: Any = None, out: None = None, *, keepdims: bool = False) -> Outlet:
    return _comparable(a).argmax(axis, keepdims)


@implements("argmin")
def _argmin(a: Outlet, axis: Any = None, out: None = None, *, keepdims: bool = False) -> Outlet:
    return _comparable(a).argmin(axis, keepdims)


@implements("linalg.norm")
def _norm(x: Outlet, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Outlet:
    if ord is None and axis is None:
        return _vector_norm(x, keepdims=keepdims)
    axes = list(range(rank(x))) if axis is None else as_list(axis)
    if len(axes) == 1:
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise GraphError(f"It takes one axis or two, not {len(axes)}.")
    if ord in (None, "fro", "f"):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if ord not in (1, -1, math.inf, -math.inf):
        raise unsupported(f"numpy.linalg.norm of a matrix with ord={ord!r}")
    sums = _vector_norm(x, axis=axes[abs(ord) != 1], keepdims=True, ord=1)
    return sums.max(axes, keepdims) if ord > 0 else sums.min(axes, keepdims)


@implements("linalg.vector_norm")
def _vector_norm(x: Outlet, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Outlet:
    if isinstance(ord, str):
        raise GraphError(f"A vector has no norm of order {ord!r}.")

    def norm(x: Outlet) -> Outlet:
        if ord in (1, 2):
            return x.reduce_l1(axis, keepdims) if ord == 1 else x.reduce_l2(axis, keepdims)
        if ord == 0:
            return x.not_equal(0).cast_like(x).sum(axis, keepdims)
        if math.isinf(ord):
            return x.abs().max(axis, keepdims) if ord > 0 else x.abs().min(axis, keepdims)
        return (x.abs() ** float(ord)).sum(axis, keepdims) ** (1 / float(ord))

    return _in_floats(norm, x)

"""Reductions and running totals along axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphkit.ops.schema import Trait, define
from graphkit.ops.standard.elementwise import divide
from graphkit.ops.support.arrays import Integers, along, as_ints, as_scalar, rounded_once, widened
from graphkit.ops.support.axes import on_axis, reducing
from graphkit.ops.support.call import Call, Inferred, along_axis
from graphkit.ops.support.dims import checked_axis, numbers
from graphkit.ops.support.values import converted, holding, largest, smallest
from graphkit.types import INT64, Array, Dim, Shape, TensorType, dims, extremes_of

_Axes: TypeAlias = tuple[int, ...]
# Reduces an array over axes, keeping them with size 1.
_Reducer: TypeAlias = Callable[[Array, _Axes], Any]
# How shape arithmetic is followed through a reduction of all the elements.
_Fold: TypeAlias = Callable[[Sequence[Dim]], Dim]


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


def _max(x: Array, axes: _Axes) -> Any:
    return np.maximum.reduce(x, axes, keepdims=True, initial=extremes_of(x.dtype)[0])


def _min(x: Array, axes: _Axes) -> Any:
    return np.minimum.reduce(x, axes, keepdims=True, initial=extremes_of(x.dtype)[1])


def _as_real(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def _log_sum_exp(x: Array, axes: _Axes) -> Any:
    x = _as_real(x)
    peak = _max(x, axes)
    peak = np.where(np.isfinite(peak), peak, 0)
    return np.log(_sum(np.exp(x - peak), axes)) + peak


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


def _infer_reduce(fold: _Fold | None, call: Call) -> Inferred:
    data = call.tensor(0)
    axes = call.listed("axes")
    if axes == () and call.attrs.get("noop_with_empty_axes"):
        return data
    type_ = TensorType(data.dtype, _reduced_shape(data.shape, axes, call.attrs["keepdims"]))
    source = call.inputs[0]
    elements = source.elements if source and fold else None
    if not fold or elements is None or type_.shape is None or dims.product(type_.shape) != 1:
        return type_
    return holding(type_, converted([fold(elements)], data.dtype))


def _reduced_shape(shape: Shape | None, axes: Shape | None, keepdims: int) -> Shape | None:
    if shape is None:
        return () if axes == () and not keepdims else None
    known = numbers(axes)
    if known is None:
        if keepdims:
            return tuple(1 if dim == 1 else None for dim in shape)
        return None if axes is None else (None,) * (len(shape) - len(axes))
    reduced = [checked_axis(axis, len(shape)) for axis in known] or range(len(shape))
    if keepdims:
        return tuple([1 if axis in reduced else dim for axis, dim in enumerate(shape)])
    return tuple([dim for axis, dim in enumerate(shape) if axis not in reduced])


def _define_reduction(name: str, reducer: _Reducer, fold: _Fold | None = None) -> None:
    define(
        name,
        rule=functools.partial(_infer_reduce, fold),
        kernel=functools.partial(_reduce, reducer),
        axes=reducing,
        traits=Trait.REDUCES,
        structural_inputs=(1,),
        became_inputs={"axes": 1},
    )


_define_reduction("ReduceL1", lambda x, axes: _sum(np.abs(x), axes))
_define_reduction("ReduceL2", lambda x, axes: np.sqrt(_sum(np.square(_as_real(x)), axes)))
_define_reduction("ReduceLogSum", lambda x, axes: np.log(_sum(x, axes)))
_define_reduction("ReduceLogSumExp", _log_sum_exp)
_define_reduction("ReduceMax", _max, lambda elements: largest(*elements) if elements else None)
_define_reduction("ReduceMean", _mean)
_define_reduction("ReduceMin", _min, lambda elements: smallest(*elements) if elements else None)
_define_reduction("ReduceProd", _product, dims.product)
_define_reduction("ReduceSum", _sum, dims.total)
_define_reduction("ReduceSumSquare", lambda x, axes: _sum(np.square(x), axes))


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


def _infer_arg_extreme(call: Call) -> Inferred:
    axes = (call.attrs["axis"],)
    return TensorType(INT64, _reduced_shape(call.shape(0), axes, call.attrs["keepdims"]))


define(
    "ArgMax", rule=_infer_arg_extreme, kernel=functools.partial(_locate, np.argmax), axes=reducing
)
define(
    "ArgMin", rule=_infer_arg_extreme, kernel=functools.partial(_locate, np.argmin), axes=reducing
)


def _accumulate(ufunc: np.ufunc, x: Array, axis: int, exclusive: int, reverse: int) -> Array:
    axis = checked_axis(axis, x.ndim)
    result = np.empty(x.shape, x.dtype)
    source, target = (np.flip(x, axis), np.flip(result, axis)) if reverse else (x, result)
    if exclusive:
        target[along(axis, slice(1))] = ufunc.identity
        source, target = source[along(axis, slice(-1))], target[along(axis, slice(1, None))]
    ufunc.accumulate(source, axis, dtype=x.dtype, out=target)
    return result


def _infer_cumulative(call: Call) -> Inferred:
    data = call.tensor(0)
    axis = call.scalar(1)
    if data.shape is not None and isinstance(axis, int):
        checked_axis(axis, len(data.shape))
    return data


@define("CumSum", rule=_infer_cumulative, structural_inputs=(1,), axes=on_axis())
@rounded_once
def cumulative_sum(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    """Running sums along an axis."""
    return _accumulate(np.add, x, as_scalar(axis, "axis"), exclusive, reverse)


@define("CumProd", rule=_infer_cumulative, structural_inputs=(1,), axes=on_axis())
@rounded_once
def cumulative_product(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    """Running products along an axis."""
    return _accumulate(np.multiply, x, as_scalar(axis, "axis"), exclusive, reverse)


@define("LogCumSumExp", rule=along_axis, axes=on_axis())
@rounded_once
def log_cumulative_sum_exp(x: Array, *, axis: int) -> Array:
    """The logarithm of running sums of exponentials."""
    return _accumulate(np.logaddexp, x, axis, exclusive=0, reverse=0)

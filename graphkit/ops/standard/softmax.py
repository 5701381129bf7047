"""Softmax and its relatives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from graphkit.ops.schema import Trait, define
from graphkit.ops.support.arrays import rounded_once
from graphkit.ops.support.axes import POOLED, from_axis, on_axis
from graphkit.ops.support.call import Call, Inferred, along_axis
from graphkit.ops.support.dims import checked_axis
from graphkit.types import Array


def _infer_over_trailing_axes(call: Call) -> Inferred:
    data = call.tensor(0)
    # The first version only flattens at the axis, which may then equal the rank.
    is_past_last = data.shape is not None and call.attrs["axis"] == len(data.shape)
    return data if is_past_last and call.schema.since_version == 1 else along_axis(call)


def _over_trailing_axes(function: Callable[..., Array], x: Array, *, axis: int) -> Array:
    """Before opset 13, these operators treat every axis from `axis` on as one."""
    axis = checked_axis(axis, x.ndim)
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return function(rows, axis=1).reshape(x.shape)


def _below_maximum(x: Array, axis: int) -> Array:
    shifted: Array = x - x.max(checked_axis(axis, x.ndim), keepdims=True, initial=-np.inf)
    return shifted


@define("Softmax", since=13, rule=along_axis, traits=Trait.NONE, axes=on_axis(POOLED))
@rounded_once
def softmax(x: Array, *, axis: int) -> Array:
    """Exponentials that sum to one along an axis."""
    result = _below_maximum(x, axis)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result


@define("LogSoftmax", since=13, rule=along_axis, traits=Trait.NONE, axes=on_axis(POOLED))
@rounded_once
def log_softmax(x: Array, *, axis: int) -> Array:
    """The logarithm of softmax, without its underflow."""
    result = _below_maximum(x, axis)
    if result.size:
        # Leaving the peak's 1 out of the sum keeps the digits of a probability near 1.
        others = np.exp(result)
        np.put_along_axis(others, result.argmax(axis, keepdims=True), 0, axis)
        result -= np.log1p(others.sum(axis, keepdims=True))
    return result


@define("Hardmax", since=13, rule=along_axis, traits=Trait.NONE, axes=on_axis(POOLED))
def hardmax(x: Array, *, axis: int) -> Array:
    """One at the first maximum along an axis, and zero elsewhere."""
    axis = checked_axis(axis, x.ndim)
    result = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


_define_old = functools.partial(
    define, rule=_infer_over_trailing_axes, axes=from_axis(POOLED), traits=Trait.OLD_MEANING
)
_define_old("Softmax", kernel=functools.partial(_over_trailing_axes, softmax))
_define_old("LogSoftmax", kernel=functools.partial(_over_trailing_axes, log_softmax))
_define_old("Hardmax", kernel=functools.partial(_over_trailing_axes, hardmax))

"""Softmax and its relatives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from graphkit.ops.kernels.support import checked_axis, rounded_once
from graphkit.ops.kernels.table import kernel
from graphkit.types import Array


def _below_maximum(x: Array, axis: int) -> Array:
    shifted: Array = x - x.max(checked_axis(axis, x.ndim), keepdims=True, initial=-np.inf)
    return shifted


@kernel("Softmax", since=13)
@rounded_once
def softmax(x: Array, *, axis: int) -> Array:
    """Exponentials that sum to one along an axis."""
    result = _below_maximum(x, axis)
    np.exp(result, out=result)
    result /= result.sum(axis, keepdims=True)
    return result


@kernel("LogSoftmax", since=13)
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


@kernel("Hardmax", since=13)
def hardmax(x: Array, *, axis: int) -> Array:
    """One at the first maximum along an axis, and zero elsewhere."""
    axis = checked_axis(axis, x.ndim)
    result = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def _over_trailing_axes(function: Callable[..., Array], x: Array, *, axis: int) -> Array:
    """Before opset 13, these operators treat every axis from `axis` on as one."""
    axis = checked_axis(axis, x.ndim)
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return function(rows, axis=1).reshape(x.shape)


kernel("Softmax")(functools.partial(_over_trailing_axes, softmax))
kernel("LogSoftmax")(functools.partial(_over_trailing_axes, log_softmax))
kernel("Hardmax")(functools.partial(_over_trailing_axes, hardmax))

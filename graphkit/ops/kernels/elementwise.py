"""Arithmetic, comparison, logic and selection, element by element."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkit.ops.kernels.erf import erf
from graphkit.ops.kernels.support import check_choice, rounded_once, widened
from graphkit.ops.kernels.table import kernel
from graphkit.types import Array, is_float

_EXACT_UFUNCS: dict[str, np.ufunc] = {
    "Abs": np.absolute,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseNot": np.invert,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "GreaterOrEqual": np.greater_equal,
    "IsNaN": np.isnan,
    "LessOrEqual": np.less_equal,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Sign": np.sign,
}
_FLOAT_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Erf": erf,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Log": np.log,
    "Log1p": np.log1p,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}


def _check_divisor(dividend: Array, divisor: Array) -> None:
    if dividend.size and not divisor.all():
        raise ValueError("integer division by zero")


def divide(a: Array, b: Array) -> Any:
    """a / b. Integers truncate toward zero."""
    if a.dtype.kind not in "iu":
        return np.divide(a, b)
    _check_divisor(a, b)
    return np.floor_divide(a - np.fmod(a, b), b)


@kernel("Mod")
def modulo(a: Array, b: Array, *, fmod: int) -> Any:
    """The remainder, with the sign of the divisor or, for `fmod`, of the dividend."""
    if a.dtype.kind in "iu":
        _check_divisor(a, b)
    return np.fmod(a, b) if fmod else np.remainder(a, b)


@rounded_once
def power(base: Array, exponent: Array) -> Any:
    """base ** exponent, in the dtype of the base."""
    if not is_float(base.dtype):
        return _integer_power(base, exponent)
    if exponent.size == 1 and exponent.ndim <= base.ndim:
        # These two fill exported transformers, and pow is many times slower than multiplying.
        if exponent.item() == 2:
            return np.square(base)
        if exponent.item() == 3:
            return np.square(base) * base
    return np.power(base, widened(exponent))


def _integer_power(base: Array, exponent: Array) -> Any:
    if is_float(exponent.dtype):
        return np.power(base.astype(np.float64), exponent.astype(np.float64))
    result = np.power(base, np.abs(exponent.astype(np.int64)))
    # The reciprocal of an integer truncates to 0, but for 1 and -1.
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, result)


_BINARY_FUNCTIONS: dict[str, Callable[[Array, Array], Any]] = {
    "Add": np.add,
    "And": np.logical_and,
    "Div": divide,
    "Equal": np.equal,
    "Greater": np.greater,
    "Less": np.less,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Pow": power,
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}


def _aligned_at_axis(
    function: Callable[[Array, Array], Any],
    a: Array,
    b: Array,
    *,
    broadcast: int,
    axis: int | None = None,
) -> Any:
    """Before opset 7, the second operand's dimensions line up with the first's from `axis`."""
    if broadcast and axis is not None:
        start = axis + a.ndim if axis < 0 else axis
        b = b.reshape(b.shape + (1,) * (a.ndim - start - b.ndim))
    return function(a, b)


def _register_tables() -> None:
    for op_type, ufunc in _EXACT_UFUNCS.items():
        kernel(op_type)(ufunc)
    for op_type, unary in _FLOAT_FUNCTIONS.items():
        kernel(op_type)(rounded_once(unary))
    for op_type, binary in _BINARY_FUNCTIONS.items():
        kernel(op_type)(functools.partial(_aligned_at_axis, binary))
        kernel(op_type, since=7)(binary)


_register_tables()


@kernel("BitShift")
def bit_shift(x: Array, amount: Array, *, direction: str) -> Any:
    """Shift bits left or right."""
    check_choice("direction", direction, ("LEFT", "RIGHT"))
    return np.left_shift(x, amount) if direction == "LEFT" else np.right_shift(x, amount)


@kernel("IsInf")
def is_inf(x: Array, *, detect_negative: int, detect_positive: int) -> Any:
    """Which elements are infinite, of the wanted signs."""
    x = widened(x)
    return ((x == np.inf) & bool(detect_positive)) | ((x == -np.inf) & bool(detect_negative))


@kernel("Max")
def maximum(*inputs: Array) -> Array:
    """The largest of the inputs, or NaN if any is."""
    return functools.reduce(np.maximum, inputs)


@kernel("Min")
def minimum(*inputs: Array) -> Array:
    """The smallest of the inputs, or NaN if any is."""
    return functools.reduce(np.minimum, inputs)


@kernel("Sum")
@rounded_once
def total(first: Array, *others: Array) -> Array:
    """The sum of the inputs."""
    return functools.reduce(np.add, map(widened, others), first)


@kernel("Mean")
@rounded_once
def mean(first: Array, *others: Array) -> Any:
    """The mean of the inputs."""
    return total(first, *others) / (1 + len(others))


@kernel("Clip", since=11)
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    """Limit values to a range. Where the bounds cross, the upper one wins."""
    if low is None:
        return x if high is None else np.minimum(x, high.reshape(()))
    if high is None:
        return np.maximum(x, low.reshape(()))
    return np.clip(x, low.reshape(()), high.reshape(())).astype(x.dtype, copy=False)


@kernel("Clip")
def clip_by_attributes(x: Array, *, min: float = -np.inf, max: float = np.inf) -> Any:
    """Clip, before its bounds were inputs."""
    return clip(x, np.array(min, x.dtype), np.array(max, x.dtype))


@kernel("Where")
def where(condition: Array, x: Array, y: Array) -> Array:
    """x where the condition holds, else y."""
    return np.where(condition, x, y)

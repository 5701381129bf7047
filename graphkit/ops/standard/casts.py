"""Conversions between element types."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from graphkit.ops.facts import Fact
from graphkit.ops.schema import Trait, define
from graphkit.ops.support import values
from graphkit.ops.support.arrays import check_choice, widened
from graphkit.ops.support.axes import FIXED, on_axis
from graphkit.ops.support.call import Call, Inferred
from graphkit.types import (
    STRING,
    Array,
    DType,
    TensorType,
    as_dtype,
    dtype_name,
    is_float,
    is_integer,
    limits_of,
)

_E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
_E8M0_BIAS = 127
_E8M0_NAN = 255


def convert(x: Array, dtype: DType, *, saturate: int = 1, round_mode: str = "up") -> Array:
    """`x` in another dtype, by the rules of Cast."""
    if x.dtype == dtype:
        return x
    if dtype == STRING:
        return _to_strings(_in_builtin_dtype(x))
    x = _from_strings(x, dtype) if x.dtype == STRING else _in_builtin_dtype(x)
    if dtype == _E8M0:
        return _to_power_of_two(x, saturate, round_mode)
    if dtype.itemsize == 1 and is_float(dtype):
        return _to_tiny_float(x, dtype, saturate)
    return x.astype(dtype, copy=False)


def _in_builtin_dtype(x: Array) -> Array:
    """The same values in one of numpy's own dtypes, as ml_dtypes lacks casts among its own."""
    return x.astype(np.int8) if x.dtype.kind == "V" and is_integer(x.dtype) else widened(x)


def _to_tiny_float(x: Array, dtype: DType, saturate: int) -> Array:
    if x.dtype.kind != "f":
        x = x.astype(np.float32)
    if saturate:
        largest = float(limits_of(dtype).max)
        x = np.asarray(x.clip(-largest, largest))
    return x.astype(dtype)


def _to_power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    check_choice("round_mode", round_mode, ("up", "down", "nearest"))
    magnitude = np.abs(x.astype(np.float64))
    limited = np.clip(magnitude, 2.0**-_E8M0_BIAS, 2.0**_E8M0_BIAS)
    fraction, exponent = np.frexp(limited)  # The fraction is in [0.5, 1).
    code = exponent - 1 + _E8M0_BIAS
    if round_mode != "down":
        code += fraction > 0.5 if round_mode == "up" else fraction >= 0.75
    invalid = np.isnan(magnitude) if saturate else limited != magnitude
    powers: Array = np.where(invalid, _E8M0_NAN, code).astype(np.uint8).view(_E8M0)
    return powers


def _float_text(number: float) -> str:
    if math.isnan(number):
        return "NaN"
    return f"{number:.8g}".replace("inf", "INF")


def _integer_text(number: int) -> str:
    return f"{number:d}"


def _to_strings(x: Array) -> Array:
    write = _float_text if x.dtype.kind == "f" else _integer_text
    return np.asarray(np.frompyfunc(write, 1, 1)(x), STRING)


def _low_64_bits(text: str) -> int:
    try:
        number = int(text)  # Through float, large integers would lose digits.
    except ValueError:
        number = int(float(text))
    return number % 2**64


def _from_strings(x: Array, dtype: DType) -> Array:
    try:
        if is_integer(dtype):
            return np.asarray(np.frompyfunc(_low_64_bits, 1, 1)(x), np.uint64).view(np.int64)
        return x.astype(np.float64)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"cannot read a string as {dtype_name(dtype)}: {error}") from None


def _infer_cast(call: Call) -> Inferred:
    return _cast_to(call.inputs[0], call.dtype_attribute("to"))


def _cast_to(source: Fact | None, dtype: DType) -> Inferred:
    assert source is not None
    return values.cast(source, TensorType(dtype, source.shape))


@define("Cast", rule=_infer_cast, traits=Trait.ELEMENTWISE | Trait.INFERS_UNTYPED)
def cast(x: Array, *, to: int | str, saturate: int = 1, round_mode: str = "up") -> Array:
    """Convert to an element type, given by its code or, before opset 6, its name."""
    dtype = as_dtype(to.lower() if isinstance(to, str) else to)
    return convert(x, dtype, saturate=saturate, round_mode=round_mode)


def _infer_cast_like(call: Call) -> Inferred:
    return _cast_to(call.inputs[0], call.tensor(1).dtype)


@define("CastLike", rule=_infer_cast_like, axes="*,_->*")
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    """Convert to the element type of another tensor."""
    return convert(x, like.dtype, saturate=saturate, round_mode=round_mode)


def _bit_width(dtype: DType) -> int:
    return (
        int(limits_of(dtype).bits) if is_float(dtype) or is_integer(dtype) else 8 * dtype.itemsize
    )


@define("BitCast", axes="*->*")
def bit_cast(x: Array, *, to: int) -> Array:
    """The same bits, read as another element type of the same width."""
    dtype = as_dtype(to)
    if STRING in (x.dtype, dtype) or _bit_width(x.dtype) != _bit_width(dtype):
        raise ValueError(
            f"{dtype_name(x.dtype)} and {dtype_name(dtype)} are not numbers of the same width"
        )
    return x.view(dtype)


define("Pack", axes=on_axis(FIXED))
define("Unpack", structural_inputs=(1,), axes=on_axis(FIXED))

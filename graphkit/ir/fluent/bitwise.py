"""The bitwise operators, which are logical on bool."""

from __future__ import annotations

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.base import (
    Operand,
    OutletMixin,
    atomic,
    constant,
    holds_integers,
    outlet_like,
)
from graphkit.ir.fluent.emit import emit, has_operator
from graphkit.types import BOOL, INT64, DType

_FIRST_WITH_SIGNED_SHIFTS = 28
_EXACT_BITS = 32  # The oldest opsets add integers up as doubles.


class Bitwise(OutletMixin):
    """An outlet with no type, as inside a function, is taken to be bool by `&`, `|`, `^`, `~`."""

    __slots__ = ()

    def bitwise_and(self, other: Operand) -> Outlet:
        """`self & other`."""
        return _combine(self._outlet, other, "And")

    def bitwise_or(self, other: Operand) -> Outlet:
        """`self | other`."""
        return _combine(self._outlet, other, "Or")

    def bitwise_xor(self, other: Operand) -> Outlet:
        """`self ^ other`."""
        return _combine(self._outlet, other, "Xor")

    @atomic
    def bitwise_not(self) -> Outlet:
        """`~self`."""
        x = self._outlet
        if x.dtype is None or x.dtype == BOOL:
            return emit("Not", x)
        if has_operator(x, "BitwiseNot"):
            return emit("BitwiseNot", x)
        return outlet_like(~np.zeros((), _integer_dtype(x)), x) - x

    @atomic
    def shift_left(self, count: Operand) -> Outlet:
        """`self << count`."""
        return _shift(self._outlet, outlet_like(count, self._outlet), "LEFT")

    @atomic
    def shift_right(self, count: Operand) -> Outlet:
        """`self >> count`, which keeps the sign."""
        return _shift(self._outlet, outlet_like(count, self._outlet), "RIGHT")

    __and__ = __rand__ = bitwise_and
    __or__ = __ror__ = bitwise_or
    __xor__ = __rxor__ = bitwise_xor
    __invert__ = bitwise_not
    __lshift__ = shift_left
    __rshift__ = shift_right

    @atomic
    def __rlshift__(self, other: Operand) -> Outlet:
        return outlet_like(other, self._outlet) << self._outlet

    @atomic
    def __rrshift__(self, other: Operand) -> Outlet:
        return outlet_like(other, self._outlet) >> self._outlet


@atomic
def _combine(x: Outlet, operand: Operand, op_type: str) -> Outlet:
    other = outlet_like(operand, x)
    typed = other if x.dtype is None else x
    if typed.dtype is None or typed.dtype == BOOL:
        return emit(op_type, x, other)
    dtype = _integer_dtype(typed)
    if has_operator(x, "BitwiseAnd"):
        return emit("Bitwise" + op_type, x, other)
    bits, signed = 8 * dtype.itemsize, dtype.kind == "i"
    common = _common_bits(x.cast(INT64), other.cast(INT64), bits, signed).cast(dtype)
    if op_type == "And":
        return common
    return (x - common) + (other if op_type == "Or" else other - common)


def _common_bits(first: Outlet, second: Outlet, bits: int, signed: bool) -> Outlet:
    """Bitwise and of the low bits of int64 values, by arithmetic along a new axis."""
    if bits > _EXACT_BITS:
        base = 1 << _EXACT_BITS
        high = _common_bits(first // base, second // base, _EXACT_BITS, signed=True)
        return high * base + _common_bits(first, second, _EXACT_BITS, signed=False)
    powers = 1 << np.arange(bits, dtype=INT64)
    first_bits, second_bits = (x.unsqueeze(-1).floor_div(powers) % 2 for x in (first, second))
    place_values = np.append(powers[:-1], -powers[-1] if signed else powers[-1])
    return (first_bits * second_bits).matmul(place_values)


def _shift(x: Outlet, count: Outlet, direction: str) -> Outlet:
    native = x.dtype is None or x.dtype.kind == "u" or x.graph.opset >= _FIRST_WITH_SIGNED_SHIFTS
    if native and has_operator(x, "BitShift"):
        return emit("BitShift", x, count, direction=direction)
    dtype = _integer_dtype(x)
    bits = 8 * dtype.itemsize
    # In two halves, so that each power of two fits in the dtype.
    powers = constant(x, (1 << np.arange(bits // 2 + 1)).astype(dtype))
    total = count.cast(INT64).minimum(bits)
    half = emit("Div", total, 2)
    first, second = powers.gather(half), powers.gather(total - half)
    return x * first * second if direction == "LEFT" else x // first // second


def _integer_dtype(x: Outlet) -> DType:
    if x.dtype is None or not holds_integers(x):
        raise GraphError(
            f"Bitwise operators take integers or bool, but {x.name!r} is {x.type}. "
            "Convert it first, as in .cast('int64')."
        )
    return x.dtype

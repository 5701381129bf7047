"""The arithmetic operators and matrix products."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.core.tree import Atomic
from graphkit.ir.fluent.arguments import flag
from graphkit.ir.fluent.base import (
    Operand,
    OutletMixin,
    atomic,
    holds_floats,
    holds_integers,
    like,
    outlet_like,
)
from graphkit.ir.fluent.emit import emit, has_operator
from graphkit.ir.fluent.literals import is_literal
from graphkit.types import FLOAT32

_FIRST_WITH_FLOORED_FLOAT_MOD = 28
_FIRST_WITH_OPTIONAL_GEMM_BIAS = 11
_READY = (OutletMixin, np.ndarray)
_NO_TRANSACTION = contextlib.nullcontext()


def _reflected(op_type: str) -> Callable[[Any, Operand], Outlet]:
    return lambda self, other: _binary(self, op_type, other, reflected=True)


class Arithmetic(OutletMixin):
    """A Python number or list takes the outlet's dtype; an array or outlet must already have it."""

    __slots__ = ()

    def add(self, other: Operand) -> Outlet:
        """`self + other`."""
        return _binary(self._outlet, "Add", other)

    def sub(self, other: Operand) -> Outlet:
        """`self - other`."""
        return _binary(self._outlet, "Sub", other)

    def mul(self, other: Operand) -> Outlet:
        """`self * other`."""
        return _binary(self._outlet, "Mul", other)

    def div(self, other: Operand) -> Outlet:
        """`self / other`, for floats."""
        _refuse_integer_division(self._outlet)
        return _binary(self._outlet, "Div", other)

    def pow(self, exponent: Operand) -> Outlet:
        """`self ** exponent`."""
        return _binary(self._outlet, "Pow", exponent)

    def matmul(self, other: Operand) -> Outlet:
        """`self @ other`."""
        return _binary(self._outlet, "MatMul", other)

    @atomic
    def floor_div(self, other: Operand) -> Outlet:
        """`self // other`, which rounds toward minus infinity."""
        return _floor_divide(self._outlet, outlet_like(other, self._outlet))

    @atomic
    def mod(self, other: Operand) -> Outlet:
        """`self % other`, which has the sign of `other`."""
        return _floor_remainder(self._outlet, outlet_like(other, self._outlet))

    @atomic
    def fmod(self, other: Operand) -> Outlet:
        """The remainder that has the sign of `self`."""
        return _truncated_remainder(self._outlet, outlet_like(other, self._outlet))

    def neg(self) -> Outlet:
        """`-self`."""
        return emit("Neg", self)

    def abs(self) -> Outlet:
        """`abs(self)`."""
        return emit("Abs", self)

    def square(self) -> Outlet:
        """`self * self`."""
        return emit("Mul", self, self)

    @atomic
    def gemm(
        self,
        weights: Operand,
        bias: Operand | None = None,
        *,
        alpha: float | None = None,
        beta: float | None = None,
        trans_a: bool = False,
        trans_b: bool = False,
    ) -> Outlet:
        """`alpha * self @ weights + beta * bias` for matrices, either of them transposed first."""
        x = self._outlet
        if bias is None and x.graph.opset < _FIRST_WITH_OPTIONAL_GEMM_BIAS:
            bias = 0
        return emit(
            "Gemm", x, like(weights, x), C=None if bias is None else like(bias, x),
            alpha=alpha, beta=beta,
            transA=flag(trans_a, "trans_a") or None, transB=flag(trans_b, "trans_b") or None,
        )  # fmt: skip

    def einsum(self, equation: str, *others: Operand) -> Outlet:
        """An Einstein sum whose first operand is `self`. It needs opset 12."""
        return emit("Einsum", self, *others, equation=equation)

    mat_mul = matmul
    __add__ = add
    __sub__ = sub
    __mul__ = mul
    __truediv__ = div
    __floordiv__ = floor_div
    __mod__ = mod
    __pow__ = pow
    __matmul__ = matmul
    __neg__ = neg
    __abs__ = abs
    __radd__ = _reflected("Add")
    __rsub__ = _reflected("Sub")
    __rmul__ = _reflected("Mul")
    __rpow__ = _reflected("Pow")
    __rmatmul__ = _reflected("MatMul")

    def __pos__(self) -> Outlet:
        return emit("Identity", self)

    @atomic
    def __divmod__(self, other: Operand) -> tuple[Outlet, Outlet]:
        return self.floor_div(other), self.mod(other)

    def __rtruediv__(self, other: Operand) -> Outlet:
        _refuse_integer_division(self._outlet)
        return _binary(self._outlet, "Div", other, reflected=True)

    @atomic
    def __rfloordiv__(self, other: Operand) -> Outlet:
        return _floor_divide(outlet_like(other, self._outlet), self._outlet)

    @atomic
    def __rmod__(self, other: Operand) -> Outlet:
        return _floor_remainder(outlet_like(other, self._outlet), self._outlet)


def _binary(x: Outlet, op_type: str, other: Operand, reflected: bool = False) -> Outlet:
    # Usually only one node is at stake, and this is the commonest call of all.
    is_one_node = isinstance(other, _READY) or (is_literal(other) and x.dtype is not None)
    with _NO_TRANSACTION if is_one_node else Atomic(x.graph._tree):
        other = like(other, x)
        return emit(op_type, other, x) if reflected else emit(op_type, x, other)


def _refuse_integer_division(x: Outlet) -> None:
    if holds_integers(x):
        raise GraphError(
            f"{x.name!r} is {x.type}, and / does not round. Write // to round down, "
            "or .cast('float') first for a fraction."
        )


def _floor_divide(x: Outlet, divisor: Outlet) -> Outlet:
    if holds_integers(x):
        return _floor_divide_integers(x, divisor)
    if holds_floats(x) and (_is_power_of_two(divisor) or not has_operator(x, "Mod")):
        return (x / divisor).floor()
    # A rounded x / divisor can land on a whole number that the true quotient falls short of.
    remainder = _truncated_remainder(x, divisor)
    quotient = emit("Div", x - remainder, divisor) - _opposed(remainder, divisor).cast_like(x)
    if x.dtype is None:
        return quotient
    quotient = (quotient + 0.5).floor()
    if divisor.value is not None and divisor.value.all():
        return quotient
    return divisor.equal(0).where(x / divisor, quotient)


def _floor_divide_integers(x: Outlet, divisor: Outlet) -> Outlet:
    quotient = emit("Div", x, divisor)
    if x.dtype is not None and x.dtype.kind == "u":
        return quotient
    truncated = x - quotient * divisor
    if not has_operator(x, "Mod"):
        return quotient - _opposed(truncated, divisor).cast_like(x)
    # The two remainders differ by one divisor exactly where truncating rounded up.
    return quotient - emit("Div", emit("Mod", x, divisor) - truncated, divisor)


def _floor_remainder(x: Outlet, divisor: Outlet) -> Outlet:
    integers = holds_integers(x)
    if (integers and has_operator(x, "Mod")) or x.graph.opset >= _FIRST_WITH_FLOORED_FLOAT_MOD:
        return emit("Mod", x, divisor)
    remainder = _truncated_remainder(x, divisor)
    opposed = _opposed(remainder, divisor)
    if integers:
        return remainder + opposed.cast_like(x) * divisor
    return opposed.where(remainder + divisor, remainder)


def _truncated_remainder(x: Outlet, divisor: Outlet) -> Outlet:
    if has_operator(x, "Mod"):
        return emit("Mod", x, divisor, fmod=1)
    quotient = emit("Div", x, divisor)
    return x - (quotient if holds_integers(x) else quotient.trunc()) * divisor


def _opposed(remainder: Outlet, divisor: Outlet) -> Outlet:
    """Where a remainder is not zero and its sign is not the divisor's."""
    if holds_integers(remainder):
        return remainder.cast(FLOAT32) * divisor.cast(FLOAT32) < 0
    if divisor.value is not None and np.all(divisor.value > 0):
        return remainder < 0
    return remainder * divisor.sign() < 0


def _is_power_of_two(divisor: Outlet) -> bool:
    value = divisor.value
    return value is not None and value.size == 1 and math.frexp(value.item())[0] == 0.5

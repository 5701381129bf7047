"""Comparing values and choosing between them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.base import (
    Operand,
    OutletMixin,
    atomic,
    constant,
    holds_bools,
    holds_floats,
    in_pattern,
    is_outlet,
    like,
    outlet_like,
)
from graphkit.ir.fluent.emit import emit, has_operator, native_or
from graphkit.ir.fluent.literals import LITERAL_TYPES
from graphkit.ir.fluent.sameness import Sameness
from graphkit.ops import AttrRef
from graphkit.types import BOOL, INT64, Tensor

_SAMENESS = (Sameness(False), Sameness(True))
_OPERANDS = (OutletMixin, *LITERAL_TYPES, np.ndarray, Tensor, AttrRef, Sameness)
_FIRST_WITH_BROADCAST_MAX = 8
_FIRST_WITH_FLOAT_EQUAL = 11
_FIRST_WITH_CLIP_INPUTS = 11
_FIRST_WITH_INTEGER_MAX = 12


class Comparison(OutletMixin):
    """`==` and `!=` compare outlets by identity; `equal` and `not_equal` compare elements."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return _SAMENESS[self is other] if isinstance(other, _OPERANDS) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return _SAMENESS[self is not other] if isinstance(other, _OPERANDS) else NotImplemented

    def less(self, other: Operand) -> Outlet:
        """`self < other`."""
        return _order(self._outlet, other, "Less")

    def greater(self, other: Operand) -> Outlet:
        """`self > other`."""
        return _order(self._outlet, other, "Greater")

    def less_or_equal(self, other: Operand) -> Outlet:
        """`self <= other`."""
        return _order(self._outlet, other, "LessOrEqual")

    def greater_or_equal(self, other: Operand) -> Outlet:
        """`self >= other`."""
        return _order(self._outlet, other, "GreaterOrEqual")

    __lt__ = less
    __gt__ = greater
    __le__ = less_or_equal
    __ge__ = greater_or_equal

    @atomic
    def equal(self, other: Operand) -> Outlet:
        """Where the elements are equal."""
        x = self._outlet
        if x.graph.opset >= _FIRST_WITH_FLOAT_EQUAL or x.dtype is None or x.dtype == BOOL:
            return emit("Equal", x, like(other, x))
        other = outlet_like(other, x)
        if holds_floats(x):
            return ~((x < other) | (x > other) | x.is_nan() | other.is_nan())
        if x.dtype == np.uint64:
            x, other = x.cast(INT64), other.cast(INT64)
        return emit("Equal", x, other)

    @atomic
    def not_equal(self, other: Operand) -> Outlet:
        """Where the elements differ."""
        return ~self.equal(other)

    @native_or("IsNaN")
    def is_nan(self) -> Outlet:
        """Where the elements are NaN."""
        return ~(self._outlet.abs() > -1)

    @native_or("IsInf")
    def is_inf(self) -> Outlet:
        """Where the elements are infinite."""
        return self._outlet.abs().equal(math.inf)

    @atomic
    def is_finite(self) -> Outlet:
        """Where the elements are neither infinite nor NaN."""
        return self._outlet.abs() < math.inf

    @atomic
    def where(self, chosen: Operand, otherwise: Operand) -> Outlet:
        """`chosen` where `self`, a bool, is true, and `otherwise` elsewhere."""
        condition = self._outlet
        if condition.dtype is not None and condition.dtype != BOOL:
            raise GraphError(
                f"where is a method of the condition, as in (x > 0).where(a, b), but "
                f"{condition.name!r} is {condition.type}. Compare it, or .cast('bool')."
            )
        if _leads(otherwise, chosen):
            second = constant(condition, otherwise)
            first = outlet_like(chosen, second)
        else:
            first = constant(condition, chosen)
            second = outlet_like(otherwise, first)
        return _select(condition, first, second)

    @atomic
    def maximum(self, other: Operand) -> Outlet:
        """The larger of each pair of elements."""
        return _extreme(self._outlet, outlet_like(other, self._outlet), "Max")

    @atomic
    def minimum(self, other: Operand) -> Outlet:
        """The smaller of each pair of elements."""
        return _extreme(self._outlet, outlet_like(other, self._outlet), "Min")

    @atomic
    def clip(self, min: Operand | None = None, max: Operand | None = None) -> Outlet:
        """The elements, held between two bounds. A bound may be a tensor, or left out."""
        x = self._outlet
        low, high = (None if bound is None else like(bound, x) for bound in (min, max))
        bounds = [bound for bound in (low, high) if bound is not None]
        if not bounds:
            return emit("Identity", x)
        if in_pattern(x) and not any(bound.shape for bound in bounds):
            return emit("Clip", x, min=low, max=high)
        if all(bound.shape == () for bound in bounds):
            first = _FIRST_WITH_CLIP_INPUTS if holds_floats(x) else _FIRST_WITH_INTEGER_MAX
            if x.graph.opset >= first:
                return emit("Clip", x, min=low, max=high)
            if x.dtype == np.float32 and not any(map(is_outlet, bounds)):
                # Left out, these attributes would clip infinities to the largest float.
                limits = [-math.inf if min is None else low, math.inf if max is None else high]
                least, most = np.array(limits).tolist()
                return emit("Clip", x, min=least, max=most)
        x = x if low is None else x.maximum(low)
        return x if high is None else x.minimum(high)


@atomic
def _order(x: Outlet, other: Operand, op_type: str) -> Outlet:
    if holds_bools(x):
        x, other = x.cast(np.int32), outlet_like(other, x).cast(np.int32)
    if has_operator(x, op_type):
        return emit(op_type, x, like(other, x))
    other = outlet_like(other, x)
    return emit(op_type.removesuffix("OrEqual"), x, other) | x.equal(other)


def _leads(first: Operand, second: Operand) -> bool:
    """Whether the first operand has the better claim to decide the dtype of the two."""

    def claim(operand: Operand) -> int:
        if is_outlet(operand):
            return 4
        if isinstance(operand, np.ndarray):
            return 3
        return 2 if isinstance(operand, float) else int(not isinstance(operand, bool))

    return claim(first) > claim(second)


def _select(condition: Outlet, first: Outlet, second: Outlet) -> Outlet:
    if holds_bools(first):
        return (condition & first) | (~condition & second)
    if has_operator(condition, "Where") or first.dtype is None:
        return emit("Where", condition, first, second)
    taken = condition.cast(first.dtype)
    if holds_floats(first):
        # Unlike a product with 0, a power of 0 also hides infinities and NaN.
        return first**taken * second ** (1 - taken)
    return first * taken + second * (1 - taken)


def _extreme(x: Outlet, other: Outlet, op_type: str) -> Outlet:
    if holds_bools(x):
        return x | other if op_type == "Max" else x & other
    if x.graph.opset < _FIRST_WITH_INTEGER_MAX and x.dtype is not None and not holds_floats(x):
        return (x > other if op_type == "Max" else x < other).where(x, other)
    if x.graph.opset < _FIRST_WITH_BROADCAST_MAX:
        x, other = x * other**0, other * x**0
    return emit(op_type, x, other)

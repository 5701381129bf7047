"""Reads operands and axes by numpy's rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent import literals
from graphkit.ir.fluent.arguments import as_ints, as_type, from_front
from graphkit.ir.fluent.base import constant, first_outlet, in_pattern, is_outlet, outlet_like
from graphkit.ir.fluent.sameness import Sameness
from graphkit.ops import AttrRef
from graphkit.types import BOOL, INT32, INT64, DType


def read(operand: Any) -> Any:
    """An outlet, an array, or a Python number, which has no dtype of its own."""
    if is_outlet(operand) or isinstance(operand, AttrRef) or type(operand) in (int, float):
        return operand
    if isinstance(operand, Sameness):
        operand.refuse()
    if literals.holds_outlets(operand):
        raise GraphError("A list of outlets is not one operand. Join them first, with np.stack.")
    if isinstance(operand, np.ma.MaskedArray):
        raise GraphError("A masked array cannot be an operand. Use its filled().")
    array = np.asarray(operand)
    if array.dtype == object and not all(isinstance(item, str | bytes) for item in array.flat):
        raise GraphError(f"Cannot make a tensor of {operand!r:.60}.")
    return array


def is_typed(*operands: Any) -> bool:
    """Whether dtypes can be worked out. In a function or a pattern they are left as they come."""
    return not any(is_outlet(x) and (x.dtype is None or in_pattern(x)) for x in operands)


def as_bool(x: Outlet) -> Outlet:
    """Where the elements are not zero."""
    return x if in_pattern(x) else as_type(x, BOOL)


def converted(operands: Sequence[Any], dtypes: Sequence[Any], x: Outlet) -> list[Outlet]:
    """Operands that were `read`, as outlets of some dtypes in the graph of `x`."""
    return [
        constant(x, np.asarray(each, dtype))
        if isinstance(each, int | float | np.ndarray)
        else as_type(constant(x, each), dtype)
        for each, dtype in zip(operands, dtypes, strict=True)
    ]


def untyped(operands: Sequence[Any], x: Outlet) -> list[Outlet]:
    """Operands as outlets, by the rules of the operators."""
    like = first_outlet(operands)
    if like is None:
        return [constant(x, each) for each in operands]
    return [each if is_outlet(each) else outlet_like(each, like) for each in operands]


def promoted(*operands: Any, dtype: Any = None, beside: Outlet | None = None) -> list[Outlet]:
    """Operands as outlets of the dtype that numpy gives them together.

    `beside` names the graph, if none of them is an outlet.
    """
    x = first_outlet([*operands, beside])
    if x is None:
        raise GraphError("None of its operands is an outlet. Make one with g.constant.")
    given = [read(each) for each in operands]
    if dtype is None and not is_typed(*given):
        return untyped(operands, x)
    if dtype is None:
        kinds = [0.0 if isinstance(each, AttrRef) else each for each in given]
        dtype = np.result_type(*(getattr(each, "dtype", each) for each in kinds))
    return converted(given, [dtype] * len(given), x)


def as_arrays(operands: Sequence[Any]) -> list[Any]:
    """Operands for the functions in which even a Python number has a dtype."""
    return [np.asarray(each) if type(each) in (int, float) else each for each in operands]


def fractional(x: Outlet) -> Outlet:
    """`x` as it is if it holds floats, and otherwise in float64."""
    return x.cast(np.float64) if is_typed(x) and x.dtype and x.dtype.kind in "biu" else x


def widely(compute: Callable[..., Outlet], *operands: Outlet) -> Outlet:
    """Compute in a dtype that ONNX's operator takes, and wrap the result around as numpy does."""
    wide, dtype = wide_dtype(operands[0]), operands[0].dtype
    if wide is None or dtype is None:
        return compute(*operands)
    return compute(*(each.cast(wide) for each in operands)).cast(dtype)


def wide_dtype(x: Outlet) -> DType | None:
    """The signed dtype that holds a small integer or bool one; None for the rest."""
    if x.dtype is None or x.dtype.kind not in "biu":
        return None
    return INT32 if x.dtype.itemsize < 4 else INT64 if x.dtype == np.uint32 else None


def rank(x: Outlet) -> int:
    """The number of axes, where there is no doing without it."""
    if x.ndim is None:
        raise GraphError(f"The rank of {x.name!r} is unknown. Declare its shape, or reshape it.")
    return x.ndim


def one_axis(x: Outlet, axis: int | None) -> tuple[Outlet, int]:
    """A value and an axis of it from the front; with no axis, the flattened value and 0."""
    if axis is None:
        return x if x.ndim == 1 else x.flatten(), 0
    return x, axis if x.ndim is None and axis >= 0 else from_front(axis, rank(x))


def several_axes(axes: Any, count: int) -> list[int]:
    """Distinct axes among `count`, from the front."""
    listed = [from_front(axis, count) for axis in as_ints(axes, "axis")]
    if len(set(listed)) != len(listed):
        raise GraphError(f"An axis is repeated in {axes!r}.")
    return listed


def along(axis: int, key: slice) -> tuple[slice, ...]:
    """The index that slices one axis."""
    return (*[slice(None)] * axis, key)

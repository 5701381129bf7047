"""numpy's elementwise functions that are not ufuncs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import as_int, as_type, flag
from graphkit.ir.fluent.base import constant, first_outlet, holds_floats, holds_integers, is_outlet
from graphkit.ir.fluent.numpy_api.operands import (
    as_bool,
    fractional,
    is_typed,
    promoted,
    read,
)
from graphkit.ir.fluent.numpy_api.picking import nonzero
from graphkit.ir.fluent.numpy_api.table import implements, unsupported

_UNSET: Any = object()


@implements("where")
def _where(condition: Any, x: Any = _UNSET, y: Any = _UNSET, /) -> Any:
    if x is _UNSET and y is _UNSET:
        return nonzero(condition)
    if x is _UNSET or y is _UNSET:
        raise GraphError("It takes both of x and y, or neither.")
    first, second = promoted(x, y, beside=first_outlet([condition]))
    return as_bool(constant(first, read(condition))).where(first, second)


@implements("select")
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Outlet:
    if len(condlist) != len(choicelist):
        raise GraphError("It takes as many choices as conditions.")
    *choices, result = promoted(*choicelist, default, beside=first_outlet(condlist))
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = constant(result, read(condition)).where(choice, result)
    return result


@implements("clip")
def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: None = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Outlet:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if is_outlet(a) and holds_integers(a):
        limits = np.iinfo(a.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    bounds = {key: bound for key, bound in (("min", low), ("max", high)) if bound is not None}
    x, *values = promoted(a, *bounds.values())
    return x.clip(**dict(zip(bounds, values, strict=True)))


@implements("round", "around")
def _round(a: Outlet, decimals: int = 0, out: None = None) -> Outlet:
    decimals = as_int(decimals, "decimals")
    if a.dtype is not None and a.dtype.kind == "b":
        raise unsupported("numpy.round of bool")
    if decimals == 0 or (decimals > 0 and holds_integers(a)):
        return a.round()
    x, factor = fractional(a), 10.0 ** abs(decimals)
    rounded = (x * factor).round() / factor if decimals > 0 else (x / factor).round() * factor
    return rounded if x is a else rounded.cast_like(a)


@implements("nan_to_num")
def _nan_to_num(
    x: Outlet, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Outlet:
    if x.dtype is not None and not holds_floats(x):
        return x.identity()
    if posinf is None or neginf is None:
        if x.dtype is None:
            raise GraphError(f"The dtype of {x.name!r} is unknown, so give posinf and neginf.")
        largest = float(np.finfo(x.dtype).max)
        posinf = largest if posinf is None else posinf
        neginf = -largest if neginf is None else neginf
    finite = x.equal(math.inf).where(posinf, x.equal(-math.inf).where(neginf, x))
    return x.is_nan().where(nan, finite)


@implements("isclose")
def _isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Outlet:
    x, y = map(fractional, promoted(a, b))
    close = (((x - y).abs() <= y.abs() * rtol + atol) & y.is_finite()) | x.equal(y)
    return close | (x.is_nan() & y.is_nan()) if flag(equal_nan, "equal_nan") else close


@implements("astype")
def _astype(x: Outlet, dtype: Any, /) -> Outlet:
    return x.cast(np.dtype(dtype))


@implements("copy")
def _copy(a: Outlet, order: str = "K") -> Outlet:
    return a.identity()


@implements("asarray", "asanyarray", "array")
def _asarray(like: Outlet, a: Any, dtype: Any = None) -> Outlet:
    if is_outlet(a):
        return a if dtype is None else as_type(a, dtype)
    return constant(like, np.asarray(read(a), dtype))


@implements("result_type")
def _result_type(*operands: Any) -> Any:
    if not is_typed(*operands):
        raise GraphError("The dtype of an outlet is unknown.")
    return np.result_type(*(each.dtype if is_outlet(each) else each for each in operands))


@implements("iscomplexobj")
def _iscomplexobj(x: Outlet) -> bool:
    return bool(_result_type(x).kind == "c")


@implements("isrealobj")
def _isrealobj(x: Outlet) -> bool:
    return not _iscomplexobj(x)

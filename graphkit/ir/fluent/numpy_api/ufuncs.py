"""numpy's ufuncs. numpy itself chooses the dtypes, and the fluent methods build the rest."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import as_type
from graphkit.ir.fluent.base import holds_bools, is_outlet
from graphkit.ir.fluent.numpy_api import operands
from graphkit.ir.fluent.numpy_api.operands import as_bool, widely
from graphkit.ir.fluent.numpy_api.table import (
    building,
    call_function,
    check_options,
    unsupported,
)
from graphkit.ops import AttrRef

_Build = Callable[..., Any]

_REFLECTED = {
    np.add: "__radd__", np.subtract: "__rsub__", np.multiply: "__rmul__",
    np.divide: "__rtruediv__", np.floor_divide: "__rfloordiv__", np.remainder: "__rmod__",
    np.power: "__rpow__", np.matmul: "__rmatmul__", np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__", np.bitwise_xor: "__rxor__", np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
}  # fmt: skip
_MIRRORED = {
    np.less: "__gt__", np.greater: "__lt__", np.less_equal: "__ge__", np.greater_equal: "__le__",
    np.equal: "__eq__", np.not_equal: "__ne__",
}  # fmt: skip
_REDUCTIONS: Mapping[tuple[np.ufunc, str], _Build] = {
    (np.add, "reduce"): np.sum,
    (np.multiply, "reduce"): np.prod,
    (np.maximum, "reduce"): np.max,
    (np.minimum, "reduce"): np.min,
    (np.logical_and, "reduce"): np.all,
    (np.logical_or, "reduce"): np.any,
    (np.add, "accumulate"): np.cumsum,
}


def call_ufunc(
    x: Outlet, ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]
) -> Any:
    """Build what a ufunc, or a method of one, computes. `x` is the outlet that numpy asked."""
    first = inputs[0]
    if method == "__call__" and not options and isinstance(first, np.ndarray | np.generic):
        # This is how `array + outlet` arrives, and nothing tells it from the call by name.
        if ufunc in _REFLECTED:
            return getattr(x, _REFLECTED[ufunc])(first)
        if ufunc in _MIRRORED:  # numpy has made an array of a scalar that is compared.
            return getattr(x, _MIRRORED[ufunc])(first if first.ndim else np.asarray(first)[()])
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    name = f"numpy.{name}" if getattr(np, ufunc.__name__, None) is ufunc else f"The ufunc {name}"
    if (ufunc, method) in _REDUCTIONS:
        stated = {
            key: value for key, value in options.items() if key == "axis" or value is not None
        }
        return call_function(x, _REDUCTIONS[ufunc, method], inputs, {"axis": 0, **stated})
    if ufunc not in UFUNCS or method not in ("__call__", "outer"):
        raise unsupported(name)
    dtype = options.pop("dtype", None)
    check_options(name, options)
    with building(name, x, inputs):
        values = _in_loop_dtypes(x, ufunc, inputs, dtype)
        if method == "outer":
            count = operands.rank(values[0])
            values[0] = values[0].unsqueeze(range(count, count + operands.rank(values[1])))
        return UFUNCS[ufunc](*values)


def _in_loop_dtypes(x: Outlet, ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any) -> list[Outlet]:
    given = [operands.read(each) for each in inputs]
    if not operands.is_typed(*given):
        values = operands.untyped(inputs, x)
        return values if dtype is None else [as_type(value, dtype) for value in values]
    kinds = [float if isinstance(e, AttrRef) else getattr(e, "dtype", type(e)) for e in given]
    if ufunc in _MIRRORED and any(getattr(kind, "kind", "") in ("O", "U") for kind in kinds):
        return operands.untyped([each if is_outlet(each) else each.tolist() for each in given], x)
    outputs = [None] * ufunc.nout
    signature = (*[None] * ufunc.nin, *[None if dtype is None else np.dtype(dtype)] * ufunc.nout)
    loop = ufunc.resolve_dtypes((*kinds, *outputs), signature=signature)[: ufunc.nin]
    if ufunc is np.power and loop[1].kind == "i" and not is_outlet(given[1]):
        np.power(np.ones((), loop[0]), given[1])  # It refuses a negative exponent.
    if len(set(loop)) > 1:
        raise GraphError(f"ONNX has no dtype that holds both {loop[0]} and {loop[1]}.")
    return operands.converted(given, loop, x)


def _method(name: str) -> _Build:
    return lambda x, *others: getattr(x, name)(*others)


def _wide(name: str) -> _Build:
    return functools.partial(widely, _method(name))


def _on_bools(name: str) -> _Build:
    return lambda *values: _method(name)(*map(as_bool, values))


def _kept_if_exact(name: str) -> _Build:
    """For a rounding, which leaves bools and integers as they are."""
    return lambda x: x.identity() if _is_exact(x) else getattr(x, name)()


def _false_if_exact(name: str) -> _Build:
    return lambda x: x.not_equal(x) if _is_exact(x) else getattr(x, name)()


def _is_exact(x: Outlet) -> bool:
    return x.dtype is not None and x.dtype.kind in "biu"


def _ignoring_nan(name: str) -> _Build:
    def build(x: Outlet, y: Outlet) -> Outlet:
        plain: Outlet = getattr(x, name)(y)
        return plain if _is_exact(x) else x.is_nan().where(y, y.is_nan().where(x, plain))

    return build


def _negative(x: Outlet) -> Outlet:
    return 0 - x if x.dtype is not None and x.dtype.kind == "u" else -x


def _has_minus(x: Outlet) -> Outlet:
    """Where the sign is negative, that of -0.0 included."""
    return (x < 0) | (x.reciprocal() < 0)


def _copysign(x: Outlet, y: Outlet) -> Outlet:
    return x.abs() * (1 - 2 * _has_minus(y).cast_like(x))


def _sides(x: Outlet, y: Outlet) -> tuple[Outlet, Outlet]:
    """The larger of two magnitudes, and the smaller over it: 0 for two zeros, 1 if both are inf."""
    large, small = x.maximum(y), x.minimum(y)
    return large, small.equal(large).where((large > 0).cast_like(x), small / large)


def _hypot(x: Outlet, y: Outlet) -> Outlet:
    x, y = x.abs(), y.abs()
    large, ratio = _sides(x, y)
    return (x.is_inf() | y.is_inf()).where(math.inf, large * (ratio.square() + 1).sqrt())


def _arctan2(y: Outlet, x: Outlet) -> Outlet:
    rise, run = y.abs(), x.abs()
    angle = _sides(rise, run)[1].atan()
    angle = (rise > run).where(math.pi / 2 - angle, angle)
    return _copysign(_has_minus(x).where(math.pi - angle, angle), y)


def _logaddexp(x: Outlet, y: Outlet) -> Outlet:
    gap = x.equal(y).where(0, (x - y).abs())  # Two infinities have no difference.
    return x.maximum(y) + (-gap).exp().log1p()


def _heaviside(x: Outlet, at_zero: Outlet) -> Outlet:
    return x.equal(0).where(at_zero, x.is_nan().where(x, (x > 0).cast_like(x)))


def _reciprocal(x: Outlet) -> Outlet:
    if _is_exact(x):
        raise GraphError(f"{x.name!r} is {x.type}, whose reciprocal would be rounded. Cast it.")
    return x.reciprocal()


def _vecdot(x: Outlet, y: Outlet) -> Outlet:
    return widely(lambda a, b: (a.unsqueeze(-2) @ b.unsqueeze(-1)).squeeze([-2, -1]), x, y)


_SAME_NAME = (
    "exp", "expm1", "log", "log1p", "sqrt", "square", "sign", "sin", "cos", "tan", "sinh", "cosh",
    "tanh", "fmod", "maximum", "minimum", "less", "greater", "equal", "not_equal", "bitwise_and",
    "bitwise_or", "bitwise_xor",
)  # fmt: skip
UFUNCS: dict[np.ufunc, _Build] = {
    **{getattr(np, name): _method(name) for name in _SAME_NAME},
    **{
        getattr(np, f"arc{name}"): _method(f"a{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    np.add: lambda x, y: x | y if holds_bools(x) else x + y,
    np.multiply: lambda x, y: x & y if holds_bools(x) else x * y,
    np.subtract: _method("sub"),
    np.divide: _method("div"),
    np.floor_divide: _method("floor_div"),
    np.remainder: _method("mod"),
    np.divmod: divmod,
    np.power: _wide("pow"),
    np.float_power: _method("pow"),
    np.matmul: _wide("matmul"),
    np.vecdot: _vecdot,
    np.negative: _negative,
    np.positive: _method("identity"),
    np.absolute: lambda x: x.identity() if holds_bools(x) else x.abs(),
    np.fabs: _method("abs"),
    np.reciprocal: _reciprocal,
    np.cbrt: lambda x: x.sign() * x.abs() ** (1 / 3),
    np.exp2: lambda x: 2.0**x,
    np.log2: lambda x: x.log() / math.log(2),
    np.log10: lambda x: x.log() / math.log(10),
    np.logaddexp: _logaddexp,
    np.hypot: _hypot,
    np.arctan2: _arctan2,
    np.copysign: _copysign,
    np.heaviside: _heaviside,
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * (180 / math.pi)),
    np.floor: _kept_if_exact("floor"),
    np.ceil: _kept_if_exact("ceil"),
    np.trunc: _kept_if_exact("trunc"),
    np.rint: _method("round"),
    np.fmax: _ignoring_nan("maximum"),
    np.fmin: _ignoring_nan("minimum"),
    np.less_equal: _method("less_or_equal"),
    np.greater_equal: _method("greater_or_equal"),
    np.isnan: _false_if_exact("is_nan"),
    np.isinf: _false_if_exact("is_inf"),
    np.isfinite: lambda x: x.equal(x) if _is_exact(x) else x.is_finite(),
    np.logical_and: _on_bools("bitwise_and"),
    np.logical_or: _on_bools("bitwise_or"),
    np.logical_xor: _on_bools("bitwise_xor"),
    np.logical_not: _on_bools("bitwise_not"),
    np.invert: _method("bitwise_not"),
    np.left_shift: _method("shift_left"),
    np.right_shift: _method("shift_right"),
}

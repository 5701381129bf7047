"""Each elementwise ONNX operator as an expression. A boolean is a uchar, 0 or 1."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkit.providers.opencl.codegen.expressions import Expr, checked, code, literal
from graphkit.providers.opencl.codegen.sources import computed_dtype, mask_type, scalar_type
from graphkit.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType

_SOFTPLUS = "(AT_LEAST({0}, #0) + log1p(exp_{t}(-fabs({0}))))"
_BUILT_IN = "Acos Acosh Asin Asinh Atan Atanh Ceil Cosh Expm1 Floor Log Log1p Sinh Sqrt"

# The result has the first operand's dtype. Named fields are attributes.
_CODE = {
    **{op_type: op_type.lower() + "({0})" for op_type in _BUILT_IN.split()},
    **{op_type: op_type.lower() + "_{t}({0})" for op_type in ("Erf", "Exp", "Sigmoid", "Tanh")},
    "Add": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "Neg": "-{0}",
    "Reciprocal": "#1 / {0}",
    "Round": "rint({0})",
    "Sign": "{0} > #0 ? #1 : {0} < #0 ? #-1 : {0}",
    "And": "{0} & {1}",
    "Or": "{0} | {1}",
    "Xor": "{0} ^ {1}",
    "Not": "{0} ^ #1",
    "BitwiseAnd": "{0} & {1}",
    "BitwiseOr": "{0} | {1}",
    "BitwiseXor": "{0} ^ {1}",
    "BitwiseNot": "~{0}",
    "Relu": "AT_LEAST({0}, #0)",
    "LeakyRelu": "{0} < #0 ? {alpha} * {0} : {0}",
    "PRelu": "{0} < #0 ? {1} * {0} : {0}",
    "ThresholdedRelu": "{0} > {alpha} ? {0} : #0",
    "Elu": "{0} < #0 ? {alpha} * expm1({0}) : {0}",
    "Celu": "{0} < #0 ? {alpha} * expm1({0} / {alpha}) : {0}",
    "Selu": "{gamma} * ({0} > #0 ? {0} : {alpha} * expm1({0}))",
    "Softplus": _SOFTPLUS,
    "Softsign": "{0} / (#1 + fabs({0}))",
    "Mish": "{0} * tanh_{t}" + _SOFTPLUS,
    "Swish": "{0} * sigmoid_{t}({alpha} * {0})",
    "SwiGLU": "{0} * sigmoid_{t}({alpha} * {0}) * {1}",
}
_COMPARISONS = {
    "Equal": "{0} == {1}",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "IsNaN": "isnan({0})",
}
_POWERS = {1.0: "{0}", 2.0: "{0} * {0}", 3.0: "{0} * {0} * {0}"}


def apply(op_type: str, *operands: Any, **attributes: Any) -> Expr:
    """An operator over expressions, with all its attributes given. Only Clip's may be None."""
    if op_type in _FUNCTIONS:
        return _FUNCTIONS[op_type](*operands, **attributes)
    if op_type in _COMPARISONS:
        return _truth(_COMPARISONS[op_type], *operands)
    text, dtype = _CODE[op_type], operands[0].dtype
    for name, value in attributes.items():
        if f"{{{name}}}" in text:
            text = text.replace(f"{{{name}}}", literal(value, dtype))
    return code(text, dtype, *operands)


def cast(value: Expr, dtype: DType) -> Expr:
    """ONNX's Cast."""
    source = value.dtype
    if dtype == source:
        return value
    if dtype == BOOL:
        return _truth("{0} != #0", value)
    if dtype == FLOAT16:
        return code("from_half_bits(to_half_bits(CONVERT(float, {0})))", dtype, value)
    if source.kind == "f" and dtype.kind != "f" and dtype.itemsize < 4:
        # Through int, so that a value out of range wraps as it does in C on common processors.
        value = code("CONVERT(int, {0})", INT32, value)
    return code(f"CONVERT({scalar_type(dtype)}, {{0}})", dtype, value)


def _truth(condition: str, *operands: Expr) -> Expr:
    return code(f"CONVERT(uchar, -({condition}))", BOOL, *operands)


def _where(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    mask = mask_type(chosen.dtype)
    text = f"CONVERT({mask}, {{0}}) != ({mask}v)(0) ? {{1}} : {{2}}"
    return code(text, chosen.dtype, condition, chosen, otherwise)


def _abs(x: Expr) -> Expr:
    return code("fabs({0})" if x.dtype.kind == "f" else "REINTERPRET({t}, abs({0}))", x.dtype, x)


def _periodic(function: str, x: Expr) -> Expr:
    """In PoCL's sin, cos and tan a lane of 2**23 or more spoils smaller ones, so they go apart."""
    huge = f"fabs({{0}}) >= #{2**23}"
    usual = code(f"{function}({huge} ? #0 : {{0}})", x.dtype, x)
    return code(f"any({huge}) ? ({huge} ? {function}({{0}}) : {{1}}) : {{1}}", x.dtype, x, usual)


def _safe_divisor(b: Expr) -> Expr:
    """A CPU traps on division by zero, and on the least integer over -1."""
    unsafe = "{0} == #0 || {0} == #-1" if b.dtype.kind == "i" else "{0} == #0"
    return code(f"({unsafe}) ? #1 : {{0}}", b.dtype, b)


def _unless_zero(value: Expr, divisor: Expr) -> Expr:
    return checked(value, _truth("{0} == #0", divisor), "integer division by zero")


def _div(a: Expr, b: Expr) -> Expr:
    if a.dtype.kind == "f":
        return code("{0} / {1}", a.dtype, a, b)
    text = "({1} == #-1 ? -{0} : {0}) / {2}" if a.dtype.kind == "i" else "{0} / {2}"
    return _unless_zero(code(text, a.dtype, a, b, _safe_divisor(b)), b)


def _mod(a: Expr, b: Expr, fmod: int = 0) -> Expr:
    is_float = a.dtype.kind == "f"
    if is_float:
        rest = code("fmod_{t}({0}, {1})", a.dtype, a, b)
    else:
        rest = code("{0} % {1}", a.dtype, a, _safe_divisor(b))
    if not fmod:
        zero = "copysign(#0, {1})" if is_float else "{0}"
        text = f"{{0}} == #0 ? {zero} : ({{0}} < #0) != ({{1}} < #0) ? {{0}} + {{1}} : {{0}}"
        rest = code(text, a.dtype, rest, b)
    return rest if is_float else _unless_zero(rest, b)


def _pow(base: Expr, exponent: Expr) -> Expr:
    dtype = base.dtype
    known = float(exponent.number.item()) if isinstance(exponent.number, np.generic) else None
    if known in _POWERS:
        return code(_POWERS[known], dtype, base)
    if dtype.kind == "f":
        power = cast(exponent, computed_dtype(dtype))
        return code("pow_{t}({0}, {1})", dtype, base, power)
    if exponent.dtype.kind == "f":
        return cast(_pow(cast(base, FLOAT64), exponent), dtype)
    wide = code("integer_power({0}, {1})", INT64, cast(base, INT64), cast(exponent, INT64))
    return cast(wide, dtype)


def _bit_shift(x: Expr, amount: Expr, direction: str) -> Expr:
    bits = 8 * x.dtype.itemsize
    shifted, beyond = "{0} << {1}", "#0"
    if direction == "RIGHT":
        shifted, beyond = "{0} >> {1}", "({0} < #0 ? #-1 : #0)"
    return code(f"({{1}} < #0 || {{1}} >= #{bits}) ? {beyond} : {shifted}", x.dtype, x, amount)


def _folded(text: str) -> Callable[..., Expr]:
    def fold(*operands: Expr) -> Expr:
        return functools.reduce(lambda a, b: code(text, a.dtype, a, b), operands)

    return fold


_sum = _folded("{0} + {1}")
_larger = _folded("({0} > {1} || {0} != {0}) ? {0} : {1}")
_smaller = _folded("({0} < {1} || {0} != {0}) ? {0} : {1}")


def _mean(*operands: Expr) -> Expr:
    return code(f"{{0}} / #{len(operands)}", operands[0].dtype, _sum(*operands))


def _clip(x: Expr, low: Expr | None = None, high: Expr | None = None, **bounds: float) -> Expr:
    if "min" in bounds:
        low = code(literal(bounds["min"], x.dtype), x.dtype)
    if "max" in bounds:
        high = code(literal(bounds["max"], x.dtype), x.dtype)
    if low is not None:
        x = code("AT_LEAST({0}, {1})", x.dtype, x, low)
    return x if high is None else code("AT_MOST({0}, {1})", x.dtype, x, high)


def _hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    line = code(f"{literal(alpha, x.dtype)} * {{0}} + {literal(beta, x.dtype)}", x.dtype, x)
    return _clip(line, min=0, max=1)


def _hard_swish(x: Expr) -> Expr:
    return apply("Mul", x, _hard_sigmoid(x, 1 / 6, 0.5))


def _gelu(x: Expr, approximate: str = "none") -> Expr:
    curve = "erf_{t}({0} * #0.7071067811865476)"
    if approximate == "tanh":
        curve = "tanh_{t}(#0.7978845608028654 * ({0} + #0.044715 * {0} * {0} * {0}))"
    return code(f"#0.5 * {{0}} * (#1 + {curve})", x.dtype, x)


def _geglu(gate: Expr, value: Expr, approximate: str = "none") -> Expr:
    return apply("Mul", _gelu(gate, approximate), value)


def _is_inf(x: Expr, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    low = literal(-np.inf if detect_negative else np.nan, x.dtype)
    high = literal(np.inf if detect_positive else np.nan, x.dtype)
    return _truth(f"{{0}} == {low} || {{0}} == {high}", x)


def _shrink(x: Expr, lambd: float, bias: float) -> Expr:
    # The thresholds are floats even when the tensor holds integers.
    real = x if x.dtype.kind == "f" else cast(x, FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)
    limit, shift = literal(lambd, real.dtype), literal(bias, real.dtype)
    text = f"{{0}} < -{limit} ? {{0}} + {shift} : {{0}} > {limit} ? {{0}} - {shift} : #0"
    return cast(code(text, real.dtype, real), x.dtype)


_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{name: functools.partial(_periodic, name.lower()) for name in ("Cos", "Sin", "Tan")},
    "Abs": _abs,
    "BitShift": _bit_shift,
    "Clip": _clip,
    "Div": _div,
    "GeGLU": _geglu,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_swish,
    "IsInf": _is_inf,
    "Max": _larger,
    "Mean": _mean,
    "Min": _smaller,
    "Mod": _mod,
    "Pow": _pow,
    "Shrink": _shrink,
    "Sum": _sum,
    "Where": _where,
}

ELEMENTWISE = frozenset({*_CODE, *_COMPARISONS, *_FUNCTIONS, "Cast", "CastLike"})

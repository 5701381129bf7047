"""Arithmetic, comparison, logic and selection, element by element."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import Trait, define
from graphkit.ops.support import ratios, values
from graphkit.ops.support.arrays import rounded_once, widened
from graphkit.ops.support.call import Call, Inferred, same_type
from graphkit.ops.support.dims import broadcast, show
from graphkit.ops.support.erf import erf
from graphkit.ops.support.values import ElementRule, mapped
from graphkit.types import BOOL, Array, TensorType, dims, is_float, shapes_conflict

BROADCASTING = Trait.ELEMENTWISE | Trait.BROADCASTS
_COMMUTING = BROADCASTING | Trait.COMMUTATIVE

_RATIO_RULES: dict[str, ratios.RatioRule] = {
    "Add": ratios.add,
    "Sub": ratios.subtract,
    "Mul": ratios.multiply,
    "Div": ratios.divide,
    "Floor": ratios.floor,
    "Ceil": ratios.ceil,
}


def _infer_unary(elements: ElementRule | None, call: Call) -> Inferred:
    return _with_values(call, call.tensor(0), elements)


def _with_values(call: Call, type_: TensorType, elements: ElementRule | None) -> Inferred:
    if call.tensor(-1).dtype.kind != "f":
        return type_ if elements is None else mapped(type_, call.inputs, elements)
    rule, kernel = _RATIO_RULES.get(call.schema.name), call.schema.kernel
    if rule is None or kernel is None:
        return type_
    return mapped(type_, call.inputs, functools.partial(ratios.applied, kernel, rule, type_.dtype))


def _infer_predicate(call: Call) -> Inferred:
    return TensorType(BOOL, call.tensor(0).shape)


_define_unary = functools.partial(define, rule=same_type, traits=Trait.ELEMENTWISE)
_define_unary("Abs", kernel=np.absolute, rule=functools.partial(_infer_unary, values.absolute))
_define_unary("Neg", kernel=np.negative, rule=functools.partial(_infer_unary, dims.negate))
_define_unary("Not", kernel=np.logical_not, rule=functools.partial(_infer_unary, values.negation))
_define_unary("IsNaN", kernel=np.isnan, rule=_infer_predicate)
_define_unary("BitwiseNot", kernel=np.invert)
_define_unary("Sign", kernel=np.sign)
_define_unary("Acos", kernel=rounded_once(np.arccos))
_define_unary("Acosh", kernel=rounded_once(np.arccosh))
_define_unary("Asin", kernel=rounded_once(np.arcsin))
_define_unary("Asinh", kernel=rounded_once(np.arcsinh))
_define_unary("Atan", kernel=rounded_once(np.arctan))
_define_unary("Atanh", kernel=rounded_once(np.arctanh))
_define_unary("Ceil", kernel=rounded_once(np.ceil), rule=functools.partial(_infer_unary, None))
_define_unary("Cos", kernel=rounded_once(np.cos))
_define_unary("Cosh", kernel=rounded_once(np.cosh))
_define_unary("Erf", kernel=rounded_once(erf))
_define_unary("Exp", kernel=rounded_once(np.exp))
_define_unary("Expm1", kernel=rounded_once(np.expm1))
_define_unary("Floor", kernel=rounded_once(np.floor), rule=functools.partial(_infer_unary, None))
_define_unary("Log", kernel=rounded_once(np.log))
_define_unary("Log1p", kernel=rounded_once(np.log1p))
_define_unary("Reciprocal", kernel=rounded_once(np.reciprocal))
_define_unary("Round", kernel=rounded_once(np.rint))
_define_unary("Sin", kernel=rounded_once(np.sin))
_define_unary("Sinh", kernel=rounded_once(np.sinh))
_define_unary("Sqrt", kernel=rounded_once(np.sqrt))
_define_unary("Tan", kernel=rounded_once(np.tan))
_define_unary("Tanh", kernel=rounded_once(np.tanh))


def _check_divisor(dividend: Array, divisor: Array) -> None:
    if dividend.size and not divisor.all():
        raise ValueError("integer division by zero")


def divide(a: Array, b: Array) -> Any:
    """a / b. Integers truncate toward zero."""
    if a.dtype.kind not in "iu":
        return np.divide(a, b)
    _check_divisor(a, b)
    return np.floor_divide(a - np.fmod(a, b), b)


def _infer_mod(call: Call) -> Inferred:
    element_rule = functools.partial(values.remainder, truncated=bool(call.attrs["fmod"]))
    return _with_values(call, _broadcast_type(call), element_rule)


def _broadcast_type(call: Call) -> TensorType:
    first = call.tensor(0)
    other_shape = call.tensor(1).shape
    # Tuples of unequal length still compare their items, which would tie unrelated traced sizes.
    if len(first.shape or ()) == len(other_shape or ()) and first.shape == other_shape:
        return first
    shape = broadcast(first.shape, other_shape)
    return first if shape is first.shape else TensorType(first.dtype, shape)


@define("Mod", rule=_infer_mod, traits=BROADCASTING, choices={"fmod": (0, 1)})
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


def infer_binary(
    call: Call, elements: ElementRule | None = None, compares: bool = False
) -> Inferred:
    """The rule of two inputs that broadcast. `elements` follows shape arithmetic through it."""
    type_ = _broadcast_type(call)
    return _with_values(call, TensorType(BOOL, type_.shape) if compares else type_, elements)


def _infer_broadcast_on_request(call: Call, compares: bool) -> Inferred:
    first, second = call.tensor(0), call.tensor(1)
    if not call.attrs["broadcast"] and shapes_conflict(first.shape, second.shape):
        raise GraphError(
            f"shapes {show(first.shape)} and {show(second.shape)} differ. "
            "Before opset 7 that needs broadcast=1."
        )
    return TensorType(BOOL, first.shape) if compares else first


def _define_binary(
    name: str,
    kernel: Callable[[Array, Array], Any],
    elements: ElementRule | None = None,
    traits: Trait = BROADCASTING,
    *,
    compares: bool = False,
) -> None:
    rule = functools.partial(infer_binary, elements=elements, compares=compares)
    define(name, since=7, rule=rule, kernel=kernel, traits=traits)
    rule = functools.partial(_infer_broadcast_on_request, compares=compares)
    kernel = functools.partial(_aligned_at_axis, kernel)
    define(name, rule=rule, kernel=kernel, traits=traits | Trait.OLD_BROADCAST)


_define_binary("Add", np.add, dims.add, _COMMUTING)
_define_binary("Sub", np.subtract, dims.subtract)
_define_binary("Mul", np.multiply, dims.multiply, _COMMUTING)
_define_binary("Div", divide, dims.truncated_divide)
_define_binary("Pow", power)
_define_binary("And", np.logical_and, dims.minimum, _COMMUTING)
_define_binary("Or", np.logical_or, dims.maximum, _COMMUTING)
_define_binary("Xor", np.logical_xor, values.unequal, _COMMUTING)
_define_binary("BitwiseAnd", np.bitwise_and, traits=_COMMUTING)
_define_binary("BitwiseOr", np.bitwise_or, traits=_COMMUTING)
_define_binary("BitwiseXor", np.bitwise_xor, traits=_COMMUTING)
_define_binary("Equal", np.equal, values.opposite(values.unequal), _COMMUTING, compares=True)
_define_binary("Greater", np.greater, values.greater, compares=True)
_define_binary("GreaterOrEqual", np.greater_equal, values.opposite(values.less), compares=True)
_define_binary("Less", np.less, values.less, compares=True)
_define_binary("LessOrEqual", np.less_equal, values.opposite(values.greater), compares=True)


@define(
    "BitShift", rule=infer_binary, traits=BROADCASTING, choices={"direction": ("LEFT", "RIGHT")}
)
def bit_shift(x: Array, amount: Array, *, direction: str) -> Any:
    """Shift bits left or right."""
    return np.left_shift(x, amount) if direction == "LEFT" else np.right_shift(x, amount)


@define("IsInf", rule=_infer_predicate, traits=Trait.ELEMENTWISE)
def is_inf(x: Array, *, detect_negative: int, detect_positive: int) -> Any:
    """Which elements are infinite, of the wanted signs."""
    x = widened(x)
    return ((x == np.inf) & bool(detect_positive)) | ((x == -np.inf) & bool(detect_negative))


def _infer_variadic(call: Call, elements: ElementRule | None = None) -> Inferred:
    types = [call.tensor(index) for index in range(len(call.inputs))]
    shape = functools.reduce(broadcast, [type_.shape for type_ in types])
    return _with_values(call, TensorType(types[-1].dtype, shape), elements)


@define("Max", rule=functools.partial(_infer_variadic, elements=values.largest), traits=_COMMUTING)
def maximum(*inputs: Array) -> Array:
    """The largest of the inputs, or NaN if any is."""
    return functools.reduce(np.maximum, inputs)


@define("Min", rule=functools.partial(_infer_variadic, elements=values.smallest), traits=_COMMUTING)
def minimum(*inputs: Array) -> Array:
    """The smallest of the inputs, or NaN if any is."""
    return functools.reduce(np.minimum, inputs)


@define("Sum", rule=_infer_variadic, traits=_COMMUTING)
@rounded_once
def total(first: Array, *others: Array) -> Array:
    """The sum of the inputs."""
    return functools.reduce(np.add, map(widened, others), first)


@define("Mean", rule=_infer_variadic, traits=_COMMUTING)
@rounded_once
def mean(first: Array, *others: Array) -> Any:
    """The mean of the inputs."""
    return total(first, *others) / (1 + len(others))


def _infer_clip(call: Call) -> Inferred:
    call.check_single(1)
    call.check_single(2)
    data = call.tensor(0)
    if data.dtype.kind not in "iu":
        return data

    def clipped(element: Any) -> Any:
        for index, limit in ((1, values.largest), (2, values.smallest)):
            if bound := call.input(index):
                element = limit(element, bound.elements[0] if bound.elements else None)
        return element

    return mapped(data, call.inputs[:1], clipped)


@define("Clip", rule=_infer_clip, traits=Trait.ELEMENTWISE, became_inputs={"min": 1, "max": 2})
def clip(x: Array, min: Array | float | None = None, max: Array | float | None = None) -> Any:
    """Limit values to a range. Where the bounds cross, the upper one wins."""
    low, high = (b if b is None else np.asarray(b, x.dtype).reshape(()) for b in (min, max))
    if low is None:
        return x if high is None else np.minimum(x, high)
    return np.maximum(x, low) if high is None else np.clip(x, low, high).astype(x.dtype, copy=False)


@define("Where", rule=functools.partial(_infer_variadic, elements=values.pick), traits=BROADCASTING)
def where(condition: Array, x: Array, y: Array) -> Array:
    """x where the condition holds, else y."""
    return np.where(condition, x, y)

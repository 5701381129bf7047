"""Rules for operators that work element by element, with or without broadcasting."""

from __future__ import annotations

import functools

from graphkit.errors import GraphError
from graphkit.ops.facts import Fact
from graphkit.ops.rules.dims import broadcast, show
from graphkit.ops.rules.operands import check_choice, check_single, check_stretches, tensor_at
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.ops.rules.values import ELEMENT_RULES, mapped, remainder
from graphkit.types import BOOL, TensorType, shapes_conflict

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor")
_COMPARISONS = ("Equal", "Greater", "Less")


@rule(
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Ceil", "Celu", "Cos", "Cosh",
    "Elu", "Erf", "Exp", "Expm1", "Floor", "HardSigmoid", "HardSwish", "LeakyRelu", "Log", "Log1p",
    "Mish", "PRelu", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin",
    "Sinh", "Softplus", "Softsign", "Sqrt", "Swish", "Tan", "Tanh", "ThresholdedRelu",
)  # fmt: skip
def _same_type(call: Call) -> Inferred:
    return tensor_at(call, 0)


@rule("Abs", "Neg", "Not")
def _unary_arithmetic(call: Call) -> Inferred:
    return _with_values(call, tensor_at(call, 0))


@rule("Identity")
def _identity(call: Call) -> Inferred:
    source = call.inputs[0]
    assert source is not None
    return source if source.tensor is None else Fact(source.type, None, source.elements)


@rule("IsInf", "IsNaN")
def _predicate(call: Call) -> Inferred:
    return TensorType(BOOL, tensor_at(call, 0).shape)


@rule("Gelu")
def _gelu(call: Call) -> Inferred:
    check_choice(call, "approximate", ("none", "tanh"))
    return tensor_at(call, 0)


@rule("Clip")
def _clip(call: Call) -> Inferred:
    check_single(call, 1)
    check_single(call, 2)
    return tensor_at(call, 0)


@rule("PRelu", since=7)
def _prelu(call: Call) -> Inferred:
    data = tensor_at(call, 0)
    check_stretches(call, 1, data.shape)
    return data


@rule("Dropout")
def _dropout(call: Call) -> list[Inferred]:
    data = tensor_at(call, 0)
    check_single(call, 1)
    check_single(call, 2)
    return [data, TensorType(BOOL, data.shape) if call.schema.since_version >= 10 else data]


@rule(*_ARITHMETIC, *_COMPARISONS)
def _broadcast_on_request(call: Call) -> Inferred:
    first, second = tensor_at(call, 0), tensor_at(call, 1)
    if not call.attrs["broadcast"] and shapes_conflict(first.shape, second.shape):
        raise GraphError(
            f"shapes {show(first.shape)} and {show(second.shape)} differ. "
            "Before opset 7 that needs broadcast=1."
        )
    return TensorType(BOOL, first.shape) if call.schema.name in _COMPARISONS else first


@rule(*_ARITHMETIC, "BitwiseAnd", "BitwiseOr", "BitwiseXor", "StringConcat", since=7)
def _binary(call: Call) -> Inferred:
    return _with_values(call, _broadcast_type(call))


@rule("BitShift")
def _bit_shift(call: Call) -> Inferred:
    check_choice(call, "direction", ("LEFT", "RIGHT"))
    return _broadcast_type(call)


@rule("Mod")
def _mod(call: Call) -> Inferred:
    check_choice(call, "fmod", (0, 1))
    element_rule = functools.partial(remainder, truncated=bool(call.attrs["fmod"]))
    return mapped(_broadcast_type(call), call.inputs, element_rule)


@rule(*_COMPARISONS, "GreaterOrEqual", "LessOrEqual", since=7)
def _comparison(call: Call) -> Inferred:
    return _with_values(call, TensorType(BOOL, _broadcast_type(call).shape))


@rule("Max", "Mean", "Min", "Sum", "Where")
def _variadic(call: Call) -> Inferred:
    types = [tensor_at(call, index) for index in range(len(call.inputs))]
    shape = functools.reduce(broadcast, [type_.shape for type_ in types])
    return _with_values(call, TensorType(types[-1].dtype, shape))


def _broadcast_type(call: Call) -> TensorType:
    first = tensor_at(call, 0)
    other_shape = tensor_at(call, 1).shape
    if first.shape == other_shape:
        return first
    shape = broadcast(first.shape, other_shape)
    return first if shape is first.shape else TensorType(first.dtype, shape)


def _with_values(call: Call, type_: TensorType) -> Inferred:
    if type_.dtype.kind == "f" or call.schema.name not in ELEMENT_RULES:
        return type_
    return mapped(type_, call.inputs, ELEMENT_RULES[call.schema.name])

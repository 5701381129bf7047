"""Operators on quantised tensors: each dequantises, computes in floats and quantises again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from graphkit.errors import GraphError
from graphkit.ops.facts import Fact
from graphkit.ops.microsoft.quantization import dequantized, quantized
from graphkit.ops.schema import define
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.ops.standard.nn.convolution import convolved_shape
from graphkit.ops.support import costs
from graphkit.ops.support.bodies import (
    BYTES,
    CONVOLUTION,
    INTS,
    REQUIRED_INTS,
    WINDOW,
    Value,
    count_to,
    require_opset,
    shape_as,
)
from graphkit.ops.support.call import Call, Inferred, along_axis, same_type
from graphkit.ops.support.dims import broadcast
from graphkit.ops.support.windows import window_axes
from graphkit.types import Shape, TensorType

_define = functools.partial(define, domain=MICROSOFT_DOMAIN, outputs={"Y": "T"}, types={"T": BYTES})


def _scaled(name: str) -> dict[str, str]:
    """The inputs that say what a quantised tensor stands for."""
    return {f"{name}_scale": "float", f"{name}_zero_point?": "T"}


def _operand(name: str) -> dict[str, str]:
    return {name: "T", **_scaled(name)}


def _in_floats(compute: Callable[..., Value], operands: int = 1) -> Callable[..., Value]:
    """A body whose inputs are some operands' triples, then the result's scale and zero point."""

    def body(*given: Value, **attributes: Any) -> Value:
        inputs = [*given, None]
        floats = [dequantized(*inputs[3 * i : 3 * i + 3]) for i in range(operands)]
        scale, zero_point = inputs[3 * operands : 3 * operands + 2]
        return quantized(compute(*floats, **attributes), scale, zero_point, given[0].dtype)

    return body


def _infer_binary(call: Call) -> Inferred:
    return TensorType(call.tensor(0).dtype, broadcast(call.shape(0), call.shape(3)))


_define_binary = functools.partial(
    _define, rule=_infer_binary, outputs={"C": "T"},
    inputs={**_operand("A"), **_operand("B"), **_scaled("C")},
)  # fmt: skip
_define_binary("QLinearAdd", body=_in_floats(lambda a, b: a + b, 2))
_define_binary("QLinearMul", body=_in_floats(lambda a, b: a * b, 2))

_define_unary = functools.partial(_define, inputs={**_operand("X"), **_scaled("Y")})
_define_unary("QLinearSigmoid", rule=same_type, body=_in_floats(lambda x: x.sigmoid()))
_define_unary(
    "QLinearLeakyRelu", rule=same_type, body=_in_floats(lambda x, alpha: x.leaky_relu(alpha)),
    attrs={"alpha": 0.01},
)  # fmt: skip


def _softmax(x: Value, *, axis: int, opset: int) -> Value:
    if opset >= 13 or axis == -1:
        return x.softmax(axis)
    return x.flatten(axis).softmax().reshape(x.shape_of())


_define_unary(
    "QLinearSoftmax", rule=along_axis, body=_in_floats(_softmax), attrs={"axis": -1, "opset": int}
)


def _infer_mean(call: Call) -> Inferred:
    return TensorType(call.tensor(0).dtype, shape_as("ReduceMean", call, call.input(0)))


def _mean(x: Value, *, axes: Sequence[int], keepdims: int) -> Value:
    return x.reduce_mean(axes or None, bool(keepdims))


_define_unary(
    "QLinearReduceMean", rule=_infer_mean, body=_in_floats(_mean),
    attrs={"axes": REQUIRED_INTS, "keepdims": int},
)  # fmt: skip


def _infer_where(call: Call) -> Inferred:
    shape = broadcast(broadcast(call.shape(0), call.shape(1)), call.shape(4))
    return TensorType(call.tensor(1).dtype, shape)


def _where(condition: Value, *inputs: Value) -> Value:
    return _in_floats(condition.where, 2)(*inputs)


_define(
    "QLinearWhere", rule=_infer_where, body=_where, outputs={"Z": "T"},
    inputs={"condition": "bool", **_operand("X"), **_operand("Y"), **_scaled("Z")},
)  # fmt: skip


def _infer_concat(call: Call) -> Inferred:
    if len(call.inputs) % 3 != 2:
        raise GraphError("each tensor to be joined comes with its scale and its zero point.")
    return TensorType(call.tensor(1).dtype, shape_as("Concat", call, *call.inputs[2::3]))


def _concat(scale: Value, zero_point: Value, *inputs: Value, axis: int) -> Value:
    first, *others = map(dequantized, inputs[::3], inputs[1::3], inputs[2::3])
    return quantized(first.concat(*others, axis=axis), scale, zero_point)


_define(
    "QLinearConcat", rule=_infer_concat, body=_concat, attrs={"axis": int},
    inputs={"Y_scale": "float", "Y_zero_point": "T", "*inputs": (*BYTES, "float")},
)  # fmt: skip


def _infer_image(shape_of: Callable[[Call], Shape | None], typed_as: int, call: Call) -> Inferred:
    """The rule of an operator on images whose channels may come last."""
    data, dtype = call.tensor(0), call.tensor(typed_as).dtype
    if not call.attrs.get("channels_last", 1) or not data.shape or len(data.shape) < 3:
        return TensorType(dtype, shape_of(call))
    moved = Fact(TensorType(data.dtype, (data.shape[0], data.shape[-1], *data.shape[1:-1])))
    shape = shape_of(attrs.evolve(call, inputs=[moved, *call.inputs[1:]]))
    return TensorType(dtype, shape and (shape[0], *shape[2:], shape[1]))


def _pooling_rule(op_type: str) -> Callable[[Call], Inferred]:
    return functools.partial(_infer_image, lambda call: shape_as(op_type, call, call.input(0)), 0)


def _standard(op_type: str) -> Callable[..., Value]:
    return lambda x, *inputs, **attributes: x.graph.op(op_type, x, *inputs, **attributes)


def _on_image(
    compute: Callable[..., Value], x: Value, *inputs: Value, channels_last: int = 1,
    **attributes: Any,
) -> Value:  # fmt: skip
    if not channels_last:
        return compute(x, *inputs, **attributes)
    if x.shape is None:
        raise GraphError("channels_last needs the input's rank.")
    last = len(x.shape) - 1
    y = compute(x.transpose(0, last, *range(1, last)), *inputs, **attributes)
    return y.transpose(0, *range(2, last + 1), 1)


def _max_pool(x: Value, **attributes: Any) -> Value:
    require_opset(x, 12, "MaxPool of integers")
    return _on_image(_standard("MaxPool"), x, **attributes)


def _average_pool(x: Value, **attributes: Any) -> Value:
    pool, windows = x.graph.op.AveragePool, window_axes(attributes)
    overhangs = any(w.ceil_mode and w.stride > 1 and not w.pads_to_same for w in windows)
    if not (overhangs and attributes["count_include_pad"]):
        return pool(x, **attributes)
    # Unlike AveragePool, it also counts what the last window reaches past the padding.
    y = pool(x, **attributes | {"count_include_pad": 0})
    for axis, window in enumerate(windows, -len(windows)):
        starts = count_to(y.dim(axis)) * window.stride - window.pad_begin
        inside = (starts + window.kernel).minimum(x.dim(axis)) - starts.maximum(0)
        y = y * (inside.cast("float32") / window.kernel).reshape([-1, *[1] * (-1 - axis)])
    return y


_POOL = {**WINDOW, "kernel_shape": REQUIRED_INTS, "ceil_mode": 0}
_define_unary(
    "QLinearAveragePool", rule=_pooling_rule("AveragePool"),
    body=_in_floats(functools.partial(_on_image, _average_pool)),
    attrs={**_POOL, "count_include_pad": 0, "channels_last": 0},
)  # fmt: skip
_define_unary(
    "QLinearGlobalAveragePool", rule=_pooling_rule("GlobalAveragePool"),
    body=_in_floats(functools.partial(_on_image, _standard("GlobalAveragePool"))),
    attrs={"channels_last": 0},
)  # fmt: skip
_define(
    "NhwcMaxPool", rule=_pooling_rule("MaxPool"), body=_max_pool,
    inputs={"x": "T"}, attrs={**_POOL, "dilations": INTS},
)  # fmt: skip
_define(
    "QLinearConv", body=functools.partial(_on_image, _standard("QLinearConv")),
    rule=functools.partial(_infer_image, lambda call: convolved_shape(call, 3, 8), 7),
    cost=functools.partial(costs.convolution, weights_at=3),
    inputs={
        "x": "T1", "x_scale": "float", "x_zero_point": "T1",
        "w": "T2", "w_scale": "float", "w_zero_point": "T2",
        "y_scale": "float", "y_zero_point": "T3", "B?": "int32",
    },
    outputs={"y": "T3"}, types=dict.fromkeys(("T1", "T2", "T3"), BYTES),
    attrs={**CONVOLUTION, "channels_last": 0},
)  # fmt: skip

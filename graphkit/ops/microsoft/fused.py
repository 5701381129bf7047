"""Products and convolutions that are fused with a transpose, a factor or an activation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphkit.errors import GraphError
from graphkit.ops.schema import define
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.ops.standard.linalg import product_shape
from graphkit.ops.standard.nn.convolution import convolved_shape
from graphkit.ops.support import costs
from graphkit.ops.support.bodies import (
    CONVOLUTION,
    FLOAT,
    FLOAT_LIST,
    FLOATS,
    STRING,
    Value,
    plus,
    shape_as,
    times,
)
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.unofficial.experimental import parametric_softplus, scaled_tanh
from graphkit.types import Shape, TensorType

_define = functools.partial(
    define, domain=MICROSOFT_DOMAIN, outputs={"Y": "T"}, types={"T": FLOATS}
)
_PRODUCT = {"alpha": 1.0, "transA": 0, "transB": 0}

_ACTIVATIONS: dict[str, tuple[int, Callable[..., Value]]] = {
    "": (0, lambda x: x),
    "Celu": (1, lambda x, alpha: x.celu(alpha)),
    "Clip": (2, lambda x, low, high: x.clip(low, high)),
    "Elu": (1, lambda x, alpha: x.elu(alpha)),
    "HardSigmoid": (2, lambda x, alpha, beta: x.hard_sigmoid(alpha, beta)),
    "HardSwish": (0, lambda x: x.hard_swish()),
    "LeakyRelu": (1, lambda x, alpha: x.leaky_relu(alpha)),
    "ParametricSoftplus": (2, parametric_softplus),
    "Relu": (0, lambda x: x.relu()),
    "ScaledTanh": (2, scaled_tanh),
    "Selu": (2, lambda x, alpha, gamma: x.selu(alpha, gamma)),
    "Sigmoid": (0, lambda x: x.sigmoid()),
    "Softplus": (0, lambda x: x.softplus()),
    "Softsign": (0, lambda x: x.softsign()),
    "Tanh": (0, lambda x: x.tanh()),
    "ThresholdedRelu": (1, lambda x, alpha: x.thresholded_relu(alpha)),
}
"""Each with the number of its parameters."""


def _activated(x: Value, activation: str, parameters: Sequence[float | None]) -> Value:
    if activation not in _ACTIVATIONS:
        raise GraphError(f"activation {activation!r} is not supported.")
    count, apply = _ACTIVATIONS[activation]
    if len(parameters) < count or None in parameters[:count]:
        raise GraphError(f"activation {activation!r} needs {count} of its parameters set.")
    return apply(x, *parameters[:count])


def operand_order(rank: int, attributes: Mapping[str, Any], side: str) -> list[int]:
    """How FusedMatMul permutes the axes of its operand "A" or "B". A vector stays as it is."""
    order = list(range(rank))
    if attributes.get(f"transBatch{side}") and rank > 2:
        order = [*order[1:-1], 0, rank - 1]
    return [*order[:-2], *order[-2:][::-1]] if attributes.get(f"trans{side}") else order


def _operand_shape(shape: Shape | None, attributes: Mapping[str, Any], side: str) -> Shape | None:
    return shape and tuple(shape[axis] for axis in operand_order(len(shape), attributes, side))


def _infer_matmul(call: Call) -> Inferred:
    left, right = (_operand_shape(call.shape(i), call.attrs, side) for i, side in enumerate("AB"))
    return TensorType(call.tensor(0).dtype, product_shape(left, right))


def _matmul_cost(work: costs.Work) -> int | None:
    left = work.inputs[0]
    return 2 * work.size * left[operand_order(len(left), work.attrs, "A")[-1]] if left else None


def _operand(x: Value, attributes: Mapping[str, Any], side: str) -> Value:
    if x.shape is None:
        if attributes.get(f"transBatch{side}"):
            raise GraphError(f"transBatch{side} needs the rank of {side}.")
        return x.einsum("...ij->...ji") if attributes[f"trans{side}"] else x
    order = operand_order(len(x.shape), attributes, side)
    return x if order == sorted(order) else x.transpose(order)


def _matmul(a: Value, b: Value, *, alpha: float, **attributes: int) -> Value:
    left, right = _operand(a, attributes, "A"), _operand(b, attributes, "B")
    if a.dtype is not None and a.dtype.itemsize == 2 and abs(alpha) < 1:
        return (left * alpha) @ right  # The unscaled product could overflow.
    return times(left @ right, alpha)


_define_matmul = functools.partial(
    _define, rule=_infer_matmul, body=_matmul, cost=_matmul_cost, inputs={"A": "T", "B": "T"}
)
_define_matmul("FusedMatMul", attrs={**_PRODUCT, "transBatchA": 0, "transBatchB": 0})
_define_matmul("TransposeMatMul", attrs=_PRODUCT)


def _infer_gemm(call: Call) -> Inferred:
    return TensorType(call.tensor(0).dtype, shape_as("Gemm", call, *call.inputs))


def _gemm(
    a: Value, b: Value, c: Value = None, *, activation: str = "",
    activation_alpha: float | None = None, activation_beta: float | None = None,
    activation_gamma: float | None = None, **attributes: Any,
) -> Value:  # fmt: skip
    second = activation_gamma if activation == "Selu" else activation_beta
    y = a.graph.op.Gemm(a, b, 0 if c is None and a.graph.opset < 11 else c, **attributes)
    return _activated(y, activation, [activation_alpha, second])


_define(
    "FusedGemm", rule=_infer_gemm, body=_gemm, cost=costs.product,
    inputs={"A": "T", "B": "T", "C?": "T"},
    attrs={
        **_PRODUCT, "beta": 1.0, "activation": STRING,
        "activation_alpha": FLOAT, "activation_beta": FLOAT, "activation_gamma": FLOAT,
    },
)  # fmt: skip


def _infer_conv(call: Call) -> Inferred:
    shape = convolved_shape(call, weights_at=1, bias_at=2)
    call.check_stretches(3, shape)
    return TensorType(call.tensor(0).dtype, shape)


def _conv(
    x: Value, w: Value, bias: Value = None, residual: Value = None, *,
    activation: str = "", activation_params: Sequence[float] = (), **attributes: Any,
) -> Value:  # fmt: skip
    y = plus(x.graph.op.Conv(x, w, bias, **attributes), residual)
    return _activated(y, activation, activation_params)


_define(
    "FusedConv", rule=_infer_conv, body=_conv, cost=costs.convolution,
    inputs={"X": "T", "W": "T", "B?": "T", "Z?": "T"},
    attrs={**CONVOLUTION, "activation": STRING, "activation_params": FLOAT_LIST},
)  # fmt: skip

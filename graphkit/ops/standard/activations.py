"""Activation functions. NaN passes through all but the thresholds, which it does not exceed."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkit.ops.schema import Trait, define
from graphkit.ops.standard.elementwise import BROADCASTING
from graphkit.ops.support.arrays import rounded_once, widened
from graphkit.ops.support.axes import term
from graphkit.ops.support.call import Call, Inferred, same_type
from graphkit.ops.support.erf import erf
from graphkit.types import Array


@define("Relu", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def relu(x: Array) -> Any:
    """max(x, 0)."""
    # Against a scalar, numpy vectorises clip and not maximum.
    return x.clip(0, np.inf) if x.dtype.kind == "f" else np.maximum(x, 0)


@define("LeakyRelu", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def leaky_relu(x: Array, *, alpha: float) -> Array:
    """x, scaled by alpha where it is negative."""
    scaled = np.asarray(x * alpha)
    if 0 < alpha <= 1:  # Selecting by sign mispredicts, and takes several times as long.
        return np.maximum(x, scaled, out=scaled)
    return np.where(x < 0, scaled, x)


def _infer_prelu(call: Call) -> Inferred:
    data = call.tensor(0)
    call.check_stretches(1, data.shape)
    return data


@define("PRelu", since=7, rule=_infer_prelu, traits=BROADCASTING)
@rounded_once
def parametric_relu(x: Array, slope: Array) -> Any:
    """x, scaled by the slope where it is negative."""
    return np.maximum(x, 0) + np.minimum(x, 0) * widened(slope)


@define("PRelu", rule=same_type, traits=BROADCASTING | Trait.OLD_BROADCAST)
def parametric_relu_by_channel(x: Array, slope: Array) -> Array:
    """PRelu before broadcasting, when a vector of slopes ran along the channels."""
    if slope.ndim == 1 and x.ndim > 2:
        slope = slope.reshape(-1, *[1] * (x.ndim - 2))
    return parametric_relu(x, slope)


@define("ThresholdedRelu", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def thresholded_relu(x: Array, *, alpha: float) -> Array:
    """x where it exceeds alpha, and 0 elsewhere."""
    return np.where(x > alpha, x, 0)


@define("Shrink", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def shrink(x: Array, *, bias: float, lambd: float) -> Array:
    """0 within lambd of zero, and elsewhere x moved toward zero by the bias."""
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


@define("Elu", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def elu(x: Array, *, alpha: float) -> Any:
    """x, or alpha * (exp(x) - 1) where it is negative."""
    return relu(x) + alpha * np.expm1(np.minimum(x, 0))


@define("Selu", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def selu(x: Array, *, alpha: float, gamma: float) -> Any:
    """Elu, scaled by gamma."""
    return gamma * elu(x, alpha=alpha)


@define("Celu", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def celu(x: Array, *, alpha: float) -> Any:
    """Elu with a continuous derivative."""
    return relu(x) + np.minimum(alpha * np.expm1(x / alpha), 0)


@define("Sigmoid", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    result = np.asarray(np.negative(x))
    np.exp(result, out=result)
    result += 1
    np.divide(1, result, out=result)
    return result


@define("HardSigmoid", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def hard_sigmoid(x: Array, *, alpha: float, beta: float) -> Array:
    """alpha * x + beta, limited to [0, 1]."""
    result = np.asarray(x * alpha)
    result += beta
    return result.clip(0, 1, out=result)


@define("HardSwish", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def hard_swish(x: Array) -> Array:
    """x times its hard sigmoid."""
    result = hard_sigmoid(x, alpha=1 / 6, beta=0.5)
    result *= x
    return result


@define("Swish", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def swish(x: Array, *, alpha: float) -> Array:
    """x * sigmoid(alpha * x)."""
    result = sigmoid(x if alpha == 1 else x * alpha)
    result *= x
    return result


@define("Softplus", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def softplus(x: Array) -> Any:
    """log(1 + exp(x)), without its overflow."""
    return relu(x) + np.log1p(np.exp(-np.abs(x)))


@define("Softsign", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def softsign(x: Array) -> Any:
    """x / (1 + |x|)."""
    return x / (1 + np.abs(x))


@define("Mish", rule=same_type, traits=Trait.ELEMENTWISE)
@rounded_once
def mish(x: Array) -> Any:
    """x * tanh(softplus(x))."""
    return x * np.tanh(softplus(x))


@define("Gelu", rule=same_type, traits=Trait.ELEMENTWISE, choices={"approximate": ("none", "tanh")})
@rounded_once
def gelu(x: Array, *, approximate: str) -> Array:
    """x times the normal distribution function of x, or the tanh approximation of that."""
    if approximate == "tanh":
        result = np.asarray(np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
    else:
        result = erf(x * math.sqrt(0.5))
    result += 1
    result *= 0.5
    result *= x
    return result


def _gate_axes(call: Call) -> str:
    own = term(call)
    return f"{own},{own}->{own}"


define("GeGLU", "SwiGLU", axes=_gate_axes)

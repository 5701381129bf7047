"""The error function, which numpy lacks."""

from __future__ import annotations

import functools
import math

import numpy as np

from graphkit.types import FLOAT32, Array

# Elements in a block. Its few arrays stay in cache over the many passes of a polynomial.
_BLOCK = 32768

# erf(x) = tanh(x * P(x * x)) to a relative 1e-7: a minimax fit on [0, 4], highest power first.
# P only grows beyond that, so tanh saturates with no clamp.
_TANH_POLYNOMIAL = np.array(
    [
        1.418526223e-07,
        -5.668483145e-06,
        8.763737745e-05,
        -6.197848039e-04,
        -1.918306188e-04,
        1.027690557e-01,
        1.128379274e00,
    ],
    FLOAT32,
)

_NODES_PER_UNIT = 128
_LAST_NODE = 6  # From here on, erf is 1 in float64.
_TAYLOR_TERMS = 8


def erf(x: Array) -> Array:
    """erf of each element, within 4 ulps: in float32 for float32, and otherwise in float64."""
    single = x.dtype == FLOAT32
    fill = _fill_float32 if single else _fill_float64
    source = np.ravel(x if single else x.astype(np.float64, copy=False))
    result = np.empty_like(source)
    for start in range(0, source.size, _BLOCK):
        fill(source[start : start + _BLOCK], result[start : start + _BLOCK])
    return result.reshape(x.shape)


def _fill_float32(x: Array, out: Array) -> None:
    square = x * x
    np.multiply(square, _TANH_POLYNOMIAL[0], out=out)
    for coefficient in _TANH_POLYNOMIAL[1:-1]:
        out += coefficient
        out *= square
    out += _TANH_POLYNOMIAL[-1]
    out *= x
    np.tanh(out, out=out)


def _fill_float64(x: Array, out: Array) -> None:
    """Sum the Taylor series about the nearest node."""
    offset = np.minimum(np.abs(x), _LAST_NODE)
    node = np.rint(np.fmin(offset, _LAST_NODE) * _NODES_PER_UNIT)  # NaN stays in the offset only.
    offset -= node / _NODES_PER_UNIT
    index = node.astype(np.intp)
    out[...] = 0
    for coefficients in _taylor_table()[::-1]:
        out *= offset
        out += coefficients.take(index)
    np.copysign(out, x, out=out)


@functools.cache
def _taylor_table() -> Array:
    """Row n holds the coefficient of power n at each node."""
    nodes = np.arange(_LAST_NODE * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
    derivatives = [
        np.array([math.erf(node) for node in nodes]),
        2 / math.sqrt(math.pi) * np.exp(-nodes * nodes),
    ]
    for n in range(_TAYLOR_TERMS - 2):  # The recurrence of the Hermite polynomials.
        derivatives.append(-2 * nodes * derivatives[-1] - 2 * n * derivatives[-2])
    return np.array([row / math.factorial(n) for n, row in enumerate(derivatives)])

"""The error function, which numpy lacks."""

from __future__ import annotations

import functools
import math

import numpy as np

from graphkit.types import Array

_NODES_PER_UNIT = 128
_LAST_NODE = 6  # From here on, erf is 1 in float64.
_TERMS = 8


def erf(x: Array) -> Array:
    """erf of each element."""
    table = _taylor_table()
    distance = np.minimum(np.abs(x.astype(np.float64)), _LAST_NODE)
    node = np.rint(distance * _NODES_PER_UNIT)
    distance -= node / _NODES_PER_UNIT
    index = node.astype(np.intp)
    total = table[-1].take(index, mode="clip")
    for row in table[-2::-1]:
        total = total * distance + row.take(index, mode="clip")
    return np.copysign(total, x).astype(x.dtype)


@functools.cache
def _taylor_table() -> Array:
    nodes = np.arange(_LAST_NODE * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
    derivatives = [
        np.array([math.erf(node) for node in nodes]),
        2 / math.sqrt(math.pi) * np.exp(-nodes * nodes),
    ]
    for n in range(_TERMS - 2):
        derivatives.append(-2 * nodes * derivatives[-1] - 2 * n * derivatives[-2])
    return np.array([row / math.factorial(n) for n, row in enumerate(derivatives)])

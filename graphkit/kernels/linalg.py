"""Matrix products and determinants."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkit.kernels.support import rounded_once, widened
from graphkit.kernels.table import kernel
from graphkit.types import Array


@kernel("MatMul")
@rounded_once
def matmul(a: Array, b: Array) -> Any:
    """The matrix product, broadcast over leading axes."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}")
    b = widened(b)
    if b.ndim == 2 and a.ndim > 2:
        # One tall product packs b once, where a batch would pack it for each matrix.
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return np.matmul(rows, b).reshape(*a.shape[:-1], b.shape[1])
    return np.matmul(_with_unit_stride(a), _with_unit_stride(b))


def _with_unit_stride(x: Array) -> Array:
    """BLAS needs adjacent elements along rows or columns; numpy's own loop is far slower."""
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else np.ascontiguousarray(x)


@kernel("Gemm")
@rounded_once
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
) -> Any:
    """alpha * a @ b + beta * c. Opset 6's `broadcast` only restricts the shape of c."""
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"A and B must be matrices, not {list(a.shape)} and {list(b.shape)}")
    result = matmul(a.T if transA else a, b.T if transB else b)
    if alpha != 1:
        result = result * alpha
    if c is None or beta == 0:
        return result
    bias = widened(c) if beta == 1 else widened(c) * beta
    return result + np.broadcast_to(bias, result.shape)


@kernel("Einsum")
@rounded_once
def einsum(first: Array, *others: Array, equation: str) -> Any:
    """Sums of products, in Einstein's notation."""
    operands = [first, *map(widened, others)]
    return np.einsum(equation.replace(" ", ""), *operands, optimize=bool(others))


@kernel("Det")
@rounded_once
def determinant(x: Array) -> Any:
    """The determinant of each square matrix."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"the input must hold square matrices, but has shape {list(x.shape)}")
    return np.linalg.det(x)

"""Matrix products and determinants."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkit.ops.kernels.support import rounded_once, widened
from graphkit.ops.kernels.table import kernel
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
    if b.ndim != 2:
        raise ValueError(f"B must be a matrix, but has shape {list(b.shape)}")
    result = matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    if alpha != 1:
        result = result * alpha
    if c is None or beta == 0:
        return result
    bias = widened(c) if beta == 1 else widened(c) * beta
    try:
        return result + np.broadcast_to(bias, result.shape)
    except ValueError:
        raise ValueError(f"cannot broadcast C {list(c.shape)} to {list(result.shape)}") from None


@kernel("GroupedMatMul")
@rounded_once
def grouped_matmul(
    tokens: Array, weights: Array, groups: Array, bias: Array | None = None, *, transB: int
) -> Array:
    """Multiply each token by the matrices of its groups, in one product for each group."""
    if (tokens.ndim, weights.ndim, groups.ndim) != (2, 3, 2) or len(groups) != len(tokens):
        shapes = ", ".join(str(list(x.shape)) for x in (tokens, weights, groups))
        raise ValueError(f"needs shapes [M, K], [G, K, N] and [M, S], not {shapes}")
    matrices = weights.mT if transB else weights
    result = np.empty((*groups.shape, matrices.shape[2]), tokens.dtype)
    for group in np.unique(groups):
        if not 0 <= group < len(matrices):
            raise IndexError(f"group {group} is out of range [0, {len(matrices) - 1}]")
        rows, slots = np.nonzero(groups == group)
        product = matmul(tokens[rows], matrices[group])
        result[rows, slots] = product if bias is None else product + widened(bias[group])
    return result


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

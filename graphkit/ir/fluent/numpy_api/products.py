"""numpy's products."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.numpy_api.operands import as_arrays, promoted, rank, several_axes, widely
from graphkit.ir.fluent.numpy_api.table import implements, unsupported
from graphkit.types import dims


def _factors(*operands: Any, dtype: Any = None) -> list[Outlet]:
    return promoted(*as_arrays(operands), dtype=dtype)


@implements("einsum")
def _einsum(equation: Any, /, *operands: Any, dtype: Any = None, optimize: Any = False) -> Outlet:
    if not isinstance(equation, str):
        raise unsupported("numpy.einsum with lists of axes in place of an equation")
    text = equation.replace(" ", "")
    return widely(lambda x, *others: x.einsum(text, *others), *_factors(*operands, dtype=dtype))


@implements("dot")
def _dot(a: Any, b: Any, out: None = None) -> Outlet:
    x, y = _factors(a, b)
    if 0 in (rank(x), rank(y)):
        return widely(lambda x, y: x * y, x, y)
    return widely(lambda x, y: x @ y, x, y) if rank(y) <= 2 else _tensordot(x, y, (-1, -2))


@implements("inner")
def _inner(a: Any, b: Any, /) -> Outlet:
    x, y = _factors(a, b)
    return _dot(x, y) if 0 in (rank(x), rank(y)) else _tensordot(x, y, (-1, -1))


@implements("outer")
def _outer(a: Any, b: Any, out: None = None) -> Outlet:
    return widely(lambda x, y: x.flatten().unsqueeze(1) * y.flatten(), *_factors(a, b))


@implements("tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Outlet:
    x, y = _factors(a, b)
    first, second = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    left, right = several_axes(first, rank(x)), several_axes(second, rank(y))
    sizes = [[(v.shape or ())[i] for i in summed] for v, summed in ((x, left), (y, right))]
    if len(left) != len(right) or any(map(dims.unequal, *sizes)):
        raise GraphError(f"It cannot sum axes {left} of {x.type} with axes {right} of {y.type}.")
    rows = [axis for axis in range(rank(x)) if axis not in left]
    columns = [axis for axis in range(rank(y)) if axis not in right]
    matrices = _matrix(x, rows, left), _matrix(y, right, columns)
    shape = [*map(x.dim, rows), *map(y.dim, columns)]
    return widely(lambda x, y: x @ y, *matrices).reshape(shape, allowzero=bool(shape))


def _matrix(x: Outlet, rows: list[int], columns: list[int]) -> Outlet:
    order = rows + columns
    return (x if order == sorted(order) else x.transpose(order)).flatten(len(rows))

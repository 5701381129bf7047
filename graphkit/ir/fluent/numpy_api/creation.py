"""numpy's constructors: those named `_like`, and those that are given `like=`."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent import constructors
from graphkit.ir.fluent.base import is_outlet
from graphkit.ir.fluent.numpy_api.operands import read
from graphkit.ir.fluent.numpy_api.table import implements
from graphkit.types import as_dtype


@implements("full")
def _full(like: Outlet, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Outlet:
    fill = fill_value if is_outlet(fill_value) else np.asarray(read(fill_value))
    sizes = constructors.shape_vector(like.graph, shape, like)
    return constructors.full(
        like.graph, sizes, fill, None if dtype is None else as_dtype(np.dtype(dtype))
    )


@implements("zeros", "empty")
def _zeros(like: Outlet, shape: Any, dtype: Any = None, order: str = "C") -> Outlet:
    return _full(like, shape, 0.0, dtype)


@implements("ones")
def _ones(like: Outlet, shape: Any, dtype: Any = None, order: str = "C") -> Outlet:
    return _full(like, shape, 1.0, dtype)


@implements("arange")
def _arange(
    like: Outlet, start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None
) -> Outlet:
    step = 1 if step is None else step
    if dtype is None:
        given = [read(each) for each in (start, stop, step) if not isinstance(each, str | None)]
        kinds = (getattr(each, "dtype", each) for each in given)
        dtype = np.result_type(np.int64, *(kind for kind in kinds if kind is not None))
    return constructors.arange(like.graph, start, stop, step, as_dtype(np.dtype(dtype)))


@implements("full_like")
def _full_like(
    a: Outlet, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Outlet:
    dtype = a.dtype if dtype is None else dtype
    filled = _full(a, a.shape_of() if shape is None else shape, fill_value, dtype)
    return filled.cast_like(a) if dtype is None else filled


@implements("zeros_like", "empty_like")
def _zeros_like(a: Outlet, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Outlet:
    return _full_like(a, 0, dtype, shape=shape)


@implements("ones_like")
def _ones_like(a: Outlet, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Outlet:
    return _full_like(a, 1, dtype, shape=shape)

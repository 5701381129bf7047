"""Operators that make tensors from attributes and sizes."""

from __future__ import annotations

import math

import numpy as np

from graphkit.ops.kernels.support import as_ints, as_scalar, working_dtype
from graphkit.ops.kernels.table import kernel
from graphkit.types import FLOAT32, INT64, STRING, Array, SparseTensor, as_dtype

_LITERAL_DTYPES = {
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
    "value_string": STRING,
    "value_strings": STRING,
}


@kernel("Constant")
def constant(**attributes: object) -> Array:
    """The value of the node's one attribute, as a dense tensor."""
    if len(attributes) != 1:
        raise ValueError(f"needs exactly one value attribute, but has {sorted(attributes)}")
    ((name, value),) = attributes.items()
    if isinstance(value, SparseTensor):
        return value.to_dense()
    return np.asarray(value, _LITERAL_DTYPES.get(name))


@kernel("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    """A tensor filled with one value; by default, a float32 zero."""
    sizes = as_ints(shape)
    if min(sizes, default=0) < 0:
        raise ValueError(f"the shape {sizes} has a negative size")
    if value is None:
        return np.zeros(sizes, FLOAT32)
    return np.full(sizes, as_scalar(value, "value"), value.dtype)


@kernel("EyeLike")
def eye_like(x: Array, *, k: int, dtype: int | None = None) -> Array:
    """A matrix of the input's shape, with ones on diagonal k."""
    if x.ndim != 2:
        raise ValueError(f"the input must be a matrix, but has shape {list(x.shape)}")
    return np.eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else as_dtype(dtype))


@kernel("Range")
def number_range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    """Numbers from `start`, `delta` apart, that stop short of `limit`."""
    first, step = as_scalar(start, "start"), as_scalar(delta, "delta")
    last = as_scalar(limit, "limit")
    if step == 0:
        raise ValueError("delta is 0, so the range never ends")
    if start.dtype.kind in "iu":
        count = -((first - last) // step)
        integers: Array = first + np.arange(max(count, 0)) * step
        return integers.astype(start.dtype, copy=False)
    steps = (last - first) / step
    if not math.isfinite(steps):
        raise ValueError(f"the range from {first} to {last} by {step} has no finite length")
    working = start.dtype if working_dtype(start.dtype) == start.dtype else as_dtype(stash_type)
    offsets = np.arange(max(math.ceil(steps), 0)).astype(working) * delta.astype(working).flat[0]
    numbers: Array = offsets + start.astype(working).flat[0]
    return numbers.astype(start.dtype, copy=False)

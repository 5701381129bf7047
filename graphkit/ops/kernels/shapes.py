"""Operators that read or change a tensor's shape and leave its elements in order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkit.ops.kernels.support import Integers, as_ints, checked_axes, checked_axis
from graphkit.ops.kernels.table import kernel
from graphkit.types import INT64, Array


@kernel("Identity")
def identity(value: Any) -> Any:
    """The input, whether a tensor, a sequence or an optional."""
    return value


@kernel("Shape")
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    """The sizes of a range of axes."""
    return np.array(x.shape[start:end], INT64)


@kernel("Size")
def size_of(x: Array) -> Array:
    """The number of elements."""
    return np.array(x.size, INT64)


@kernel("Reshape")
def reshape(x: Array, shape: Integers, *, allowzero: int = 0) -> Array:
    """The same elements in another shape, where -1 is inferred and 0 keeps the input's size."""
    sizes = as_ints(shape)
    if not allowzero and 0 in sizes:
        if 0 in sizes[x.ndim :]:
            raise ValueError(f"the shape {sizes} copies an axis that {list(x.shape)} lacks")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if min(sizes, default=0) < -1:
        raise ValueError(f"the shape {sizes} has a size below -1")
    try:
        return x.reshape(sizes)
    except ValueError:
        raise ValueError(f"cannot reshape {list(x.shape)} to {as_ints(shape)}") from None


@kernel("Flatten")
def flatten(x: Array, *, axis: int) -> Array:
    """A matrix whose rows span the axes before `axis`."""
    if axis != x.ndim:
        axis = checked_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Squeeze")
def squeeze(x: Array, axes: Integers | None = None) -> Array:
    """Remove axes of size 1: those named, or all."""
    chosen = sorted({checked_axis(axis, x.ndim) for axis in as_ints(axes)})
    for axis in chosen:
        if x.shape[axis] != 1:
            raise ValueError(f"cannot squeeze axis {axis} of {list(x.shape)}: its size is not 1")
    return x.squeeze(tuple(chosen) or None)


@kernel("Unsqueeze")
def unsqueeze(x: Array, axes: Integers) -> Array:
    """Insert axes of size 1, at positions in the output."""
    inserted = as_ints(axes)
    sizes = list(x.shape)
    for axis in sorted(checked_axes(inserted, x.ndim + len(inserted))):
        sizes.insert(axis, 1)
    return x.reshape(sizes)


@kernel("Expand")
def expand(x: Array, shape: Array) -> Array:
    """Broadcast a tensor and a shape against each other."""
    sizes = as_ints(shape)
    try:
        target = np.broadcast_shapes(x.shape, sizes)
    except ValueError:
        raise ValueError(f"cannot broadcast {list(x.shape)} with {sizes}") from None
    return x if target == x.shape else np.broadcast_to(x, target)

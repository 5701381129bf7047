"""Operators that read elements by index."""

from __future__ import annotations

import numpy as np

from graphkit.kernels.support import check_indices, checked_axis
from graphkit.kernels.table import kernel
from graphkit.types import Array


@kernel("Gather")
def gather(data: Array, indices: Array, *, axis: int) -> Array:
    """Whole slices along an axis."""
    axis = checked_axis(axis, data.ndim)
    check_indices(indices, data.shape[axis], axis)
    return np.asarray(data.take(indices, axis), data.dtype)

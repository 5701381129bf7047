"""Tensors on a device, as strided views of buffers that are assigned later."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs

from graphkit.types import DType

if TYPE_CHECKING:
    from pyopencl import Buffer

MAX_ELEMENTS = 2**31 - 2**24
"""Kernels index with 32-bit integers, and their counters may step a little past the end."""


@attrs.define(eq=False)
class Storage:
    """Bytes on the device. Only a constant has its `buffer`; a run provides the others."""

    nbytes: int
    buffer: Buffer | None = None


# Never changed, but a plan makes thousands, and a frozen class is three times as slow to make.
@attrs.define(unsafe_hash=True)
class View:
    """Elements of a storage. Strides and offset count elements, and a stride may be 0 or less."""

    storage: Storage
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def new(cls, shape: Sequence[int], dtype: DType, order: Sequence[int] | None = None) -> View:
        """All of a new storage, with the axes nested as `order` lists them, outermost first."""
        storage = Storage(math.prod(shape) * dtype.itemsize)
        return cls(storage, dtype, tuple(shape), dense_strides(shape, order))

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from the longest stride to the shortest. Those with none keep their place."""
        moving = [a for a in range(self.rank) if self.shape[a] > 1 and self.strides[a]]
        ranked = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(ranked) if axis in moving else axis for axis in range(self.rank))

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements are adjacent, in row-major order."""
        return self.is_dense(range(self.rank))

    def is_dense(self, order: Sequence[int]) -> bool:
        """Whether the elements are adjacent, with the axes nested as `order` lists them."""
        return self.size <= 1 or self.merged_stride(order) == 1

    def merged_stride(self, axes: Sequence[int]) -> int | None:
        """The stride of `axes` flattened into one, or None if there is none. One element has 0."""
        if len(axes) == 1:  # most are, and planning asks this of every operand
            return self.strides[axes[0]] if self.shape[axes[0]] > 1 else 0
        stride, span = 0, 1
        for axis in reversed(axes):
            size = self.shape[axis]
            if size == 0:
                return 0
            if size > 1 and span == 1:
                stride = self.strides[axis]
            elif size > 1 and self.strides[axis] != stride * span:
                return None
            span *= size
        return stride

    def transposed(self, permutation: Sequence[int]) -> View:
        """The view whose axis i is this one's axis `permutation[i]`."""
        shape = tuple([self.shape[axis] for axis in permutation])
        strides = tuple([self.strides[axis] for axis in permutation])
        return View(self.storage, self.dtype, shape, strides, self.offset)

    def swapped(self) -> View:
        """The view with its last two axes exchanged."""
        return self.transposed([*range(self.rank - 2), self.rank - 1, self.rank - 2])

    def broadcast_to(self, shape: Sequence[int]) -> View:
        """The view repeated along new leading axes and along axes of size one."""
        own = [
            0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True)
        ]
        strides = (0,) * (len(shape) - self.rank) + tuple(own)
        return View(self.storage, self.dtype, tuple(shape), strides, self.offset)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> View:
        """`count` positions along an axis."""
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + (start * strides[axis] if count else 0)
        shape[axis] = count
        strides[axis] *= step if count > 1 else 1
        return View(self.storage, self.dtype, tuple(shape), tuple(strides), offset)

    def reinterpreted(self, dtype: DType) -> View:
        """The same bytes as another dtype of the same size."""
        return View(self.storage, dtype, self.shape, self.strides, self.offset)

    def reshaped(self, shape: Sequence[int]) -> View | None:
        """The same elements under another shape, or None if that needs a copy."""
        strides = list(dense_strides(shape))
        runs = merge_axes([self], range(self.rank)) if self.size else []
        axis = len(shape)
        for run in reversed(runs):
            length = math.prod(self.shape[member] for member in run)
            span = 1
            while span < length:
                axis -= 1
                strides[axis] = self.strides[run[-1]] * span
                span *= shape[axis]
            if span != length:
                return None
        return View(self.storage, self.dtype, tuple(shape), tuple(strides), self.offset)

    def regrouped(self, shape: Sequence[int]) -> View:
        """`reshaped` where no copy can be needed, as when axes are only split, or have size one."""
        reshaped = self.reshaped(shape)
        assert reshaped is not None
        return reshaped

    def single_value(self, name: str) -> View:
        """The only element, with rank 0. `name` is for the error if there are more."""
        if self.size != 1:
            raise ValueError(f"{name} must be a single value, but has shape {list(self.shape)}")
        return View(self.storage, self.dtype, (), (), self.offset)


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """The strides that leave no gaps, with the axes nested as `order` lists them."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def merge_axes(views: Sequence[View], axes: Sequence[int]) -> list[list[int]]:
    """Those of `axes` longer than one, cut into runs that have a single stride in every view."""
    shape = views[0].shape
    runs: list[list[int]] = []
    for axis in axes:
        if shape[axis] == 1:
            continue
        if runs and all(v.strides[runs[-1][-1]] == v.strides[axis] * shape[axis] for v in views):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs

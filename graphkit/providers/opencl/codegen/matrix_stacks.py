"""Describes views to kernels as stacks of matrices, in the form that common.cl reads."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import attrs

from graphkit.errors import DeviceError
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import Storage, View, merge_axes
from graphkit.types.tracing import for_each_shape

MAX_OUTER_AXES = 5

_CPU_BLOCK_ELEMENTS = 8192
# A column of a transposed operand may fall in one cache set, which holds about this many lines.
_CPU_CROSSWISE_COLUMNS = 8


@attrs.frozen
class MatrixAxes:
    """Which axes are flattened into a matrix's rows, its columns, and the matrices' number."""

    outer: tuple[int, ...]
    rows: tuple[int, ...]
    cols: tuple[int, ...]

    @classmethod
    def of(cls, rank: int, rows: Sequence[int], cols: Sequence[int]) -> MatrixAxes:
        """These rows and columns, with all other axes outer."""
        return _matrix_axes(rank, tuple(rows), tuple(cols))

    @classmethod
    def last_two(cls, rank: int) -> MatrixAxes:
        """The last two axes, as in a batched matrix product."""
        return cls.of(rank, [rank - 2], [rank - 1])

    @classmethod
    def innermost(cls, shape: Sequence[int], order: Sequence[int]) -> MatrixAxes:
        """The last two axes in `order` that are not of size 1."""
        moving = [axis for axis in order if shape[axis] != 1]
        return cls.of(len(shape), moving[-2:-1], moving[-1:])

    @property
    def order(self) -> tuple[int, ...]:
        """The layout in which a kernel's accesses are sequential."""
        return self.outer + self.rows + self.cols

    def fits(self, view: View) -> bool:
        """Whether the view's rows and columns each have one stride."""
        return None not in (view.merged_stride(self.rows), view.merged_stride(self.cols))

    def describe(self, *views: View) -> tuple[tuple[int, ...], list[Storage | tuple[int, ...]]]:
        """The first view's shape, and each view's storage and layout. They share outer sizes."""
        sizes = views[0].shape
        runs = merge_axes(views, self.outer)[::-1] if self.outer else []
        if len(runs) > MAX_OUTER_AXES:
            raise DeviceError(f"A tensor of shape {sizes} has too many axes for an OpenCL kernel.")
        spare = MAX_OUTER_AXES - len(runs)
        groups, size_of = [*runs, self.rows, self.cols, self.outer], sizes.__getitem__
        *counts, rows, cols, matrices = [math.prod(map(size_of, group)) for group in groups]
        shape = (*counts, *(1,) * spare, rows, cols, matrices)
        operands: list[Storage | tuple[int, ...]] = []
        for view in views:
            outer = [view.strides[run[-1]] for run in runs] + [0] * spare
            row_stride, col_stride = view.merged_stride(self.rows), view.merged_stride(self.cols)
            assert row_stride is not None
            assert col_stride is not None
            operands += [view.storage, (*outer, row_stride, col_stride, view.offset)]
        return shape, operands


@functools.lru_cache(maxsize=1024)
def _matrix_axes(rank: int, rows: tuple[int, ...], cols: tuple[int, ...]) -> MatrixAxes:
    outer = [axis for axis in range(rank) if axis not in rows and axis not in cols]
    return MatrixAxes(tuple(outer), rows, cols)


def blocks_in(total: int, size: int) -> int:
    """How many blocks of `size` cover `total`."""
    return -(-total // size)


def round_up(total: int, size: int) -> int:
    """The least multiple of `size` that covers `total`."""
    return blocks_in(total, size) * size


@for_each_shape
def reciprocals(divisors: Sequence[int]) -> list[tuple[int, ...]]:
    """Multipliers, then shifts: n // divisor is (mul_hi(n, multiplier) + n) >> shift, for int n."""
    shifts = tuple((divisor - 1).bit_length() for divisor in divisors)
    unsigned = [(1 << 32 + s) // d - (1 << 32) + 1 for d, s in zip(divisors, shifts, strict=True)]
    return [tuple(value - (value >> 31 << 32) for value in unsigned), shifts]


def tiling(shape: Sequence[int], block_rows: int, block_cols: int) -> tuple[int, ...]:
    """Cut the matrices of a described shape into blocks. The last number is how many there are."""
    rows, cols, matrices = shape[-3:]
    down, across = blocks_in(rows, block_rows), blocks_in(cols, block_cols)
    return block_rows, block_cols, down, across, matrices * down * across


@for_each_shape
def streaming_tiling(
    target: Target, shape: Sequence[int], crosswise: bool = False
) -> tuple[int, ...]:
    """Blocks for a kernel bound by memory. `crosswise` says that memory runs down the columns."""
    if target.family == "gpu":
        return tiling(shape, 1, target.width)
    widest = max(_CPU_CROSSWISE_COLUMNS, target.width) if crosswise else _CPU_BLOCK_ELEMENTS
    if crosswise and shape[-3] < _CPU_CROSSWISE_COLUMNS:  # then the rows share cache lines
        widest = _CPU_BLOCK_ELEMENTS // _CPU_CROSSWISE_COLUMNS
    block_cols = max(1, min(shape[-2], widest))
    return tiling(shape, _CPU_BLOCK_ELEMENTS // block_cols, block_cols)

"""Operators that cut, join and rearrange tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from graphkit.ops.kernels.support import (
    Integers,
    along,
    as_ints,
    as_scalar,
    check_choice,
    checked_axes,
    checked_axis,
    zero_of,
)
from graphkit.ops.kernels.table import kernel
from graphkit.types import Array


@kernel("Transpose")
def transpose(x: Array, *, perm: tuple[int, ...] | None = None) -> Array:
    """Permute the axes; by default, reverse them."""
    try:
        return x.transpose(perm)
    except ValueError:
        raise ValueError(f"perm {as_ints(perm)} does not permute {x.ndim} axes") from None


@kernel("Concat")
def concat(*inputs: Array, axis: int = 1) -> Array:
    """Join tensors along an axis."""
    axis = checked_axis(axis, inputs[0].ndim)
    try:
        return np.concatenate(inputs, axis)
    except ValueError:
        shapes = ", ".join(str(list(x.shape)) for x in inputs)
        raise ValueError(f"cannot join the shapes {shapes} along axis {axis}") from None


def split_by_sizes(x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    """Consecutive views of the given sizes, which must cover the axis."""
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"cannot split axis {axis} of size {x.shape[axis]} into {list(sizes)}")
    bounds = itertools.accumulate(sizes, initial=0)
    return [x[along(axis, slice(start, end))] for start, end in itertools.pairwise(bounds)]


@kernel("Split")
def split_evenly(
    x: Array, split: Integers | None = None, *, axis: int = 0, num_outputs: int
) -> tuple[Array, ...]:
    """Cut a tensor into parts of the given sizes, or of one size."""
    axis = checked_axis(axis, x.ndim)
    sizes = as_ints(split) or [x.shape[axis] // num_outputs] * num_outputs
    if len(sizes) != num_outputs:
        raise ValueError(f"split has {len(sizes)} sizes for {num_outputs} outputs")
    return tuple(split_by_sizes(x, sizes, axis))


@kernel("Split", since=18)
def split_with_remainder(
    x: Array, split: Integers | None = None, *, axis: int, num_outputs: int
) -> tuple[Array, ...]:
    """Split, where the last parts may be smaller than the others."""
    if split is None or not len(split):
        size = x.shape[checked_axis(axis, x.ndim)]
        part = -(-size // num_outputs)
        split = tuple(max(0, min(part, size - index * part)) for index in range(num_outputs))
    return split_evenly(x, split, axis=axis, num_outputs=num_outputs)


@kernel("Slice")
def strided_slice(
    x: Array,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Array:
    """A view of a range of each of some axes. Bounds are clamped."""
    firsts, lasts = as_ints(starts), as_ints(ends)
    chosen = checked_axes(as_ints(axes) or range(len(firsts)), x.ndim)
    strides = as_ints(steps) or [1] * len(firsts)
    if not len(firsts) == len(lasts) == len(chosen) == len(strides):
        raise ValueError("starts, ends, axes and steps must have the same length")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        if step == 0:
            raise ValueError(f"the step for axis {axis} is 0")
        # Walking backwards from before the first element, ONNX takes it and Python does not.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)] if index else x


@kernel("Tile", since=6)
def tile(x: Array, repeats: Array) -> Array:
    """Repeat a tensor along each axis."""
    counts = as_ints(repeats)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"repeats {counts} must give a count of 0 or more for {x.ndim} axes")
    return np.tile(x, counts)


def _check_image(x: Array, blocksize: int, mode: str) -> None:
    check_choice("mode", mode, ("DCR", "CRD"))
    if x.ndim != 4 or blocksize < 1:
        raise ValueError(
            f"needs an input of rank 4 and a positive blocksize, not {x.ndim} and {blocksize}"
        )


@kernel("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    """Spread channels over square blocks of pixels."""
    _check_image(x, blocksize, mode)
    batch, channels, height, width = x.shape
    depth, rest = divmod(channels, blocksize**2)
    if rest:
        raise ValueError(f"{channels} channels do not fill blocks of {blocksize} by {blocksize}")
    if mode == "DCR":
        blocks = x.reshape(batch, blocksize, blocksize, depth, height, width)
        blocks = blocks.transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, blocksize, blocksize, height, width)
        blocks = blocks.transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * blocksize, width * blocksize)


@kernel("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    """Move square blocks of pixels into channels."""
    _check_image(x, blocksize, mode)
    batch, channels, height, width = x.shape
    if height % blocksize or width % blocksize:
        raise ValueError(f"blocksize {blocksize} does not divide an image of {height} by {width}")
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    blocks = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return blocks.reshape(batch, channels * blocksize**2, rows, columns)


@kernel("Trilu")
def triangle(x: Array, k: Array | None = None, *, upper: int) -> Array:
    """Keep each matrix's upper or lower triangle, from diagonal k."""
    if x.ndim < 2:
        raise ValueError(f"the input must hold matrices, but has shape {list(x.shape)}")
    boundary = 0 if k is None else as_scalar(k, "k")
    diagonal = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    return np.where(diagonal >= boundary if upper else diagonal <= boundary, x, zero_of(x.dtype))


@kernel("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    """Reverse the first `lengths[i]` steps of each sequence i."""
    axes = checked_axes((batch_axis, time_axis), x.ndim)
    sequences = np.moveaxis(x, axes, (0, 1))
    batch, steps = sequences.shape[:2]
    if lengths.shape != (batch,) or ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"sequence_lens must be {batch} values in [0, {steps}], not {lengths}")
    time, ends = np.arange(steps), lengths[:, None]
    source = np.where(time < ends, ends - 1 - time, time)
    return np.moveaxis(sequences[np.arange(batch)[:, None], source], (0, 1), axes)

"""Moving data between a tensor and the taps of the windows laid over it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from graphkit.ops.support.windows import Window
from graphkit.types import Array

Slices = tuple[slice, ...]


def spatial_sizes(x: Array) -> tuple[int, ...]:
    """The sizes that follow the batch and channel axes, of which there must be at least one."""
    if x.ndim < 3:
        raise ValueError(f"the input needs batch, channel and spatial axes, not shape {x.shape}")
    return x.shape[2:]


def tap_overlap(window: Window, tap: int, positions: range, size: int) -> tuple[slice, slice]:
    """The positions at which a tap lands inside an axis of `size`, and the elements it meets.

    The first slice is relative to the start of `positions`.
    """
    offset = positions.start * window.stride + tap * window.dilation - window.pad_begin
    first = max(0, -(offset // window.stride))
    stop = min(len(positions), -((offset - size) // window.stride))
    if stop <= first:
        return slice(0, 0), slice(0, 0)
    start = first * window.stride + offset
    last = start + (stop - first - 1) * window.stride
    return slice(first, stop), slice(start, last + 1, window.stride)


def tap_overlaps(
    windows: Sequence[Window], positions: Sequence[range], sizes: Sequence[int]
) -> Iterator[tuple[Slices, Slices]]:
    """`tap_overlap` over all axes, for each tap of the kernel in row-major order."""
    per_axis = [
        [tap_overlap(window, tap, where, size) for tap in range(window.kernel)]
        for window, where, size in zip(windows, positions, sizes, strict=True)
    ]
    for overlaps in itertools.product(*per_axis):
        yield tuple(pair[0] for pair in overlaps), tuple(pair[1] for pair in overlaps)


def unfold(x: Array, windows: Sequence[Window]) -> Array:
    """A read-only view [N, C, *kernel, *output] of the zero-padded input."""
    if any(window.pad_begin or window.pad_end for window in windows):
        sizes = [window.pad_begin + window.input_size + window.pad_end for window in windows]
        inner = [slice(w.pad_begin, w.pad_begin + w.input_size) for w in windows]
        padded = np.zeros((*x.shape[:2], *sizes), x.dtype)
        padded[:, :, *inner] = x
        x = padded
    steps = list(zip(windows, x.strides[2:], strict=True))
    return as_strided(
        x,
        (*x.shape[:2], *(w.kernel for w in windows), *(w.output_size for w in windows)),
        (
            *x.strides[:2],
            *(window.dilation * step for window, step in steps),
            *(window.stride * step for window, step in steps),
        ),
        writeable=False,
    )


def fold_into(
    image: Array, columns: Array, windows: Sequence[Window], positions: Sequence[range]
) -> None:
    """Add `columns` [N, C, taps, *positions] onto the places of `image` that their taps meet."""
    for tap, (source, target) in enumerate(tap_overlaps(windows, positions, image.shape[2:])):
        image[:, :, *target] += columns[:, :, tap][:, :, *source]

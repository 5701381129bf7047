"""Growing and cropping a tensor at its edges."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.ops.kernels.support import (
    Integers,
    as_ints,
    as_scalar,
    check_choice,
    checked_axes,
    zero_of,
)
from graphkit.ops.kernels.table import kernel
from graphkit.types import Array


@kernel("Pad", since=11)
def pad(
    x: Array,
    pads: Integers,
    constant_value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str,
) -> Array:
    """Add elements at the ends of axes, after removing them where a pad is negative."""
    check_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    widths = _widths(x, as_ints(pads), axes)
    if not any(before or after for before, after in widths):
        return x
    kept, placed, shape = [], [], []
    for size, (before, after) in zip(x.shape, widths, strict=True):
        first, start = max(-before, 0), max(before, 0)
        count = max(size + min(after, 0) - first, 0)
        kept.append(slice(first, first + count))
        placed.append(slice(start, start + count))
        shape.append(before + size + after)
    if min(shape) < 0:
        raise ValueError(f"pads {as_ints(pads)} remove more than all of {list(x.shape)}")
    if mode != "constant" and 0 not in shape:
        return _extend(x[tuple(kept)], widths, mode)
    if constant_value is None or not constant_value.size:
        constant_value = zero_of(x.dtype)
    result = np.full(shape, as_scalar(constant_value, "constant_value"), x.dtype)
    result[tuple(placed)] = x[tuple(kept)]
    return result


def _widths(x: Array, pads: list[int], axes: Array | None) -> list[tuple[int, int]]:
    """What each axis gains before and after."""
    chosen = range(x.ndim) if axes is None else checked_axes(as_ints(axes), x.ndim)
    if len(pads) != 2 * len(chosen):
        raise ValueError(f"pads must have {2 * len(chosen)} values, not {len(pads)}")
    widths = [(0, 0)] * x.ndim
    for place, axis in enumerate(chosen):
        widths[axis] = pads[place], pads[len(chosen) + place]
    return widths


def _extend(x: Array, widths: list[tuple[int, int]], mode: Any) -> Array:
    if not x.size:
        raise ValueError(f"mode {mode!r} has no elements to repeat in shape {list(x.shape)}")
    extended: Array = np.pad(x, np.maximum(widths, 0), mode)
    return extended


@kernel("Pad", since=2)
def pad_by_attributes(x: Array, *, pads: tuple[int, ...], mode: str, value: float) -> Array:
    """Pad, before its pads and value were inputs."""
    return pad(x, pads, np.array(value), mode=mode)

"""Resize and Upsample, as one table of source indices and weights for each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.ops.standard.nn.sampling import cubic_weight
from graphkit.ops.support.arrays import check_choice
from graphkit.ops.support.dims import checked_axes
from graphkit.types import Array
from graphkit.types.tracing import for_each_shape

_TIE_WIDTH = 1e-6  # A coordinate this near a half is a tie that rounding has moved.
_CROP = "tf_crop_and_resize"

# The values of Resize's attributes, over all opsets.
RESIZE_CHOICES = {
    "mode": ("nearest", "linear", "cubic"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "coordinate_transformation_mode": (
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        _CROP,
    ),
}


@attrs.frozen(eq=False)
class AxisTable:
    """How one axis is resampled: output `i` is the sum of `weights[i] * x[indices[i]]`.

    `indices` (int64, always in range) and `weights` (float64) have shape [output size, taps].
    Where `outside[i]` is true, the output is the extrapolation value instead.
    """

    axis: int
    indices: Array
    weights: Array
    outside: Array


@attrs.frozen
class _Method:
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str | None = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0


@attrs.frozen
class _Axis:
    index: int
    old: int
    new: int
    scale: float
    start: float
    end: float


def resize_tables(
    shape: Sequence[int],
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **method_attrs: Any,
) -> list[AxisTable]:
    """A table for each axis that Resize changes, from its inputs and attributes.

    It takes every attribute of opset 11 and later except `extrapolation_value`.
    """
    method = _Method(**method_attrs)
    transform = method.coordinate_transformation_mode
    check_choice("mode", method.mode, RESIZE_CHOICES["mode"])  # Upsample's record lists none.
    chosen = resize_axes(axes, len(shape))
    old = [shape[axis] for axis in chosen]
    new, factors = _targets(old, scales, sizes, keep_aspect_ratio_policy)
    count = len(chosen)
    box = [0.0] * count + [1.0] * count
    if transform == _CROP:
        if roi is None or roi.shape != (2 * count,):
            raise ValueError(f"{_CROP} needs a roi of {2 * count} values")
        box = roi.astype(np.float64).tolist()
    plans = map(_Axis, chosen, old, new, factors, box[:count], box[count:])
    return [
        _table(axis, method)
        for axis in plans
        if (axis.new, axis.scale, axis.start, axis.end) != (axis.old, 1, 0, 1)
    ]


def upsample_tables(shape: Sequence[int], scales: Array, mode: str = "nearest") -> list[AxisTable]:
    """`resize_tables` for Upsample, and for Resize in opset 10."""
    return resize_tables(
        shape,
        scales=scales,
        mode="linear" if mode == "bilinear" else mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode=None,
    )


def resize_axes(axes: Sequence[int] | None, rank: int) -> list[int]:
    """The non-negative axes that Resize's roi, scales and sizes refer to."""
    return checked_axes(axes or range(rank), rank)


def scaled_size(size: int, scale: float) -> int:
    """The size of an axis after Resize or Upsample by `scale`."""
    if not 0 < scale < math.inf:
        raise ValueError(f"a scale must be positive and finite, not {scale}")
    if scale == int(scale):
        return size * int(scale)
    return _fraction_of(size, scale)


@for_each_shape
def _fraction_of(size: int, scale: float) -> int:
    # In float32, as scales are stored: 10 * 0.7 must be 7, and it is below 7 in float64.
    return int(np.float32(size) * np.float32(scale))


def check_sizes(input_sizes: Sequence[int], sizes: Sequence[int]) -> None:
    """Raise unless axes can be resized to `sizes`."""
    if len(sizes) != len(input_sizes):
        raise ValueError(f"sizes has {len(sizes)} values for {len(input_sizes)} axes")
    if any(new < 0 or (old == 0 and new > 0) for old, new in zip(input_sizes, sizes, strict=True)):
        raise ValueError(f"cannot resize {list(input_sizes)} to {list(sizes)}")


def resize_to_sizes(
    input_sizes: Sequence[int], sizes: Sequence[int], policy: str = "stretch"
) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Output sizes and scales of the resized axes, from `sizes` and keep_aspect_ratio_policy."""
    check_sizes(input_sizes, sizes)
    scales = tuple(new / old if old else 1.0 for old, new in zip(input_sizes, sizes, strict=True))
    if policy == "stretch":
        return tuple(sizes), scales
    scale = min(scales) if policy == "not_larger" else max(scales)
    return tuple(math.floor(scale * old + 0.5) for old in input_sizes), (scale,) * len(scales)


def _targets(
    old: Sequence[int], scales: Array | None, sizes: Array | None, policy: str
) -> tuple[Sequence[int], Sequence[float]]:
    # Opset 11 marks an unused input by leaving it empty.
    factors = [] if scales is None else scales.ravel().tolist()
    wanted = [] if sizes is None else sizes.ravel().tolist()
    if bool(factors) == bool(wanted):
        raise ValueError("exactly one of scales and sizes must be given")
    if wanted:
        return resize_to_sizes(old, wanted, policy)
    if len(factors) != len(old):
        raise ValueError(f"scales has {len(factors)} values for {len(old)} axes")
    return list(map(scaled_size, old, factors)), factors


def _table(axis: _Axis, method: _Method) -> AxisTable:
    transform = method.coordinate_transformation_mode
    # Which neighbour is nearest turns on rounding, and other runtimes round in float32.
    steps = np.arange(axis.new, dtype=np.float32 if method.mode == "nearest" else np.float64)
    where = _source_coordinates(steps, axis, transform) if axis.new else steps
    rounded = where.astype(np.float32)
    outside = ((rounded < 0) | (rounded > axis.old - 1)) & (transform == _CROP)
    if method.mode == "nearest" or not axis.new:
        indices = _nearest(where, method.nearest_mode, axis.scale)[:, None]
        weights = np.ones(indices.shape)
    else:
        indices, weights = _filter(where, axis, method)
    return AxisTable(
        axis.index, np.clip(indices, 0, axis.old - 1).astype(np.int64), weights, outside
    )


def _source_coordinates(steps: Array, axis: _Axis, transform: str) -> Array:
    last = axis.old - 1
    if transform == "asymmetric":
        return steps / axis.scale
    if transform == "tf_half_pixel_for_nn":
        return (steps + 0.5) / axis.scale
    if transform == _CROP:
        if axis.new == 1:
            return steps + 0.5 * (axis.start + axis.end) * last
        travelled: Array = steps * (axis.end - axis.start) * last / (axis.new - 1)
        return travelled + axis.start * last
    if axis.new == 1 and transform in ("align_corners", "pytorch_half_pixel"):
        return steps
    if transform == "align_corners":
        return np.asarray(steps * last / (axis.new - 1))
    offset = 0.0
    if transform == "half_pixel_symmetric":
        offset = axis.old / 2 * (1 - axis.new / (axis.scale * axis.old))
    return offset + (steps + 0.5) / axis.scale - 0.5


def _nearest(where: Array, nearest_mode: str | None, scale: float) -> Array:
    if nearest_mode is None:  # Before opset 11, the direction decides.
        nearest_mode = "ceil" if scale < 1 else "floor"
    shift = 0.5 + _TIE_WIDTH if nearest_mode.startswith("round") else 0.0
    where = where.astype(np.float64)
    if nearest_mode in ("ceil", "round_prefer_floor"):
        return np.asarray(np.ceil(where - shift))
    return np.asarray(np.floor(where + shift))


def _filter(where: Array, axis: _Axis, method: _Method) -> tuple[Array, Array]:
    squeeze = min(axis.scale, 1.0) if method.antialias else 1.0
    reach = math.ceil((1 if method.mode == "linear" else 2) / squeeze)
    indices = np.floor(where)[:, None] + np.arange(1 - reach, reach + 1)
    distances = (indices - where[:, None]) * squeeze
    if method.mode == "linear":
        weights = np.maximum(1 - np.abs(distances), 0)
    else:
        weights = cubic_weight(distances, method.cubic_coeff_a)
    if method.exclude_outside:
        weights[(indices < 0) | (indices >= axis.old)] = 0
    total = weights.sum(axis=1, keepdims=True)
    return indices, weights / np.where(total == 0, 1, total)

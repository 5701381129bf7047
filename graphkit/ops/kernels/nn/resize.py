"""Resize and Upsample, as one table of source indices and weights for each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.ops.kernels.nn.sampling import cubic_weight
from graphkit.ops.kernels.support import check_choice, widened
from graphkit.ops.kernels.table import kernel
from graphkit.ops.windows import RESIZE_TRANSFORMS, resize_axes, resize_to_sizes, scaled_size
from graphkit.types import Array

_TIE_WIDTH = 1e-6  # A coordinate this near a half is a tie that rounding has moved.
_CROP = "tf_crop_and_resize"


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
    check_choice("mode", method.mode, ("nearest", "linear", "cubic"))
    check_choice("coordinate_transformation_mode", transform, RESIZE_TRANSFORMS)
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


@kernel("Resize", since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    extrapolation_value: float = 0.0,
    **attributes: Any,
) -> Array:
    """Resample by scales or to sizes."""
    tables = resize_tables(x.shape, roi, scales, sizes, **attributes)
    y = _resample(x, tables)
    for table in tables:
        if table.outside.any():
            y.swapaxes(0, table.axis)[table.outside] = extrapolation_value
    return y


@kernel("Resize", since=10)
@kernel("Upsample", since=9)
def upsample(x: Array, scales: Array, *, mode: str = "nearest") -> Array:
    """Resample by scales, with asymmetric coordinates."""
    return _resample(x, upsample_tables(x.shape, scales, mode))


@kernel("Upsample", since=7)
def upsample_by_attribute(x: Array, *, scales: Sequence[float], mode: str = "nearest") -> Array:
    """Before opset 9, the scales are an attribute."""
    return upsample(x, np.array(scales, np.float32), mode=mode)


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
    check_choice(
        "nearest_mode", nearest_mode, ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    )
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


def _resample(x: Array, tables: Sequence[AxisTable]) -> Array:
    # The axes that shrink go first, and the last axis, whose gathers are slow, before the others.
    tables = sorted(tables, key=lambda t: (len(t.indices) > x.shape[t.axis], -t.axis))
    if all(table.indices.shape[1] == 1 for table in tables):
        for table in tables:
            x = x.take(table.indices[:, 0], axis=table.axis)
        return x
    y = x.astype(np.float64) if x.dtype.kind in "biu" else widened(x)
    for table in tables:
        y = _blend(y, table)
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        y = np.clip(np.rint(y), limits.min, limits.max)
    return y.astype(x.dtype, copy=False)


def _blend(x: Array, table: AxisTable) -> Array:
    weights = table.weights.astype(x.dtype)
    along_axis = (-1, *[1] * (x.ndim - table.axis - 1))
    y: Array = x.take(table.indices[:, 0], axis=table.axis)
    y *= weights[:, 0].reshape(along_axis)
    for tap in range(1, weights.shape[1]):
        part = x.take(table.indices[:, tap], axis=table.axis)
        part *= weights[:, tap].reshape(along_axis)
        y += part
    return y

"""Sampling a tensor at fractional coordinates: GridSample, AffineGrid and what they share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import define
from graphkit.ops.standard.nn.taps import spatial_sizes
from graphkit.ops.support.arrays import check_choice, widened
from graphkit.ops.support.axes import rank_of, spare_letters
from graphkit.ops.support.call import Call
from graphkit.ops.support.dims import best_known, show
from graphkit.types import Array, TensorType

# The neighbours of some coordinates along one axis: an index and a weight array for each.
Taps = list[tuple[Array, Array]]

_FAR = 2.0**40  # Beyond any tensor, yet safe to convert to an integer.


def cubic_weight(distance: Array, a: float = -0.75) -> Array:
    """Keys' cubic convolution filter."""
    d = np.abs(distance)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = (((d - 5) * d + 8) * d - 4) * a
    return np.where(d <= 1, near, np.where(d >= 2, 0, far))


def linear_taps(where: Array) -> Taps:
    """The two neighbours of each coordinate."""
    low = np.floor(where)
    index, fraction = _indices(low), where - low
    return [(index, 1 - fraction), (index + 1, fraction)]


def zero_outside(taps: Taps, size: int) -> Taps:
    """The same taps with valid indices, where those outside the axis weigh nothing."""
    return [
        (np.clip(index, 0, size - 1), np.where((index >= 0) & (index < size), weight, 0))
        for index, weight in taps
    ]


def interpolate(x: Array, per_axis: Sequence[Taps]) -> Array:
    """Sample `x` [N, C, *sizes] with taps of shape [N, points], giving [N, C, points]."""
    batch, channels, *sizes = x.shape
    # With channels last, each tap fetches whole rows.
    rows = np.moveaxis(x, 1, -1).reshape(batch * math.prod(sizes), channels)
    rows = np.ascontiguousarray(rows)
    y = np.zeros((*per_axis[0][0][0].shape, channels), x.dtype)
    for corner in itertools.product(*per_axis):
        flat = np.arange(batch)[:, None]
        for size, (index, _) in zip(sizes, corner, strict=True):
            flat = flat * size + index
        weights = np.asarray(math.prod(weight for _, weight in corner))
        values = rows.take(flat, axis=0)
        values[weights == 0] = 0  # An unused neighbour may be infinite or NaN.
        values *= weights[..., None].astype(x.dtype, copy=False)
        y += values
    return np.ascontiguousarray(y.transpose(0, 2, 1))


def _sample_axes(call: Call) -> str:
    places = spare_letters(rank_of(call, 1) - 2)
    return f"nc~,n{places}#->nc{places}"


@define("GridSample", axes=_sample_axes)
def grid_sample(
    x: Array,
    grid: Array,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Array:
    """Sample `x` at the normalised coordinates in `grid`, which lists the last axis first."""
    check_choice("mode", mode, ("nearest", "linear", "cubic", "bilinear", "bicubic"))
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    sizes = spatial_sizes(x)
    if grid.ndim != x.ndim or len(grid) != len(x) or grid.shape[-1] != len(sizes):
        raise ValueError(f"a grid of shape {grid.shape} does not fit an input of shape {x.shape}")
    points = widened(grid).reshape(len(x), math.prod(grid.shape[1:-1]), len(sizes))
    per_axis = []
    for axis, size in enumerate(sizes):
        unit = points[..., -1 - axis] + 1
        where = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        per_axis.append(_padded(_grid_taps(where, mode), size, padding_mode, align_corners))
    if mode == "nearest":
        y = _pick(x, per_axis)
    else:
        data = widened(x)
        y = interpolate(data if data.dtype.kind in "fc" else data.astype(np.float64), per_axis)
    return y.reshape(*x.shape[:2], *grid.shape[1:-1]).astype(x.dtype, copy=False)


def _infer_affine_grid(call: Call) -> TensorType:
    dtype, size = call.tensor(0).dtype, call.listed_sizes("size")
    if size is None:
        return TensorType(dtype)
    if len(size) not in (4, 5):
        raise GraphError(f"size is {show(size)}, but needs [batch,channels,(depth,)height,width].")
    batch = best_known(size[0], call.ranked_shape(0, 3, "[batch,rank,rank+1]")[0])
    return TensorType(dtype, (batch, *size[2:], len(size) - 2))


@define("AffineGrid", rule=_infer_affine_grid, structural_inputs=(1,), axes="n#->n#")
def affine_grid(theta: Array, size: Array, *, align_corners: int = 0) -> Array:
    """The sampling grid of a batch of affine maps."""
    batch, _, *sizes = size.tolist()
    rank = len(sizes)
    if theta.shape != (batch, rank, rank + 1):
        raise ValueError(f"theta has shape {theta.shape}, not {(batch, rank, rank + 1)}")
    centres = [
        np.linspace(-1, 1, count) if align_corners else (2 * np.arange(count) + 1) / count - 1
        for count in sizes
    ]
    coordinates = np.meshgrid(*centres, indexing="ij")[::-1]
    points = np.stack([*coordinates, np.ones(sizes)], axis=-1).reshape(-1, rank + 1)
    grid: Array = points @ theta.astype(np.float64).transpose(0, 2, 1)
    return grid.reshape(batch, *sizes, rank).astype(theta.dtype)


def _indices(whole: Array) -> Array:
    return np.asarray(np.clip(np.nan_to_num(whole, nan=-_FAR), -_FAR, _FAR), np.int64)


def _grid_taps(where: Array, mode: str) -> Taps:
    if mode == "nearest":
        return [(_indices(np.rint(where)), np.ones_like(where))]
    taps = linear_taps(where)
    if mode.endswith("linear"):
        return taps
    (index, _), (_, fraction) = taps
    return [(index + step, cubic_weight(fraction - step)) for step in (-1, 0, 1, 2)]


def _padded(taps: Taps, size: int, padding_mode: str, align_corners: int) -> Taps:
    if padding_mode == "zeros":
        return zero_outside(taps, size)
    if padding_mode == "border" or size == 1:
        return [(np.clip(index, 0, size - 1), weight) for index, weight in taps]
    # The mirror stands on the outermost centre with align_corners, and on its outer edge without.
    period, mirror = (2 * size - 2, 2 * size - 2) if align_corners else (2 * size, 2 * size - 1)
    return [(np.minimum(index % period, mirror - index % period), weight) for index, weight in taps]


def _pick(x: Array, per_axis: Sequence[Taps]) -> Array:
    """`interpolate` for one tap an axis, without arithmetic, so that any dtype stays exact."""
    indices = [taps[0][0] for taps in per_axis]
    y: Array = np.moveaxis(x, 1, -1)[np.arange(len(x))[:, None], *indices]
    for ((_, weight),) in per_axis:
        y[weight == 0] = "" if x.dtype == object else 0
    return np.ascontiguousarray(y.transpose(0, 2, 1))

"""Pooling over regions of interest, and non-maximum suppression."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphkit.ops.schema import Trait, define
from graphkit.ops.standard.nn.sampling import linear_taps
from graphkit.ops.support.arrays import as_scalar, check_choice, widened
from graphkit.types import Array


@define("RoiAlign", since=16, traits=Trait.NONE)
@define("RoiAlign", traits=Trait.OLD_MEANING, axes="##~,r#,r->r#")
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "output_half_pixel",  # The only one before opset 16.
) -> Array:
    """Pool bilinear samples from each bin of each region."""
    check_choice("mode", mode, ("avg", "max"))
    transform = coordinate_transformation_mode
    check_choice("coordinate_transformation_mode", transform, ("half_pixel", "output_half_pixel"))
    _check_regions(x, rois, 4)
    _check_images(batch_indices, len(rois), len(x))
    data = widened(x)
    corners = widened(rois) * spatial_scale - (0.5 if transform == "half_pixel" else 0.0)
    starts, lengths = corners[:, :2], corners[:, 2:] - corners[:, :2]
    if transform != "half_pixel":
        lengths = np.maximum(lengths, 1)
    y = np.zeros((len(rois), x.shape[1], output_height, output_width), data.dtype)
    for out, image, (left, top), (width, height) in zip(
        y, batch_indices, starts, lengths, strict=True
    ):
        rows, row_weights = _bin_taps(top, height, output_height, sampling_ratio, x.shape[2])
        columns, weights = _bin_taps(left, width, output_width, sampling_ratio, x.shape[3])
        if not rows.size or not columns.size:
            continue
        if mode == "max":
            # As in the standard's test data, the maximum is over weighted neighbours.
            strips = data[image][:, rows] * row_weights[..., None]
            out[:] = (strips[..., columns] * weights).max(axis=(2, 4))
        else:
            down, row_span = _averaging_matrix(rows, row_weights)
            across, column_span = _averaging_matrix(columns, weights)
            out[:] = down @ data[image, :, row_span, column_span] @ across.T
    return y.astype(x.dtype, copy=False)


@define("MaxRoiPool", axes="##~,r#->r#")
def max_roi_pool(
    x: Array, rois: Array, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Array:
    """The maximum of each bin of each region, with corners rounded to whole pixels."""
    _check_regions(x, rois, 5)
    images = rois[:, 0].astype(np.int64)
    _check_images(images, len(rois), len(x))
    scaled = widened(rois[:, 1:]) * spatial_scale
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.int64)
    y = np.zeros((len(rois), x.shape[1], *pooled_shape), x.dtype)
    for out, image, (left, top, right, bottom) in zip(y, images, corners, strict=True):
        columns = _whole_bins(left, right, pooled_shape[1], x.shape[3])
        for row, rows in _whole_bins(top, bottom, pooled_shape[0], x.shape[2]):
            strip = x[image, :, rows].max(axis=1)
            for column, span in columns:
                out[:, row, column] = strip[:, span].max(axis=1)
    return y


@define("NonMaxSuppression", traits=Trait.DATA_DEPENDENT_SHAPE, axes="+k#,+#k->#")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    """Rows of [batch, class, box] for the best boxes that do not overlap a better one too much."""
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    limit = int(_optional(max_output_boxes_per_class, "max_output_boxes_per_class", 0))
    most_overlap = _optional(iou_threshold, "iou_threshold", 0)
    if not 0 <= most_overlap <= 1:
        raise ValueError(f"iou_threshold must be between 0 and 1, not {most_overlap}")
    eligible = np.ones(scores.shape, bool)
    if score_threshold is not None:
        eligible = scores > as_scalar(score_threshold, "score_threshold")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
    selected = []
    for image, label in np.argwhere(eligible.any(axis=2)):
        candidates = np.flatnonzero(eligible[image, label])
        ranked = candidates[np.argsort(-scores[image, label, candidates], kind="stable")]
        kept = _suppress(low[image], high[image], ranked, limit, most_overlap)
        selected += [(image, label, box) for box in kept]
    return np.array(selected, np.int64).reshape(-1, 3)


def _check_regions(x: Array, rois: Array, width: int) -> None:
    if x.ndim != 4:
        raise ValueError(f"the input must have shape [N, C, H, W], not {x.shape}")
    if rois.shape[1:] != (width,):
        raise ValueError(f"rois must have shape [regions, {width}], not {rois.shape}")
    if not np.isfinite(widened(rois)).all():
        raise ValueError("rois must be finite")


def _check_images(indices: Array, regions: int, batch: int) -> None:
    if indices.shape != (regions,):
        raise ValueError(f"batch_indices has shape {indices.shape}, for {regions} regions")
    outside = (indices < 0) | (indices >= batch)
    if outside.any():
        raise IndexError(f"batch index {indices[outside][0]} is outside a batch of {batch}")


def _bin_taps(start: Array, length: Array, bins: int, ratio: int, size: int) -> tuple[Array, Array]:
    """Indices and weights [bins, 2 * samples] of the neighbours of each bin's samples."""
    step = length / bins
    samples = ratio if ratio > 0 else max(math.ceil(step), 0)
    within = (np.arange(samples, dtype=step.dtype) + 0.5) * step / samples
    where = start + np.arange(bins, dtype=step.dtype)[:, None] * step + within
    near = (where >= -1) & (where <= size)
    taps = linear_taps(np.clip(where, 0, size - 1))
    indices = np.hstack([np.minimum(index, size - 1) for index, _ in taps])
    return indices, np.hstack([weight * near for _, weight in taps])


def _averaging_matrix(indices: Array, weights: Array) -> tuple[Array, slice]:
    """The matrix that averages each bin's samples, and the span of the axis that it reads."""
    first, stop = indices.min(), indices.max() + 1
    matrix = np.zeros((len(indices), stop - first), weights.dtype)
    np.add.at(matrix, (np.arange(len(indices))[:, None], indices - first), weights)
    return matrix / (indices.shape[1] // 2), slice(first, stop)


def _whole_bins(first: int, last: int, bins: int, size: int) -> list[tuple[int, slice]]:
    """The number and pixels of each bin that is not empty."""
    step = np.float32(max(last - first + 1, 1)) / np.float32(bins)
    edges = np.arange(bins + 1, dtype=np.float32) * step
    starts = np.clip(np.floor(edges[:-1]) + first, 0, size).astype(np.int64)
    stops = np.clip(np.ceil(edges[1:]) + first, 0, size).astype(np.int64)
    return [(at, slice(starts[at], stops[at])) for at in range(bins) if stops[at] > starts[at]]


def _optional(value: Array | None, name: str, default: float) -> float:
    return default if value is None else float(as_scalar(value, name))


def _suppress(low: Array, high: Array, ranked: Array, limit: int, most: float) -> list[int]:
    """Keep the best box left, drop those that overlap it, and repeat."""
    areas = (high - low).prod(axis=1)
    kept: list[int] = []
    while len(ranked) and len(kept) < limit:
        best, rest = ranked[0], ranked[1:]
        kept.append(best)
        sides = np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest])
        sides = np.maximum(sides, 0)
        shared = sides[:, 0] * sides[:, 1]
        ranked = rest[~(shared / (areas[best] + areas[rest] - shared) > most)]
    return kept

"""Resize and Upsample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import Trait, define
from graphkit.ops.standard.nn.resize_tables import (
    RESIZE_CHOICES,
    AxisTable,
    check_sizes,
    resize_axes,
    resize_tables,
    resize_to_sizes,
    scaled_size,
    upsample_tables,
)
from graphkit.ops.support import ratios
from graphkit.ops.support.arrays import widened
from graphkit.ops.support.axes import changing
from graphkit.ops.support.call import Call
from graphkit.ops.support.dims import numbers, show
from graphkit.types import FLOAT32, Array, Dim, Shape, TensorType
from graphkit.types.dims import multiply, product


def _infer_resize(call: Call) -> TensorType:
    data = call.tensor(0)
    if data.shape is None:
        return data
    axes = resize_axes(call.attrs.get("axes"), len(data.shape))
    try:
        resized = _resized(call, tuple(data.shape[axis] for axis in axes))
    except ValueError as error:
        raise GraphError(f"{error}; the input has shape {show(data.shape)}.") from None
    new = dict(zip(axes, resized, strict=True))
    return TensorType(data.dtype, tuple(new.get(axis, dim) for axis, dim in enumerate(data.shape)))


def _resized(call: Call, old: Shape) -> Shape:
    """The new sizes of the axes that are resized."""
    if "height_scale" in call.attrs:
        return _scaled(old, (1.0, 1.0, call.attrs["height_scale"], call.attrs["width_scale"]))
    if "scales" in call.attrs:
        return _scaled(old, call.attrs["scales"])
    scales_at = call.schema.positions["scales"]
    scale_count, size_count = _count(call, scales_at), _count(call, 3)
    if (scale_count and size_count) or scale_count == size_count == 0:
        raise ValueError("it needs either scales or sizes, and not both")
    if size_count or scale_count == 0:
        return _sized(old, call.listed_sizes("sizes"), call)
    if scale_count:
        _check_count("scales", scale_count, old)
    scales = call.input(scales_at)
    array = scales.array if scales else None
    return (None,) * len(old) if array is None else _scaled(old, array.ravel().tolist())


def _scaled(old: Shape, scales: Sequence[float]) -> Shape:
    _check_count("scales", len(scales), old)
    return tuple(_scaled_dim(dim, scale) for dim, scale in zip(old, scales, strict=True))


def _check_count(name: str, count: int, old: Shape) -> None:
    if count != len(old):
        raise ValueError(f"{name} has {count} values for {len(old)} axes")


def _scaled_dim(dim: Dim, scale: float) -> Dim:
    if isinstance(dim, int):
        return scaled_size(dim, scale)
    scaled_size(1, scale)  # Refuses a bad scale.
    if scale == int(scale):
        return multiply(dim, int(scale))
    size = ratios.applied(np.multiply, ratios.multiply, FLOAT32, ratios.Ratio(dim), scale)
    return ratios.truncated(size)


def _count(call: Call, index: int) -> int | None:
    """How many elements an input has. Exporters omit one by passing an empty tensor."""
    fact = call.input(index)
    if fact is None:
        return 0
    count = None if fact.shape is None else product(fact.shape)
    return count if isinstance(count, int) else None


def _sized(old: Shape, sizes: Shape | None, call: Call) -> Shape:
    if sizes is None:
        return (None,) * len(old)
    _check_count("sizes", len(sizes), old)
    policy = call.attrs.get("keep_aspect_ratio_policy", "stretch")
    known_old, known_sizes = numbers(old), numbers(sizes)
    if known_old is not None and known_sizes is not None:
        check_sizes(known_old, known_sizes)
        if policy != "stretch":
            return resize_to_sizes(known_old, known_sizes, policy)[0]
    return sizes if policy == "stretch" else (None,) * len(old)


def _resize_axes(call: Call) -> str:
    before, after = call.shape(0) or (), _infer_resize(call).shape or ()
    # A computed size or scale is taken to leave the batch and the channels alone.
    kept = [
        old == new or (new is None and at < 2)
        for at, (old, new) in enumerate(zip(before, after, strict=True))
    ]
    return changing(call, [axis for axis, is_kept in enumerate(kept) if not is_kept])


define(
    "Upsample",
    rule=_infer_resize,
    structural_inputs=(1,),
    became_inputs={"scales": 1},
    axes=_resize_axes,
)


@define(
    "Resize",
    rule=_infer_resize,
    traits=Trait.OLD_MEANING,
    choices=RESIZE_CHOICES,
    structural_inputs=(1, 2, 3),
    axes=_resize_axes,
)
@define("Upsample", since=7)
def upsample(x: Array, scales: Array | Sequence[float], *, mode: str = "nearest") -> Array:
    """Resample by scales, with asymmetric coordinates."""
    return _resample(x, upsample_tables(x.shape, np.asarray(scales, np.float32), mode))


@define("Resize", since=11, traits=Trait.NONE)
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

"""Growing and cropping a tensor at its edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.ops.errors import OperandError
from graphkit.ops.schema import define
from graphkit.ops.support.arrays import Integers, as_ints, as_scalar, zero_of
from graphkit.ops.support.axes import changing, known, rank_of
from graphkit.ops.support.call import Call, Inferred, same_rank
from graphkit.ops.support.dims import checked_axes, concrete, numbers, show
from graphkit.types import Array, Dim, Shape, TensorType
from graphkit.types.dims import add


def _infer_pad(call: Call) -> Inferred:
    data = call.tensor(0)
    pads = call.listed("paddings" if call.schema.since_version == 1 else "pads")
    stated_axes = numbers(call.integers(3))
    if data.shape is None or stated_axes is None:
        return same_rank(data)
    axes = checked_axes(stated_axes, len(data.shape)) if call.input(3) else range(len(data.shape))
    pads = (None,) * (2 * len(axes)) if pads is None else pads
    return TensorType(data.dtype, _padded_shape(data.shape, pads, axes))


def _padded_shape(shape: Shape, pads: Sequence[Dim], axes: Sequence[int]) -> Shape:
    if len(pads) != 2 * len(axes):
        raise OperandError(
            f"pads {show(pads)} needs {2 * len(axes)} values for an input of shape "
            f"{show(shape)}: what to add before each axis, then what to add after each."
        )
    padded = list(shape)
    for position, axis in enumerate(axes):
        size = padded[axis] = add(shape[axis], add(pads[position], pads[position + len(axes)]))
        if isinstance(size, int) and size < 0:
            raise OperandError(f"pads {show(pads)} remove more than there is of {show(shape)}.")
    return tuple(padded)


def _pad_axes(call: Call) -> str:
    axes = known(call.integers(3)) or range(rank_of(call))
    pads = call.listed("paddings" if call.schema.since_version == 1 else "pads")
    count = len(axes)
    padded = [axis for at, axis in enumerate(axes) if not pads or pads[at::count] != (0, 0)]
    return changing(call, padded)


define(
    "Pad",
    rule=_infer_pad,
    choices={"mode": ("constant", "reflect", "edge", "wrap")},
    structural_inputs=(1, 3),
    became_inputs={"pads": 1, "value": 2, "axes": 3},
    axes=_pad_axes,
)


@define("Pad", since=2)
def pad(
    x: Array,
    pads: Integers,
    value: Array | float | None = None,
    axes: Array | None = None,
    *,
    mode: str,
) -> Array:
    """Add elements at the ends of axes, after removing them where a pad is negative."""
    amounts = as_ints(pads)
    chosen = range(x.ndim) if axes is None else checked_axes(as_ints(axes), x.ndim)
    shape = concrete(_padded_shape(x.shape, amounts, chosen))
    if not any(amounts):
        return x
    widths = [(0, 0)] * x.ndim
    for place, axis in enumerate(chosen):
        widths[axis] = amounts[place], amounts[len(chosen) + place]
    kept, placed = [], []
    for size, (before, after) in zip(x.shape, widths, strict=True):
        first, start = max(-before, 0), max(before, 0)
        count = max(size + min(after, 0) - first, 0)
        kept.append(slice(first, first + count))
        placed.append(slice(start, start + count))
    if mode != "constant" and 0 not in shape:
        return _extend(x[tuple(kept)], widths, mode)
    if value is None or not np.size(value):
        value = zero_of(x.dtype)
    result = np.full(shape, as_scalar(value, "constant_value"), x.dtype)
    result[tuple(placed)] = x[tuple(kept)]
    return result


def _extend(x: Array, widths: list[tuple[int, int]], mode: Any) -> Array:
    if not x.size:
        raise ValueError(f"mode {mode!r} has no elements to repeat in shape {list(x.shape)}")
    extended: Array = np.pad(x, np.maximum(widths, 0), mode)
    return extended


def _infer_center_crop_pad(call: Call) -> Inferred:
    data, sizes = call.tensor(0), call.listed_sizes("shape")
    if data.shape is None:
        return data
    axes = checked_axes(call.attrs.get("axes") or range(len(data.shape)), len(data.shape))
    if sizes is not None and len(sizes) != len(axes):
        raise OperandError(f"shape {show(sizes)} needs a size for each of the axes {show(axes)}.")
    new = dict(zip(axes, sizes or [None] * len(axes), strict=True))
    return TensorType(data.dtype, tuple(new.get(axis, dim) for axis, dim in enumerate(data.shape)))


def _crop_axes(call: Call) -> str:
    return changing(call, call.attrs.get("axes") or range(rank_of(call)))


define("CenterCropPad", rule=_infer_center_crop_pad, structural_inputs=(1,), axes=_crop_axes)

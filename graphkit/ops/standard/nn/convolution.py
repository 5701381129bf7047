"""Convolutions, as matrix products over blocks of unfolded input."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import define
from graphkit.ops.standard.nn.sampling import interpolate, linear_taps, zero_outside
from graphkit.ops.standard.nn.taps import fold_into, spatial_sizes, unfold
from graphkit.ops.support import costs
from graphkit.ops.support.arrays import widened
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import best_known, differ, show
from graphkit.ops.support.windows import (
    IMAGE_LAYOUT,
    Window,
    sliding_windows,
    spatial_shape,
    transposed_windows,
)
from graphkit.types import Array, Shape, TensorType
from graphkit.types.dims import floor_divide, multiply, product

# A block of scratch is small enough to stay in cache, unless BLAS would get too few columns.
_BLOCK_ELEMENTS = 1 << 17
_BLOCK_COLUMNS = 1024
_PER_FILTER = "one value for each output channel"


def _infer_conv(call: Call) -> Inferred:
    return TensorType(call.tensor(0).dtype, convolved_shape(call, weights_at=1, bias_at=2))


def convolved_shape(call: Call, weights_at: int, bias_at: int | None) -> Shape | None:
    """The output shape of a convolution whose weights and bias are at these positions."""
    groups = call.positive_attribute("group")
    rank = _rank(call, weights_at)
    if rank is None:
        return None
    data = call.ranked_shape(0, rank, IMAGE_LAYOUT)
    weights = call.ranked_shape(weights_at, rank, "[filters,channels/group,kernel...]")
    filters, wanted = weights[0], multiply(weights[1], groups)
    if differ(data[1], wanted):
        raise GraphError(
            f"the input {show(data)} has {data[1]} channels on axis 1, but weights "
            f"{show(weights)} with group={groups} take {wanted}. "
            "Weights are [filters,channels/group,kernel...]."
        )
    if isinstance(filters, int) and filters % groups:
        raise GraphError(f"{filters} filters do not divide into {groups} groups.")
    if bias_at is not None:
        call.check_shape(bias_at, (filters,), _PER_FILTER)
    return (data[0], filters, *spatial_shape(call, data, weights[2:]))


def _rank(call: Call, weights_at: int) -> int | None:
    for index in (weights_at, 0):
        shape = call.shape(index)
        if shape is not None and len(shape) < 3:
            raise GraphError(
                f"input {index} has shape {show(shape)}, but needs two axes and then at least "
                f"one spatial axis, as in {IMAGE_LAYOUT}."
            )
        if shape is not None:
            return len(shape)
    kernel = call.attrs.get("kernel_shape")
    return len(kernel) + 2 if kernel else None


@define("Conv", rule=_infer_conv, cost=costs.convolution, axes="n#~->n#~")
def conv(x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **attrs: Any) -> Array:
    """Convolution of any rank."""
    y = convolve(widened(x), widened(w), group, attrs)
    return add_bias(y, bias).astype(x.dtype, copy=False)


def convolve(x: Array, w: Array, group: int, attrs: Mapping[str, Any]) -> Array:
    """Convolve arrays of one BLAS dtype into a new array, without a bias."""
    windows = _conv_windows(x, w, group, attrs)
    batch, channels = x.shape[:2]
    output = tuple(window.output_size for window in windows)
    shape = (batch, len(w), *output)
    if x.size == 0 or 0 in shape:
        return np.zeros(shape, x.dtype)
    depth, row_size = math.prod(w.shape[1:]), math.prod(output[1:])
    filters = np.ascontiguousarray(w).reshape(group, -1, depth)
    patches = unfold(x, windows).reshape(batch, group, channels // group, *w.shape[2:], *output)
    y = np.empty((batch, group, len(w) // group, output[0] * row_size), x.dtype)
    if patches.flags.c_contiguous:
        return np.matmul(filters, patches.reshape(batch, group, depth, -1), out=y).reshape(shape)
    whole_taps = (slice(None),) * (1 + len(windows))
    for images, groups, rows in _blocks((batch, group, output[0]), depth, row_size):
        block = np.ascontiguousarray(patches[images, groups, *whole_taps, rows])
        target = y[images, groups, :, rows.start * row_size : rows.stop * row_size]
        np.matmul(filters[groups], block.reshape(*block.shape[:2], depth, -1), out=target)
    return y.reshape(shape)


def add_bias(y: Array, bias: Array | None) -> Array:
    """Add one value to each channel of `y`, in place."""
    if bias is not None:
        if bias.shape != y.shape[1:2]:
            raise ValueError(f"the bias has shape {bias.shape}, for {y.shape[1]} output channels")
        y += bias.astype(y.dtype, copy=False).reshape(-1, *[1] * (y.ndim - 2))
    return y


def _transposed_cost(work: costs.Work) -> int | None:
    data, weights = work.inputs[:2]
    return 2 * math.prod(data) * math.prod(weights[1:]) if data and weights else None


def _infer_conv_transpose(call: Call) -> Inferred:
    dtype = call.tensor(0).dtype
    groups = call.positive_attribute("group")
    rank = _rank(call, 1)
    if rank is None:
        return TensorType(dtype)
    data = call.ranked_shape(0, rank, IMAGE_LAYOUT)
    weights = call.ranked_shape(1, rank, "[channels,filters/group,kernel...]")
    if differ(data[1], weights[0]):
        raise GraphError(
            f"the input {show(data)} has {data[1]} channels on axis 1, but weights "
            f"{show(weights)} take {weights[0]}. Weights are [channels,filters/group,kernel...]."
        )
    channels = best_known(data[1], weights[0])
    if isinstance(channels, int) and channels % groups:
        raise GraphError(f"{channels} channels do not divide into {groups} groups.")
    filters = multiply(weights[1], groups)
    call.check_shape(2, (filters,), _PER_FILTER)
    spatial = spatial_shape(call, data, weights[2:], transposed=True)
    return TensorType(dtype, (data[0], filters, *spatial))


@define("ConvTranspose", rule=_infer_conv_transpose, cost=_transposed_cost, axes="n#~->n#~")
def conv_transpose(
    x: Array, w: Array, bias: Array | None = None, *, group: int = 1, **attrs: Any
) -> Array:
    """Transposed convolution: each input element adds a scaled copy of the kernel."""
    sizes = spatial_sizes(x)
    windows = transposed_windows(attrs, sizes, w.shape[2:])
    batch, channels = x.shape[:2]
    if len(w) != channels or group < 1 or channels % group:
        raise ValueError(
            f"weights of shape {w.shape} in {group} group(s) do not fit {channels} input channels"
        )
    data, maps = np.ascontiguousarray(widened(x)), w.shape[1]
    y = np.zeros((batch, group * maps, *(window.output_size for window in windows)), data.dtype)
    if x.size and y.size:
        depth, row_size = math.prod(w.shape[1:]), math.prod(sizes[1:])
        filters = widened(w).reshape(group, -1, depth).transpose(0, 2, 1)
        data = data.reshape(batch, group, channels // group, -1)
        for images, groups, rows in _blocks((batch, group, sizes[0]), depth, row_size):
            block = data[images, groups, :, rows.start * row_size : rows.stop * row_size]
            target = y[images, groups.start * maps : groups.stop * maps]
            positions = [range(rows.start, rows.stop), *map(range, sizes[1:])]
            columns = (filters[groups] @ block).reshape(*target.shape[:2], -1, *map(len, positions))
            fold_into(target, columns, windows, positions)
    return add_bias(y, bias).astype(x.dtype, copy=False)


def _infer_col2im(call: Call) -> Inferred:
    columns = call.ranked_shape(0, 3, "[batch,channels*block,blocks]")
    image, block = call.listed_sizes("image_shape"), call.listed_sizes("block_shape")
    if image is None:
        return TensorType(call.tensor(0).dtype)
    channels = floor_divide(columns[1], product(block)) if block else None
    return TensorType(call.tensor(0).dtype, (columns[0], channels, *image))


@define("Col2Im", rule=_infer_col2im, structural_inputs=(1, 2), axes="n#->n#")
def col2im(x: Array, image_shape: Array, block_shape: Array, **attrs: Any) -> Array:
    """Sum sliding blocks back into an image."""
    sizes = image_shape.tolist()
    windows = sliding_windows(attrs, sizes, block_shape.tolist())
    taps = math.prod(window.kernel for window in windows)
    counts = [window.output_size for window in windows]
    if x.ndim != 3 or x.shape[1] % taps or x.shape[2] != math.prod(counts):
        raise ValueError(
            f"the input must have shape [N, C * {taps}, {math.prod(counts)}], not {x.shape}"
        )
    columns = widened(x).reshape(len(x), x.shape[1] // taps, taps, *counts)
    image = np.zeros((*columns.shape[:2], *sizes), columns.dtype)
    fold_into(image, columns, windows, [range(count) for count in counts])
    return image.astype(x.dtype, copy=False)


def _infer_deform_conv(call: Call) -> Inferred:
    call.positive_attribute("offset_group")
    return TensorType(call.tensor(0).dtype, convolved_shape(call, weights_at=1, bias_at=3))


@define("DeformConv", rule=_infer_deform_conv, axes="n#~,#,n#~,#,n#~->n#~")
def deform_conv(
    x: Array,
    w: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **attrs: Any,
) -> Array:
    """Convolution whose taps are displaced by learnt offsets and sampled linearly."""
    windows = _conv_windows(x, w, group, attrs)
    batch, channels, *sizes = x.shape
    output = tuple(window.output_size for window in windows)
    taps, points, rank = math.prod(w.shape[2:]), math.prod(output), len(windows)
    if offset_group < 1 or channels % offset_group:
        raise ValueError(f"offset_group {offset_group} does not divide {channels} channels")
    expected = (batch, offset_group * taps * rank, *output)
    if offset.shape != expected:
        raise ValueError(f"offset has shape {offset.shape}, not {expected}")
    planes = batch * offset_group
    data = widened(x).reshape(planes, channels // offset_group, *sizes)
    shifts = widened(offset).reshape(planes, taps, rank, points)
    gains = None if mask is None else widened(mask).reshape(planes, taps, 1, points)
    filters = widened(w).reshape(group, len(w) // group, channels // group, taps)
    positions = np.indices(output).reshape(rank, points)
    y = np.zeros((batch, group, len(w) // group, points), data.dtype)
    for index, tap in enumerate(np.ndindex(w.shape[2:])):
        per_axis = []
        for axis, window in enumerate(windows):
            base = positions[axis] * window.stride + tap[axis] * window.dilation - window.pad_begin
            where = shifts[:, index, axis] + base.astype(data.dtype)
            per_axis.append(zero_outside(linear_taps(where), window.input_size))
        samples = interpolate(data, per_axis)
        if gains is not None:
            samples *= gains[:, index]
        y += filters[..., index] @ samples.reshape(batch, group, channels // group, points)
    return add_bias(y.reshape(batch, len(w), *output), bias).astype(x.dtype, copy=False)


def _conv_windows(x: Array, w: Array, group: int, attrs: Mapping[str, Any]) -> Sequence[Window]:
    windows = sliding_windows(attrs, spatial_sizes(x), w.shape[2:])
    if group < 1 or w.shape[1] * group != x.shape[1] or len(w) % group:
        raise ValueError(
            f"weights of shape {w.shape} in {group} group(s) do not fit {x.shape[1]} input channels"
        )
    return windows


def _blocks(counts: Sequence[int], depth: int, row_size: int) -> Iterator[tuple[slice, ...]]:
    """Cut [images, groups, rows] into blocks whose columns, each `depth` long, fit the scratch."""
    room = max(_BLOCK_ELEMENTS // depth, _BLOCK_COLUMNS) // row_size
    cuts: list[list[slice]] = []
    for count in reversed(counts):
        pieces = -(-count // max(room, 1))
        step = -(-count // pieces)
        cuts.insert(0, [slice(at, min(at + step, count)) for at in range(0, count, step)])
        room //= count
    return itertools.product(*cuts)


define("CausalConvWithState", axes="n#~,#,#,n#->n#~,n#")

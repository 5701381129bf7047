"""Operators that join, repeat and rearrange tensors."""

from __future__ import annotations

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.errors import OperandError
from graphkit.ops.schema import define
from graphkit.ops.support.arrays import as_ints, as_scalar, zero_of
from graphkit.ops.support.axes import changing, on_axis, rank_of, term
from graphkit.ops.support.call import Call, Inferred, same_rank
from graphkit.ops.support.dims import (
    best_known,
    checked_axes,
    checked_axis,
    concrete,
    divided,
    numbers,
    replaced,
    show,
)
from graphkit.ops.support.values import rearranged
from graphkit.types import Array, Shape, TensorType, shapes_conflict
from graphkit.types.dims import multiply, total

_BLOCK_MODES = {"mode": ("DCR", "CRD")}


def _infer_transpose(call: Call) -> Inferred:
    data, order = call.tensor(0), call.attrs.get("perm")
    if data.shape is None and not order:
        return data
    shape = (None,) * len(order or ()) if data.shape is None else data.shape
    axes = list(range(len(shape)))
    order = order or axes[::-1]
    if sorted(order) != axes:
        raise GraphError(
            f"perm {show(order)} must list each axis of {show(shape)} once, counting from 0."
        )
    type_ = TensorType(data.dtype, tuple([shape[axis] for axis in order]))
    return rearranged(type_, call.inputs, lambda array: array.transpose(order))


def _transpose_axes(call: Call) -> str:
    own, order = term(call), call.attrs.get("perm")
    return f"{own}->{''.join(own[axis] for axis in order) if order else own[::-1]}"


@define("Transpose", rule=_infer_transpose, axes=_transpose_axes)
def transpose(x: Array, *, perm: tuple[int, ...] | None = None) -> Array:
    """Permute the axes; by default, reverse them."""
    try:
        return x.transpose(perm)
    except ValueError:
        raise ValueError(f"perm {as_ints(perm)} does not permute {x.ndim} axes") from None


def _infer_concat(call: Call) -> Inferred:
    dtype = call.tensor(0).dtype
    shapes = [call.tensor(index).shape for index in range(len(call.inputs))]
    ranked = [shape for shape in shapes if shape is not None]
    if not ranked:
        return TensorType(dtype)
    axis = checked_axis(call.attrs.get("axis", 1), len(ranked[0]))
    common = replaced(ranked[0], axis, None)
    for shape in ranked[1:]:
        if shapes_conflict(common, shape):
            raise GraphError(
                f"cannot join {', '.join(map(show, ranked))} along axis {axis}: "
                "their ranks and their other sizes must be equal."
            )
        common = tuple(map(best_known, common, replaced(shape, axis, None)))
    length = total([None if shape is None else shape[axis] for shape in shapes])
    type_ = TensorType(dtype, replaced(common, axis, length))
    return rearranged(type_, call.inputs, lambda *arrays: np.concatenate(arrays, axis))


@define("Concat", rule=_infer_concat, axes=on_axis(default=1))
def concat(*inputs: Array, axis: int = 1) -> Array:
    """Join tensors along an axis."""
    axis = checked_axis(axis, inputs[0].ndim)
    try:
        return np.concatenate(inputs, axis)
    except ValueError:
        shapes = ", ".join(str(list(x.shape)) for x in inputs)
        raise ValueError(f"cannot join the shapes {shapes} along axis {axis}") from None


define("Tile", structural_inputs=(1, 2))


def _infer_tile(call: Call) -> Inferred:
    data, repeats = call.tensor(0), call.listed_sizes("repeats")
    if repeats is None:
        return same_rank(data)
    shape = (None,) * len(repeats) if data.shape is None else data.shape
    if len(repeats) != len(shape):
        raise GraphError(f"repeats {show(repeats)} needs a count for each axis of {show(shape)}.")
    type_ = TensorType(data.dtype, tuple(map(multiply, shape, repeats)))
    counts = numbers(repeats)
    if counts is None:
        return type_
    return rearranged(type_, call.inputs[:1], lambda array: np.tile(array, counts))


def _tile_axes(call: Call) -> str:
    counts = call.integers(1) or (None,) * rank_of(call)
    return changing(call, [axis for axis, count in enumerate(counts) if count != 1])


@define("Tile", since=6, rule=_infer_tile, axes=_tile_axes)
def tile(x: Array, repeats: Array) -> Array:
    """Repeat a tensor along each axis."""
    counts = as_ints(repeats)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"repeats {counts} must give a count of 0 or more for {x.ndim} axes")
    return np.tile(x, counts)


def _infer_move_blocks(call: Call) -> Inferred:
    shape = call.shape(0)
    shape = (None,) * 4 if shape is None else shape
    moved = _moved_shape(shape, call.attrs["blocksize"], call.schema.name == "DepthToSpace")
    return TensorType(call.tensor(0).dtype, moved)


def _moved_shape(shape: Shape, block: int, to_space: bool) -> Shape:
    if block < 1:
        raise OperandError(f"blocksize must be 1 or more, not {block}.")
    if len(shape) != 4:
        raise OperandError(
            f"its input has shape {show(shape)}, but needs rank 4, as in "
            "[batch,channels,height,width]."
        )
    if to_space:
        return shape[0], divided(shape, 1, block**2), *(multiply(dim, block) for dim in shape[2:])
    return shape[0], multiply(shape[1], block**2), *(divided(shape, axis, block) for axis in (2, 3))


@define("DepthToSpace", rule=_infer_move_blocks, choices=_BLOCK_MODES, axes="n#~->n#~")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    """Spread channels over square blocks of pixels."""
    shape = concrete(_moved_shape(x.shape, blocksize, to_space=True))
    (batch, depth), pixels = shape[:2], x.shape[2:]
    if mode == "DCR":
        blocks = x.reshape(batch, blocksize, blocksize, depth, *pixels).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, blocksize, blocksize, *pixels).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(shape)


@define("SpaceToDepth", rule=_infer_move_blocks, choices=_BLOCK_MODES, axes="n#~->n#~")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    """Move square blocks of pixels into channels."""
    shape = concrete(_moved_shape(x.shape, blocksize, to_space=False))
    blocks = x.reshape(*x.shape[:2], shape[2], blocksize, shape[3], blocksize)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(shape)


def _infer_trilu(call: Call) -> Inferred:
    shape = call.shape(0)
    if shape is not None and len(shape) < 2:
        raise GraphError(f"its input has shape {show(shape)}, but needs at least two axes.")
    call.check_single(1)
    return call.tensor(0)


@define("Trilu", rule=_infer_trilu, structural_inputs=(1,), axes="*~~->*~~")
def triangle(x: Array, k: Array | None = None, *, upper: int) -> Array:
    """Keep each matrix's upper or lower triangle, from diagonal k."""
    if x.ndim < 2:
        raise ValueError(f"the input must hold matrices, but has shape {list(x.shape)}")
    boundary = 0 if k is None else as_scalar(k, "k")
    diagonal = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    return np.where(diagonal >= boundary if upper else diagonal <= boundary, x, zero_of(x.dtype))


def _reversal_axes(call: Call) -> str:
    own = term(call, [call.attrs["time_axis"]])
    return f"{own},{own[call.attrs['batch_axis']]}->{own}"


@define("ReverseSequence", axes=_reversal_axes)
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

"""Rules for operators that move, join, repeat or pad elements."""

from __future__ import annotations

import functools

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.rules.dims import (
    add,
    best_known,
    broadcast,
    checked_axis,
    distinct_axes,
    divided,
    multiply,
    replaced,
    show,
)
from graphkit.ops.rules.operands import (
    check_choice,
    check_single,
    integers_at,
    listed,
    numbers,
    positive_attribute,
    ranked_shape,
    shape_at,
    sizes_at,
    tensor_at,
)
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.ops.rules.values import rearranged
from graphkit.types import TensorType, shapes_conflict, static_shape


@rule("Transpose")
def _transpose(call: Call) -> Inferred:
    data, order = tensor_at(call, 0), call.attrs.get("perm")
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


@rule("Concat")
def _concat(call: Call) -> Inferred:
    dtype = tensor_at(call, 0).dtype
    shapes = [tensor_at(call, index).shape for index in range(len(call.inputs))]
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
    length = functools.reduce(add, [None if shape is None else shape[axis] for shape in shapes])
    type_ = TensorType(dtype, replaced(common, axis, length))
    return rearranged(type_, call.inputs, lambda *arrays: np.concatenate(arrays, axis))


@rule("Expand")
def _expand(call: Call) -> Inferred:
    data = tensor_at(call, 0)
    type_ = TensorType(data.dtype, broadcast(data.shape, sizes_at(call, 1, "shape")))
    return rearranged(
        type_, call.inputs[:1], lambda array: np.broadcast_to(array, static_shape(type_) or ())
    )


@rule("Tile", since=6)
def _tile(call: Call) -> Inferred:
    data, repeats = tensor_at(call, 0), sizes_at(call, 1, "repeats")
    if repeats is None:
        return _same_rank(data)
    shape = (None,) * len(repeats) if data.shape is None else data.shape
    if len(repeats) != len(shape):
        raise GraphError(f"repeats {show(repeats)} needs a count for each axis of {show(shape)}.")
    type_ = TensorType(data.dtype, tuple(map(multiply, shape, repeats)))
    counts = numbers(repeats)
    if counts is None:
        return type_
    return rearranged(type_, call.inputs[:1], lambda array: np.tile(array, counts))


@rule("Pad")
def _pad(call: Call) -> Inferred:
    data = tensor_at(call, 0)
    check_choice(call, "mode", ("constant", "reflect", "edge", "wrap"))
    pads = listed(call, "paddings" if call.schema.since_version == 1 else "pads", 1)
    stated_axes = numbers(integers_at(call, 3))
    if data.shape is None or stated_axes is None:
        return _same_rank(data)
    shape = list(data.shape)
    axes = distinct_axes(stated_axes, len(shape)) if call.input(3) else range(len(shape))
    pads = (None,) * (2 * len(axes)) if pads is None else pads
    if len(pads) != 2 * len(axes):
        raise GraphError(
            f"pads {show(pads)} needs {2 * len(axes)} values for an input of shape "
            f"{show(shape)}: what to add before each axis, then what to add after each."
        )
    for position, axis in enumerate(axes):
        size = shape[axis] = add(shape[axis], add(pads[position], pads[position + len(axes)]))
        if isinstance(size, int) and size < 0:
            raise GraphError(f"pads {show(pads)} remove more than there is of {show(data.shape)}.")
    return TensorType(data.dtype, tuple(shape))


@rule("Trilu")
def _trilu(call: Call) -> Inferred:
    shape = shape_at(call, 0)
    if shape is not None and len(shape) < 2:
        raise GraphError(f"its input has shape {show(shape)}, but needs at least two axes.")
    check_single(call, 1)
    return tensor_at(call, 0)


@rule("DepthToSpace", "SpaceToDepth")
def _move_blocks(call: Call) -> Inferred:
    check_choice(call, "mode", ("DCR", "CRD"))
    block = positive_attribute(call, "blocksize")
    shape = ranked_shape(call, 0, 4, "[batch,channels,height,width]")
    if call.schema.name == "DepthToSpace":
        channels = divided(shape, 1, block * block)
        spatial = [multiply(dim, block) for dim in shape[2:]]
    else:
        channels = multiply(shape[1], block * block)
        spatial = [divided(shape, axis, block) for axis in (2, 3)]
    return TensorType(tensor_at(call, 0).dtype, (shape[0], channels, *spatial))


def _same_rank(data: TensorType) -> TensorType:
    return data if data.shape is None else TensorType(data.dtype, (None,) * len(data.shape))

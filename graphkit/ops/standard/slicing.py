"""Slice and Split."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import define
from graphkit.ops.support import costs
from graphkit.ops.support.arrays import Integers, along, as_ints
from graphkit.ops.support.axes import changing, on_axis, rank_of
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import checked_axes, checked_axis, differ, numbers, replaced, show
from graphkit.ops.support.values import is_tracked, less, rearranged
from graphkit.types import Array, Dim, Shape, TensorType, dims

# Exporters spell "to the end" with the limit of int32 as well as that of int64.
_UNBOUNDED = 2**31 - 1
_Span = tuple[int, int, int]
"""The arguments of a `range`."""


def split_by_sizes(x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    """Consecutive views of the given sizes, which must cover the axis."""
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"cannot split axis {axis} of size {x.shape[axis]} into {list(sizes)}")
    bounds = itertools.accumulate(sizes, initial=0)
    return [x[along(axis, slice(start, end))] for start, end in itertools.pairwise(bounds)]


def _infer_split(call: Call) -> Sequence[Inferred]:
    data = call.tensor(0)
    if data.shape is None:
        return [data] * call.num_outputs
    axis = checked_axis(call.attrs.get("axis", 0), len(data.shape))
    sizes = _split_sizes(call, data.shape, axis)
    types = [TensorType(data.dtype, replaced(data.shape, axis, size)) for size in sizes]
    known = numbers(sizes)
    if known is None or not is_tracked(data):
        return types
    return [
        _taken(call, type_, {axis: (end - size, end, 1)})
        for type_, size, end in zip(types, known, itertools.accumulate(known), strict=True)
    ]


def _split_sizes(call: Call, shape: Shape, axis: int) -> Shape:
    count, total = call.num_outputs, shape[axis]
    sizes = call.listed_sizes("split")
    if "num_outputs" in call.attrs:
        if sizes:
            raise GraphError("it takes either the input split or num_outputs, and not both.")
        if call.attrs["num_outputs"] != count:
            raise GraphError(
                f"num_outputs is {call.attrs['num_outputs']}, but the node has {count} outputs."
            )
    elif call.schema.since_version >= 18 and call.input(1) is None:
        raise GraphError("from opset 18 it needs the input split or the attribute num_outputs.")
    if sizes is None:
        return (None,) * count
    if not sizes:
        return _even_sizes(total, count, last_may_be_short="num_outputs" in call.attrs)
    if len(sizes) != count:
        raise GraphError(f"split {show(sizes)} has {len(sizes)} sizes for {count} outputs.")
    check_split(sizes, shape, axis)
    if sizes.count(None) == 1:
        rest = dims.subtract(total, dims.total(filter(None, sizes)))
        return replaced(sizes, sizes.index(None), rest)
    return sizes


def check_split(sizes: Shape, shape: Shape, axis: int) -> None:
    """Raise if parts of these sizes cannot cover an axis."""
    known = numbers(sizes)
    if known is not None and differ(sum(known), shape[axis]):
        raise GraphError(
            f"split {show(sizes)} adds up to {sum(known)}, but axis {axis} of {show(shape)} "
            f"has size {shape[axis]}."
        )


def _even_sizes(total: Dim, count: int, last_may_be_short: bool) -> Shape:
    size = dims.ceil_divide(total, count) if last_may_be_short else dims.floor_divide(total, count)
    last = dims.subtract(total, dims.multiply(size, count - 1))
    if isinstance(last, int) and (last < 0 or (differ(last, size) and not last_may_be_short)):
        raise GraphError(
            f"an axis of size {total} does not split evenly into {count}; give the sizes."
        )
    return (size,) * (count - 1) + (last if last_may_be_short else size,)


def _taken(call: Call, type_: TensorType, kept: dict[int, _Span]) -> Inferred:
    def take(array: Array) -> Array:
        for axis, span in kept.items():
            array = array.take(np.array(range(*span), np.intp), axis)
        return array

    return rearranged(type_, call.inputs[:1], take)


@define(
    "Split",
    rule=_infer_split,
    structural_inputs=(1,),
    became_inputs={"split": 1},
    axes=on_axis(default=0),
)
def split_evenly(
    x: Array, split: Integers | None = None, *, axis: int = 0, num_outputs: int
) -> tuple[Array, ...]:
    """Cut a tensor into parts of the given sizes, or of one size."""
    axis = checked_axis(axis, x.ndim)
    sizes = as_ints(split) or [x.shape[axis] // num_outputs] * num_outputs
    if len(sizes) != num_outputs:
        raise ValueError(f"split has {len(sizes)} sizes for {num_outputs} outputs")
    return tuple(split_by_sizes(x, sizes, axis))


@define("Split", since=18)
def split_with_remainder(
    x: Array, split: Integers | None = None, *, axis: int, num_outputs: int
) -> tuple[Array, ...]:
    """Split, where the last parts may be smaller than the others."""
    if split is None or not len(split):
        size = x.shape[checked_axis(axis, x.ndim)]
        part = -(-size // num_outputs)
        split = tuple(max(0, min(part, size - index * part)) for index in range(num_outputs))
    return split_evenly(x, split, axis=axis, num_outputs=num_outputs)


def _infer_slice(call: Call) -> Inferred:
    data = call.tensor(0)
    if data.shape is None:
        return data
    bounds = _slice_bounds(call, len(data.shape))
    if bounds is None:
        return TensorType(data.dtype, (None,) * len(data.shape))
    shape = list(data.shape)
    kept: dict[int, _Span] = {}
    for axis, (start, end, step) in bounds.items():
        known = numbers((shape[axis], start, end, step))
        if known is None:
            shape[axis] = _open_length(shape[axis], start, end, step)
        else:
            first, stop, stride = kept[axis] = _kept_indices(*known)
            shape[axis] = max(-((first - stop) // stride), 0)
    type_ = TensorType(data.dtype, tuple(shape))
    return _taken(call, type_, kept) if len(kept) == len(bounds) else type_


def _slice_bounds(call: Call, rank: int) -> dict[int, tuple[Dim, Dim, Dim]] | None:
    """The start, end and step of each sliced axis; None if the axes are unknown."""
    lists = {"starts": call.listed("starts"), "ends": call.listed("ends")}
    if "axes" in call.attrs or call.input(3):
        lists["axes"] = call.listed("axes")
    if call.input(4):
        lists["steps"] = call.listed("steps")
    lengths = {len(values) for values in lists.values() if values is not None}
    if len(lengths) > 1:
        described = ", ".join(f"{name} {show(values)}" for name, values in lists.items())
        raise GraphError(f"these need one value for each sliced axis: {described}.")
    if not lengths:
        return None
    count = lengths.pop()
    axes = numbers(lists.get("axes", range(count)))
    starts, ends, steps = (
        lists.get(name, (1,) * count) or (None,) * count for name in ("starts", "ends", "steps")
    )
    if 0 in steps:
        raise GraphError(f"steps {show(steps)} cannot hold 0.")
    if axes is None:
        return None
    return dict(zip(checked_axes(axes, rank), zip(starts, ends, steps, strict=True), strict=True))


def _open_length(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    """The length of a slice where something is not a number."""
    if size == 0 or not isinstance(step, int):
        return 0 if size == 0 else None
    if step > 0:
        first = dims.maximum(_position(start, size), 0)
        span = dims.subtract(dims.minimum(_position(end, size), size), first)
    else:
        first = dims.minimum(dims.maximum(_position(start, size), 0), dims.subtract(size, 1))
        span = dims.subtract(first, dims.maximum(_position(end, size), -1))
    # A size is never negative, even where its expression could be.
    span = span if dims.at_most(0, span, given=[size]) else dims.maximum(span, 0)
    return dims.ceil_divide(span, abs(step))


def _position(index: Dim, size: Dim) -> Dim:
    """A bound counted from the front, which may lie beyond either end."""
    if isinstance(index, int) and abs(index) >= _UNBOUNDED:
        return size if index > 0 else -1
    return dims.add(index, dims.multiply(size, less(index, 0)))


def _kept_indices(size: int, start: int, end: int, step: int) -> _Span:
    start += size if start < 0 else 0
    end += size if end < 0 else 0
    if step > 0:
        return max(start, 0), min(end, size), step
    return min(max(start, 0), size - 1), max(end, -1), step


def _slice_axes(call: Call) -> str:
    rank = rank_of(call)
    return changing(call, _slice_bounds(call, rank) or range(rank))


@define(
    "Slice",
    rule=_infer_slice,
    cost=costs.selection,
    structural_inputs=(1, 2, 3, 4),
    became_inputs={"starts": 1, "ends": 2, "axes": 3, "steps": 4},
    axes=_slice_axes,
)
def strided_slice(
    x: Array,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Array:
    """A view of a range of each of some axes. Bounds are clamped."""
    firsts, lasts = as_ints(starts), as_ints(ends)
    chosen = checked_axes(as_ints(axes) or range(len(firsts)), x.ndim)
    strides = as_ints(steps) or [1] * len(firsts)
    if not len(firsts) == len(lasts) == len(chosen) == len(strides):
        raise ValueError("starts, ends, axes and steps must have the same length")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        if step == 0:
            raise ValueError(f"the step for axis {axis} is 0")
        # Walking backwards from before the first element, ONNX takes it and Python does not.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)] if index else x

"""Operators that read or change a tensor's shape and leave its elements in order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphkit.ops.errors import OperandError
from graphkit.ops.facts import Fact
from graphkit.ops.schema import Trait, define
from graphkit.ops.support import costs
from graphkit.ops.support.arrays import Integers, as_ints
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import (
    broadcast,
    checked_axes,
    checked_axis,
    concrete,
    differ,
    numbers,
    replaced,
    show,
)
from graphkit.ops.support.values import holding, rearranged, reshaped
from graphkit.types import INT64, Array, Dim, Shape, TensorType, dims, static_shape
from graphkit.types.dims import product
from graphkit.types.tracing import cached_unless_tracing


def _infer_identity(call: Call) -> Inferred:
    source = call.inputs[0]
    assert source is not None
    return source if source.tensor is None else Fact(source.type, None, source.elements)


@define("Identity", rule=_infer_identity, cost=costs.free, axes="*->*")
def identity(value: Any) -> Any:
    """The input, whether a tensor, a sequence or an optional."""
    return value


def _infer_shape(call: Call) -> Inferred:
    shape = call.shape(0)
    if shape is None:
        return TensorType(INT64, (None,))
    shape = shape[call.attrs.get("start") : call.attrs.get("end")]
    return holding(TensorType(INT64, (len(shape),)), shape)


@define(
    "Shape",
    rule=_infer_shape,
    cost=costs.free,
    traits=Trait.READS_ONLY_SHAPE | Trait.INFERS_UNTYPED,
)
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    """The sizes of a range of axes."""
    return np.array(x.shape[start:end], INT64)


def _infer_size(call: Call) -> Inferred:
    shape = call.shape(0)
    return holding(TensorType(INT64, ()), None if shape is None else [product(shape)])


@define(
    "Size", rule=_infer_size, cost=costs.free, traits=Trait.READS_ONLY_SHAPE | Trait.INFERS_UNTYPED
)
def size_of(x: Array) -> Array:
    """The number of elements."""
    return np.array(x.size, INT64)


def _infer_reshape(call: Call) -> Inferred:
    data = call.tensor(0)
    target = call.listed("shape")
    if target is None:
        return TensorType(data.dtype)
    shape = _reshaped_shape(data.shape, target, not call.attrs.get("allowzero"))
    return reshaped(call, TensorType(data.dtype, shape))


@cached_unless_tracing
def _reshaped_shape(source: Shape | None, target: Shape, copies_zeros: bool) -> Shape:
    if target.count(-1) > 1 or any(isinstance(dim, int) and dim < -1 for dim in target):
        raise OperandError(f"shape {show(target)} may hold one -1, and no other negative size.")
    if not copies_zeros and 0 in target and -1 in target:
        raise OperandError(f"with allowzero=1, shape {show(target)} cannot hold both 0 and -1.")
    copied = [axis for axis, dim in enumerate(target) if dim == 0 and copies_zeros]
    if -1 not in target:
        # A computed size that may be -1 is as good as unknown.
        target = tuple([dim if dims.at_most(0, dim, source or ()) else None for dim in target])
    if source is None:
        return tuple(None if dim == -1 or i in copied else dim for i, dim in enumerate(target))
    if copied and copied[-1] >= len(source):
        raise OperandError(
            f"the 0 at position {copied[-1]} of shape {show(target)} copies an axis that the "
            f"input {show(source)} lacks."
        )
    shape = tuple([source[axis] if axis in copied else dim for axis, dim in enumerate(target)])
    if copies_zeros and numbers(target) is None:
        shape = _allowing_for_copies(source, shape)
    # A copied size is on both sides, so it cancels even if it is unknown or 0.
    cancelled = [axis for axis in copied if source[axis] is None or -1 in target]
    have = [dim for axis, dim in enumerate(source) if axis not in cancelled]
    want = [dim for axis, dim in enumerate(shape) if axis not in cancelled and dim != -1]
    try:
        missing = _quotient(have, want, must_be_one=-1 not in shape)
    except ValueError:
        raise OperandError(
            f"cannot reshape {show(source)} to {show(target)}: the numbers of elements cannot "
            "be equal. One size may be -1, to be worked out from the others."
        ) from None
    if -1 in shape:
        return replaced(shape, shape.index(-1), missing)
    if shape.count(None) == 1:
        others = product([dim for dim in shape if dim is not None])
        if dims.at_most(1, others):
            return replaced(shape, shape.index(None), dims.floor_divide(product(source), others))
    return shape


def size_or_copy(size: Dim, copied: Dim) -> Dim:
    """What Reshape makes of a computed size: itself, or where it is 0 the input's size."""
    if dims.at_most(1, size) or dims.exact_divide(copied, size) is not None:
        return size
    return dims.add(size, dims.multiply(copied, dims.subtract(1, dims.minimum(1, size))))


def _allowing_for_copies(source: Shape, shape: Shape) -> Shape:
    """A target's sizes, mended where one may come to 0 and the run would succeed with a copy.

    One that is 0 only for an empty input is left as it is, and so is one whose copy would change
    the number of elements.
    """
    known, sizes = product([dim for dim in source if dim is not None]), list(shape)
    for axis, (size, copied) in enumerate(zip(shape, source, strict=False)):
        if isinstance(size, str) and dims.exact_divide(known, size) is None:
            if -1 in shape:
                sizes[axis] = size_or_copy(size, copied)
            elif (
                None not in source
                and known is not None
                and product(replaced(shape, axis, copied)) == known
            ):
                sizes[axis] = copied
    return tuple(sizes)


def _quotient(have: list[Dim], want: list[Dim], must_be_one: bool) -> Dim:
    """One product of dimensions over another; ValueError if that cannot be a whole number."""
    (have_size, have_open), (want_size, want_open) = _factors(have), _factors(want)
    for name in list(want_open):
        if name is not None and name in have_open:
            have_open.remove(name)
            want_open.remove(name)
    # What is left open on one side can only multiply its known sizes.
    if must_be_one and not want_open:
        fits = want_size % have_size == 0 if have_open and have_size else want_size == have_size
    elif have_open or not (want_size or want_open):
        fits = True
    else:
        fits = not (have_size % want_size if want_size else have_size)
    if not fits:
        raise ValueError
    if must_be_one:
        return 1
    return dims.floor_divide(product([have_size, *have_open]), product([want_size, *want_open]))


def _factors(sizes: Iterable[Dim]) -> tuple[int, list[Dim]]:
    """The product of the known sizes, and the other dimensions."""
    size = 1
    others: list[Dim] = []
    for dim in sizes:
        if isinstance(dim, int):
            size *= dim
        else:
            others.append(dim)
    return size, others


@define(
    "Reshape",
    rule=_infer_reshape,
    cost=costs.free,
    traits=Trait.RESHAPES,
    structural_inputs=(1,),
    became_inputs={"shape": 1},
)
def reshape(x: Array, shape: Integers, *, allowzero: int = 0) -> Array:
    """The same elements in another shape, where -1 is inferred and 0 keeps the input's size."""
    target = tuple(as_ints(shape))
    sizes = _reshaped_shape(x.shape, target, not allowzero)
    if not x.size and -1 in target and 0 in replaced(sizes, target.index(-1), 1):
        raise ValueError(f"cannot reshape {show(x.shape)} to {show(target)}: -1 could be any size")
    return x.reshape(concrete(sizes))


def _infer_flatten(call: Call) -> Inferred:
    data, axis = call.tensor(0), call.attrs["axis"]
    if data.shape is None:
        return TensorType(data.dtype, (1 if axis == 0 else None, None))
    return reshaped(call, TensorType(data.dtype, _flattened_shape(data.shape, axis)))


def _flattened_shape(shape: Shape, axis: int) -> Shape:
    axis = axis if axis == len(shape) else checked_axis(axis, len(shape))
    return product(shape[:axis]), product(shape[axis:])


@define("Flatten", rule=_infer_flatten, cost=costs.free, traits=Trait.RESHAPES)
def flatten(x: Array, *, axis: int) -> Array:
    """A matrix whose rows span the axes before `axis`."""
    return x.reshape(concrete(_flattened_shape(x.shape, axis)))


def _infer_squeeze(call: Call) -> Inferred:
    data = call.tensor(0)
    return reshaped(call, TensorType(data.dtype, _squeezed_shape(data.shape, call.listed("axes"))))


def _squeezed_shape(shape: Shape | None, axes: Sequence[Dim] | None) -> Shape | None:
    if shape is None or axes is None:
        return None
    if not axes:
        kept = tuple([dim for dim in shape if dim != 1])
        return kept if all(isinstance(dim, int) or dims.unequal(dim, 1) for dim in kept) else None
    known = numbers(axes)
    if known is None:
        return (None,) * (len(shape) - len(axes))
    dropped = [checked_axis(axis, len(shape)) for axis in known]
    for axis in dropped:
        if differ(shape[axis], 1):
            raise OperandError(
                f"cannot squeeze axis {axis} of {show(shape)}: its size is {shape[axis]}, not 1."
            )
    return tuple([dim for axis, dim in enumerate(shape) if axis not in dropped])


@define(
    "Squeeze",
    rule=_infer_squeeze,
    cost=costs.free,
    traits=Trait.RESHAPES,
    structural_inputs=(1,),
    became_inputs={"axes": 1},
)
def squeeze(x: Array, axes: Integers | None = None) -> Array:
    """Remove axes of size 1: those named, or all."""
    return x.reshape(concrete(_squeezed_shape(x.shape, as_ints(axes))))


def _infer_unsqueeze(call: Call) -> Inferred:
    data, axes = call.tensor(0), call.listed("axes")
    if data.shape is None or axes is None:
        return TensorType(data.dtype)
    known = numbers(axes)
    if known is None:
        return TensorType(data.dtype, (None,) * (len(data.shape) + len(axes)))
    return reshaped(call, TensorType(data.dtype, _unsqueezed_shape(data.shape, known)))


def _unsqueezed_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    sizes = list(shape)
    for axis in sorted(checked_axes(axes, len(shape) + len(axes))):
        sizes.insert(axis, 1)
    return tuple(sizes)


@define(
    "Unsqueeze",
    rule=_infer_unsqueeze,
    cost=costs.free,
    traits=Trait.RESHAPES,
    structural_inputs=(1,),
    became_inputs={"axes": 1},
)
def unsqueeze(x: Array, axes: Integers) -> Array:
    """Insert axes of size 1, at positions in the output."""
    return x.reshape(concrete(_unsqueezed_shape(x.shape, as_ints(axes))))


def _infer_expand(call: Call) -> Inferred:
    data = call.tensor(0)
    type_ = TensorType(data.dtype, broadcast(data.shape, call.listed_sizes("shape")))
    return rearranged(
        type_, call.inputs[:1], lambda array: np.broadcast_to(array, static_shape(type_) or ())
    )


@define("Expand", rule=_infer_expand, structural_inputs=(1,))
def expand(x: Array, shape: Array) -> Array:
    """Broadcast a tensor and a shape against each other."""
    sizes = as_ints(shape)
    try:
        target = np.broadcast_shapes(x.shape, sizes)
    except ValueError:
        raise ValueError(f"cannot broadcast {list(x.shape)} with {sizes}") from None
    return x if target == x.shape else np.broadcast_to(x, target)

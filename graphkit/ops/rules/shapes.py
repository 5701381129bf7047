"""Rules for operators that read a shape, or change it and keep the order of the elements."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from graphkit.errors import GraphError
from graphkit.ops.rules.dims import checked_axis, differ, distinct_axes, product, replaced, show
from graphkit.ops.rules.operands import listed, numbers, shape_at, tensor_at
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.ops.rules.values import holding, reshaped
from graphkit.types import INT64, Dim, Shape, TensorType


@rule("Shape", untyped=True)
def _shape(call: Call) -> Inferred:
    shape = shape_at(call, 0)
    if shape is None:
        return TensorType(INT64, (None,))
    shape = shape[call.attrs.get("start") : call.attrs.get("end")]
    return holding(TensorType(INT64, (len(shape),)), shape)


@rule("Size", untyped=True)
def _size(call: Call) -> Inferred:
    shape = shape_at(call, 0)
    return holding(TensorType(INT64, ()), None if shape is None else [product(shape)])


@rule("Reshape")
def _reshape(call: Call) -> Inferred:
    data = tensor_at(call, 0)
    target = listed(call, "shape", 1)
    if target is None:
        return TensorType(data.dtype)
    shape = _reshaped_shape(data.shape, target, copies_zeros=not call.attrs.get("allowzero"))
    return reshaped(call, TensorType(data.dtype, shape))


@functools.lru_cache(maxsize=1024)
def _reshaped_shape(source: Shape | None, target: Shape, copies_zeros: bool) -> Shape:
    if target.count(-1) > 1 or any(isinstance(dim, int) and dim < -1 for dim in target):
        raise GraphError(f"shape {show(target)} may hold one -1, and no other negative size.")
    if not copies_zeros and 0 in target and -1 in target:
        raise GraphError(f"with allowzero=1, shape {show(target)} cannot hold both 0 and -1.")
    copied = [axis for axis, dim in enumerate(target) if dim == 0 and copies_zeros]
    if source is None:
        return tuple(None if dim == -1 or i in copied else dim for i, dim in enumerate(target))
    if copied and copied[-1] >= len(source):
        raise GraphError(
            f"the 0 at position {copied[-1]} of shape {show(target)} copies an axis that the "
            f"input {show(source)} lacks."
        )
    shape = tuple([source[axis] if axis in copied else dim for axis, dim in enumerate(target)])
    # A copied size is on both sides, so it cancels even if it is unknown or 0.
    cancelled = [axis for axis in copied if source[axis] is None or -1 in target]
    have = [dim for axis, dim in enumerate(source) if axis not in cancelled]
    want = [dim for axis, dim in enumerate(shape) if axis not in cancelled and dim != -1]
    try:
        missing = _quotient(have, want, must_be_one=-1 not in shape)
    except ValueError:
        raise GraphError(
            f"cannot reshape {show(source)} to {show(target)}: the numbers of elements cannot "
            "be equal. One size may be -1, to be worked out from the others."
        ) from None
    return replaced(shape, shape.index(-1), missing) if -1 in shape else shape


def _quotient(have: list[Dim], want: list[Dim], must_be_one: bool) -> Dim:
    """One product of dimensions over another; ValueError if that cannot be a whole number."""
    (have_size, have_open), (want_size, want_open) = _factors(have), _factors(want)
    for name in list(want_open):
        if name is not None and name in have_open:
            have_open.remove(name)
            want_open.remove(name)
    if want_open:
        # What is left of the target can only multiply its known sizes.
        if not have_open and (have_size % want_size if want_size else have_size):
            raise ValueError
        return None
    if must_be_one:
        fits = want_size % have_size == 0 if have_open and have_size else want_size == have_size
        if not fits:
            raise ValueError
        return 1
    if want_size == 0:
        return None
    if have_size % want_size == 0:
        return product([have_size // want_size, *have_open])
    if not have_open:
        raise ValueError
    return None


def _factors(dims: Iterable[Dim]) -> tuple[int, list[Dim]]:
    """The product of the known sizes, and the other dimensions."""
    size = 1
    others: list[Dim] = []
    for dim in dims:
        if isinstance(dim, int):
            size *= dim
        else:
            others.append(dim)
    return size, others


@rule("Flatten")
def _flatten(call: Call) -> Inferred:
    data, axis = tensor_at(call, 0), call.attrs["axis"]
    if data.shape is None:
        return TensorType(data.dtype, (1 if axis == 0 else None, None))
    if axis != len(data.shape):
        axis = checked_axis(axis, len(data.shape))
    shape = (product(data.shape[:axis]), product(data.shape[axis:]))
    return reshaped(call, TensorType(data.dtype, shape))


@rule("Squeeze")
def _squeeze(call: Call) -> Inferred:
    data = tensor_at(call, 0)
    return reshaped(call, TensorType(data.dtype, _squeezed_shape(call, data.shape)))


def _squeezed_shape(call: Call, shape: Shape | None) -> Shape | None:
    axes = listed(call, "axes", 1)
    if shape is None or axes is None:
        return None
    if not axes:
        return None if numbers(shape) is None else tuple(dim for dim in shape if dim != 1)
    known = numbers(axes)
    if known is None:
        return (None,) * (len(shape) - len(axes))
    dropped = [checked_axis(axis, len(shape)) for axis in known]
    for axis in dropped:
        if differ(shape[axis], 1):
            raise GraphError(
                f"cannot squeeze axis {axis} of {show(shape)}: its size is {shape[axis]}, not 1."
            )
    return tuple([dim for axis, dim in enumerate(shape) if axis not in dropped])


@rule("Unsqueeze")
def _unsqueeze(call: Call) -> Inferred:
    data, axes = tensor_at(call, 0), listed(call, "axes", 1)
    if data.shape is None or axes is None:
        return TensorType(data.dtype)
    rank, known = len(data.shape) + len(axes), numbers(axes)
    if known is None:
        return TensorType(data.dtype, (None,) * rank)
    shape = list(data.shape)
    for axis in sorted(distinct_axes(known, rank)):
        shape.insert(axis, 1)
    return reshaped(call, TensorType(data.dtype, tuple(shape)))

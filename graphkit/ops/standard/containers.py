"""Sequences and optionals.

While a sequence is short and its length is known, its fact lists the type of each tensor.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.facts import MAX_TRACKED_ELEMENTS, Fact
from graphkit.ops.schema import Trait, define
from graphkit.ops.standard.layout import concat
from graphkit.ops.standard.slicing import check_split, split_by_sizes
from graphkit.ops.support.arrays import as_ints, as_scalar
from graphkit.ops.support.axes import ALONG, changing, inserted, term
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import checked_axis, replaced
from graphkit.ops.support.values import holding
from graphkit.types import (
    FLOAT32,
    INT64,
    Array,
    Dim,
    SequenceType,
    TensorType,
    ValueType,
    dims,
    widen,
)


def _checked_position(position: Array, sequence: list[Array], last: int) -> int:
    index: int = as_scalar(position, "position")
    if not -len(sequence) <= index <= last:
        raise IndexError(
            f"position {index} is out of range [{-len(sequence)}, {last}] "
            f"for a sequence of {len(sequence)}"
        )
    return index


def _items(call: Call) -> list[TensorType] | None:
    fact = call.inputs[0]
    return None if fact is None or fact.computed is None else list(fact.computed)


def _element(call: Call) -> TensorType:
    """The type that covers every tensor of the first input."""
    fact = call.inputs[0]
    assert fact is not None
    assert isinstance(fact.type, SequenceType)
    assert isinstance(fact.type.element, TensorType)
    return fact.type.element


def _sequence_of(items: Sequence[TensorType], like: TensorType) -> Fact:
    types: Sequence[ValueType] = items or [like]
    element = functools.reduce(widen, types)
    is_short = len(items) <= MAX_TRACKED_ELEMENTS
    return Fact(SequenceType(element), None, tuple(items) if is_short else None)


def _position(call: Call, index: int, default: int, end: int) -> int | None:
    """A position that is known, and in range for a sequence whose items are."""
    position, items = call.scalar(index) if call.input(index) else default, _items(call)
    if items is None or not isinstance(position, int):
        return None
    return position if -len(items) <= position < len(items) + end else None


def _infer_empty(call: Call) -> Inferred:
    dtype = call.dtype_attribute("dtype") if "dtype" in call.attrs else FLOAT32
    return _sequence_of([], TensorType(dtype))


@define("SequenceEmpty", rule=_infer_empty)
def sequence_empty(*, dtype: int | None = None) -> list[Array]:
    """A sequence of no tensors."""
    return []


def _infer_construct(call: Call) -> Inferred:
    return _sequence_of([call.tensor(index) for index in range(len(call.inputs))], call.tensor(0))


def _axes_of_items(call: Call) -> str:
    is_insert = call.schema.name == "SequenceInsert"
    own = term(call, index=int(is_insert))
    return f"{own},{own}->{own}"


@define("SequenceConstruct", rule=_infer_construct, axes=_axes_of_items)
def sequence_construct(*tensors: Array) -> list[Array]:
    """A sequence of the inputs."""
    return list(tensors)


def _infer_length(call: Call) -> Inferred:
    items = _items(call)
    return holding(TensorType(INT64, ()), None if items is None else [len(items)])


@define("SequenceLength", rule=_infer_length, axes="_->#")
def sequence_length(sequence: list[Array]) -> Array:
    """The number of tensors."""
    return np.array(len(sequence), INT64)


def _infer_at(call: Call) -> Inferred:
    items, position = _items(call), _position(call, 1, 0, end=0)
    return _element(call) if items is None or position is None else items[position]


@define("SequenceAt", rule=_infer_at, traits=Trait.DATA_DEPENDENT_SHAPE, axes="*->*")
def sequence_at(sequence: list[Array], position: Array) -> Array:
    """The tensor at a position."""
    return sequence[_checked_position(position, sequence, len(sequence) - 1)]


def _infer_insert(call: Call) -> Inferred:
    items, element, new = _items(call), _element(call), call.tensor(1)
    if new.dtype != element.dtype:
        raise GraphError(f"a sequence of {element} cannot take {new}.")
    position = _position(call, 2, len(items or ()), end=1)
    if items is None or position is None:
        return SequenceType(new if items == [] else widen(element, new))
    return _sequence_of([*items[:position], new, *items[position:]], new)


@define("SequenceInsert", rule=_infer_insert, axes=_axes_of_items)
def sequence_insert(
    sequence: list[Array], tensor: Array, position: Array | None = None
) -> list[Array]:
    """A sequence with one more tensor; by default, at the end."""
    if position is None:
        return [*sequence, tensor]
    index = _checked_position(position, sequence, len(sequence))
    return [*sequence[:index], tensor, *sequence[index:]]


def _infer_erase(call: Call) -> Inferred:
    items, position = _items(call), _position(call, 1, -1, end=0)
    if items is None or position is None:
        return SequenceType(_element(call))
    del items[position]
    return _sequence_of(items, _element(call))


@define("SequenceErase", rule=_infer_erase, axes="*->*")
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    """A sequence without one tensor; by default, the last."""
    position = np.array(-1) if position is None else position
    remaining = list(sequence)
    del remaining[_checked_position(position, sequence, len(sequence) - 1)]
    return remaining


def _infer_split(call: Call) -> Inferred:
    data, split = call.tensor(0), call.input(1)
    if data.shape is None:
        return SequenceType(data)
    shape, axis = data.shape, checked_axis(call.attrs["axis"], len(data.shape))

    def part(size: Dim) -> TensorType:
        is_kept = split is not None or call.attrs["keepdims"]
        sizes = replaced(shape, axis, size) if is_kept else shape[:axis] + shape[axis + 1 :]
        return TensorType(data.dtype, sizes)

    total, sizes = shape[axis], (1,) if split is None else call.listed_sizes("split")
    if sizes is None or (split is not None and split.shape is None):
        return SequenceType(part(None))
    if split is not None and split.shape:
        check_split(sizes, shape, axis)
        return _sequence_of([part(size) for size in sizes], part(None))
    (step,) = sizes
    if step == 0:
        raise GraphError("a scalar split must be positive, not 0.")
    count = dims.ceil_divide(total, step)
    if isinstance(count, int) and count <= MAX_TRACKED_ELEMENTS:
        left = [dims.subtract(total, dims.multiply(step, index)) for index in range(count)]
        return _sequence_of([part(dims.minimum(step, size)) for size in left], part(step))
    return SequenceType(part(step if step == 1 or dims.remainder(total, step) == 0 else None))


def _split_axes(call: Call) -> str:
    axis, is_kept = [call.attrs["axis"]], call.attrs["keepdims"] or call.input(1) is not None
    return f"{term(call, axis)}->{term(call, axis, ALONG * is_kept)}"


@define("SplitToSequence", rule=_infer_split, axes=_split_axes)
def split_to_sequence(
    x: Array, split: Array | None = None, *, axis: int, keepdims: int
) -> list[Array]:
    """Cut a tensor into parts of the given sizes, of one given size, or of size 1."""
    axis = checked_axis(axis, x.ndim)
    size = x.shape[axis]
    if split is None:
        parts = split_by_sizes(x, [1] * size, axis)
        return parts if keepdims else [part.squeeze(axis) for part in parts]
    if split.ndim:
        return split_by_sizes(x, as_ints(split), axis)
    step = split.item()
    if step < 1:
        raise ValueError(f"a scalar split must be positive, not {step}")
    return split_by_sizes(x, [min(step, size - start) for start in range(0, size, step)], axis)


def _infer_concat(call: Call) -> Inferred:
    items, element = _items(call), _element(call)
    shape = element.shape
    if shape is None:
        return element
    if call.attrs["new_axis"]:
        axis = checked_axis(call.attrs["axis"], len(shape) + 1)
        count = len(items) if items else None
        return TensorType(element.dtype, (*shape[:axis], count, *shape[axis:]))
    axis = checked_axis(call.attrs["axis"], len(shape))
    lengths = [item.shape[axis] if item.shape else None for item in items or ()]
    return TensorType(element.dtype, replaced(shape, axis, dims.total(lengths) if items else None))


def _concat_axes(call: Call) -> str:
    if call.attrs["new_axis"]:
        return f"{term(call)}->{inserted(term(call), call.attrs['axis'], ALONG)}"
    return changing(call, [call.attrs["axis"]])


@define(
    "ConcatFromSequence", rule=_infer_concat, traits=Trait.DATA_DEPENDENT_SHAPE, axes=_concat_axes
)
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: int) -> Array:
    """Join a sequence's tensors along an axis, or stack them along a new one."""
    if not sequence:
        raise ValueError("the sequence is empty, so there is nothing to join")
    if new_axis:
        axis = checked_axis(axis, sequence[0].ndim + 1)
        sequence = [np.expand_dims(tensor, axis) for tensor in sequence]
    return concat(*sequence, axis=axis)


@define("Optional", axes="*->*")
def optional(value: Any = None, *, type: ValueType | None = None) -> Any:
    """An optional that holds the input, or an empty one."""
    return value


@define("OptionalHasElement", axes="_->#")
def optional_has_element(value: Any = None) -> Array:
    """Whether an optional holds a value."""
    return np.array(value is not None)


@define("OptionalGetElement", traits=Trait.DATA_DEPENDENT_SHAPE, axes="*->*")
def optional_get_element(value: Any) -> Any:
    """The value in an optional."""
    if value is None:
        raise ValueError("the optional is empty")
    return value

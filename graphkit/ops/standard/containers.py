"""Sequences and optionals."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.ops.schema import Trait, define
from graphkit.ops.standard.layout import concat
from graphkit.ops.standard.slicing import split_by_sizes
from graphkit.ops.support.arrays import as_ints, as_scalar
from graphkit.ops.support.dims import checked_axis
from graphkit.types import INT64, Array, ValueType


def _checked_position(position: Array, sequence: list[Array], last: int) -> int:
    index: int = as_scalar(position, "position")
    if not -len(sequence) <= index <= last:
        raise IndexError(
            f"position {index} is out of range [{-len(sequence)}, {last}] "
            f"for a sequence of {len(sequence)}"
        )
    return index


@define("SequenceEmpty")
def sequence_empty(*, dtype: int | None = None) -> list[Array]:
    """A sequence of no tensors."""
    return []


@define("SequenceConstruct")
def sequence_construct(*tensors: Array) -> list[Array]:
    """A sequence of the inputs."""
    return list(tensors)


@define("SequenceLength")
def sequence_length(sequence: list[Array]) -> Array:
    """The number of tensors."""
    return np.array(len(sequence), INT64)


@define("SequenceAt", traits=Trait.DATA_DEPENDENT_SHAPE)
def sequence_at(sequence: list[Array], position: Array) -> Array:
    """The tensor at a position."""
    return sequence[_checked_position(position, sequence, len(sequence) - 1)]


@define("SequenceInsert")
def sequence_insert(
    sequence: list[Array], tensor: Array, position: Array | None = None
) -> list[Array]:
    """A sequence with one more tensor; by default, at the end."""
    if position is None:
        return [*sequence, tensor]
    index = _checked_position(position, sequence, len(sequence))
    return [*sequence[:index], tensor, *sequence[index:]]


@define("SequenceErase")
def sequence_erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    """A sequence without one tensor; by default, the last."""
    position = np.array(-1) if position is None else position
    remaining = list(sequence)
    del remaining[_checked_position(position, sequence, len(sequence) - 1)]
    return remaining


@define("SplitToSequence")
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


@define("ConcatFromSequence", traits=Trait.DATA_DEPENDENT_SHAPE)
def concat_from_sequence(sequence: list[Array], *, axis: int, new_axis: int) -> Array:
    """Join a sequence's tensors along an axis, or stack them along a new one."""
    if not sequence:
        raise ValueError("the sequence is empty, so there is nothing to join")
    if new_axis:
        axis = checked_axis(axis, sequence[0].ndim + 1)
        sequence = [np.expand_dims(tensor, axis) for tensor in sequence]
    return concat(*sequence, axis=axis)


@define("Optional")
def optional(value: Any = None, *, type: ValueType | None = None) -> Any:
    """An optional that holds the input, or an empty one."""
    return value


@define("OptionalHasElement")
def optional_has_element(value: Any = None) -> Array:
    """Whether an optional holds a value."""
    return np.array(value is not None)


@define("OptionalGetElement", traits=Trait.DATA_DEPENDENT_SHAPE)
def optional_get_element(value: Any) -> Any:
    """The value in an optional."""
    if value is None:
        raise ValueError("the optional is empty")
    return value

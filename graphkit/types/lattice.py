"""How two descriptions of a value's type relate: agreeing, refining, merging and widening."""

from __future__ import annotations

from typing import Any

import attrs

from graphkit.types.value_types import (
    MapType,
    OptionalType,
    SequenceType,
    Shape,
    SparseTensorType,
    TensorType,
    ValueType,
)

_CONTAINERS = (SequenceType, OptionalType, MapType)
_SHAPED = (TensorType, SparseTensorType)


def shape_of(type_: ValueType | None) -> Shape | None:
    """The shape of a tensor type, or of the tensors inside a container type."""
    while isinstance(type_, _CONTAINERS):
        type_ = type_.element
    return type_.shape if isinstance(type_, _SHAPED) else None


def with_shape(type_: ValueType, shape: Shape | None) -> ValueType:
    """The type with another shape for its innermost tensor."""
    if isinstance(type_, _CONTAINERS):
        return attrs.evolve(type_, element=with_shape(type_.element, shape))
    if isinstance(type_, _SHAPED):
        return type(type_)(type_.dtype, shape)
    return type_


def static_shape(type_: ValueType | None) -> tuple[int, ...] | None:
    """The shape of a dense tensor type whose every dimension is a number, else None."""
    shape: tuple[Any, ...] | None = type_.shape if isinstance(type_, TensorType) else None
    for dim in shape or ():
        if not isinstance(dim, int):
            return None
    return shape


def shapes_conflict(first: Shape | None, second: Shape | None) -> bool:
    """Whether no tensor can have both shapes."""
    if first is None or second is None:
        return False
    if len(first) != len(second):
        return True
    for index, dim in enumerate(first):
        if dim != second[index] and isinstance(dim, int) and isinstance(second[index], int):
            return True
    return False


def types_conflict(first: ValueType, second: ValueType) -> bool:
    """Whether no value can have both types."""
    return first.signature != second.signature or shapes_conflict(shape_of(first), shape_of(second))


def refines(new: ValueType | None, old: ValueType | None) -> bool:
    """Whether every value of type `new` also has type `old`. A size refines a name."""
    if old is None or new == old:
        return True
    if new is None or new.signature != old.signature:
        return False
    new_shape, old_shape = shape_of(new), shape_of(old)
    if old_shape is None:
        return True
    if new_shape is None or len(new_shape) != len(old_shape):
        return False
    return all(
        before is None or after == before or (isinstance(before, str) and isinstance(after, int))
        for after, before in zip(new_shape, old_shape, strict=True)
    )


def fill_gaps(trusted: ValueType | None, hint: ValueType | None) -> ValueType | None:
    """`trusted`, with what it leaves unknown taken from `hint` unless the two conflict."""
    if trusted is None or hint is None:
        return trusted or hint
    if trusted == hint or types_conflict(trusted, hint):
        return trusted
    return with_shape(trusted, _fill_shape(shape_of(trusted), shape_of(hint)))


def widen(first: ValueType, second: ValueType) -> ValueType:
    """The narrowest type that covers two types of one signature."""
    if first == second:
        return first
    return with_shape(first, _widen_shape(shape_of(first), shape_of(second)))


def _fill_shape(trusted: Shape | None, hint: Shape | None) -> Shape | None:
    if trusted is None or hint is None:
        return hint if trusted is None else trusted
    return tuple(b if a is None else a for a, b in zip(trusted, hint, strict=True))


def _widen_shape(first: Shape | None, second: Shape | None) -> Shape | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))

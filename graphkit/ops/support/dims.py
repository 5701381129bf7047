"""Checks and combines axes and shapes, whose dimensions may be named, computed or unknown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import cast

from graphkit.ops.errors import OperandError
from graphkit.types import Dim, Shape, dims
from graphkit.types.tracing import present_value


def show(sizes: Iterable[Dim] | None) -> str:
    """A shape, or a list of integers, for a message."""
    if sizes is None:
        return "[...]"
    return f"[{','.join('?' if dim is None else str(present_value(dim)) for dim in sizes)}]"


def concrete(shape: Shape | None) -> tuple[int, ...]:
    """For a kernel, a shape that a rule's function has worked out from numbers alone."""
    return cast("tuple[int, ...]", shape)


def numbers(values: Sequence[Dim] | None) -> list[int] | None:
    """The values, if every one of them is known."""
    if values is None:
        return None
    known = [value for value in values if isinstance(value, int)]
    return known if len(known) == len(values) else None


def differ(first: Dim, second: Dim) -> bool:
    """Whether two dimensions are unequal numbers. Files misuse names too often to go by those."""
    return first != second and isinstance(first, int) and isinstance(second, int)


def best_known(first: Dim, second: Dim) -> Dim:
    """The more telling of two dimensions that have to be equal."""
    if isinstance(first, str) and first != second and dims.is_name(second):
        return first if dims.is_name(first) else second
    return second if first is None or isinstance(second, int) else first


def divided(shape: Shape, axis: int, divisor: int) -> Dim:
    """The size of an axis over a number that has to divide it."""
    size = shape[axis]
    if isinstance(size, int) and size % divisor:
        raise OperandError(f"axis {axis} of {show(shape)} must be a multiple of {divisor}.")
    return dims.floor_divide(size, divisor)


def replaced(shape: Shape, axis: int, dim: Dim) -> Shape:
    """A shape with another dimension at a non-negative axis."""
    return (*shape[:axis], dim, *shape[axis + 1 :])


def checked_axis(axis: int, rank: int, name: str = "axis") -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        valid = f"use {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise OperandError(f"{name} {axis} is out of range for rank {rank}; {valid}.")
    return axis % rank


def checked_axes(axes: Sequence[int], rank: int) -> list[int]:
    """Axes counted from the front, none of which may repeat."""
    resolved = [checked_axis(axis, rank) for axis in axes]
    if len(set(resolved)) != len(resolved):
        raise OperandError(f"axes {show(axes)} name an axis twice.")
    return resolved


def try_broadcast(first: Shape, second: Shape) -> Shape | None:
    """The shape that two shapes broadcast to, or None if they cannot."""
    if len(first) < len(second):
        first, second = second, first
    offset = len(first) - len(second)
    if first[offset:] == second:
        return first
    result = list(first)
    for axis, other in enumerate(second, offset):
        dim = first[axis]
        if other == 1 or other == dim:
            continue
        if differ(dim, other) and dim != 1:
            return None
        result[axis] = other if dim == 1 else dims.broadcast(dim, other)
    return tuple(result)


def broadcast(first: Shape | None, second: Shape | None) -> Shape | None:
    """The shape that two shapes broadcast to; None if either has unknown rank."""
    if first is None or second is None:
        return None
    result = try_broadcast(first, second)
    if result is None:
        raise OperandError(
            f"shapes {show(first)} and {show(second)} do not broadcast. Lined up from the last "
            "axis, sizes must be equal or 1; unsqueeze, reshape or transpose one of them."
        )
    return result


def stretches_to(shape: Shape | None, target: Shape | None) -> bool:
    """Whether a shape may broadcast to `target` without changing it."""
    if shape is None or target is None:
        return True
    offset = len(target) - len(shape)
    if offset < 0:
        return False
    return target[offset:] == shape or not any(
        dim != 1 and differ(dim, wanted) for dim, wanted in zip(shape, target[offset:], strict=True)
    )

"""Arithmetic on dimensions and shapes that may be named or unknown.

A name stands for one size, which may be 0 or 1. No result claims more than holds for every size.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import cast

from graphkit.ops.errors import OperandError
from graphkit.types import Dim, Shape


def show(dims: Iterable[Dim] | None) -> str:
    """A shape, or a list of integers, for a message."""
    if dims is None:
        return "[...]"
    return f"[{','.join('?' if dim is None else str(dim) for dim in dims)}]"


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
    """Whether two dimensions are certain to be unequal."""
    return first != second and isinstance(first, int) and isinstance(second, int)


def best_known(first: Dim, second: Dim) -> Dim:
    """The more telling of two dimensions that have to be equal."""
    return second if first is None or isinstance(second, int) else first


def add(first: Dim, second: Dim) -> Dim:
    """The sum of two dimensions."""
    if isinstance(first, int) and isinstance(second, int):
        return first + second
    if first == 0:
        return second
    return first if second == 0 else None


def multiply(first: Dim, second: Dim) -> Dim:
    """The product of two dimensions."""
    if isinstance(first, int) and isinstance(second, int):
        return first * second
    if first == 0 or second == 0:
        return 0
    if first == 1:
        return second
    return first if second == 1 else None


def product(dims: Iterable[Dim]) -> Dim:
    """The product of any number of dimensions."""
    result: Dim = 1
    for dim in dims:
        result = multiply(result, dim)
    return result


def divided(shape: Shape, axis: int, divisor: int) -> Dim:
    """The size of an axis over a number that has to divide it."""
    size = shape[axis]
    if not isinstance(size, int):
        return size if divisor == 1 else None
    if size % divisor:
        raise OperandError(f"axis {axis} of {show(shape)} must be a multiple of {divisor}.")
    return size // divisor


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
        if dim == 1 or isinstance(other, int):
            result[axis] = other
        elif not isinstance(dim, int):
            result[axis] = None  # Either of the two may turn out to be 1.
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

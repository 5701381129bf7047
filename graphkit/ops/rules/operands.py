"""Reading and checking a node's inputs and attributes, for rules."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphkit.errors import GraphError
from graphkit.ops.facts import MAX_TRACKED_ELEMENTS
from graphkit.ops.rules.dims import show, stretches_to
from graphkit.ops.rules.table import Call
from graphkit.types import Dim, DType, Shape, TensorType, as_dtype, shapes_conflict, static_shape


def tensor_at(call: Call, index: int) -> TensorType:
    """The type of an input that is present, and that its schema says is a tensor."""
    fact = call.inputs[index]
    assert fact is not None
    assert isinstance(fact.type, TensorType)
    return fact.type


def shape_at(call: Call, index: int) -> Shape | None:
    """An input's shape; None if the input is omitted or its rank is unknown."""
    fact = call.input(index)
    return None if fact is None else fact.shape


def input_name(call: Call, index: int) -> str:
    """An input's position and formal name, for a message."""
    return f"input {index} ({call.schema.input_at(index).name})"


def ranked_shape(call: Call, index: int, rank: int, layout: str = "") -> Shape:
    """The shape of an input that has to have this rank."""
    shape = shape_at(call, index)
    if shape is None:
        return (None,) * rank
    if len(shape) != rank:
        wanted = f"rank {rank}, as in {layout}" if layout else f"rank {rank}"
        raise GraphError(f"{input_name(call, index)} has shape {show(shape)}, but needs {wanted}.")
    return shape


def check_shape(call: Call, index: int, wanted: Shape, why: str) -> None:
    """Raise if an input is present and cannot have the wanted shape."""
    shape = shape_at(call, index)
    if shape != wanted and shapes_conflict(shape, wanted):
        raise GraphError(
            f"{input_name(call, index)} has shape {show(shape)}, but needs {show(wanted)}: {why}."
        )


def check_stretches(call: Call, index: int, target: Shape | None) -> None:
    """Raise if an input is present and cannot broadcast to `target`."""
    shape = shape_at(call, index)
    if not stretches_to(shape, target):
        raise GraphError(
            f"{input_name(call, index)} has shape {show(shape)}, which does not broadcast to "
            f"{show(target)}. Lined up from the last axis, its sizes must be equal or 1."
        )


def check_single(call: Call, index: int) -> None:
    """Raise if an input is present and cannot be a single value."""
    shape = shape_at(call, index)
    if shape and any(isinstance(dim, int) and dim != 1 for dim in shape):
        raise GraphError(
            f"{input_name(call, index)} must be a single value, not one of shape {show(shape)}."
        )


def check_choice(call: Call, name: str, choices: Sequence[object]) -> None:
    """Raise if an attribute is set to anything but one of `choices`."""
    if name in call.attrs and call.attrs[name] not in choices:
        listed = ", ".join(map(repr, choices))
        raise GraphError(f"{name} is {call.attrs[name]!r}, but must be one of {listed}.")


def positive_attribute(call: Call, name: str) -> int:
    """An integer attribute that has to be 1 or more."""
    value: int = call.attrs[name]
    if value < 1:
        raise GraphError(f"{name} must be 1 or more, not {value}.")
    return value


def dtype_attribute(call: Call, name: str) -> DType:
    """The element type that an attribute names."""
    value = call.attrs[name]
    try:
        return as_dtype(value.lower() if isinstance(value, str) else value)
    except GraphError:
        raise GraphError(f"{name} is {value!r}, which is not an ONNX element type.") from None


def integers_at(call: Call, index: int) -> tuple[Dim, ...] | None:
    """An input that lists integers: empty if omitted, and None if even its length is unknown."""
    fact = call.input(index)
    if fact is None:
        return ()
    if fact.shape is not None and len(fact.shape) > 1:
        raise GraphError(
            f"{input_name(call, index)} must be a flat list, not one of shape {show(fact.shape)}."
        )
    elements = fact.elements
    if elements is not None:
        return elements
    array = fact.array
    if array is not None and array.dtype.kind in "iu":
        return tuple(array.ravel().tolist())
    shape = static_shape(fact.type)
    if shape is None or math.prod(shape) > MAX_TRACKED_ELEMENTS:
        return None
    return (None,) * math.prod(shape)


def listed(call: Call, name: str, index: int) -> tuple[Dim, ...] | None:
    """Like `integers_at`, for a list that is an attribute in old opsets and an input in new."""
    return tuple(call.attrs[name]) if name in call.attrs else integers_at(call, index)


def numbers(values: Sequence[Dim] | None) -> list[int] | None:
    """The values, if every one of them is known."""
    if values is None:
        return None
    known = [value for value in values if isinstance(value, int)]
    return known if len(known) == len(values) else None


def sizes_at(call: Call, index: int, name: str) -> tuple[Dim, ...] | None:
    """Like `listed`, for values that cannot be negative."""
    sizes = listed(call, name, index)
    if sizes and any(isinstance(size, int) and size < 0 for size in sizes):
        raise GraphError(f"{name} {show(sizes)} cannot hold a negative number.")
    return sizes


def scalar_at(call: Call, index: int) -> Dim | float:
    """An input that is a single number: its value, the dimension that it equals, or None."""
    check_single(call, index)
    fact = call.input(index)
    if fact is None:
        return None
    if fact.elements:
        return fact.elements[0]
    array = fact.array
    return None if array is None else float(array.item())

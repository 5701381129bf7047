"""What a type and shape rule is given, and what it returns.

A rule runs once arity, attribute kinds and element types have been checked. It returns a type,
a `Fact` or None for each output (bare if there is one), and raises GraphError with a sentence
that completes "node X: ..." when the inputs cannot be right.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from graphkit.errors import GraphError
from graphkit.ops.facts import Fact, small_shape
from graphkit.ops.schema.op_schema import OpSchema
from graphkit.ops.support.dims import checked_axis, show, stretches_to
from graphkit.ops.support.ratios import Ratio
from graphkit.types import (
    Dim,
    DType,
    Shape,
    TensorType,
    ValueType,
    as_dtype,
    shapes_conflict,
)

BodyInference: TypeAlias = Callable[[Any, Sequence[Fact], bool], Sequence[Fact]]
"""From a graph attribute and the facts of its inputs to the facts of its outputs.

The flag asks for a trial, which leaves the graph as it is, and may be refused with GraphError.
"""


@attrs.define
class Call:
    """A node as its rule sees it. `attrs` are stored values, with the defaults filled in."""

    schema: OpSchema
    inputs: Sequence[Fact | None]
    attrs: Mapping[str, Any]
    num_outputs: int
    infer_body: BodyInference

    def input(self, index: int) -> Fact | None:
        """An input, or None if it is omitted."""
        return self.inputs[index] if index < len(self.inputs) else None

    def tensor(self, index: int) -> TensorType:
        """The type of an input that is present, and that its schema says is a tensor."""
        fact = self.inputs[index]
        assert fact is not None
        assert isinstance(fact.type, TensorType)
        return fact.type

    def shape(self, index: int) -> Shape | None:
        """An input's shape; None if the input is omitted or its rank is unknown."""
        fact = self.input(index)
        return None if fact is None else fact.shape

    def describe(self, index: int) -> str:
        """An input's position and formal name, for a message."""
        return f"input {index} ({self.schema.input_at(index).name})"

    def ranked_shape(self, index: int, rank: int, layout: str = "") -> Shape:
        """The shape of an input that has to have this rank."""
        shape = self.shape(index)
        if shape is None:
            return (None,) * rank
        if len(shape) != rank:
            wanted = f"rank {rank}, as in {layout}" if layout else f"rank {rank}"
            raise GraphError(f"{self.describe(index)} has shape {show(shape)}, but needs {wanted}.")
        return shape

    def check_shape(self, index: int, wanted: Shape, why: str) -> None:
        """Raise if an input is present and cannot have the wanted shape."""
        shape = self.shape(index)
        if shape != wanted and shapes_conflict(shape, wanted):
            raise GraphError(
                f"{self.describe(index)} has shape {show(shape)}, but needs {show(wanted)}: {why}."
            )

    def check_stretches(self, index: int, target: Shape | None) -> None:
        """Raise if an input is present and cannot broadcast to `target`."""
        shape = self.shape(index)
        if not stretches_to(shape, target):
            raise GraphError(
                f"{self.describe(index)} has shape {show(shape)}, which does not broadcast to "
                f"{show(target)}. Lined up from the last axis, its sizes must be equal or 1."
            )

    def check_single(self, index: int) -> None:
        """Raise if an input is present and cannot be a single value."""
        shape = self.shape(index)
        if shape and any(isinstance(dim, int) and dim != 1 for dim in shape):
            raise GraphError(
                f"{self.describe(index)} must be a single value, not one of shape {show(shape)}."
            )

    def positive_attribute(self, name: str) -> int:
        """An integer attribute that has to be 1 or more."""
        value: int = self.attrs[name]
        if value < 1:
            raise GraphError(f"{name} must be 1 or more, not {value}.")
        return value

    def dtype_attribute(self, name: str) -> DType:
        """The element type that an attribute names."""
        value = self.attrs[name]
        try:
            return as_dtype(value.lower() if isinstance(value, str) else value)
        except GraphError:
            raise GraphError(f"{name} is {value!r}, which is not an ONNX element type.") from None

    def integers(self, index: int) -> tuple[Dim, ...] | None:
        """An input that lists integers: empty if omitted, None if even its length is unknown."""
        fact = self.input(index)
        if fact is None:
            return ()
        if fact.shape is not None and len(fact.shape) > 1:
            raise GraphError(
                f"{self.describe(index)} must be a flat list, not one of shape {show(fact.shape)}."
            )
        elements = fact.elements
        if elements is not None:
            return elements
        array = fact.array
        if array is not None and array.dtype.kind in "iu":
            return tuple(array.ravel().tolist())
        shape = small_shape(fact.type)
        return None if shape is None else (None,) * math.prod(shape)

    def listed(self, name: str) -> tuple[Dim, ...] | None:
        """Like `integers`, for an argument that may be an attribute."""
        if name in self.attrs:
            value = self.attrs[name]
            return (value,) if isinstance(value, int) else tuple(value)
        index = self.schema.positions.get(name)
        return () if index is None else self.integers(index)

    def listed_sizes(self, name: str) -> tuple[Dim, ...] | None:
        """Like `listed`, for values that cannot be negative."""
        sizes = self.listed(name)
        if sizes and any(isinstance(size, int) and size < 0 for size in sizes):
            raise GraphError(f"{name} {show(sizes)} cannot hold a negative number.")
        return sizes

    def scalar(self, index: int) -> Dim | float:
        """An input that is a single number: its value, the dimension that it equals, or None."""
        self.check_single(index)
        fact = self.input(index)
        if fact is None:
            return None
        if fact.elements:
            return fact.elements[0]
        if fact.computed and isinstance(ratio := fact.computed[0], Ratio):
            return ratio.numerator if ratio.denominator == 1 else None
        array = fact.array
        return None if array is None else float(array.item())


Inferred: TypeAlias = Fact | ValueType | None


def same_rank(data: TensorType) -> TensorType:
    """A tensor's type without its sizes."""
    return data if data.shape is None else TensorType(data.dtype, (None,) * len(data.shape))


def same_type(call: Call) -> TensorType:
    """The rule of an operator whose output is like its first input."""
    return call.tensor(0)


def along_axis(call: Call) -> TensorType:
    """Like `same_type`, for an operator that works along its attribute `axis`."""
    data = call.tensor(0)
    if data.shape is not None:
        checked_axis(call.attrs["axis"], len(data.shape))
    return data

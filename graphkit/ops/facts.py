"""What is known about a value before it is computed."""

from __future__ import annotations

import math
from typing import Any

import attrs
import numpy as np

from graphkit.types import Array, Dim, DType, Shape, SparseTensor, Tensor, ValueType, static_shape
from graphkit.types.tracing import is_traced

MAX_TRACKED_ELEMENTS = 64


@attrs.frozen
class Fact:
    """A value's type, and its contents if it is a constant or small shape arithmetic."""

    type: ValueType | None = None
    tensor: Tensor | SparseTensor | None = None
    """Set for constants only."""
    computed: tuple[Any, ...] | None = None
    """What was worked out from shapes: a small tensor's flat elements, or a short sequence's types.

    An integer or bool element is a `Dim`. A float one is a number, a `Ratio` or None.
    """

    @property
    def dtype(self) -> DType | None:
        """The element type of a dense or sparse tensor."""
        return getattr(self.type, "dtype", None)

    @property
    def shape(self) -> Shape | None:
        """The shape of a dense or sparse tensor whose rank is known."""
        return getattr(self.type, "shape", None)

    @property
    def elements(self) -> tuple[Dim, ...] | None:
        """A small integer or bool tensor's flat contents, each a dimension."""
        tensor = self.tensor
        if not isinstance(tensor, Tensor):
            dtype = None if self.computed is None else self.dtype
            return None if dtype is None or dtype.kind == "f" else self.computed
        if tensor.dtype.kind not in "biu" or math.prod(tensor.shape) > MAX_TRACKED_ELEMENTS:
            return None
        return tuple(tensor.numpy().ravel().tolist())

    @property
    def array(self) -> Array | None:
        """The contents, if every element is known."""
        if isinstance(self.tensor, Tensor):
            return self.tensor.numpy()
        shape = static_shape(self.type)
        if self.computed is None or shape is None:
            return None
        for element in self.computed:
            if not isinstance(element, int | float):
                return None
        return np.array(self.computed).astype(self.dtype).reshape(shape)


UNKNOWN = Fact()


def small_shape(type_: ValueType | None) -> tuple[int, ...] | None:
    """The shape of a tensor whose elements are few enough to follow one by one, at every run."""
    shape = static_shape(type_)
    if shape is None or is_traced(shape) or math.prod(shape) > MAX_TRACKED_ELEMENTS:
        return None
    return shape


def constant_fact(tensor: Tensor | SparseTensor) -> Fact:
    """The fact of a constant."""
    return Fact(tensor.type, tensor)

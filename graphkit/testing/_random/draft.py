"""A random model while it is being built."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import attrs
import numpy as np

from graphkit.ir import Graph, Outlet
from graphkit.types import Array, Shape

_T = TypeVar("_T")
_MAX_ELEMENTS = 2048
_MAX_RANK = 5
_USUAL_OPEN_SIZE = 4

Step: TypeAlias = Callable[["Draft", Outlet, Shape], Outlet | None]
"""Builds on a float32 value of some shape, or gives None if it does not suit that shape."""


@attrs.define
class Draft:
    """A graph, the float32 values that the next step may use, and the sources of choices."""

    graph: Graph
    below: Callable[[int], int]
    """Chooses a number below this one. A failing example shrinks towards 0."""
    generator: np.random.Generator
    """Fills constants, whose digits are not worth shrinking."""
    steps: Sequence[Step]
    values: list[Outlet] = attrs.Factory(list)
    depth: int = 0
    """How many subgraphs are open."""
    others: list[Outlet] = attrs.Factory(list)
    """Results of other types, which only steps for chosen operators make and read."""
    names: Sequence[str] = ()
    """The dimensions that a new input may have."""
    has_constant_nodes: bool = True

    def grow(self) -> None:
        """Take one step, usually from the latest value, so that chains form."""
        value = self.pick(self.values[::-1]) if self.one_in(3) else self.values[-1]
        step = self.pick(self.steps)
        while True:
            shape = value.shape
            assert shape is not None
            result = step(self, value, shape)
            if result is None or not is_small(result.shape) or result in self.values:
                return
            self.values.append(result)
            if not self.one_in(4):
                return
            value = self.pick([result, value])

    def pick(self, options: Sequence[_T]) -> _T:
        """One of some options."""
        return options[self.below(len(options))]

    def one_in(self, count: int) -> bool:
        """True about once in `count` times."""
        return self.below(count) == count - 1

    def axis(self, rank: int) -> int:
        """An axis, counted from either end if the opset allows it."""
        axis = self.below(rank)
        return axis - rank if self.graph.opset >= 11 and self.one_in(3) else axis

    def array(self, *shape: int, scale: float = 1.0) -> Array:
        """Random float32 numbers."""
        return np.asarray(self.generator.standard_normal(shape) * scale, np.float32)

    def constant(self, shape: Shape) -> Outlet:
        """A constant that broadcasts to a shape: at times all 0 or 1, a node or overridable."""
        kept = shape[len(shape) - self.below(len(shape) + 1) :]
        sizes = [dim if isinstance(dim, int) and not self.one_in(3) else 1 for dim in kept]
        data = self.array(*sizes)
        if self.one_in(4):
            data[...] = self.below(2)
        if self.one_in(3):
            node: Outlet = self.graph.op.Constant(value=data)
            return node
        if not self.depth and self.one_in(8):
            return self.graph.initializer(f"default{len(self.graph.inputs)}", data, True)
        return self.graph.constant(data)

    def partner(self, shape: Shape) -> Outlet:
        """An earlier value or a new constant that broadcasts to a shape."""
        fitting = [value for value in self.values if _stretches(value.shape, shape)]
        return self.pick(fitting) if fitting and self.one_in(2) else self.constant(shape)


def is_small(shape: Shape | None) -> bool:
    """Whether further steps may build on a value of this shape."""
    if shape is None or len(shape) > _MAX_RANK:
        return False
    sizes = (dim if isinstance(dim, int) else _USUAL_OPEN_SIZE for dim in shape)
    return math.prod(sizes) <= _MAX_ELEMENTS


def _stretches(shape: Shape | None, target: Shape) -> bool:
    if shape is None or None in shape or len(shape) > len(target):
        return False
    return all(dim in (1, other) for dim, other in zip(shape[::-1], target[::-1], strict=False))

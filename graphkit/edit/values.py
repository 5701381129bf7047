"""The values that a graph defines, and the shapes that are declared for them."""

from __future__ import annotations

from collections.abc import Mapping

from graphkit.ir import Graph, Outlet
from graphkit.ir.doors import editing, unchecked
from graphkit.types import Dim, Shape, shape_of, with_shape


def defined_values(graph: Graph) -> list[Outlet]:
    """A graph's own inputs, initializers and node outputs."""
    outputs = [value for node in graph.nodes for value in node.outputs if value is not None]
    return list(dict.fromkeys([*graph.inputs, *graph.initializers, *outputs]))


def stated_shape(value: Outlet) -> Shape | None:
    """The shape in a value's declared type, whether or not an edit has outdated it."""
    return shape_of(editing.stated_type(value))


def declare_shape(value: Outlet, shape: Shape | None) -> None:
    """Change the shape in a value's declared type."""
    if shape != stated_shape(value) and (declared := editing.stated_type(value) or value.type):
        unchecked.set_declared(value, with_shape(declared, shape))


def respell(value: Outlet, spellings: Mapping[Dim, Dim]) -> None:
    """Replace some dimensions in a value's declared type."""
    if shape := stated_shape(value):
        declare_shape(value, tuple(spellings.get(dim, dim) for dim in shape))

"""The values that a graph defines, and the shapes that are declared for them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from graphkit.errors import GraphError
from graphkit.ir import Graph, Module, Node, Outlet
from graphkit.ir.doors import editing, unchecked
from graphkit.types import Dim, Shape, dims, shape_of, with_shape


def results_of(node: Node) -> list[Outlet]:
    """A node's outputs that are not omitted."""
    return [value for value in node.outputs if value is not None]


def defined_values(graph: Graph) -> list[Outlet]:
    """A graph's own inputs, initializers and node outputs."""
    outputs = [value for node in graph.nodes for value in node.outputs if value is not None]
    return list(dict.fromkeys([*graph.inputs, *graph.initializers, *outputs]))


def all_values(holder: Graph | Module) -> list[Outlet]:
    """The values of `holder.all_graphs()`, in an order that its copies share."""
    return [value for graph in holder.all_graphs() for value in defined_values(graph)]


def stated_shape(value: Outlet) -> Shape | None:
    """The shape in a value's declared type, whether or not an edit has outdated it."""
    return shape_of(editing.stated_type(value))


def declare_shape(value: Outlet, shape: Shape | None) -> None:
    """Change the shape in a value's declared type."""
    if shape != stated_shape(value) and (declared := editing.stated_type(value) or value.type):
        unchecked.set_declared(value, with_shape(declared, shape))


def respell(value: Outlet, spellings: Mapping[str, Dim]) -> None:
    """Replace some names in a value's declared type, inside expressions too."""
    if shape := stated_shape(value):
        sizes = [dims.substitute(dim, spellings) for dim in shape]
        if any(isinstance(size, int) and size < 0 for size in sizes):
            raise GraphError(
                f"{value.name!r} is declared {editing.stated_type(value)}, so it would have the "
                f"shape {sizes}."
            )
        declare_shape(value, tuple(sizes))


def dimension_names(values: Iterable[Outlet]) -> list[str]:
    """The names in the declared shapes of some values, each once."""
    sizes = dict.fromkeys(dim for value in values for dim in stated_shape(value) or ())
    return list(dict.fromkeys(name for dim in sizes for name in dims.names(dim)))

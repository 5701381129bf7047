"""Which values a graph can see, and which names are free in it."""

from __future__ import annotations

from collections.abc import Iterator

from graphkit.errors import GraphError, expect
from graphkit.ir.core import mutations
from graphkit.ir.core.forward import Graph, Outlet

MAX_GRAPH_DEPTH = 64


def enclosing(graph: Graph | None) -> Iterator[Graph]:
    """A graph and those around it, innermost first."""
    while graph is not None:
        yield graph
        graph = graph._parent


def lookup(graph: Graph | None, name: str) -> Outlet | None:
    """The value that a name means in a graph."""
    for scope in enclosing(graph):
        if name in scope._names:
            return scope._names[name]
    return None


def check_visible(graph: Graph, value: Outlet) -> None:
    """Raise unless the nodes of a graph may read a value."""
    home = value.graph
    if home is graph or home in enclosing(graph):
        return
    if home._tree is graph._tree:
        raise GraphError(
            f"Value {value._name!r} exists only inside the subgraph {home.name!r}. "
            "Return it from there to use it outside."
        )
    raise GraphError(
        f"Value {value._name!r} belongs to another graph. To join two models, use gk.compose."
    )


def is_taken(graph: Graph, name: str) -> bool:
    """Whether a new value of that name would clash in, around or inside a graph."""
    if name in graph._names or name in graph._nested_names:
        return True
    return graph._parent is not None and lookup(graph._parent, name) is not None


def fresh_name(graph: Graph, stem: str) -> str:
    """A free name of the form `stem_7`."""
    while is_taken(graph, name := f"{stem}_{graph._tree.next_number()}"):
        pass
    return name


def free_name(graph: Graph, name: str) -> str:
    """`name` if it is free, and otherwise one like it."""
    return fresh_name(graph, name) if is_taken(graph, name) else name


def check_name(name: object) -> None:
    """Raise unless this can name a value."""
    if not isinstance(name, str) or not name:
        raise GraphError(f"A value's name is a non-empty string, not {name!r}.")


def check_operator(op_type: object, node_name: object = "", overload: object = "") -> None:
    """Raise unless these can say what a node calls, and name it."""
    if not isinstance(op_type, str) or not op_type or not isinstance(node_name, str | None):
        raise GraphError(
            f"A node's operator and name are strings, not {op_type!r} and {node_name!r}."
        )
    expect(overload, str, "An overload is a string")


def check_free(graph: Graph, name: str) -> None:
    """Raise unless a new value may take this name."""
    check_name(name)
    if is_taken(graph, name):
        raise GraphError(f"The name {name!r} is already taken by another value.")


def unshadow(graph: Graph, value: Outlet | None) -> None:
    """Rename any inner value that would hide an outer one which `graph` now reads."""
    if value is None:
        return
    for scope in enclosing(graph):
        if scope is value._graph:
            return
        if value._name in scope._names:
            mutations.set_name(scope._names[value._name], fresh_name(scope, value._name))

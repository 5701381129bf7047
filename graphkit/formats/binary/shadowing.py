"""Finds the values that need another name in a file, where names do the wiring."""

from __future__ import annotations

from graphkit.ir import Graph, Outlet
from graphkit.ir.core import naming


def unshadowed_names(root: Graph) -> dict[Outlet, str]:
    """New names for the values of subgraphs that clash with outer ones; nothing is renamed."""
    clashing: dict[Outlet, None] = {}
    graphs = list(root.all_graphs())
    for graph in graphs[1:]:
        read = [value for node in graph._nodes._as_list() for value in node._inputs]
        for value in (*read, *graph._outputs):
            if value is not None and value._graph is not graph:
                clashing.update(dict.fromkeys(_hiders(graph, value)))
        if root._tree.has_baseline:
            # Runtimes choose their own order of nodes, and then refuse a name given twice.
            for name, value in graph._names.items():
                if value._producer is not None and naming.lookup(graph._parent, name) is not None:
                    clashing[value] = None
    taken = {name for graph in graphs for name in graph._names} if clashing else set()
    names: dict[Outlet, str] = {}
    for value in clashing:
        number = len(names) + 1
        while f"{value._name}_{number}" in taken:
            number += 1
        names[value] = f"{value._name}_{number}"
        taken.add(names[value])
    return names


def _hiders(graph: Graph, value: Outlet) -> list[Outlet]:
    """The namesakes that a graph would find before it found an outer value."""
    found = []
    for scope in naming.enclosing(graph):
        if scope is value._graph:
            break
        namesake = scope._names.get(value._name)
        if namesake is not None and namesake.is_defined:
            found.append(namesake)
    return found

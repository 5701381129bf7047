"""Finds the values that need another name in a file, where names do the wiring."""

from __future__ import annotations

from collections.abc import Iterator

from graphkit.ir import Graph, Outlet
from graphkit.ir.doors import stored


def unshadowed_names(root: Graph) -> dict[Outlet, str]:
    """New names for the values of subgraphs that clash with outer ones; nothing is renamed."""
    clashing: dict[Outlet, None] = {}
    graphs = list(root.all_graphs())
    for graph in graphs[1:]:
        read = [value for node in graph.nodes for value in node.inputs]
        for value in (*read, *graph.outputs):
            if value is not None and value.graph is not graph:
                clashing.update(dict.fromkeys(_hiders(graph, value)))
        if stored.was_edited(root) and graph.parent is not None:
            # Runtimes choose their own order of nodes, and then refuse a name given twice.
            for name, value in stored.names(graph).items():
                if value.producer is not None and name in graph.parent:
                    clashing[value] = None
    taken = {name for graph in graphs for name in stored.names(graph)} if clashing else set()
    names: dict[Outlet, str] = {}
    for value in clashing:
        number = len(names) + 1
        while f"{value.name}_{number}" in taken:
            number += 1
        names[value] = f"{value.name}_{number}"
        taken.add(names[value])
    return names


def _hiders(graph: Graph | None, value: Outlet) -> Iterator[Outlet]:
    """The namesakes that a graph would find before it found an outer value."""
    while graph is not None and graph is not value.graph:
        namesake = stored.names(graph).get(value.name)
        if namesake is not None and namesake.is_defined:
            yield namesake
        graph = graph.parent

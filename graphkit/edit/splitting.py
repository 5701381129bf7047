"""Cuts a model into stages that run one after another."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeAlias

from graphkit.edit import extraction
from graphkit.edit.balancing import balanced_cuts
from graphkit.edit.values import results_of
from graphkit.errors import GraphError, expect_integer, suggest
from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.doors import editing, looking
from graphkit.ir.doors.editing import AnyModule

Cut: TypeAlias = str | Outlet | Node | Iterable[str | Outlet]
"""A value that ends a stage, several that do, or a scope or node that starts one."""


def split(
    module: AnyModule,
    stages: int | None = None,
    at: Cut | Iterable[Cut] | None = None,
    relay: bool = True,
) -> list[AnyModule]:
    """New models that together compute what this one does, and compute nothing twice.

    Give the number of `stages`, which get about equal weights, or the places to cut `at`. With
    `relay`, each stage's outputs are exactly the next one's inputs. Without it, a stage reads by
    name from the model's inputs and from any earlier stage.
    """
    if (stages is None) == (at is None):
        raise GraphError("Say how to split: with a number of stages, or with at=[...].")
    graph = module.graph
    editing.settle(graph)
    fixed = extraction.computed_from_constants(graph, with_defaults=True)
    live = [node for node in extraction.live_nodes(graph) if node not in fixed]
    if at is not None:
        groups = _named_stages(graph, live, at)
    elif (count := expect_integer(stages, "The number of stages is a positive integer", 1)) == 1:
        groups = [live]
    else:
        edges = [0, *balanced_cuts(live, count, fixed), len(live)]
        groups = [live[start:stop] for start, stop in itertools.pairwise(edges)]
    return _copy_stages(module, groups, fixed, relay)


def _named_stages(graph: Graph, live: list[Node], at: Cut | Iterable[Cut]) -> list[list[Node]]:
    cuts = list(at) if isinstance(at, Iterable) and not isinstance(at, str | Outlet) else [at]
    before = [(cut, _before(graph, live, cut)) for cut in cuts]
    groups, rest = [], live
    for cut, earlier in sorted(before, key=lambda entry: len(entry[1])):
        groups.append([node for node in rest if node in earlier])
        rest = [node for node in rest if node not in earlier]
        if not groups[-1] or not rest:
            side = "after" if groups[-1] else "before"
            raise GraphError(f"The stage {side} the cut at {cut!r} would compute nothing.")
    return [*groups, rest]


def _before(graph: Graph, live: list[Node], cut: Any) -> set[Node]:
    """The nodes that have to run before a cut."""
    if isinstance(cut, Node):
        later = set(extraction.resolve(graph, cut, Node))
    elif isinstance(cut, str) and cut not in graph:
        later = set(looking.in_scope(graph.nodes, cut)) or {n for n in live if n.label == cut}
        if not later:
            values = [value.name for node in live for value in results_of(node)]
            hint = suggest(cut, [*looking.all_scopes(live), *values])
            raise GraphError(f"The main graph has no value and no scope {cut!r}.{hint}")
    else:
        ends = extraction.resolve(graph, cut, Outlet)
        return set(extraction.needed_nodes(graph, ends, (), set(live)))
    later.intersection_update(live)
    read = [value for node in later for value in node.reads]
    for node in live:
        if any(value.producer in later for value in node.reads):
            later.add(node)
    return set(extraction.needed_nodes(graph, read, (), set(live))) - later


def _copy_stages(
    module: AnyModule, groups: Sequence[Sequence[Node]], fixed: Collection[Node], relay: bool
) -> list[AnyModule]:
    graph, last = module.graph, len(groups) - 1
    members = []
    for index, group in enumerate(groups):
        wanted = [value for node in group for value in node.reads]
        wanted += graph.outputs if index == last else []
        members.append({*group, *extraction.needed_nodes(graph, wanted, (), fixed)})
    # The stage that computes each value that may cross a cut, or else takes it from outside.
    home = {value: 0 for value in graph.inputs if value.initializer is None}
    home |= {v: i for i, group in enumerate(groups) for n in group for v in results_of(n)}
    readers: dict[Outlet, list[int]] = {}
    for index, nodes in enumerate(members):
        read = [value for node in nodes for value in node.reads]
        returned = (
            [v for v in graph.outputs if relay or v.producer is None] if index == last else []
        )
        for value in {*read, *returned}:
            readers.setdefault(value, []).append(index)
    home |= {v: readers[v][0] for v in graph.inputs if v not in home and v in readers}
    spans = {value: (start, max(readers.get(value, [start]))) for value, start in home.items()}

    results, parts = set(graph.outputs), []
    for index, nodes in enumerate(members):
        if relay:
            inputs = [
                v for v, (start, end) in spans.items() if start + (not v.is_input) <= index <= end
            ]
            outputs = [v for v, (start, end) in spans.items() if start <= index < end]
        else:
            inputs = [v for v in home if index in readers.get(v, ()) and v.producer not in nodes]
            outputs = [
                value
                for value, (start, end) in spans.items()
                if start == index and value.producer and (index < end or value in results)
            ]
        if index == last:
            outputs = [v for v in graph.outputs if relay or not v.producer or v.producer in nodes]
        ordered = [node for node in graph.nodes if node in nodes]
        parts.append(extraction.copy_part(module, ordered, inputs, outputs))
    return parts

"""Pairs up the nodes of two graphs without relying on names or order, in linear time.

Nodes that some description singles out on both sides are anchors, and pairs spread from them
along the edges. The descriptions are tried from the most telling to the least.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence

import attrs

from graphkit.analysis.signatures import Signatures, operator_of
from graphkit.errors import GraphError
from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.doors import looking

_Description = Callable[[Node], Hashable]
_CAPTURED = _IN_A_CYCLE = -1


@attrs.define
class Alignment:
    """Which nodes and values of one model stand for which of another."""

    signatures: Signatures = attrs.Factory(Signatures)
    nodes: dict[Node, Node] = attrs.Factory(dict)
    """Holds each pair both ways round, as `values` does."""
    values: dict[Outlet, Outlet] = attrs.Factory(dict)
    _local: dict[Node, int] = attrs.Factory(dict)
    _upstream: dict[Node | Outlet, int] = attrs.Factory(dict)
    _downstream: dict[Node, int] = attrs.Factory(dict)
    _traced: set[Node] = attrs.Factory(set)
    """The nodes whose inputs have been followed, which need not be again for each output."""
    _fresh: deque[tuple[Outlet, Outlet]] = attrs.Factory(deque)

    def align(self, old: Graph, new: Graph, inputs: Iterable[tuple[Outlet, Outlet]]) -> None:
        """Pair the nodes of two graphs, but not of their subgraphs, given their paired inputs."""
        inputs = list(inputs)
        for number, pair in enumerate(inputs, len(self._upstream)):
            self._upstream |= dict.fromkeys(pair, self.signatures.of("input", number))
        sides = self._describe(old), self._describe(new)
        self._anchor(sides, self._surroundings, must_be_unique=True, spread=False)
        for pair in inputs:
            self._pair_values(*pair)
        self._anchor(sides, self._surroundings, must_be_unique=False)
        for describe in (self._upstream.__getitem__, self._downstream.__getitem__, self._local.get):
            self._anchor(sides, describe, must_be_unique=True)
        self._anchor(sides, lambda node: node.name and (node.name, operator_of(node)), True)
        self._anchor(sides, self._place, must_be_unique=False)
        self._anchor(sides, self._local.__getitem__, must_be_unique=False)

    def have_one_history(self, old: Outlet, new: Outlet) -> bool:
        """Whether two values are computed alike, all the way from the inputs."""
        return self._history(old) == self._history(new)

    def _describe(self, graph: Graph) -> list[Node]:
        """Number each node by itself, by all that it depends on, and by all that depends on it."""
        number = self.signatures.of
        nodes = _in_order(graph)
        for node in nodes:
            weights = [None if v is None else self._weight(v) for v in node.inputs]
            self._local[node] = number(self.signatures.operation(node), *weights)
            inputs = [None if v is None else self._history(v) for v in node.inputs]
            captures = sorted(map(self._history, node.captures)) if node.subgraphs else []
            self._upstream[node] = history = number(self._local[node], *inputs, *captures)
            self._upstream |= {v: number(history, index) for index, v in enumerate(node.outputs)}
        places: dict[Outlet, list[int]] = {}
        for index, value in enumerate(graph.outputs):
            places.setdefault(value, []).append(index)
        for node in reversed(nodes):
            futures = [self._future(value, places.get(value, ())) for value in node.outputs]
            self._downstream[node] = number(self._local[node], *futures)
        return nodes

    def _weight(self, value: Outlet) -> int | None:
        tensor = value.initializer
        return None if tensor is None or value.is_input else self.signatures.tensor(tensor)

    def _history(self, value: Outlet) -> int:
        if value.producer is not None:
            return self._upstream.get(value, _IN_A_CYCLE)
        weight = self._weight(value)
        named = self._upstream.get(value, self.signatures.of("name", value.name))
        return named if weight is None else weight

    def _future(self, value: Outlet | None, places: Sequence[int]) -> Hashable:
        if value is None:
            return None
        readers = [(self._downstream.get(node, -1), index) for node, index in _readers(value)]
        return tuple(sorted(readers)), tuple(places)

    def _surroundings(self, node: Node) -> Hashable:
        return self._upstream[node], self._downstream[node]

    def _place(self, node: Node) -> Hashable:
        """The paired values that a node reads, which finds one whose operator was changed."""
        read = [v for v in node.inputs if v is not None and self._weight(v) is None]
        if not read or not all(value in self.values for value in read):
            return None
        readers = [reader for v in node.outputs if v is not None for reader, _ in _readers(v)]
        return (
            tuple(frozenset((value, self.values[value])) for value in read),
            frozenset(frozenset((n, self.nodes[n])) for n in readers if n in self.nodes),
        )

    def _anchor(
        self,
        sides: Sequence[Iterable[Node]],
        describe: _Description,
        must_be_unique: bool,
        spread: bool = True,
    ) -> None:
        """Pair the unpaired nodes that have the same description, in order."""
        if spread:
            self._spread()
        old, new = (self._grouped(nodes, describe) for nodes in sides)
        for key, olds in old.items():
            news = new.get(key, [])
            if must_be_unique and (len(olds), len(news)) != (1, 1):
                continue
            partners = (node for node in news if node not in self.nodes)
            for node in olds:
                if node not in self.nodes and (partner := next(partners, None)):
                    self._pair_nodes(node, partner)
                    if spread:
                        self._spread()

    def _grouped(self, nodes: Iterable[Node], describe: _Description) -> dict[Hashable, list[Node]]:
        groups: dict[Hashable, list[Node]] = {}
        for node in nodes:
            if node not in self.nodes and (key := describe(node)) not in (None, ""):
                groups.setdefault(key, []).append(node)
        return groups

    def _pair_nodes(self, old: Node, new: Node) -> None:
        self.nodes |= {old: new, new: old}
        for pair in zip(old.outputs, new.outputs, strict=False):
            if None not in pair:
                self._pair_values(*pair)

    def _pair_values(self, old: Outlet, new: Outlet) -> None:
        self.values |= {old: new, new: old}
        self._fresh.append((old, new))

    def _spread(self) -> None:
        """Pair the like neighbours of the values that were just paired."""
        while self._fresh:
            old, new = self._fresh.popleft()
            if old.producer and new.producer and old.producer not in self._traced:
                self._traced.add(old.producer)
                for pair in zip(old.producer.inputs, new.producer.inputs, strict=False):
                    self._pair_producers(*pair)
            sides = [[node for node, _ in _readers(value)] for value in (old, new)]
            for describe in (
                self._surroundings,
                self._downstream.get,
                self._local.get,
                operator_of,
            ):
                self._anchor(sides, describe, must_be_unique=True, spread=False)

    def _pair_producers(self, old: Outlet | None, new: Outlet | None) -> None:
        first, second = (None if value is None else value.producer for value in (old, new))
        if first is None or second is None or first in self.nodes or second in self.nodes:
            return
        if operator_of(first) == operator_of(second):
            self._pair_nodes(first, second)


def _in_order(graph: Graph) -> list[Node]:
    """The nodes after those that they read, or as they stand in a broken graph with a cycle."""
    try:
        return looking.ancestors(graph.nodes)
    except GraphError:
        return list(graph.nodes)


def _readers(value: Outlet) -> list[tuple[Node, int]]:
    """The nodes of a value's own graph that read it, each once, with the first input that does."""
    readers: dict[Node, int] = {}
    for node, index in looking.uses(value):
        holder = looking.holder_in(value.graph, node)
        if holder is not None:
            index = index if holder is node else _CAPTURED
            readers[holder] = min(index, readers.get(holder, index))
    return list(readers.items())

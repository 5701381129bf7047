"""A graph's nodes: a linked list whose `_order` keys tell in O(1) which of two comes first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from operator import attrgetter, call, setitem
from typing import overload

from graphkit.ir.core.forward import Node
from graphkit.ir.core.journal import Journal

_GAP = 1 << 20
_graph_of = attrgetter("_graph")


class NodeList(Sequence[Node]):
    """Nodes in order. The graph may be edited while this is iterated.

    An iteration covers the nodes that were there when it began, and skips those since removed.
    """

    __slots__ = ("_first", "_last", "_length", "_queued", "_snapshot", "_stale", "is_sorted")

    def __init__(self) -> None:
        self.is_sorted = True
        self._first: Node | None = None
        self._last: Node | None = None
        self._length = 0
        self._snapshot: list[Node] | None = None
        self._stale: list[int] = []
        """A heap of the order keys of nodes that may await inference."""
        self._queued: dict[int, Node | None] = {}

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Node]:
        return filter(_graph_of, self._as_list())

    def __reversed__(self) -> Iterator[Node]:
        return filter(_graph_of, reversed(self._as_list()))

    def __contains__(self, node: object) -> bool:
        graph = getattr(node, "_graph", None)
        return graph is not None and graph._nodes is self and hasattr(node, "_order")

    @overload
    def __getitem__(self, index: int) -> Node: ...
    @overload
    def __getitem__(self, index: slice) -> list[Node]: ...
    def __getitem__(self, index: int | slice) -> Node | list[Node]:
        if index == -1 and self._last is not None:
            return self._last
        return self._as_list()[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._as_list() == list(other)

    def __repr__(self) -> str:
        return repr(self._as_list())

    def _as_list(self) -> list[Node]:
        if self._snapshot is None:
            nodes, node = [], self._first
            while node is not None:
                nodes.append(node)
                node = node._next
            self._snapshot = nodes
        return self._snapshot

    def _link(self, journal: Journal, node: Node, before: Node | None) -> None:
        previous = self._last if before is None else before._previous
        if journal:
            self._note_neighbours(journal, node, previous, before)
        node._previous, node._next = previous, before
        if previous is None:
            self._first = node
        else:
            previous._next = node
        if before is None:
            self._last = node
            node._order = previous._order + _GAP if previous else 0
        else:
            before._previous = node
            self._spread(journal, node, previous._order if previous else before._order - 2 * _GAP)
        self._length += 1
        self._snapshot = None
        if node._stale:
            self._queue(journal, node)

    def _unlink(self, journal: Journal, node: Node) -> None:
        previous, following = node._previous, node._next
        if journal:
            self._note_neighbours(journal, node, previous, following)
        if previous is None:
            self._first = following
        else:
            previous._next = following
        if following is None:
            self._last = previous
        else:
            following._previous = previous
        node._previous = node._next = None
        self._length -= 1
        self._snapshot = None

    def _note_neighbours(
        self, journal: Journal, node: Node, left: Node | None, right: Node | None
    ) -> None:
        """Journal all that changes when a node comes or goes between two others, or at an end."""
        journal += (
            setattr, node, "_previous", node._previous,
            setattr, node, "_next", node._next,
            setattr, node, "_order", node._order,
            setattr, self, "_first", self._first,
            setattr, self, "_last", self._last,
            setattr, self, "_length", self._length,
            setattr, self, "_snapshot", None,
        )  # fmt: skip
        if left is not None:
            journal += setattr, left, "_next", left._next
        if right is not None:
            journal += setattr, right, "_previous", right._previous

    def _spread(self, journal: Journal, node: Node, low: int) -> None:
        """Respace as few of the following keys as make room (Dietz and Sleator's scheme)."""
        crowd, limit = [node], node._next
        while limit is not None and limit._order - low <= (len(crowd) + 1) ** 2:
            crowd.append(limit)
            limit = limit._next
        step = _GAP if limit is None else (limit._order - low) // (len(crowd) + 1)
        for position, member in enumerate(crowd, 1):
            if journal:
                journal += setattr, member, "_order", member._order
            member._order = low + position * step
            if member._stale and member is not node:
                self._queue(journal, member)

    def _queue(self, journal: Journal, node: Node) -> None:
        """A rollback may leave the entry behind, since `_next_stale` skips any that is void."""
        order, queued = node._order, self._queued
        if order not in queued:
            heappush(self._stale, order)
        elif journal:
            journal += setitem, queued, order, queued[order]
        queued[order] = node

    def _next_stale(self, journal: Journal, until: Node | None) -> Node | None:
        """The earliest node that awaits inference, if it is not after `until`."""
        heap, queued = self._stale, self._queued
        while heap and (until is None or heap[0] <= until._order):
            order = heap[0]
            node = queued.get(order)
            if node and node._stale and node._order == order and node._graph is not None:
                return node
            if journal:
                journal += setitem, queued, order, node, call, heappush, heap, order
            queued.pop(order, None)
            heappop(heap)
        return None

"""A graph's nodes: a linked list whose `_order` keys tell in O(1) which of two comes first."""

from __future__ import annotations

import heapq
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, overload

if TYPE_CHECKING:
    from graphkit.ir.node import Node

_GAP = 1 << 20
_tie_breaker = itertools.count()
_graph_of = operator.attrgetter("_graph")


class NodeList(Sequence["Node"]):
    """Nodes in order. The graph may be edited while this is iterated.

    An iteration covers the nodes that were there when it began, and skips those since removed.
    """

    __slots__ = ("_first", "_last", "_length", "_snapshot", "_stale", "is_sorted")

    def __init__(self) -> None:
        self.is_sorted = True
        self._clear()

    def _clear(self) -> None:
        self._first: Node | None = None
        self._last: Node | None = None
        self._length = 0
        self._snapshot: list[Node] | None = None
        self._stale: list[tuple[int, int, Node]] = []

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

    def _link(self, node: Node, before: Node | None) -> None:
        previous = self._last if before is None else before._previous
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
            self._make_room(node, previous._order if previous else before._order - 2 * _GAP)
        self._length += 1
        self._snapshot = None
        if node._stale:
            self._queue(node)

    def _unlink(self, node: Node) -> None:
        previous, following = node._previous, node._next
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

    def _make_room(self, node: Node, low: int) -> None:
        """Spread out as few of the following keys as will do (Dietz and Sleator's scheme)."""
        crowd, limit = [node], node._next
        while limit is not None and limit._order - low <= (len(crowd) + 1) ** 2:
            crowd.append(limit)
            limit = limit._next
        step = _GAP if limit is None else (limit._order - low) // (len(crowd) + 1)
        for position, member in enumerate(crowd, 1):
            member._order = low + position * step
            if member._stale and member is not node:
                self._queue(member)

    def _queue(self, node: Node) -> None:
        heapq.heappush(self._stale, (node._order, next(_tie_breaker), node))

    def _next_stale(self, until: Node | None) -> Node | None:
        """Take the earliest node that awaits inference, if it is not after `until`."""
        queue = self._stale
        while queue and (until is None or queue[0][0] <= until._order):
            order, _, node = heapq.heappop(queue)
            if node._stale and node._order == order and node._graph is not None:
                return node
        return None

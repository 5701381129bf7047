"""Arranges a scene's boxes in a tree of groups, each of which can be drawn as one box.

Scopes and subgraphs make the tree. Blocks that repeat are kept once, with a count, and what is
still a long row is cut into runs, so that a model without scopes gets a tree too.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal, TypeAlias

import attrs
import numpy as np

from graphkit.analysis.drawing.scene import Arrow, Box, Scene, graph_title
from graphkit.analysis.scoping import surrounding_scopes
from graphkit.ir import Graph, Node
from graphkit.ir.doors import looking
from graphkit.types import Array

_MAX_CHILDREN = 24
_RUNS = 10
_MAX_PERIOD = 256
_MIN_SAVED_BOXES = 4
_MIN_PARALLEL_COPIES = 8
"""Fewer blocks side by side, like attention's three projections, are worth seeing apart."""
_MAX_LEVELS = 64

_Step: TypeAlias = str | Node | Graph


@attrs.define(eq=False)
class Group:
    """Some boxes, in order. A "holder" is a node with its subgraphs, and a "box" is just one."""

    kind: Literal["box", "scope", "holder", "graph", "run"]
    title: str
    boxes: list[Box]
    children: list[Group] = attrs.Factory(list)
    count: int = 1
    """How many blocks like this one it stands for."""
    rest: list[Group] = attrs.Factory(list)
    """The members of the other blocks."""


class Outline:
    """The tree of a scene, and its arrows between the boxes that are left in the tree."""

    def __init__(self, scene: Scene, boxes: Sequence[Box]) -> None:
        self._sources: dict[Box, list[Box]] = defaultdict(list)
        for arrow in scene.arrows:
            self._sources[arrow.head].append(arrow.tail)
        self._twins: dict[Box, Box] = {}
        self._links: set[tuple[Box, Box]] = set()
        """The arrows from one copy of a block to another."""
        self._paths = _paths(boxes)
        self._numbers: dict[Hashable, int] = {}
        self.root = self._filled(Group("scope", "", list(boxes)), 0)
        self.arrows = list(self._arrows(scene.arrows))

    def _arrows(self, arrows: Sequence[Arrow]) -> Iterator[Arrow]:
        drawn = {(arrow.tail, arrow.head) for arrow in arrows}
        for arrow in arrows:
            ends = arrow.tail, arrow.head
            is_copy = all(end in self._twins for end in ends)
            while ends not in self._links and not self._twins.keys().isdisjoint(ends):
                ends = self._twins.get(ends[0], ends[0]), self._twins.get(ends[1], ends[1])
            if ends not in self._links and not (is_copy and ends in drawn):
                yield attrs.evolve(arrow, tail=ends[0], head=ends[1])

    def _filled(self, group: Group, level: int) -> Group:
        """A group whose boxes share their first `level` steps, with all that is under it."""
        if group.kind == "box":
            return group
        row = self._row(group.boxes, level)
        while len(row) == 1 and row[0].kind == "scope":
            if group.kind == "scope":
                group.title = f"{group.title}/{row[0].title}".lstrip("/")
            row = self._row(group.boxes, level := level + 1)
        group.children = self._arranged(row, level)
        return group

    def _row(self, boxes: Sequence[Box], level: int) -> list[Group]:
        members: dict[_Step | Box, list[Box]] = defaultdict(list)
        for box in boxes:
            path = self._paths[box]
            members[path[level] if level < len(path) else box].append(box)
        return [_group(step, inside) for step, inside in members.items()]

    def _arranged(self, row: list[Group], level: int) -> list[Group]:
        arranged = []
        for block, count, rest in self._repeats(row):
            if len(block) == 1:
                group = self._filled(block[0], level + 1)
            else:
                group = _run(self._arranged(block, level), block)
            group.count, group.rest = count, rest
            arranged.append(group)
        return self._in_runs(arranged)

    # Repeats

    def _repeats(self, row: list[Group]) -> Iterator[tuple[list[Group], int, list[Group]]]:
        """A row as blocks, each with the number of times that it comes and the other copies."""
        numbers = self._numbers
        looks = [tuple(box.look for box in group.boxes) for group in row]
        codes = np.array([numbers.setdefault(look, len(numbers)) for look in looks])
        widths = self._widths(row)
        found: dict[int, tuple[int, int]] = {}
        is_taken = np.zeros(len(row), bool)
        for start, stop, period in _periodic_stretches(codes):
            free = np.flatnonzero(~is_taken[start:stop]) + start
            if len(free) < 2 * period or free[-1] - free[0] >= len(free):
                continue
            start, (count, slack) = int(free[0]), divmod(len(free), period)
            start += int(widths[start : start + slack + 1].argmin())
            starts = range(start, start + count * period, period)
            if count := self._fold([_boxes(row[at : at + period]) for at in starts]):
                found[start] = period, count
                is_taken[start : start + count * period] = True
        at = 0
        while at < len(row):
            period, count = found.get(at, (1, 1))
            yield row[at : at + period], count, row[at + period : at + period * count]
            at += period * count

    def _fold(self, copies: list[list[Box]]) -> int:
        """Have the first block stand for those after it that are wired alike. Returns how many."""
        wiring = self._wiring(copies[0])
        copies = list(itertools.takewhile(lambda copy: self._wiring(copy) == wiring, copies))
        place = {box: index for index, copy in enumerate(copies) for box in copy}
        links = {
            (tail, head)
            for head, index in place.items()
            for tail in self._sources[head]
            if place.get(tail, index) != index
        }
        is_chain = len({place[h] for t, h in links if place[t] + 1 == place[h]}) == len(copies) - 1
        is_crowd = not links and len(copies) >= _MIN_PARALLEL_COPIES
        if len(place) - len(copies[0]) < _MIN_SAVED_BOXES or not (is_chain or is_crowd):
            return 0
        for copy in copies[1:]:
            self._twins.update(zip(copy, copies[0], strict=True))
        self._links |= links
        return len(copies)

    def _wiring(self, boxes: list[Box]) -> list[list[int | None]]:
        place = {box: index for index, box in enumerate(boxes)}
        return [[place.get(tail) for tail in self._sources[box]] for box in boxes]

    # Runs

    def _in_runs(self, row: list[Group]) -> list[Group]:
        """A row that is short enough to draw, cut where few arrows cross."""
        if len(row) <= _MAX_CHILDREN:
            return row
        stretches = [list(each) for _, each in itertools.groupby(row, _is_lone_box)]
        if 1 < len(stretches) <= _MAX_CHILDREN:
            # Scopes and repeats are the landmarks, so the single nodes between them go first.
            parts = [
                [_run(self._in_runs(each), each)]
                if len(each) > 2 and _is_lone_box(each[0])
                else each
                for each in stretches
            ]
            if sum(map(len, parts)) <= _MAX_CHILDREN:
                return list(itertools.chain(*parts))
        widths, length, cuts = self._widths(row), len(row) / _RUNS, [0]
        while len(row) - cuts[-1] > 1.5 * length:
            near = range(cuts[-1] + max(int(length / 2), 2), cuts[-1] + int(1.5 * length) + 1)
            cuts.append(min(near, key=lambda at: (widths[at], abs(at - cuts[-1] - length))))
        parts = [row[start:stop] for start, stop in itertools.pairwise([*cuts, len(row)])]
        return [part[0] if len(part) == 1 else _run(self._in_runs(part), part) for part in parts]

    def _widths(self, row: Sequence[Group]) -> Array:
        """How many boxes have a reader beyond each place in a row."""
        place = {box: index for index, group in enumerate(row) for box in _boxes([group])}
        reach = {tail: at for head, at in place.items() for tail in self._sources[head]}
        steps = np.zeros(len(row) + 1, np.int64)
        for tail, end in reach.items():
            if place.get(tail, end) < end:
                steps[place[tail] + 1] += 1
                steps[end + 1] -= 1
        return steps.cumsum()


def _paths(boxes: Sequence[Box]) -> dict[Box, tuple[_Step, ...]]:
    """The scopes, holders and subgraphs around each box, from the outside in."""
    scopes = surrounding_scopes([box.node for box in boxes if box.node is not None])
    known: dict[Graph, tuple[_Step, ...]] = {}

    def of_graph(graph: Graph) -> tuple[_Step, ...]:
        if graph.owner is not None and graph not in known:
            known[graph] = (*of_node(graph.owner, graph.owner.graph), graph)
        return known.get(graph, ())

    def of_node(node: Node, graph: Graph) -> tuple[_Step, ...]:
        scope, outer = scopes.get(node, node.scope), graph.owner.scope if graph.owner else ""
        own = scope.removeprefix(outer) if looking.is_within(scope, outer) else scope
        steps = [step for step in own.split("/") if step][:_MAX_LEVELS]
        return (*of_graph(graph), *steps, *([node] if node.subgraphs else []))

    return {b: of_node(b.node, b.graph) if b.node else of_graph(b.graph) for b in boxes}


def _group(step: _Step | Box, boxes: list[Box]) -> Group:
    if isinstance(step, Box) or len(boxes) == 1:
        return Group("box", boxes[0].title, boxes)
    if isinstance(step, Graph):
        return Group("graph", graph_title(step), boxes)
    return (
        Group("scope", step, boxes)
        if isinstance(step, str)
        else Group("holder", step.op_type, boxes)
    )


def _is_lone_box(group: Group) -> bool:
    return group.kind == "box" and group.count == 1


def _run(children: list[Group], members: Sequence[Group]) -> Group:
    """A group of neighbours, named after their first and last scopes, or else operators."""
    boxes = _boxes(members)
    names = [group.title for group in _scopes(members)] or [box.title for box in boxes]
    return Group("run", " ... ".join([names[0], *names[1:][-1:]]), boxes, children)


def _scopes(groups: Sequence[Group]) -> Iterator[Group]:
    for group in groups:
        yield from [group] * (group.kind == "scope")
        yield from _scopes([*(group.children if group.kind == "run" else ()), *group.rest])


def _boxes(groups: Sequence[Group]) -> list[Box]:
    return [box for group in groups for each in (group, *group.rest) for box in each.boxes]


def _periodic_stretches(codes: Array) -> list[tuple[int, int, int]]:
    """The start, stop and period of each stretch that repeats, those that save most first."""
    found = []
    for period in range(1, min(len(codes) // 2, _MAX_PERIOD) + 1):
        is_same = np.concatenate([[False], codes[period:] == codes[:-period], [False]])
        edges = np.flatnonzero(is_same[1:] != is_same[:-1]).reshape(-1, 2)
        for start, stop in edges[edges[:, 1] - edges[:, 0] >= period].tolist():
            found.append((-((stop - start) // period * period), period, start, stop + period))
    return [(start, stop, period) for _, period, start, stop in sorted(found)]

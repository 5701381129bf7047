"""Makes a big scene readable: hides shape arithmetic, and opens its outline as far as fits."""

from __future__ import annotations

import heapq
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

import attrs

from graphkit.analysis.drawing.measuring import estimated_size
from graphkit.analysis.drawing.outline import Group, Outline
from graphkit.analysis.drawing.scene import Arrow, Box, Frame, Scene
from graphkit.analysis.plain_text import counted, scaled
from graphkit.edit.balancing import weights_read
from graphkit.edit.extraction import computed_from_constants
from graphkit.edit.weights.table import stored
from graphkit.errors import first_few
from graphkit.ir import Node
from graphkit.ops import Trait, has_trait

MAX_PIXELS = 3900
_ROOMY_PIXELS = 3000
"""What opening a group may grow a picture to."""
_MAX_BOXES = 150
_MAX_OPENINGS = 200
_MIN_FAMILY = 4
_MAX_VALUES = 8
_TIMES = "\N{MULTIPLICATION SIGN}"


def fits(boxes: Sequence[Box], arrows: Sequence[Arrow], pixels: int = MAX_PIXELS) -> bool:
    """Whether a picture would be small enough to take in."""
    return len(boxes) <= _MAX_BOXES and max(estimated_size(boxes, arrows)) <= pixels


def hide_arithmetic(scene: Scene, within: Collection[Node] | None = None) -> None:
    """Leave out what is computed from shapes and constants alone, unless it is marked."""
    hidden: set[Node | None] = set()
    for node, box in scene.nodes.items():
        if box.is_marked or node.subgraphs or not node.is_op(node.op_type):
            continue
        if any(value is not None and value.is_output for value in node.outputs):
            continue
        is_derived = all(v.initializer or v.tensor or v.producer in hidden for v in node.reads)
        if has_trait(node.schema, Trait.READS_ONLY_SHAPE) or (
            is_derived and not has_trait(node.schema, Trait.RANDOM)
        ):
            hidden.add(node)
    shown = [node for node in scene.nodes if within is None or node in within]
    if 0 < (count := len(hidden.intersection(shown))) < len(shown):
        scene.remove({box for node, box in scene.nodes.items() if node in hidden})
        scene.caption = f"Not shown: {counted(count, 'node')} on shapes and constants"


def fold(scene: Scene, depth: int | None) -> None:
    """Draw groups as single boxes: those below `depth` levels, or else as few as will fit."""
    interface = [box for box in scene.boxes if box.node is None and box.frame is None]
    outside = set(interface)
    outline = Outline(scene, [box for box in scene.boxes if box not in outside])
    folder = _Folder(scene, outline, interface)
    opened = folder.open_what_fits() if depth is None else set(_within(outline.root, depth))
    scene.boxes, scene.arrows = folder.picture(opened)


def _within(group: Group, depth: int) -> Iterator[Group]:
    """The groups to open, so that `depth` levels show."""
    if depth > 0:
        yield group
        for child in group.children:
            is_level = child.kind != "run" or all(each.kind == "box" for each in child.children)
            yield from _within(child, depth - is_level)


class _Folder:
    """Draws an outline with some of its groups open."""

    def __init__(self, scene: Scene, outline: Outline, interface: list[Box]) -> None:
        self._scene, self._root = scene, outline.root
        self._fixed = {n for g in scene.main.all_graphs() for n in computed_from_constants(g, True)}
        self._closed: dict[Group, Box] = {}
        self._arrows: dict[tuple[Box, Box], list[Arrow]] = defaultdict(list)
        for arrow in outline.arrows:
            self._arrows[arrow.tail, arrow.head].append(arrow)
        heads = {arrow.head for arrow in outline.arrows}
        self._inputs = _families([box for box in interface if box not in heads])
        self._outputs = _families([box for box in interface if box in heads])

    def open_what_fits(self) -> set[Group]:
        """Open what is marked, then level by level, until a level does not all fit."""
        opened, last_level = {self._root}, None
        order = itertools.count()
        queue: list[tuple[bool, int, int, int, Group]] = []

        def offer(parent: Group, level: int) -> None:
            for group in parent.children:
                if group.children:
                    is_plain = not any(box.is_marked for box in group.boxes)
                    size = len(group.boxes) * group.count
                    heapq.heappush(queue, (is_plain, level, -size, next(order), group))

        offer(self._root, 0)
        for _ in range(_MAX_OPENINGS):
            if not queue:
                break
            is_plain, level, _, _, group = heapq.heappop(queue)
            if is_plain and last_level is not None and level > last_level:
                break
            if fits(*self.picture(opened | {group}), _ROOMY_PIXELS):
                opened.add(group)
                offer(group, level + 1)
            elif is_plain:
                last_level = level
        return opened

    def picture(self, opened: Collection[Group]) -> tuple[list[Box], list[Arrow]]:
        """The boxes and arrows that show."""
        shown = dict(self._inputs)
        title = self._root.title
        self._show(self._root, opened, Frame(title) if title else None, shown)
        shown |= self._outputs
        between: dict[tuple[Box, Box], list[Arrow]] = defaultdict(list)
        for (tail, head), arrows in self._arrows.items():
            if shown[tail] is not shown[head]:
                between[shown[tail], shown[head]] += arrows
        return list(dict.fromkeys(shown.values())), [_joined(*e, a) for e, a in between.items()]

    def _show(
        self, parent: Group, opened: Collection[Group], frame: Frame | None, shown: dict[Box, Box]
    ) -> None:
        for group in parent.children:
            if group in opened and group.children:
                is_framed = group.count > 1 or group.kind in ("scope", "graph")
                self._show(
                    group, opened, Frame(_title(group), frame) if is_framed else frame, shown
                )
                continue
            if group not in self._closed:
                self._closed[group] = self._box(group)
            self._closed[group].frame = frame
            shown |= dict.fromkeys(group.boxes, self._closed[group])

    def _box(self, group: Group) -> Box:
        first = group.boxes[0]
        if group.kind == "box":
            return first if group.count == 1 else attrs.evolve(first, title=_title(group))
        nodes = [box.node for box in group.boxes if box.node is not None]
        weights = {value for node in nodes for value in weights_read(node, self._fixed)}
        size = counted(len(nodes), "node")
        if (parameters := sum(math.prod(stored(value).shape) for value in weights)) >= 100:
            size += f", {scaled(parameters)} parameters"
        counts = Counter(box.title for box in group.boxes if box.node is not None)
        # Layers say more of a block than the arithmetic between them does.
        ranks = {box.title: box.rank for box in group.boxes}
        named = [
            f"{counts[op]} {op}" for op in sorted(counts, key=lambda op: (ranks[op], -counts[op]))
        ]
        lines = [", ".join(named[:3]) + (", ..." if len(named) > 3 else "")]
        ends = [f"from {nodes[0].label}", f"to {nodes[-1].label}"] if nodes else []
        if group.kind == "run":
            lines += ends
        fill = self._scene.shared_fill(group.boxes)
        subtitle = size + (" each" if group.count > 1 else "")
        notes = [_title(group), *ends, subtitle, ", ".join(named)]
        return Box("group", first.graph, _title(group), subtitle, lines, fill, notes=notes)


def _title(group: Group) -> str:
    if group.count == 1:
        return group.title
    if group.kind != "scope":
        return f"{group.title}  {_TIMES}{group.count}"
    return f"{group.title} to {group.rest[-1].title}  {_TIMES}{group.count}"


def _joined(tail: Box, head: Box, arrows: Sequence[Arrow]) -> Arrow:
    """One arrow for all that go between two boxes. It is named if it enters or leaves a group."""
    first = arrows[0]
    names = list(dict.fromkeys(arrow.value.name for arrow in arrows if arrow.value is not None))
    kinds = tail.kind, head.kind
    is_named = ("group" in kinds or tail.frame is not head.frame) and "value" not in kinds
    name = first_few(names, 1) if is_named else ""
    return attrs.evolve(first, tail=tail, head=head, name=name)


def _families(values: list[Box]) -> dict[Box, Box]:
    """One box for inputs or outputs that differ only in a number, such as a cache's."""
    by_pattern: dict[str, list[Box]] = defaultdict(list)
    for box in values:
        by_pattern[re.sub(r"\d+", "*", box.title)].append(box)
    families: list[tuple[str, list[Box]]] = []
    for pattern, members in by_pattern.items():
        if len(members) >= _MIN_FAMILY:
            families.append((f"{pattern}  {_TIMES}{len(members)}", members))
        else:
            families += [(box.title, [box]) for box in members]
    if len(families) > _MAX_VALUES:
        rest = [box for _, members in families[_MAX_VALUES - 1 :] for box in members]
        families[_MAX_VALUES - 1 :] = [(f"{rest[0].title} and {len(rest) - 1} more", rest)]
    shown: dict[Box, Box] = {}
    for title, members in families:
        types = {box.subtitle for box in members}
        merged = attrs.evolve(
            members[0],
            title=title,
            subtitle=types.pop() if len(types) == 1 else "",
            fill=next((box.fill for box in members if box.fill), None),
            notes=[f"{box.title}: {box.subtitle}" for box in members],
        )
        shown |= dict.fromkeys(members, merged)
    return shown

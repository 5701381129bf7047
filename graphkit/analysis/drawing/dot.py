"""Writes a scene in Graphviz's DOT language. A model's names appear only as escaped label text."""

from __future__ import annotations

import html
import textwrap
from collections import defaultdict
from collections.abc import Iterator

from graphkit.analysis.drawing.scene import Arrow, Box, Scene
from graphkit.analysis.plain_text import printable
from graphkit.ir import Graph

_MAX_TEXT = 56
_MAX_ARROW_TEXT = 28
_HEADER = """\
digraph model {
graph [fontname=Helvetica fontsize=10 nodesep=0.3 ranksep=0.3 pad=0.15 labelloc=t]
node [fontname=Helvetica fontsize=12 shape=box height=0.3 margin="0.1,0.04" color="#55606b"]
edge [fontname=Helvetica fontsize=9 arrowsize=0.7 color="#55606b" fontcolor="#1f4e79"]"""
_LOOKS = {
    "node": 'style="filled,rounded{}" fillcolor="{}"',
    "value": 'style="filled{}" fillcolor="{}" color="#1f4e79"',
    "stub": 'style="dotted,rounded{}" fillcolor="{}" fontcolor="#777777" fontsize=10',
}
_FILLS = {"node": "#ffffff", "value": "#eef3f8", "stub": "#ffffff"}


def scene_to_dot(scene: Scene) -> str:
    """The DOT source of a scene."""
    ids = {box: f"n{index}" for index, box in enumerate(scene.boxes)}
    lines = [_HEADER, *_legend(scene), *_clusters(scene, ids)]
    lines += [f"{ids[a.tail]} -> {ids[a.head]} [{_arrow_look(a)}]" for a in scene.arrows]
    return "\n".join([*lines, "}\n"])


def _clusters(scene: Scene, ids: dict[Box, str]) -> Iterator[str]:
    """The boxes, those of each subgraph in a cluster inside its parent's."""
    boxes: dict[Graph, list[Box]] = defaultdict(list)
    for box in scene.boxes:
        boxes[box.graph].append(box)
    children: dict[Graph | None, list[Graph]] = defaultdict(list)
    for graph in reversed(list(scene.main.all_graphs())):
        if boxes[graph] or children[graph]:
            children[graph.parent].append(graph)
    pending: list[Graph | None] = [scene.main]
    count = 0
    while pending:
        if (current := pending.pop()) is None:
            yield "}"
            continue
        if current is not scene.main:
            count += 1
            yield f"subgraph cluster_{count} {{"
            yield f"label=<<i>{_text(_title(current))}</i>> labeljust=l"
            yield 'style="filled,rounded" color="#b5bdc6" fillcolor="#fafaf5"'
            pending.append(None)
        yield from (f"{ids[box]} [{_box_look(box)}]" for box in boxes[current])
        pending += children[current]


def _title(graph: Graph) -> str:
    assert graph.owner is not None
    stored = graph.owner.attrs.stored
    name = next((name for name, value in stored.items() if value is graph), graph.name)
    return f"{name} of {graph.owner.label}"


def _legend(scene: Scene) -> list[str]:
    fills = {box.fill for box in scene.boxes}
    cells = [
        f'<td bgcolor="{fill}">{_text(meaning)}</td>'
        for meaning, fill in scene.legend.items()
        if fill in fills
    ]
    row = f'<table border="0" cellspacing="4" cellpadding="4"><tr>{"".join(cells)}</tr></table>'
    return [f"label=<{row}>"] if cells else []


def _box_look(box: Box) -> str:
    title = _text(box.title)
    lines = [title if box.kind == "stub" else f"<b>{title}</b>"]
    if box.subtitle and box.subtitle != box.title:
        colour = "#1f4e79" if box.kind == "value" else "#666666"
        lines.append(f'<font point-size="9" color="{colour}">{_text(box.subtitle)}</font>')
    lines += [f'<font point-size="9">{_text(detail)}</font>' for detail in box.details]
    rows = "".join(f"<tr><td>{line}</td></tr>" for line in lines)
    label = f'<table border="0" cellspacing="0" cellpadding="1">{rows}</table>'
    look = _LOOKS[box.kind].format(",dashed" if box.is_ghost else "", box.fill or _FILLS[box.kind])
    focus = ' penwidth=2.5 color="#d9480f"' if box.is_focus else ""
    return f"label=<{label}> {look}{focus}"


def _arrow_look(arrow: Arrow) -> str:
    if arrow.tail.is_ghost or arrow.head.is_ghost:
        return 'style=dashed color="#c0504d"'
    look = ["style=dashed"] if arrow.is_dashed else []
    if arrow.label:
        words = printable(arrow.label).replace(",", ", ")
        lines = textwrap.wrap(words, _MAX_ARROW_TEXT, max_lines=4, placeholder="...")
        left_aligned = "".join(
            f' {_text(line.replace(", ", ","))}<br align="left"/>' for line in lines
        )
        look.append(f"label=<{left_aligned}>")
    return " ".join(look)


def _text(text: str) -> str:
    """Text for an HTML-like label, in which Graphviz would also expand escapes such as \\N."""
    text = printable(text)
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 3]}...{text[-_MAX_TEXT * 2 // 3 + 3 :]}"
    # An empty label is a syntax error, and so is "]" in some versions.
    return html.escape(text).replace("\\", "\\\\").replace("]", "&#93;") or " "

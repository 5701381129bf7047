"""Writes a scene in Graphviz's DOT language. A model's names appear only as escaped text."""

from __future__ import annotations

import html
import itertools
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from graphkit.analysis.drawing.scene import MAX_ARROW_TEXT, MAX_TEXT, Arrow, Box, Frame, Scene
from graphkit.analysis.plain_text import printable

_PIXELS_PER_INCH = 96
_LEGEND_WIDTH = 5
_MAX_TOOLTIP_LINES, _MAX_TOOLTIP_TEXT = 30, 300
_FRAME_FILLS = ("#fafaf5", "#f0f1ea")
_HEADER = """\
digraph model {
graph [fontname=Helvetica fontsize=10 nodesep=0.3 ranksep=0.3 pad=0.15 labelloc=t]
node [fontname=Helvetica fontsize=12 shape=box height=0.3 margin="0.1,0.04" color="#55606b"]
edge [fontname=Helvetica fontsize=9 arrowsize=0.7 color="#55606b" fontcolor="#1f4e79"]"""
_LOOKS = {
    "node": 'style="filled,rounded{}" fillcolor="{}"',
    "value": 'style="filled{}" fillcolor="{}" color="#1f4e79"',
    "group": 'style="filled{}" fillcolor="{}" shape=box3d margin="0.16,0.08"',
    "stub": 'style="dotted,rounded{}" fillcolor="{}" fontcolor="#777777" fontsize=10',
}
_FILLS = {"node": "#ffffff", "value": "#eef3f8", "group": "#e4e9f2", "stub": "#ffffff"}


def scene_to_dot(scene: Scene, max_pixels: int | None = None) -> str:
    """The DOT source of a scene. Graphviz scales it down if it is larger than `max_pixels`."""
    ids = {box: f"n{index}" for index, box in enumerate(scene.boxes)}
    limit = [] if max_pixels is None else [f"size={max_pixels / _PIXELS_PER_INCH:.1f}"]
    lines = [_HEADER, *limit, *_legend(scene), *_clusters(scene, ids)]
    lines += [f"{ids[a.tail]} -> {ids[a.head]} [{_arrow_look(a)}]" for a in scene.arrows]
    return "\n".join([*lines, "}\n"])


def _clusters(scene: Scene, ids: dict[Box, str]) -> Iterator[str]:
    """The boxes, those of each frame in a cluster inside that of the frame around it."""
    boxes: dict[Frame | None, list[Box]] = defaultdict(list)
    inner: dict[Frame | None, dict[Frame, None]] = defaultdict(dict)
    for box in scene.boxes:
        boxes[box.frame].append(box)
        for frame in box.frames():
            inner[frame.outer][frame] = None
    numbers = itertools.count(1)

    def contents(frame: Frame | None, level: int) -> Iterator[str]:
        yield from (f"{ids[box]} [{_box_look(box)}]" for box in boxes[frame])
        for each in inner[frame]:
            yield f"subgraph cluster_{next(numbers)} {{"
            yield f"label=<<i>{_text(each.title)}</i>> labeljust=l fontsize=12"
            yield f'style="filled,rounded" color="#b5bdc6" fillcolor="{_FRAME_FILLS[level % 2]}"'
            yield _tooltip([each.title])
            yield from contents(each, level + 1)
            yield "}"

    return contents(None, 0)


def _legend(scene: Scene) -> list[str]:
    fills = {box.fill for box in scene.boxes}
    cells = [
        f'<td bgcolor="{fill}">{_text(meaning)}</td>'
        for meaning, fill in scene.legend.items()
        if fill in fills
    ]
    rows = ["".join(cells[at : at + _LEGEND_WIDTH]) for at in range(0, len(cells), _LEGEND_WIDTH)]
    if scene.caption:
        rows.append(f'<td colspan="{_LEGEND_WIDTH}">{_text(scene.caption)}</td>')
    table = "".join(f"<tr>{row}</tr>" for row in rows)
    return [f'label=<<table border="0" cellspacing="4" cellpadding="4">{table}</table>>'] * bool(
        rows
    )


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
    return f"label=<{label}> {look}{focus} {_tooltip(box.tooltip())}"


def _arrow_look(arrow: Arrow) -> str:
    if arrow.tail.is_ghost or arrow.head.is_ghost:
        return 'style=dashed color="#c0504d"'
    look = ["style=dashed"] if arrow.is_dashed else []
    words = printable(arrow.label).replace(",", ", ")
    wrapped = textwrap.wrap(words, MAX_ARROW_TEXT, max_lines=4, placeholder="...")
    lines = [*filter(None, [arrow.name]), *(line.replace(", ", ",") for line in wrapped)]
    if lines:
        left_aligned = "".join(f' {_text(line)}<br align="left"/>' for line in lines)
        look.append(f"label=<{left_aligned}>")
    if arrow.value is not None:
        tooltip = _tooltip([f"{arrow.value.name}: {arrow.value.type or '?'}"])
        look += [tooltip, f"label{tooltip}"] if lines else [tooltip]
    return " ".join(look)


def _tooltip(lines: Sequence[str]) -> str:
    """The attribute for a tooltip, in which Graphviz expands entities and then escapes, twice."""
    shown = [*lines[:_MAX_TOOLTIP_LINES], *["..."] * (len(lines) > _MAX_TOOLTIP_LINES)]
    texts = [
        html.escape(printable(line)[:_MAX_TOOLTIP_TEXT]).replace("\\", "\\" * 4) for line in shown
    ]
    # Older versions limit the length of one string, but not that of a sum of them.
    return "tooltip=" + " + ".join(f'"{line}"' for line in "&#10;\n".join(texts).split("\n"))


def _text(text: str) -> str:
    """Text for an HTML-like label, in which Graphviz would also expand escapes such as \\N."""
    text = printable(text)
    if len(text) > MAX_TEXT:
        text = f"{text[: MAX_TEXT // 3]}...{text[-MAX_TEXT * 2 // 3 + 3 :]}"
    # An empty label is a syntax error, and so is "]" in some versions.
    return html.escape(text).replace("\\", "\\\\").replace("]", "&#93;") or " "

"""Estimates how large Graphviz will draw a scene, without running it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from graphkit.analysis.drawing.scene import MAX_ARROW_TEXT, MAX_TEXT, Arrow, Box, Frame

# In pixels, as measured with the fonts and spacing of dot.py.
_TITLE_LETTER, _LETTER = 10.5, 6.5
_TITLE_LINE, _LINE = 32, 16
_GAP = 30
_FRAME = 50
_MARGINS = 110


def estimated_size(boxes: Sequence[Box], arrows: Sequence[Arrow]) -> tuple[float, float]:
    """The width and the height, in pixels."""
    ranks = _ranks(boxes, arrows)
    widths: dict[float, float] = defaultdict(float)
    heights: dict[float, float] = defaultdict(float)
    frames: set[Frame] = set()
    for box in boxes:
        lines = [box.subtitle, *box.details]
        letters = min(max(map(len, lines)), MAX_TEXT) * _LETTER
        widths[ranks[box]] += max(letters, min(len(box.title), MAX_TEXT) * _TITLE_LETTER) + 2 * _GAP
        heights[ranks[box]] = max(heights[ranks[box]], _TITLE_LINE + _LINE * len(lines) + _GAP)
        frames.update(box.frames())
    for arrow in arrows:
        start, stop = sorted((ranks[arrow.tail], ranks[arrow.head]))
        for rank in range(start + 1, stop):
            widths[rank] += _GAP
        # A label takes a row of its own, between two ranks.
        row = (start + stop) // 2 + 0.5
        texts = [len(arrow.label), min(len(arrow.name), MAX_TEXT)]
        widths[row] += min(max(texts), MAX_TEXT) * _LETTER + _GAP
        count = min(math.ceil(texts[0] / MAX_ARROW_TEXT), 4) + bool(arrow.name)
        heights[row] = max(heights[row], count * _LINE)
    width = 1.25 * max(widths.values(), default=0)
    return width + _MARGINS, sum(heights.values()) + _FRAME * len(frames) + _MARGINS


def _ranks(boxes: Sequence[Box], arrows: Sequence[Arrow]) -> dict[Box, int]:
    """The longest path to each box. Groups can form cycles, which are broken where first met."""
    sources: dict[Box, list[Box]] = defaultdict(list)
    for arrow in arrows:
        sources[arrow.head].append(arrow.tail)
    ranks: dict[Box, int] = {}

    def rank(box: Box) -> int:
        if box not in ranks:
            ranks[box] = -1
            ranks[box] = 1 + max(map(rank, sources[box]), default=-1)
        return ranks[box]

    for box in boxes:
        rank(box)
    return ranks

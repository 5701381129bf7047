"""Words, figures and tables for people to read, whatever characters a model's names hold."""

from __future__ import annotations

from collections.abc import Container, Sequence


def printable(text: str) -> str:
    """The text on one line, with control characters spelled out as Python would."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    """A count and its noun: "1 node" or "1,200 nodes"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def scaled(number: float, unit: str = "") -> str:
    """Three figures and a decimal prefix: "22.6 M" or "90.4 MB"."""
    prefixes = ["", "k", "M", "G", "T", "P", "E"]
    while number >= 999.5 and len(prefixes) > 1:
        number /= 1000
        del prefixes[0]
    return f"{number:.3g} {prefixes[0]}{unit}".rstrip()


def table(rows: Sequence[Sequence[str]], right: Container[int] = (), form: str = "plain") -> str:
    """Aligned columns, as "plain" text or "html"; those numbered in `right` align to the right."""
    from tabulate import tabulate  # slow to import, and most programs print no table

    cells = [[printable(cell) for cell in row] for row in rows]
    sides = ["right" if index in right else "left" for index in range(len(rows[0]) if rows else 0)]
    return tabulate(cells, tablefmt=form, colalign=sides, disable_numparse=True)

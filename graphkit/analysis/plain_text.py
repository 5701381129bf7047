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


def table(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """The rows as lines of aligned columns; those numbered in `right` align to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(widths[index]) if index in right else cell.ljust(widths[index])
            for index, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]

"""Python expressions that wrap when long, and the only two ways for a name to enter source."""

from __future__ import annotations

import builtins
import keyword
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import attrs

WIDTH = 100
INDENT = "    "

_LONGEST_IDENTIFIER = 32
_EXPORTER_SUFFIX = re.compile(r"_output_\d+$")
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-z])")

Code: TypeAlias = "str | Group"


@attrs.frozen
class Group:
    """Items between brackets, separated by commas."""

    opening: str
    items: Sequence[Code]
    closing: str
    is_numbers: bool = False
    """Many items may share a line."""

    def __str__(self) -> str:
        return f"{self.opening}{', '.join(map(str, self.items))}{self.closing}"


def call(function: str, /, *arguments: Code, **keywords: Code) -> Group:
    """A call."""
    named = (around(f"{name}=", value) for name, value in keywords.items())
    return Group(f"{function}(", [*arguments, *named], ")")


def list_of(items: Iterable[Code]) -> Group:
    """A list."""
    return Group("[", list(items), "]")


def dict_of(entries: Mapping[str, Code]) -> Group:
    """A dictionary with strings for keys."""
    return Group("{", [around(f"{quote(key)}: ", value) for key, value in entries.items()], "}")


def around(before: str, code: Code, after: str = "") -> Code:
    """An expression with text on either side."""
    if isinstance(code, str):
        return before + code + after
    return attrs.evolve(code, opening=before + code.opening, closing=code.closing + after)


def lines_of(code: Code, indent: str = "") -> list[str]:
    """An expression on one line if it fits, and otherwise broken inside its brackets."""
    flat = indent + str(code)
    if isinstance(code, str) or len(flat) <= WIDTH or not code.items:
        return [flat]
    inner = indent + INDENT
    joined = ", ".join(map(str, code.items))
    if len(inner + joined) <= WIDTH:
        middle = [inner + joined]
    elif code.is_numbers:
        wrapped = textwrap.wrap(joined + ",", WIDTH - len(inner), break_on_hyphens=False)
        middle = [inner + line for line in wrapped]
    else:
        middle = [line for item in code.items for line in lines_of(around("", item, ","), inner)]
    return [indent + code.opening, *middle, indent + code.closing]


def quote(text: str | bytes) -> str:
    """A string literal in plain ASCII."""
    literal = ascii(bytes(text) if isinstance(text, bytes) else str(text))
    if '"' not in literal and literal.count("'") == 2:
        return literal.replace("'", '"')
    return literal


def is_identifier(name: str) -> bool:
    """Whether a name can stand in source as it is."""
    usable = name.isascii() and name.isidentifier() and not name.startswith("_")
    return usable and not keyword.iskeyword(name)


class Identifiers:
    """Hands out distinct identifiers that resemble given names and hide no built-in."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.taken = set(reserved)
        self._counts: dict[str, int] = {}

    def like(self, name: str, fallback: str = "value") -> str:
        """A new identifier. A long name keeps its end, which says most in an exporter's paths."""
        path = _WORD_START.sub("_", _EXPORTER_SUFFIX.sub("", name)).lower()
        words = re.findall("[a-z0-9]+", path)
        stem = ""
        for word in reversed(words):
            if stem and len(stem) + len(word) >= _LONGEST_IDENTIFIER:
                break
            stem = f"{word[:_LONGEST_IDENTIFIER]}_{stem}".rstrip("_")
        if not stem[:1].isalpha():
            stem = f"{fallback}_{stem}".rstrip("_")
        if keyword.iskeyword(stem) or hasattr(builtins, stem):
            stem += "_"
        identifier = stem
        while identifier in self.taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            identifier = f"{stem.rstrip('_')}_{self._counts[stem]}"
        self.taken.add(identifier)
        return identifier

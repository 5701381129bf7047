"""Regular expressions, which operators write in RE2's syntax, for Python's engine."""

from __future__ import annotations

import re

_ESCAPE_SET_OR_END = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\$")
_MULTILINE = re.compile(r"\(\?[a-z]*m")
_CHOICE = re.compile(r"\||\)[*+?{]|[*+?}]\?")


def compile_re2(pattern: str) -> re.Pattern[str]:
    """A pattern in the syntax that RE2 and Python share, with RE2's meaning."""
    if re.search(r"\[:\^?[a-z]+:\]", pattern):  # Python would read these as plain characters.
        raise ValueError(f"the pattern {pattern!r} has a POSIX class, which is not supported")

    def translate(match: re.Match[str]) -> str:
        if match[0] == "$":  # Python's also matches before a last newline.
            return "$" if _MULTILINE.search(pattern) else r"\Z"
        # RE2's word, digit and space classes are ASCII only, though it folds case by Unicode.
        return f"(?a:{match[0]})" if re.search(r"\\[wdsbWDSB]", match[0]) else match[0]

    try:
        return re.compile(_ESCAPE_SET_OR_END.sub(translate, pattern))
    except re.error as error:
        raise ValueError(f"cannot read the pattern {pattern!r}: {error}") from None


class LongestMatcher:
    """Finds the longest of the leftmost matches, where Python would take the first of them."""

    def __init__(self, pattern: str) -> None:
        self._expression = compile_re2(pattern)
        # A plain run of greedily repeated characters gives its longest match first.
        self._has_choices = _CHOICE.search(pattern) is not None
        self._source = re.sub(r"^\(\?[a-z]+\)", "", self._expression.pattern)

    def search(self, text: str, start: int) -> re.Match[str] | None:
        """The next match from a position on."""
        match = self._expression.search(text, start) if start <= len(text) else None
        while match and self._has_choices and match.end() < len(text):
            reaching_further = f"(?:{self._source})(?<=(?s:.){{{match.end() + 1}}})"
            longer = re.compile(reaching_further, self._expression.flags).match(text, match.start())
            if longer is None:
                break
            match = longer
        return match

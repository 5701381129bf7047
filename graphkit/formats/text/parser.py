"""Reads ONNX text syntax with onnx's parser, and holds it to the whole of the text.

Only `parse_model` reads to the end of its input, so each fragment is parsed inside a model.
"""

from __future__ import annotations

import re

import onnx
from google.protobuf.message import DecodeError

from graphkit.errors import LoadError
from graphkit.formats.binary import wire
from graphkit.formats.text.workarounds import Rewrite, error_at, tokens

_POSITION = re.compile(r"\(line: (\d+) column: (\d+)\)\]\nError context: [^\n]*\n(.*)", re.DOTALL)
_PLAINER_WORDS = {
    r"^Expected character (.) not found": r"expected '\1'",
    r".*TensorProto.*shape.*": "a tensor needs a concrete shape, with a number for each dimension.",
}
_UNREADABLE = re.compile("[\0\ud800-\udfff]")
_FRAGMENTS = {
    "graph": ("", "", "}"),
    "function": ("g () => () {} ", "", "}"),
    "nodes": ("g () => () ", "", "}"),
    "list": ("g () => () {", "\n}", ""),
    "node": ("g () => () {", "\n}", ")"),
    "value": ("g () => () { = Op <", "\n> () }", ","),
}
"""What goes before and after each kind of fragment to make it a model, and its last sign."""


def model(text: str) -> onnx.ModelProto:
    """A model: a header, a graph and any functions."""
    text = _checked(text)
    try:
        message = _parse(text)
    except LoadError:
        _refuse_function(text)
        raise
    if message.HasField("domain") and not message.HasField("ir_version"):
        _refuse_function(text)
    return message


def fragment(text: str, what: str, prefix: str = "") -> onnx.ModelProto:
    """A model around one of the `_FRAGMENTS`, of which `prefix` is the start."""
    text = _checked(text, may_be_empty=what == "nodes")
    first = next(tokens(text), None)
    if what == "graph" and first and first.text == "<":
        raise error_at(text, first.start, "a graph has no header. To read a model, use gk.parse.")
    if what == "nodes" and not (first and first.text.startswith("{")):
        what = "list"
    before, after, last_sign = _FRAGMENTS[what]
    _refuse_more(text, last_sign, what)
    return _parse(text, before + prefix, after, what)


def _checked(text: str, may_be_empty: bool = False) -> str:
    if not isinstance(text, str):
        raise LoadError(f"Text to parse is a str, not {type(text).__name__}. For a file, use load.")
    text = text.removeprefix("\ufeff")
    if found := _UNREADABLE.search(text):
        raise error_at(text, found.start(), f"ONNX text cannot hold the character {found[0]!r}.")
    if not may_be_empty and next(tokens(text), None) is None:
        raise LoadError("The text is empty.")
    return text


def _parse(text: str, prefix: str = "", suffix: str = "", what: str = "") -> onnx.ModelProto:
    rewrite = Rewrite(text, prefix, suffix)
    try:
        message = onnx.parser.parse_model(rewrite.text)
    except onnx.parser.ParseError as error:
        offset, problem = _syntax_error(rewrite, wire.decode_text(error.args[0]))
        # A tensor's type alone is a whole value, but its contents are not more text.
        may_be_over = what == "value" and text[offset : offset + 1] not in "{="
        if may_be_over and _is_whole(text[:offset], prefix, suffix):
            problem = "there is more text after the value."
        raise error_at(text, offset, problem) from None
    except (IndexError, ValueError):  # how older versions of the parser refuse a number
        raise LoadError("The text has a number that is malformed or out of range.") from None
    except DecodeError:
        raise LoadError(f"The text {wire.TOO_DEEP}.") from None
    rewrite.undo(message)
    return message


def _is_whole(text: str, prefix: str, suffix: str) -> bool:
    try:
        return bool(_parse(text, prefix, suffix))
    except LoadError:
        return False


def _syntax_error(rewrite: Rewrite, report: str) -> tuple[int, str]:
    """The place in the source, and the problem."""
    found = _POSITION.search(report)
    if found is None:
        raise LoadError(f"Syntax error: {report[:400]}") from None
    *before, line = rewrite.text.split("\n")[: int(found[1])]
    # The parser counts columns in bytes.
    column = len(line.encode()[: int(found[2]) - 1].decode(errors="ignore"))
    offset = sum(map(len, before)) + len(before) + column
    problem = found[3][:300]
    for wording, plainer in _PLAINER_WORDS.items():
        problem = re.sub(wording, plainer, problem)
    return rewrite.source_offset(offset), problem


def _refuse_function(text: str) -> None:
    try:
        fragment(text, "function")
    except LoadError:
        return
    raise LoadError(
        "The text is a function, not a model. Read it with gk.parse_function; or, if it is a "
        "model, state its ir_version."
    ) from None


def _refuse_more(text: str, last_sign: str, what: str) -> None:
    """Raise if anything follows the first outermost `last_sign`, other than a node's attributes."""
    depth, is_over = 0, False
    for token in tokens(text):
        if is_over and depth == 0 and (what, token.text) != ("node", "<"):
            raise error_at(text, token.start, f"there is more text after the {what}.")
        depth += (token.text in "([{<") - (token.text in ")]}>")
        if depth < 0:
            raise error_at(text, token.start, f"this {token.text!r} closes no bracket.")
        is_over |= depth == 0 and token.text[-1] == last_sign

"""Reads ONNX text syntax with onnx's parser, and holds it to the whole of the text.

Only `parse_model` reads to the end of its input, so each fragment is parsed inside a model.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

import onnx
from google.protobuf.message import DecodeError

from graphkit.errors import LoadError
from graphkit.formats.binary import wire
from graphkit.formats.text.workarounds import Rewrite, Token, error_at, tokens

_POSITION = re.compile(r"\(line: (\d+) column: (\d+)\)\]\nError context: [^\n]*\n(.*)", re.DOTALL)
_PLAINER_WORDS = {
    r"^Expected character (.) not found": r"expected '\1'",
    r".*TensorProto.*shape.*": "a tensor needs a concrete shape, with a number for each dimension.",
}
_UNREADABLE = re.compile("[\0\ud800-\udfff]")
_EMPTY_GRAPH = "g () => () {} "
_MAX_TRIED_ENDS = 8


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


def graph(text: str) -> onnx.GraphProto:
    """One graph."""
    text = _checked(text)
    first = next(tokens(text))
    if first.text == "<":
        raise error_at(text, first.start, "a graph has no header. To read a model, use gk.parse.")
    message = _parse_part(text, "graph")
    _refuse_more(text, len(message.functions), "}", "graph")
    return message.graph


def function(text: str) -> onnx.FunctionProto:
    """One function."""
    text = _checked(text)
    functions = _parse_part(text, "function", _EMPTY_GRAPH).functions
    _refuse_more(text, len(functions) - 1, "}", "function")
    return functions[0]


def nodes(text: str) -> Sequence[onnx.NodeProto]:
    """Any number of nodes, with or without braces around them."""
    text = _checked(text, may_be_empty=True)
    first = next(tokens(text), None)
    is_braced = first is not None and first.text.startswith("{")
    message = _parse(text, "g () => () ") if is_braced else _parse(text, "g () => () {", "\n}")
    _refuse_more(text, len(message.functions), "}", "nodes")
    return message.graph.node


def node(text: str) -> onnx.NodeProto:
    """One node."""
    text = _checked(text)
    message = _parse_part(text, "node", "g () => () {", "\n}")
    _refuse_more(text, len(message.functions) + len(message.graph.node) - 1, ")", "node")
    return message.graph.node[0]


def attribute(text: str, prefix: str = "") -> onnx.AttributeProto:
    """One attribute, or with a prefix such as "name = " its value alone."""
    text = _checked(text)
    message = _parse_part(text, "value", "g () => () { = Op <" + prefix, "\n> () }")
    first, *others = message.graph.node
    extra = len(message.functions) + len(others) + len(first.attribute) - 1
    _refuse_more(text, extra, ",", "value")
    return first.attribute[0]


def _checked(text: str, may_be_empty: bool = False) -> str:
    if not isinstance(text, str):
        raise LoadError(f"Text to parse is a str, not {type(text).__name__}. For a file, use load.")
    text = text.removeprefix("\ufeff")
    if found := _UNREADABLE.search(text):
        raise error_at(text, found.start(), f"ONNX text cannot hold the character {found[0]!r}.")
    if not may_be_empty and next(tokens(text), None) is None:
        raise LoadError("The text is empty.")
    return text


def _parse(text: str, prefix: str = "", suffix: str = "") -> onnx.ModelProto:
    rewrite = Rewrite(text, prefix, suffix)
    try:
        message = onnx.parser.parse_model(rewrite.text)
    except onnx.parser.ParseError as error:
        raise _syntax_error(rewrite, wire.decode_text(error.args[0])) from None
    except DecodeError:
        raise LoadError(f"The text {wire.TOO_DEEP}.") from None
    rewrite.undo(message)
    return message


def _parse_part(text: str, what: str, prefix: str = "", suffix: str = "") -> onnx.ModelProto:
    """Like `_parse`, but words after a whole fragment are reported as that, not as bad syntax."""
    try:
        return _parse(text, prefix, suffix)
    except LoadError:
        for start in itertools.islice(_possible_ends(text), _MAX_TRIED_ENDS):
            try:
                _parse(text[:start], prefix, suffix)
            except LoadError:
                continue
            raise error_at(text, start, f"there is more text after the {what}.") from None
        raise


def _possible_ends(text: str) -> Iterator[int]:
    """Where a word outside all brackets follows what could be the end of a fragment."""
    depth, previous = 0, "="
    for token, following in itertools.pairwise([*tokens(text), Token(";", len(text), len(text))]):
        is_new_word = depth == 0 and previous not in "=:@," and token.text[0] not in "([{<=:"
        # What comes before "{" or "=" may be the name of a tensor.
        if is_new_word and following.text[0] not in "{=":
            yield token.start
        depth += (token.text in "([{<") - (token.text in ")]}>")
        previous = token.text


def _syntax_error(rewrite: Rewrite, report: str) -> LoadError:
    found = _POSITION.search(report)
    if found is None:
        return LoadError(f"Syntax error: {report[:400]}")
    *before, line = rewrite.text.split("\n")[: int(found[1])]
    # The parser counts columns in bytes.
    column = len(line.encode()[: int(found[2]) - 1].decode(errors="ignore"))
    offset = sum(map(len, before)) + len(before) + column
    problem = found[3][:300]
    for wording, plainer in _PLAINER_WORDS.items():
        problem = re.sub(wording, plainer, problem)
    return rewrite.error_at(offset, problem)


def _refuse_function(text: str) -> None:
    try:
        function(text)
    except LoadError:
        return
    raise LoadError(
        "The text is a function, not a model. Read it with gk.parse_function; or, if it is a "
        "model, state its ir_version."
    ) from None


def _refuse_more(text: str, extra: int, last_sign: str, what: str) -> None:
    """Raise if there are `extra` items, pointing after the first outermost `last_sign`."""
    if not extra:
        return
    depth, is_over = 0, False
    for token in tokens(text):
        if is_over and depth <= 0 and token.text != "<":
            raise error_at(text, token.start, f"there is more text after the {what}.")
        depth += (token.text in "([{<") - (token.text in ")]}>")
        is_over |= depth <= 0 and token.text[-1] == last_sign
    raise error_at(text, len(text), f"there is more text after the {what}.")

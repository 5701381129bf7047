"""Rewrites text into what onnx's parser reads correctly, and undoes that in the parsed message.

That parser silently drops the items of a list of tensors, graphs or types, so each becomes an
attribute of its own. It also misreads some names of graphs and tensors, and its older versions
refuse quoted dimensions, so all of these get stand-ins.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import onnx

from graphkit.errors import LoadError
from graphkit.ops import AttrKind
from graphkit.ops.schema.attribute_proto import ATTRIBUTE_FIELDS
from graphkit.ops.schema.attributes import LIST_KINDS

MAX_BRACKET_DEPTH = 200

# A list of numbers is one token, so that weights cost no time here.
_TOKEN = re.compile(
    r'#[^\n]*|("(?:[^"\\]++|\\.)*+"|\{[-+\w\s.,]*+\}|=>|[-+\w.]+|\S)', re.DOTALL | re.ASCII
)
_FLOAT_WORD = re.compile(r"(?:inf|infinity|nan)(?![a-z0-9])", re.IGNORECASE)
_OPENERS, _CLOSERS = "([{<", ")]}>"
_ELEMENT_TYPES = {name.lower() for name, _ in onnx.TensorProto.DataType.items()}
_MESSAGE_LISTS = {"tensors", "graphs", "type_protos"}


class Token(NamedTuple):
    """A word, string or sign, and where it is."""

    text: str
    start: int
    end: int


def tokens(text: str) -> Iterator[Token]:
    """The tokens of some text, without its comments."""
    return (Token(match[1], *match.span()) for match in _TOKEN.finditer(text) if match[1])


def error_at(text: str, offset: int, problem: str) -> LoadError:
    """An error that gives the line and column, and shows that part of the line."""
    offset = min(max(offset, 0), len(text))
    line_start = text.rfind("\n", 0, offset) + 1
    line, column = text.count("\n", 0, offset) + 1, offset - line_start + 1
    shown_from = max(line_start, offset - 60)
    shown = text[shown_from : offset + 40].split("\n")[0].replace("\t", " ").rstrip()
    pointer = f"\n    {shown}\n    {' ' * (offset - shown_from)}^" if shown else ""
    return LoadError(f"Syntax error at line {line}, column {column}: {problem}{pointer}")


class Rewrite:
    """Some text between a prefix and a suffix, made fit for the parser as `text`."""

    def __init__(self, source: str, prefix: str = "", suffix: str = "") -> None:
        self._source, self._prefix = source, prefix
        self._whole = prefix + source + suffix
        self._marker = "graphkit_"
        while self._marker in source:
            self._marker += "x_"
        self._edits: list[tuple[int, int, str]] = []
        self._stand_ins: dict[str, str] = {}
        self._has_quoted_dims = False
        self._find_edits(
            [*tokens(self._whole), *[Token("", len(self._whole), len(self._whole))] * 3]
        )
        pieces, done = [], 0
        for start, end, replacement in sorted(self._edits):
            pieces += [self._whole[done:start], replacement]
            done = end
        self.text = "".join([*pieces, self._whole[done:]])

    def source_offset(self, offset: int) -> int:
        """Where a place in `text` is in the source."""
        for start, end, replacement in sorted(self._edits):
            if start < offset:
                offset = max(start, offset - len(replacement) + end - start)
        return max(offset - len(self._prefix), 0)

    def _find_edits(self, found: list[Token]) -> None:
        open_: list[str] = []
        is_unsigned = False
        for index, token in enumerate(found[:-3]):
            sign, inside = token.text, open_[-1] if open_ else ""
            if sign in _ELEMENT_TYPES or sign in ")>":
                is_unsigned = sign in ("uint32", "uint64")
            elif is_unsigned and "-" in sign and "{" in (sign[0], inside):
                # Older versions of the parser wrap these around.
                place = token.start + sign.index("-") - len(self._prefix)
                raise error_at(self._source, place, "an unsigned tensor has a negative number.")
            if sign == "=" and inside == "<" and self._starts_message_list(found, index):
                self._spread_list(found, index)
            elif sign == "," and inside == "list":
                self._edits.append((token.start, token.end, f", {self._marker} = "))
                self._value(found, index + 1)
            elif sign == "=" and inside == "<":
                self._value(found, index + 1)
            elif sign[0] == '"' and inside == "shape":
                self._stand_in(token)
                self._has_quoted_dims = True
            elif sign in _OPENERS:
                is_spread = bool(self._edits) and sign == "[" and self._is_spread(token)
                is_shape = sign == "[" and found[index - 1].text in _ELEMENT_TYPES
                open_.append("list" if is_spread else "shape" if is_shape else sign)
                if len(open_) > MAX_BRACKET_DEPTH:
                    problem = f"brackets nest more than {MAX_BRACKET_DEPTH} deep."
                    raise error_at(self._source, token.start - len(self._prefix), problem)
            elif sign in _CLOSERS and open_ and open_.pop() == "list" and sign == "]":
                self._edits.append((token.start, token.end, " "))

    def _is_spread(self, bracket: Token) -> bool:
        return any(start == bracket.start for start, _, _ in self._edits[-2:])

    @staticmethod
    def _starts_message_list(found: list[Token], equals: int) -> bool:
        bracket, first, second = (token.text for token in found[equals + 1 : equals + 4])
        if bracket != "[":
            return False
        is_word = first[:1].isalpha() or first[:1] == "_"
        return second == "(" or (is_word and not _FLOAT_WORD.fullmatch(first))

    def _spread_list(self, found: list[Token], equals: int) -> None:
        is_annotated = equals >= 2 and found[equals - 2].text == ":"
        bracket = found[equals + 1]
        if is_annotated and found[equals - 1].text not in _MESSAGE_LISTS:
            return
        if not is_annotated:
            self._edits.append((found[equals].start, found[equals].end, ": ints ="))
        self._edits.append((bracket.start, bracket.end, f"[], {self._marker} = "))
        self._value(found, equals + 2)

    def _value(self, found: list[Token], index: int) -> None:
        """Give a stand-in to a name that would end an attribute's value early."""
        first, second = found[index], found[index + 1]
        if second.text == "(" and (first.text.startswith('"') or _FLOAT_WORD.match(first.text)):
            self._stand_in(first)
        elif first.text[:1].isalpha():
            after = index + 1
            if second.text == "[":
                while found[after].text not in ("]", ""):
                    after += 1
                after += 1
            if found[after].text.startswith('"'):
                self._stand_in(found[after])

    def _stand_in(self, token: Token) -> None:
        name = f"{self._marker}{len(self._stand_ins)}"
        bare = token.text[1:-1] if token.text.startswith('"') else token.text
        self._stand_ins[name] = re.sub(r"\\(.)", r"\1", bare, flags=re.DOTALL)
        self._edits.append((token.start, token.end, f" {name} "))

    def undo(self, model: onnx.ModelProto) -> None:
        """Gather the lists again, and put the real names back."""
        if not self._edits:
            return
        if self._has_quoted_dims:
            self._name_dims(model)
        roots: list[Any] = [model.graph, *model.functions]
        pending = [node.attribute for root in roots for node in root.node]
        pending += [function.attribute_proto for function in model.functions]
        while pending:
            attributes = pending.pop()
            self._gather(attributes)
            for attribute in attributes:
                bodies = [attribute.g] if attribute.HasField("g") else attribute.graphs
                pending += [node.attribute for body in bodies for node in body.node]

    def _name_dims(self, model: onnx.ModelProto) -> None:
        pending: list[Any] = [model]
        while pending:
            message = pending.pop()
            if getattr(message, "dim_param", None) in self._stand_ins:
                message.dim_param = self._stand_ins[message.dim_param]
            elif not isinstance(message, onnx.TensorProto):
                for field, value in message.ListFields():
                    if field.message_type is not None:
                        pending += [value] if hasattr(value, "DESCRIPTOR") else value

    def _gather(self, attributes: Any) -> None:
        head = None
        for attribute in attributes:
            for named in (attribute.g, attribute.t):
                if named.name in self._stand_ins:
                    named.name = self._stand_ins[named.name]
            if attribute.name != self._marker:
                head = attribute
            elif head is not None:
                _append(head, attribute)
        for index in reversed(range(len(attributes))):
            if attributes[index].name == self._marker:
                del attributes[index]


def _append(head: onnx.AttributeProto, item: onnx.AttributeProto) -> None:
    kind = LIST_KINDS.get(AttrKind(item.type), AttrKind.UNDEFINED)
    if head.type == onnx.AttributeProto.INTS:
        head.type = kind  # type: ignore[assignment]
    if AttrKind(head.type) != kind or kind.name.lower() not in _MESSAGE_LISTS:
        raise LoadError(f"The items of attribute {head.name!r} are not all of its kind.")
    value = getattr(item, ATTRIBUTE_FIELDS[AttrKind(item.type)])
    getattr(head, ATTRIBUTE_FIELDS[kind]).append(value)

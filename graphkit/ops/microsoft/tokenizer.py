"""Tokenizer, with which scikit-learn's text vectorisers are exported."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import Trait, define
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import show
from graphkit.ops.support.patterns import LongestMatcher
from graphkit.types import STRING, Array, TensorType

_START_OF_TEXT, _END_OF_TEXT = "\x02", "\x03"


def _infer_tokenizer(call: Call) -> Inferred:
    call.positive_attribute("mincharnum")
    if not call.attrs.get("separators") and not call.attrs.get("tokenexp"):
        raise GraphError("it needs either separators or a tokenexp.")
    shape = call.shape(0)
    if shape is not None and len(shape) not in (1, 2):
        raise GraphError(f"its input has shape {show(shape)}, but needs one or two axes.")
    return TensorType(STRING, shape and (*shape, None))


@define(
    "Tokenizer", domain=MICROSOFT_DOMAIN, rule=_infer_tokenizer,
    traits=Trait.PREPARED | Trait.DATA_DEPENDENT_SHAPE, axes="*->*~", inputs={"X": "string"},
    outputs={"Y": "string"},
    attrs={"mark": int, "mincharnum": int, "pad_value": str, "separators": None, "tokenexp": None},
)  # fmt: skip
def tokenizer(
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Callable[[Array], Array]:
    """Each string's tokens along a new last axis, padded to the most that any has."""
    split = _splitter(separators, tokenexp, mincharnum)

    def run(x: Array) -> Array:
        rows = list(map(split, x.flat))
        if mark and any(rows):
            rows = [[_START_OF_TEXT, *row, _END_OF_TEXT] for row in rows]
        width = max(map(len, rows), default=0)
        padded = [row + [pad_value] * (width - len(row)) for row in rows]
        return np.array(padded, STRING).reshape(*x.shape, width)

    return run


def _splitter(
    separators: Sequence[str], tokenexp: str, shortest: int
) -> Callable[[str], list[str]]:
    if list(separators) == [""] or (not separators and tokenexp == "."):
        if shortest > 1:
            raise ValueError(f"its tokens are single characters, but mincharnum is {shortest}")
        return list
    if not separators:
        token = LongestMatcher(tokenexp)
        return lambda text: list(_matches(token, text, shortest))
    matchers = list(map(LongestMatcher, separators))

    def split(text: str) -> list[str]:
        parts = [text]
        for matcher in matchers:
            parts = [gap for part in parts for gap in _gaps(matcher, part) if len(gap) >= shortest]
        return parts

    return split


def _matches(token: LongestMatcher, text: str, shortest: int) -> Iterator[str]:
    position = 0
    while match := token.search(text, position):
        position = match.start() + 1
        if len(match[0]) >= shortest:
            yield match[0]
            position = match.end()


def _gaps(separator: LongestMatcher, text: str) -> Iterator[str]:
    position = 0
    while match := separator.search(text, position):
        yield text[position : match.start()]
        position = max(match.end(), match.start() + 1)
    yield text[position:]

"""Operators on string tensors, which are object arrays of str."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import Trait, define
from graphkit.ops.standard.elementwise import BROADCASTING, infer_binary
from graphkit.ops.support.arrays import check_choice
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import differ, show
from graphkit.ops.support.patterns import compile_re2
from graphkit.types import BOOL, INT64, STRING, Array, TensorType

_CASE_CHANGES: dict[str, Callable[[str], str]] = {
    "NONE": str,
    "LOWER": str.lower,
    "UPPER": str.upper,
}


def _each(function: Callable[[Any], Any], x: Array) -> Array:
    """An object array of a function's results. numpy's own string dtypes drop trailing NULs."""
    results = np.empty(x.shape, STRING)
    np.frompyfunc(function, 1, 1)(x, out=results)
    return results


@define("StringConcat", rule=infer_binary, traits=BROADCASTING | Trait.GROWS_STRINGS)
def string_concat(x: Array, y: Array) -> Array:
    """Join strings, element by element."""
    return np.asarray(np.add(x, y), STRING)


@define("RegexFullMatch", axes="*->*")
def regex_full_match(x: Array, *, pattern: str = "") -> Array:
    """Which strings match a pattern from end to end, in the syntax that RE2 and Python share."""
    return _each(compile_re2(pattern).fullmatch, x).astype(BOOL)


@define("StringSplit", traits=Trait.DATA_DEPENDENT_SHAPE, axes="*->*~,*")
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    """Each string's parts along a new last axis, padded with empty strings, and their number."""
    parts = _each(lambda text: text.split(delimiter or None, maxsplit) if text else [], x)
    counts = _each(len, parts).astype(INT64)
    present = np.arange(counts.max(initial=0)) < counts[..., None]
    table = np.full(present.shape, "", STRING)
    table[present] = np.array([part for row in parts.flat for part in row], STRING)
    return table, counts


def _infer_string_normalizer(call: Call) -> Inferred:
    data = call.tensor(0)
    if data.shape is None:
        return data
    if len(data.shape) not in (1, 2) or any(differ(dim, 1) for dim in data.shape[:-1]):
        raise GraphError(f"its input has shape {show(data.shape)}, but needs [words] or [1,words].")
    return TensorType(STRING, (None,) if len(data.shape) == 1 else (1, None))


@define(
    "StringNormalizer",
    rule=_infer_string_normalizer,
    traits=Trait.DATA_DEPENDENT_SHAPE,
    axes=lambda call: "~->~" if call.attrs.get("stopwords") else "*->*",
)
def string_normalizer(
    x: Array,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    locale: str = "",
    stopwords: tuple[str, ...] = (),
) -> Array:
    """Drop stop words, then change case by Unicode's rules, whatever the locale."""
    check_choice("case_change_action", case_change_action, _CASE_CHANGES)
    if not x.ndim or x.shape[:-1] not in ((), (1,)):
        raise ValueError(f"the input must have shape [C] or [1, C], not {list(x.shape)}")
    fold = _CASE_CHANGES["NONE" if is_case_sensitive else "LOWER"]
    dropped = frozenset(map(fold, stopwords))
    kept = x[_each(lambda word: fold(word) not in dropped, x).astype(BOOL)]
    if not kept.size:
        kept = np.array([""], STRING)
    return _each(_CASE_CHANGES[case_change_action], kept).reshape(*x.shape[:-1], -1)

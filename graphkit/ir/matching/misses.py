"""Says in words how a node differs from a pattern."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphkit.ir.matching.terms import (
    Argument,
    Capture,
    DtypeOf,
    Either,
    Key,
    Product,
    Result,
    Term,
)
from graphkit.ir.outlet import Outlet
from graphkit.ops import AttrRef
from graphkit.types import Tensor


def mismatch(key: Key, found: Any, term: Term, arguments: Mapping[str, Any]) -> str:
    """That an operand is not what a term matches, given the arguments matched so far."""
    subject = key if isinstance(key, str) else f"input {key}"
    return f"{subject} is {_describe(found)}, where {_wish(term, arguments)}"


def _describe(found: Any) -> str:
    if found is None:
        return "not set"
    if isinstance(found, AttrRef):
        return f"the function's attribute {found.name!r}"
    if isinstance(found, np.ndarray):
        return str(found.tolist()) if found.size <= 8 else f"an array of shape {list(found.shape)}"
    if not isinstance(found, Outlet):
        return repr(found)
    if isinstance(found.tensor, Tensor) and found.tensor.size <= 8:
        return f"the constant {_describe(found.value)}"
    if found.tensor is not None:
        return f"the constant {found.name!r}"
    source = f"from {found.producer.op_type}" if found.producer else "an input"
    return f"{found.name!r} ({source})"


def _wish(term: Term, arguments: Mapping[str, Any]) -> str:
    if isinstance(term, Result):
        output = f"output {term.index} of " if term.step.num_outputs > 1 else ""
        return f"the pattern has {output}{term.step.op_type}"
    if isinstance(term, Either):
        wishes = dict.fromkeys(_wish(option, arguments) for option in term.parts)
        return " or ".join(wishes).replace(" or the pattern has ", " or ")
    if isinstance(term, Product):
        return "the pattern has a product"
    if isinstance(term, DtypeOf):
        return "the pattern has the dtype of another value"
    if not isinstance(term, Argument | Capture):
        unset = term.value is None
        return f"the pattern {'leaves it unset' if unset else f'has {_describe(term.value)}'}"
    if term.name in arguments:
        return f"the pattern's {term.name} is already {_describe(arguments[term.name])}"
    needed = "value" if isinstance(term, Argument) else "constant"
    return f"the pattern's {term.name} needs a {needed}"

"""Merges chains of Cast whose first step loses nothing, and turns CastLike into Cast."""

from __future__ import annotations

import numpy as np

from graphkit.ir import Node
from graphkit.passes.optimizations.rewriter import Rewriter, rewrites
from graphkit.types import DType, as_dtype, dtype_code

# Narrower types and strings have rules of their own for rounding, saturating and parsing.
_PLAIN = frozenset(
    as_dtype(name)
    for name in (
        "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
        "float16", "float", "double",
    )
)  # fmt: skip


@rewrites("CastLike")
def _known_target(rewriter: Rewriter, node: Node) -> bool:
    dtype = rewriter.dtype(node.inputs[1])
    if dtype is None:
        return False
    return rewriter.become(node, "Cast", node.inputs[:1], {**node.attrs, "to": dtype_code(dtype)})


@rewrites("Cast")
def _merge(rewriter: Rewriter, node: Node) -> bool:
    inner = rewriter.source(node, node.inputs[0], "Cast")
    if inner is None:
        return False
    data = inner.inputs[0]
    first, middle, last = map(rewriter.dtype, (data, node.inputs[0], node.outputs[0]))
    if first is None or middle is None or last is None or not {first, middle, last} <= _PLAIN:
        return False
    if not _holds(middle, first):
        return False
    if first == last:
        return rewriter.forward(node, data)
    # An integer that is out of range wraps round, but a float does not.
    if first.kind != "f" and middle.kind == "f" and last.kind in "iu" and not _holds(last, first):
        return False
    return rewriter.become(node, "Cast", [data], node.attrs)


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether one type has every value of another."""
    if narrow.kind in "iu" and wide.kind == "f":
        return np.iinfo(narrow).bits <= np.finfo(wide).nmant + 1
    return bool(np.can_cast(narrow, wide, "safe"))

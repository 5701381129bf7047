"""Merges nodes that apply one operator, with the same attributes, to the same values."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from graphkit.ir import Node, Outlet
from graphkit.ops import Trait
from graphkit.passes.optimizations.duplicate_weights import contents
from graphkit.passes.optimizations.rewriter import Rewriter, rewrites
from graphkit.types import Tensor

_MAX_COMPARED_ELEMENTS = 256
"""Larger constants count as equal once `duplicate_weights` has made them one."""


@rewrites()
def _merge(rewriter: Rewriter, node: Node) -> bool:
    schema = node.schema
    assert schema is not None
    attributes = {**schema.defaults, **node.attrs.stored}
    operands = [_operand_key(rewriter, value) for value in node.inputs]
    # Before opset 7 only the second operand broadcasts.
    commutes = len(operands) == 2 and not attributes and Trait.COMMUTATIVE in schema.traits
    key = (
        node.domain,
        node.op_type,
        frozenset(operands) if commutes else tuple(operands),
        *[(name, _attribute_key(attributes[name])) for name in sorted(attributes)],
        *[value is None for value in node.outputs],
    )
    earlier = rewriter.earlier(key, node)
    if earlier is None:
        rewriter.note(key, node)
        return False
    # A constant that is an output would only turn into a copy, to be folded again.
    if node.op_type == "Constant" and node.outputs[0].is_output:
        return False
    return rewriter.is_deterministic(node) and rewriter.forward(node, *earlier.outputs)


def _operand_key(rewriter: Rewriter, value: Outlet | None) -> Hashable:
    tensor = rewriter.tensor(value)
    return value if tensor is None else _attribute_key(tensor)


def _attribute_key(value: Any) -> Hashable:
    if isinstance(value, Tensor) and value.size <= _MAX_COMPARED_ELEMENTS:
        return value.dtype, value.shape, contents(value.numpy())
    if isinstance(value, tuple):
        return tuple(map(_attribute_key, value))
    # Equality would confuse 0.0 with -0.0.
    key: Hashable = value.hex() if isinstance(value, float) else value
    return key

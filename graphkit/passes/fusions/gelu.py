"""Fuses Gelu, exact or approximated with tanh, from opset 20."""

from __future__ import annotations

from graphkit.edit.idioms.gelu import gelu_at
from graphkit.ir import Node
from graphkit.passes.optimizations.rewriter import Rewriter, rewrites
from graphkit.types import as_dtype

# Few runtimes have the operator for doubles.
_DTYPES = frozenset(map(as_dtype, ("float16", "float")))


@rewrites("Div", "Mul")
def _fuse(rewriter: Rewriter, node: Node) -> bool:
    if node.graph.opset < 20 or rewriter.dtype(node.outputs[0]) not in _DTYPES:
        return False
    gelu = gelu_at(node, rewriter.facts.__getitem__)
    if gelu is None:
        return False
    if not all(rewriter.source(node, n.outputs[0], n.op_type) for n in gelu.match.nodes):
        return False
    attributes = {"approximate": "tanh"} if gelu.uses_tanh else {}
    return rewriter.become(node, "Gelu", [gelu.x], attributes)

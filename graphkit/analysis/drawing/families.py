"""Sorts operators into a few families, each with a colour."""

from __future__ import annotations

import functools
import re

from graphkit.ir import Node
from graphkit.ops import Trait, has_trait

FAMILIES = {
    "layer": "#bcd9f5",
    "control": "#f9c6dd",
    "other": "#ffffff",
    "normalisation": "#c9ecd0",
    "pooling": "#b5ecec",
    "activation": "#ffd9b8",
    "conversion": "#dcc9f2",
    "arithmetic": "#fff6c2",
    "layout": "#ebebeb",
}
"""The fill of each. Those that say most about a block come first."""

# Names, rather than records, also place the operators of other runtimes: FusedConv, BiasGelu.
_WORDS = {
    "layer": "Conv|MatMul|Gemm|Attention|LSTM|GRU|RNN|Einsum|Classifier|Regressor|TreeEnsemble",
    "conversion": "[Qq]uantize|^Cast",
    "normalisation": "Norm|^LRN",
    "activation": "[Ee]lu|ELU|Sigmoid|Tanh|Soft|Hardmax|Swish|Mish|^Clip",
    "pooling": "Pool|^Reduce|^Arg|^TopK|^Resize|^Upsample",
    "layout": "Gather|Scatter|Sequence|Space|^(Transpose|Concat|Split|Slice|Pad|Tile|Expand)$"
    "|^(Shape|Size|Range|Identity|Constant)",
    "arithmetic": "Add|Mul|Rotary",
}


def family_of(node: Node) -> str:
    """The family of a node's operator."""
    if node.subgraphs or node.function is not None:
        return "control"
    if named := _by_name(node.op_type):
        return named
    if has_trait(node.schema, Trait.RESHAPES):
        return "layout"
    return "arithmetic" if has_trait(node.schema, Trait.ELEMENTWISE) else "other"


@functools.lru_cache(1024)
def _by_name(op_type: str) -> str | None:
    return next((family for family, words in _WORDS.items() if re.search(words, op_type)), None)

"""Computes nodes whose inputs are all constants."""

from __future__ import annotations

import math

import numpy as np

from graphkit.errors import GraphkitError
from graphkit.formats.binary.tensors import PACKED_BITS
from graphkit.ir import Node
from graphkit.ops import Fact, Trait, can_fold, fold_node
from graphkit.passes.optimizations.rewriter import Rewriter, rewrites
from graphkit.types import Array, DType, Tensor, static_shape

_NODE_BYTES = 24
"""About the least that a node takes in a file, which folding it saves."""


@rewrites("Constant")
def _constant_to_initializer(rewriter: Rewriter, node: Node) -> bool:
    tensor = rewriter.tensor(node.outputs[0])
    return tensor is not None and rewriter.fold(node, [tensor])


@rewrites()
def _fold(rewriter: Rewriter, node: Node) -> bool:
    read = node.reads
    if not read or not all(map(rewriter.tensor, read)):
        return False
    schema, attributes = node.schema, node.attrs.stored
    inputs, outputs = (
        [None if value is None else rewriter.facts[value] for value in values]
        for values in (node.inputs, node.outputs)
    )
    if not schema or Trait.DEQUANTIZES in schema.traits or not can_fold(schema, attributes, inputs):
        return False
    if _widens(list(filter(None, map(rewriter.tensor, read))), outputs):
        return False
    try:
        results = fold_node(
            schema, attributes, inputs, outputs, lambda size: rewriter.affords(size, node, read)
        )
    except (ArithmeticError, GraphkitError, IndexError, MemoryError, TypeError, ValueError):
        return False  # it is better left to fail, or to work, when the model runs
    arguments = list(map(rewriter.array, read)) if results else []
    return results is not None and rewriter.fold(
        node, [Tensor.wrap(_compact(result, arguments)) for result in results]
    )


def _widens(read: list[Tensor], outputs: list[Fact | None]) -> bool:
    """Whether a node gives weights that are stored narrow, or as indices, in a wider type."""
    stored = max(read, key=lambda tensor: (tensor.size, _bits(tensor.dtype)))
    for fact in filter(None, outputs):
        if fact.dtype is not None:
            shape = static_shape(fact.type)
            size = stored.size if shape is None else min(stored.size, math.prod(shape))
            if size * (_bits(fact.dtype) - _bits(stored.dtype)) > 8 * _NODE_BYTES:
                return True
    return False


def _bits(dtype: DType) -> int:
    return PACKED_BITS.get(dtype, 8 * dtype.itemsize)


def _compact(result: Array, arguments: list[Array | None]) -> Array:
    """A contiguous array that does not keep a larger one alive."""
    is_part = result.base is not None and any(
        argument is not None and argument.size > result.size for argument in arguments
    )
    return np.array(result, order="C", copy=True if is_part else None)

"""Computes nodes whose inputs are all constants."""

from __future__ import annotations

import math

import numpy as np

from graphkit.errors import GraphkitError
from graphkit.ir import Node
from graphkit.ops.kernels import bind_kernel, find_kernel
from graphkit.passes.optimizations.rewriter import Rewriter, rewrites
from graphkit.types import Array, Tensor, TensorType, shapes_conflict, static_shape

# The first two would undo quantisation, and no shape tells the size of the third's strings.
_NEVER_FOLDED = frozenset(("DequantizeLinear", "DequantizePacked", "StringConcat"))
# These give at most an index on each axis for each element of their input.
_BOUNDED_BY_INPUT = frozenset(("Compress", "NonZero", "Unique"))


@rewrites("Constant")
def _constant_to_initializer(rewriter: Rewriter, node: Node) -> bool:
    tensor = rewriter.tensor(node._outputs[0])
    return tensor is not None and rewriter.fold(node, [tensor])


@rewrites()
def _fold(rewriter: Rewriter, node: Node) -> bool:
    if not node._inputs or any(v is not None and not rewriter.tensor(v) for v in node._inputs):
        return False
    if node.op_type in _NEVER_FOLDED or not rewriter.is_deterministic(node):
        return False
    size = _estimate_size(rewriter, node)
    if size is None or not rewriter.affords(size, node, node._inputs):
        return False
    results = _compute(rewriter, node)
    return results is not None and rewriter.fold(node, [Tensor.wrap(each) for each in results])


def _estimate_size(rewriter: Rewriter, node: Node) -> int | None:
    """The most bytes that a node's outputs can take, if they are tensors and that can be told."""
    total = 0
    for value in node._outputs:
        if value is None:
            continue
        type_ = rewriter.facts[value].type
        if not isinstance(type_, TensorType):
            return None
        shape, data = static_shape(type_), rewriter.tensor(node.input(0))
        if shape is None and node.op_type in _BOUNDED_BY_INPUT and data is not None:
            shape = (max(len(data.shape), 1), data.size)
        if shape is None:
            return None
        total += math.prod(shape) * type_.dtype.itemsize
    return total


def _compute(rewriter: Rewriter, node: Node) -> list[Array] | None:
    """A node's results, or None if it is better left to fail, or to work, when the model runs."""
    kernel = find_kernel(node.op_type, node.graph.opset)
    if kernel is None:
        return None
    arguments = [rewriter.array(value) for value in node._inputs]
    try:
        with np.errstate(all="ignore"):
            run = bind_kernel(kernel, node.attrs.with_defaults(), len(node._outputs))
            results = run(*arguments)
    except (ArithmeticError, GraphkitError, IndexError, MemoryError, TypeError, ValueError):
        return None
    if len(results) != len(node._outputs):
        return None
    for value, result in zip(node._outputs, results, strict=True):
        if value is not None and (
            result.dtype != rewriter.dtype(value)
            or shapes_conflict(result.shape, rewriter.shape(value))
        ):
            return None
    return [_compact(result, arguments) for result in results]


def _compact(result: Array, arguments: list[Array | None]) -> Array:
    """A contiguous array that does not keep a larger one alive."""
    is_part = result.base is not None and any(
        argument is not None and argument.size > result.size for argument in arguments
    )
    return np.array(result, order="C", copy=True if is_part else None)

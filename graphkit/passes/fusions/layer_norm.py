"""Fuses LayerNormalization, from opset 17: first its core, then its scale, then its bias."""

from __future__ import annotations

import itertools
import math

import numpy as np

from graphkit.edit.idioms.norms import norms_at
from graphkit.ir import Node, Outlet
from graphkit.passes.optimizations.rewriter import (
    MAX_GROWTH,
    Operand,
    Rewriter,
    either_order,
    is_read_only_by,
    rewrites,
)
from graphkit.types import TensorType, as_dtype, static_shape

# The operator keeps its statistics in float32, which would round those of doubles.
_DTYPES = frozenset(map(as_dtype, ("float16", "float")))


@rewrites("Div", "Mul")
def _core(rewriter: Rewriter, node: Node) -> bool:
    """(x - mean) / sqrt(variance + epsilon)"""
    return node.graph.opset >= 17 and fuse_core(rewriter, node, "LayerNormalization")


def fuse_core(rewriter: Rewriter, node: Node, op_type: str) -> bool:
    """Turn a norm's last node into LayerNormalization or RMSNormalization, with a scale of ones."""
    if rewriter.dtype(node.outputs[0]) not in _DTYPES:
        return False
    norm = next(norms_at(node, rewriter.facts.__getitem__), None)
    if norm is None or norm.is_centred != (op_type == "LayerNormalization"):
        return False
    if not all(rewriter.source(node, n.outputs[0], n.op_type) for n in norm.match.nodes):
        return False
    axis = norm.axes[0] - len(rewriter.shape(norm.x) or ())
    if len(norm.axes) != -axis or _shares_variance(norm.match.nodes):
        return False
    scale, attributes = _ones(rewriter, node, norm.x, axis), {"axis": axis, "epsilon": norm.epsilon}
    return scale is not None and rewriter.become(node, op_type, [norm.x, scale], attributes)


def _shares_variance(nodes: list[Node]) -> bool:
    """Whether something else reads the variance or what follows, which would be computed twice."""
    start = max(index for index, node in enumerate(nodes) if node.op_type == "ReduceMean")
    return not all(is_read_only_by(a.outputs[0], b) for a, b in itertools.pairwise(nodes[start:]))


def _normalized_shape(rewriter: Rewriter, data: Outlet, axis: int) -> tuple[int, ...] | None:
    shape, dtype = rewriter.shape(data), rewriter.dtype(data)
    if shape is None or dtype is None:
        return None
    sizes = static_shape(TensorType(dtype, shape[axis:]))
    return sizes if sizes and all(sizes) else None


def _ones(rewriter: Rewriter, node: Node, data: Outlet, axis: int) -> Operand:
    sizes, dtype = _normalized_shape(rewriter, data, axis), rewriter.dtype(data)
    if sizes is None or dtype is None or math.prod(sizes) * dtype.itemsize > MAX_GROWTH:
        return None
    return np.ones(sizes, dtype)


@rewrites("Add", "Mul")
def _scale_or_bias(rewriter: Rewriter, node: Node) -> bool:
    return fuse_parameter(rewriter, node, "LayerNormalization")


def fuse_parameter(rewriter: Rewriter, node: Node, op_type: str) -> bool:
    """Have a normalisation take over the Mul, or the Add, that follows it."""
    for value, other in either_order(node):
        norm = rewriter.sole_source(node, value, op_type)
        if norm is None or value is other or norm.input(2) is not None:
            continue
        data, scale = norm.inputs[:2]
        parameter = _as_parameter(rewriter, norm, other)
        if parameter is None:
            continue
        if node.op_type == "Add":
            operands = [data, scale, parameter]
        elif (ones := rewriter.array(scale)) is not None and (ones == 1).all():
            operands = [data, parameter]
        else:
            continue
        return rewriter.become(node, op_type, operands, norm.attrs, named_after=norm)
    return False


def _as_parameter(rewriter: Rewriter, norm: Node, value: Outlet) -> Operand:
    """A value in the shape of the normalised axes, if it varies along no others."""
    data = norm.inputs[0]
    sizes = _normalized_shape(rewriter, data, norm.attrs.get("axis", -1))
    shape, tensor = rewriter.shape(value), rewriter.tensor(value)
    if sizes is None or shape == sizes:
        return None if sizes is None else value
    if tensor is None or len(tensor.shape) > len(rewriter.shape(data) or ()):
        return None
    inner = tensor.shape[-len(sizes) :]
    fits = all(size in (1, full) for size, full in zip(inner[::-1], sizes[::-1], strict=False))
    if not fits or math.prod(inner) != tensor.size:
        return None
    if not rewriter.affords(math.prod(sizes) * tensor.dtype.itemsize, norm):
        return None
    return np.broadcast_to(tensor.numpy().reshape(inner), sizes).copy()

"""Recognises LayerNormalization, from opset 17: first its core, then its scale, then its bias."""

from __future__ import annotations

import math

import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.passes.optimizations.rewriter import (
    MAX_GROWTH,
    Operand,
    Rewriter,
    either_order,
    rewrites,
)
from graphkit.types import TensorType, as_dtype, static_shape

# The operator keeps its statistics in float32, which would round those of doubles.
_DTYPES = frozenset(map(as_dtype, ("float16", "float")))


@rewrites("Div", "Mul")
def _core(rewriter: Rewriter, node: Node) -> bool:
    """(x - mean) / sqrt(variance + epsilon)"""
    if node.graph.opset < 17 or rewriter.dtype(node.outputs[0]) not in _DTYPES:
        return False
    if node.op_type == "Div":
        root = rewriter.sole_source(node, node.inputs[1], "Sqrt")
        return root is not None and _fuse_core(rewriter, node, node.inputs[0], root)
    for centred, factor in either_order(node):
        inverse = rewriter.sole_source(node, factor, "Reciprocal")
        root = inverse and rewriter.sole_source(inverse, inverse.inputs[0], "Sqrt")
        if root is not None:
            return _fuse_core(rewriter, node, centred, root)
    return False


def _fuse_core(rewriter: Rewriter, node: Node, centred: Outlet, root: Node) -> bool:
    subtract = rewriter.source(node, centred, "Sub")
    total = rewriter.sole_source(root, root.inputs[0], "Add")
    if subtract is None or total is None:
        return False
    data = subtract.inputs[0]
    mean, shape = rewriter.source(node, subtract.inputs[1], "ReduceMean"), rewriter.shape(data)
    if mean is None or mean.inputs[0] is not data or not shape:
        return False
    axis = _first_reduced_axis(rewriter, mean, len(shape))
    for value, other in either_order(total):
        variance = rewriter.sole_source(total, value, "ReduceMean")
        epsilon = rewriter.scalar(other, len(shape))
        if axis is None or variance is None or epsilon is None:
            continue
        is_alike = _first_reduced_axis(rewriter, variance, len(shape)) == axis
        if is_alike and _reads_square(rewriter, variance, centred, len(shape)):
            scale = _ones(rewriter, node, data, axis)
            attributes = {"axis": axis, "epsilon": epsilon}
            return scale is not None and rewriter.become(
                node, "LayerNormalization", [data, scale], attributes
            )
    return False


def _first_reduced_axis(rewriter: Rewriter, mean: Node, rank: int) -> int | None:
    """Counted from the end, if a mean is over all the axes from there on and keeps them."""
    axes = rewriter.integers(mean, "axes")
    if axes is None or not mean.attrs.get("keepdims", 1):
        return None
    if not axes:
        return None if mean.attrs.get("noop_with_empty_axes") else -rank
    from_the_end = sorted({axis % rank - rank for axis in axes})
    return from_the_end[0] if len(from_the_end) == -from_the_end[0] else None


def _reads_square(rewriter: Rewriter, reader: Node, base: Outlet, rank: int) -> bool:
    square = rewriter.source(reader, reader.inputs[0], "Mul", "Pow")
    if square is None or square.inputs[0] is not base:
        return False
    other = square.inputs[1]
    return other is base if square.op_type == "Mul" else rewriter.scalar(other, rank) == 2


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
    for value, other in either_order(node):
        norm = rewriter.sole_source(node, value, "LayerNormalization")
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
        return rewriter.become(node, "LayerNormalization", operands, norm.attrs, named_after=norm)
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

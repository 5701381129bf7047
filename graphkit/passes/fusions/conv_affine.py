"""Folds BatchNormalization, and Mul or Add by a constant for each channel, into a convolution."""

from __future__ import annotations

import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.passes.optimizations.rewriter import Operand, Rewriter, either_order, rewrites
from graphkit.types import Array


@rewrites("BatchNormalization")
def _batch_norm(rewriter: Rewriter, node: Node) -> bool:
    attributes = node.attrs.with_defaults()
    is_inference = attributes.get("is_test", 1) and not attributes.get("training_mode")
    if len(node.outputs) > 1 or not is_inference or not attributes.get("spatial", 1):
        return False
    conv = _convolution(rewriter, node, node.inputs[0])
    if conv is None:
        return False
    shape = (_channels(rewriter, conv),)
    tensors = [tensor for value in node.inputs[1:] if (tensor := rewriter.tensor(value))]
    if [tensor.shape for tensor in tensors] != [shape] * 4:
        return False
    scale, shift, mean, variance = (tensor.numpy().astype(np.float64) for tensor in tensors)
    with np.errstate(all="ignore"):
        scale = scale / np.sqrt(variance + attributes["epsilon"])
        return _absorb(rewriter, node, conv, scale, shift - mean * scale)


@rewrites("Add", "Mul")
def _arithmetic(rewriter: Rewriter, node: Node) -> bool:
    # Before opset 7, attributes say how the operands line up.
    if node.graph.opset < 7:
        return False
    for data, other in either_order(node):
        conv = _convolution(rewriter, node, data)
        values = None if conv is None else _per_channel(rewriter, conv, other)
        if conv is not None and values is not None:
            scale, shift = (values, None) if node.op_type == "Mul" else (None, values)
            with np.errstate(all="ignore"):
                return _absorb(rewriter, node, conv, scale, shift)
    return False


def _convolution(rewriter: Rewriter, reader: Node, value: Outlet) -> Node | None:
    """The convolution behind a value, if its weights and bias are constants."""
    conv = rewriter.sole_source(reader, value, "Conv", "ConvTranspose")
    if conv is None or any(v is not None and not rewriter.tensor(v) for v in conv.inputs[1:]):
        return None
    shape = _weight_shape(rewriter, conv)
    return conv if len(shape) > 2 and all(shape) else None


def _weight_shape(rewriter: Rewriter, conv: Node) -> tuple[int, ...]:
    weights = rewriter.tensor(conv.input(1))
    return () if weights is None else weights.shape


def _channels(rewriter: Rewriter, conv: Node) -> int:
    shape = _weight_shape(rewriter, conv)
    groups: int = conv.attrs.get("group", 1)
    return shape[0] if conv.op_type == "Conv" else shape[1] * groups


def _per_channel(rewriter: Rewriter, conv: Node, value: Outlet) -> Array | None:
    """A number for each output channel, if a constant varies along no other axis."""
    tensor, rank = rewriter.tensor(value), len(_weight_shape(rewriter, conv))
    if tensor is None or len(tensor.shape) > rank:
        return None
    channels = _channels(rewriter, conv)
    shape = (1,) * (rank - len(tensor.shape)) + tensor.shape
    if tensor.size != shape[1] or shape[1] not in (1, channels):
        return None
    return np.broadcast_to(tensor.numpy().astype(np.float64).ravel(), channels)


def _absorb(
    rewriter: Rewriter, node: Node, conv: Node, scale: Array | None, shift: Array | None
) -> bool:
    """Make `node` the convolution, times `scale` and plus `shift`."""
    stored, bias = rewriter.tensor(conv.input(1)), rewriter.array(conv.input(2))
    assert stored is not None
    weights: Operand = conv.inputs[1]
    if scale is not None:
        if not rewriter.affords(stored.nbytes, conv, [conv.inputs[1]]):
            return False
        weights = _scaled(conv, stored.numpy(), scale)
        bias = None if bias is None else bias * scale
    if shift is not None:
        bias = shift if bias is None else bias + shift
    operands = [conv.inputs[0], weights, None if bias is None else bias.astype(stored.dtype)]
    if not all(np.isfinite(each).all() for each in operands if isinstance(each, np.ndarray)):
        return False
    return rewriter.become(node, conv.op_type, operands, conv.attrs, named_after=conv)


def _scaled(conv: Node, weights: Array, scale: Array) -> Array:
    if conv.op_type == "Conv":
        product = weights.reshape(len(scale), -1) * scale[:, None]
    else:
        groups = conv.attrs.get("group", 1)
        grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
        product = grouped * scale.reshape(groups, 1, -1, 1)
    scaled: Array = product.astype(weights.dtype).reshape(weights.shape)
    return scaled

"""Estimates the arithmetic that a node does."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from graphkit.ops.schema.op_schema import OpSchema
from graphkit.types import ValueType, static_shape

_FREE = frozenset(
    (
        "Constant",
        "Dropout",
        "Flatten",
        "Identity",
        "Reshape",
        "Shape",
        "Size",
        "Squeeze",
        "Unsqueeze",
    )
)
_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul", "Gemm")
_RECURRENT = ("RNN", "GRU", "LSTM")
_CONVOLUTION_WEIGHTS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}


def estimate_flops(
    operator: OpSchema | str | None,
    attributes: Mapping[str, Any],
    inputs: Sequence[ValueType | None],
    outputs: Sequence[ValueType | None],
) -> int | None:
    """Two operations for each multiply-add of a product, and one an element for the rest.

    None if the shapes that matter are not all numbers.
    """
    op_type = operator.name if isinstance(operator, OpSchema) else operator or ""
    if op_type in _FREE:
        return 0
    shapes = [static_shape(type_) for type_ in inputs]
    result = static_shape(outputs[0]) if outputs else None
    if result is None:
        return None
    size, first = math.prod(result), shapes[0] if shapes else None
    if op_type in _PRODUCTS and first:
        return 2 * size * first[0 if attributes.get("transA") else -1]
    if op_type in _CONVOLUTION_WEIGHTS and (weights := shapes[_CONVOLUTION_WEIGHTS[op_type]]):
        return 2 * size * math.prod(weights[1:])
    if op_type == "ConvTranspose" and first and shapes[1]:
        return 2 * math.prod(first) * math.prod(shapes[1][1:])
    if op_type == "Attention" and first and shapes[1]:
        return 2 * (math.prod(first) + size) * shapes[1][-2]
    if op_type in _RECURRENT and first and shapes[1] and shapes[2]:
        return 2 * math.prod(first[:2]) * (math.prod(shapes[1]) + math.prod(shapes[2]))
    if op_type.startswith(("Gather", "Slice")):
        return size
    return max(size, math.prod(first or ()))

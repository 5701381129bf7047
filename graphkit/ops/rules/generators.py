"""Rules for operators that make a tensor from a description of it."""

from __future__ import annotations

import math

from graphkit.errors import GraphError
from graphkit.ops.rules.dims import show
from graphkit.ops.rules.operands import numbers, scalar_at, sizes_at, tensor_at
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.ops.rules.values import holding, is_tracked
from graphkit.types import FLOAT32, Dim, TensorType


@rule("ConstantOfShape")
def _constant_of_shape(call: Call) -> Inferred:
    value, shape = call.attrs.get("value"), sizes_at(call, 0, "shape")
    if value is None:
        return TensorType(FLOAT32, shape)
    if value.size != 1:
        raise GraphError(f"value must hold one element, not shape {show(value.shape)}.")
    type_ = TensorType(value.dtype, shape)
    if not is_tracked(type_):
        return type_
    return holding(type_, [value.numpy().item()] * math.prod(numbers(shape) or ()))


@rule("Range")
def _range(call: Call) -> Inferred:
    dtype = tensor_at(call, 0).dtype
    start, limit, delta = (scalar_at(call, index) for index in range(3))
    if delta == 0:
        raise GraphError("delta cannot be 0.")
    if isinstance(start, int) and isinstance(limit, int) and isinstance(delta, int):
        count = max(-((start - limit) // delta), 0)
        return holding(TensorType(dtype, (count,)), range(start, limit, delta))
    length: Dim = None
    if isinstance(start, float) and isinstance(limit, float) and isinstance(delta, float):
        steps = (limit - start) / delta
        if not math.isfinite(steps):
            raise GraphError(f"the range from {start} to {limit} by {delta} has no end.")
        length = max(math.ceil(steps), 0)
    elif start == 0 and delta == 1 and isinstance(limit, str):
        length = limit
    return TensorType(dtype, (length,))

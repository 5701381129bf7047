"""Operators that make tensors from attributes and sizes."""

from __future__ import annotations

import math
from typing import cast

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.errors import OperandError
from graphkit.ops.facts import Fact, constant_fact
from graphkit.ops.schema import Trait, define
from graphkit.ops.support import costs
from graphkit.ops.support.arrays import as_ints, as_scalar, working_dtype
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import numbers, show
from graphkit.ops.support.values import holding, is_tracked
from graphkit.types import (
    FLOAT32,
    INT64,
    STRING,
    Array,
    Dim,
    SparseTensor,
    Tensor,
    TensorType,
    as_dtype,
    dims,
)

_DTYPES = {"float": FLOAT32, "int": INT64, "string": STRING}


def _infer_constant(call: Call) -> Fact:
    given = [name for name in call.attrs if name in call.schema.attributes]
    if len(given) != 1:
        raise GraphError(f"it needs exactly one of {', '.join(call.schema.attributes)}.")
    value = call.attrs[given[0]]
    if isinstance(value, SparseTensor):
        return constant_fact(value.as_dense_tensor())
    if not isinstance(value, Tensor):
        value = Tensor.wrap(_literal(given[0], value))
    return constant_fact(value)


def _literal(name: str, value: object) -> Array:
    return np.asarray(value, _DTYPES.get(name.removeprefix("value_").removesuffix("s")))


@define("Constant", rule=_infer_constant, cost=costs.free)
def constant(**attributes: object) -> Array:
    """The value of the node's one attribute, as a dense tensor."""
    if len(attributes) != 1:
        raise ValueError(f"needs exactly one value attribute, but has {sorted(attributes)}")
    ((name, value),) = attributes.items()
    return value.to_dense() if isinstance(value, SparseTensor) else _literal(name, value)


def _infer_constant_of_shape(call: Call) -> Inferred:
    value, shape = call.attrs.get("value"), call.listed_sizes("input")
    if value is None:
        return TensorType(FLOAT32, shape)
    if value.size != 1:
        raise GraphError(f"value must hold one element, not shape {show(value.shape)}.")
    type_ = TensorType(value.dtype, shape)
    if type_.dtype.kind == "f" or not is_tracked(type_):
        return type_
    return holding(type_, [value.numpy().item()] * math.prod(numbers(shape) or ()))


@define("ConstantOfShape", rule=_infer_constant_of_shape, structural_inputs=(0,))
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    """A tensor filled with one value; by default, a float32 zero."""
    sizes = as_ints(shape)
    if min(sizes, default=0) < 0:
        raise ValueError(f"the shape {sizes} has a negative size")
    if value is None:
        return np.zeros(sizes, FLOAT32)
    return np.full(sizes, as_scalar(value, "value"), value.dtype)


@define("EyeLike", axes="~->~")
def eye_like(x: Array, *, k: int, dtype: int | None = None) -> Array:
    """A matrix of the input's shape, with ones on diagonal k."""
    if x.ndim != 2:
        raise ValueError(f"the input must be a matrix, but has shape {list(x.shape)}")
    return np.eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else as_dtype(dtype))


def _infer_range(call: Call) -> Inferred:
    dtype = call.tensor(0).dtype
    start, limit, delta = (call.scalar(index) for index in range(3))
    length = _range_length(start, limit, delta)
    type_ = TensorType(dtype, (length,))
    if dtype.kind == "f" or not isinstance(length, int) or not is_tracked(type_):
        return type_
    first, step = _whole(start), _whole(delta)
    return holding(type_, (dims.add(first, dims.multiply(step, n)) for n in range(length)))


def _range_length(start: Dim | float, limit: Dim | float, delta: Dim | float) -> Dim:
    if delta == 0:
        raise OperandError("delta cannot be 0.")
    if isinstance(start, float) and isinstance(limit, float) and isinstance(delta, float):
        steps = (limit - start) / delta
        if not math.isfinite(steps):
            raise OperandError(f"the range from {start} to {limit} by {delta} has no end.")
        return max(math.ceil(steps), 0)
    span = dims.subtract(_whole(limit), _whole(start))
    return dims.maximum(0, dims.ceil_divide(span, _whole(delta)))


def _whole(number: Dim | float) -> Dim:
    if isinstance(number, float):
        return int(number) if number.is_integer() else None
    return number


@define("Range", rule=_infer_range, structural_inputs=(0, 1, 2))
def number_range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    """Numbers from `start`, `delta` apart, that stop short of `limit`."""
    first, step = as_scalar(start, "start"), as_scalar(delta, "delta")
    indices = np.arange(cast("int", _range_length(first, as_scalar(limit, "limit"), step)))
    if start.dtype.kind in "iu":
        return np.asarray(first + indices * step, start.dtype)
    working = start.dtype if working_dtype(start.dtype) == start.dtype else as_dtype(stash_type)
    offsets = indices.astype(working) * delta.astype(working).flat[0]
    numbers: Array = offsets + start.astype(working).flat[0]
    return numbers.astype(start.dtype, copy=False)


define("ImageDecoder", traits=Trait.DATA_DEPENDENT_SHAPE)

"""Rules for operators that work along axes: reductions, scans, Softmax and TopK."""

from __future__ import annotations

import functools

from graphkit.errors import GraphError
from graphkit.ops.rules import dims
from graphkit.ops.rules.dims import checked_axis, replaced, show
from graphkit.ops.rules.operands import listed, numbers, scalar_at, shape_at, tensor_at
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.ops.rules.values import ElementRule, converted, holding
from graphkit.types import INT64, Dim, Shape, TensorType

_FOLDS: dict[str, tuple[ElementRule, Dim]] = {
    "ReduceProd": (dims.multiply, 1),
    "ReduceSum": (dims.add, 0),
}


@rule(
    "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
    "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare",
)  # fmt: skip
def _reduce(call: Call) -> Inferred:
    data = tensor_at(call, 0)
    axes = listed(call, "axes", 1)
    if axes == () and call.attrs.get("noop_with_empty_axes"):
        return data
    type_ = TensorType(data.dtype, _reduced_shape(data.shape, axes, call.attrs["keepdims"]))
    source = call.inputs[0]
    elements = source.elements if source and call.schema.name in _FOLDS else None
    if elements is None or type_.shape is None or dims.product(type_.shape) != 1:
        return type_
    fold, initial = _FOLDS[call.schema.name]
    return holding(type_, converted([functools.reduce(fold, elements, initial)], data.dtype))


def _reduced_shape(shape: Shape | None, axes: Shape | None, keepdims: int) -> Shape | None:
    if shape is None:
        return () if axes == () and not keepdims else None
    known = numbers(axes)
    if known is None:
        if keepdims:
            return tuple(1 if dim == 1 else None for dim in shape)
        return None if axes is None else (None,) * (len(shape) - len(axes))
    reduced = [checked_axis(axis, len(shape)) for axis in known] or range(len(shape))
    if keepdims:
        return tuple([1 if axis in reduced else dim for axis, dim in enumerate(shape)])
    return tuple([dim for axis, dim in enumerate(shape) if axis not in reduced])


@rule("ArgMax", "ArgMin")
def _arg_extreme(call: Call) -> Inferred:
    axes = (call.attrs["axis"],)
    return TensorType(INT64, _reduced_shape(shape_at(call, 0), axes, call.attrs["keepdims"]))


@rule("Hardmax", "LogCumSumExp", "LogSoftmax", "LpNormalization", "Softmax")
def _along_axis(call: Call) -> Inferred:
    data = tensor_at(call, 0)
    axis = call.attrs["axis"]
    # The first Softmax and its relatives only flatten at the axis, which may then equal the rank.
    flattens = call.schema.since_version == 1 and call.schema.name.endswith("max")
    if data.shape is not None and not (flattens and axis == len(data.shape)):
        checked_axis(axis, len(data.shape))
    return data


@rule("CumProd", "CumSum")
def _cumulative(call: Call) -> Inferred:
    data = tensor_at(call, 0)
    axis = scalar_at(call, 1)
    if data.shape is not None and isinstance(axis, int):
        checked_axis(axis, len(data.shape))
    return data


@rule("TopK")
def _top_k(call: Call) -> list[Inferred]:
    data = tensor_at(call, 0)
    shape = data.shape
    counts = (call.attrs["k"],) if "k" in call.attrs else listed(call, "K", 1)
    if counts is not None and len(counts) != 1:
        raise GraphError(f"K must hold one value, not {len(counts)}.")
    count = counts[0] if counts else None
    if shape is not None:
        axis = checked_axis(call.attrs["axis"], len(shape))
        size = shape[axis]
        if isinstance(count, int) and (count < 0 or (isinstance(size, int) and count > size)):
            raise GraphError(f"cannot take the top {count} along axis {axis} of {show(shape)}.")
        shape = replaced(shape, axis, count)
    return [TensorType(data.dtype, shape), TensorType(INT64, shape)]

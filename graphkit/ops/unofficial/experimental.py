"""The experimental operators of ONNX's first opsets, which old converters wrote."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import Trait, define
from graphkit.ops.support import costs
from graphkit.ops.support.bodies import (
    FLOAT_LIST,
    INTS,
    REQUIRED_INTS,
    Value,
    require_opset,
    shape_as,
    times,
)
from graphkit.ops.support.call import Call, Inferred, same_type
from graphkit.ops.support.dims import differ, show
from graphkit.types import TensorType, dims

_FLOATS = ("float16", "float", "double")
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_IMAGES = "[batch,channels,height,width]"
_TO_THE_END = 2**63 - 1

_define = functools.partial(
    define, inputs={"input": "T"}, outputs={"output": "T"}, types={"T": _FLOATS}
)
_define_elementwise = functools.partial(_define, rule=same_type, traits=Trait.ELEMENTWISE)


def _affine(x: Value, *, alpha: float, beta: float) -> Value:
    return times(x, alpha) + beta


def _scale(x: Value, *, scale: float) -> Value:
    return x * scale


def parametric_softplus(x: Value, alpha: float, beta: float) -> Value:
    """Softplus, with a factor outside and one inside."""
    return times(times(x, beta).softplus(), alpha)


def scaled_tanh(x: Value, alpha: float, beta: float) -> Value:
    """Tanh, with a factor outside and one inside."""
    return times(times(x, beta).tanh(), alpha)


def _thresholded_relu(x: Value, *, alpha: float) -> Value:
    return x.thresholded_relu(alpha)


_FACTORS = {"alpha": float, "beta": float}
_define_elementwise("Affine", body=_affine, attrs={"alpha": 1.0, "beta": 0.0})
_define_elementwise("Scale", body=_scale, attrs={"scale": 1.0})
_define_elementwise("ParametricSoftplus", body=parametric_softplus, attrs=_FACTORS)
_define_elementwise("ScaledTanh", body=scaled_tanh, attrs=_FACTORS)
_define_elementwise("ThresholdedRelu", until=9, body=_thresholded_relu, attrs={"alpha": 1.0})


def _infer_image_scaler(call: Call) -> Inferred:
    channels, bias = call.ranked_shape(0, 4, _IMAGES)[1], call.attrs.get("bias")
    if bias and differ(channels, len(bias)):
        raise GraphError(f"bias has {len(bias)} values, but the input has {channels} channels.")
    return call.tensor(0)


def _image_scaler(x: Value, *, scale: float, bias: Sequence[float] = ()) -> Value:
    return times(x, scale) + np.reshape(bias, (-1, 1, 1)).tolist() if bias else x * scale


_define(
    "ImageScaler", rule=_infer_image_scaler, body=_image_scaler,
    attrs={"scale": 1.0, "bias": FLOAT_LIST},
)  # fmt: skip


def _infer_crop(call: Call) -> Inferred:
    shape = call.ranked_shape(0, 4, _IMAGES)
    border, scale = call.listed_sizes("border") or (), call.listed_sizes("scale") or ()
    if len(border) != 4 or len(scale) not in (0, 2):
        raise GraphError("border is [left,top,right,bottom], and scale is [height,width].")
    left, top, right, bottom = border
    rest = dims.subtract(shape[2], top), dims.subtract(shape[3], left)
    inner = dims.subtract(rest[0], bottom), dims.subtract(rest[1], right)
    spare = (*inner, *map(dims.subtract, rest, scale))
    if any(isinstance(size, int) and size < 0 for size in spare):
        raise GraphError(f"the input {show(shape)} is too small for its border and scale.")
    sizes = scale or [dims.maximum(size, 0) for size in inner]
    return TensorType(call.tensor(0).dtype, (*shape[:2], *sizes))


def _crop(x: Value, *, border: Sequence[int], scale: Sequence[int] = ()) -> Value:
    left, top, right, bottom = border
    if not scale:
        return x.slice([top, left], [-bottom or _TO_THE_END, -right or _TO_THE_END], [2, 3])
    y = x.slice([top, left], [top + scale[0], left + scale[1]], [2, 3])
    # Slice would let an image pass that is too small.
    return y if y.shape and y.shape[2:] == tuple(scale) else y.reshape(0, 0, *scale)


_define(
    "Crop", rule=_infer_crop, body=_crop, cost=costs.selection,
    attrs={"border": REQUIRED_INTS, "scale": INTS},
)  # fmt: skip


def _infer_standardized(call: Call) -> Inferred:
    call.ranked_shape(0, 4, _IMAGES)
    return call.tensor(0)


def _standardized(x: Value, *, across_channels: int, normalize_variance: int) -> Value:
    axes = [0, 1, 2, 3] if across_channels else [0, 2, 3]
    centred = x - x.reduce_mean(axes)
    return centred / centred.square().reduce_mean(axes).sqrt() if normalize_variance else centred


_define(
    "MeanVarianceNormalization", until=8, rule=_infer_standardized, body=_standardized,
    attrs={"across_channels": 0, "normalize_variance": 1},
)  # fmt: skip


def _infer_dynamic_slice(call: Call) -> Inferred:
    return TensorType(call.tensor(0).dtype, shape_as("Slice", call, *call.inputs))


def _dynamic_slice(x: Value, starts: Value, ends: Value, axes: Value = None) -> Value:
    if any(given is not None and given.value is None for given in (starts, ends, axes)):
        require_opset(x, 10, "A slice with computed bounds")
    return x.slice(starts, ends, axes)


_define(
    "DynamicSlice", rule=_infer_dynamic_slice, body=_dynamic_slice, cost=costs.selection,
    structural_inputs=(1, 2, 3),
    inputs={"data": "T", "starts": "Tind", "ends": "Tind", "axes?": "Tind"},
    types={"T": (*_FLOATS, *_INTEGERS, "bool", "string"), "Tind": ("int32", "int64")},
)  # fmt: skip

"""The layer normalisations that ONNX Runtime had before ONNX did."""

from __future__ import annotations

import functools

from graphkit.errors import GraphError
from graphkit.ops.schema import define
from graphkit.ops.standard.nn.normalization import first_normalized_axis
from graphkit.ops.support.axes import ALONG, from_axis
from graphkit.ops.support.bodies import FLOATS, Value, cast_as, in_float32
from graphkit.ops.support.call import Call, Inferred
from graphkit.types import Shape, TensorType, as_dtype


def statistic_shape(shape: Shape | None, axis: int) -> Shape | None:
    """The shape of a mean over the axes from `axis` on."""
    return shape and shape[:axis] + (1,) * len(shape[axis:])


def statistics(x: Value, axis: int, epsilon: float, *, centred: bool) -> tuple[Value, Value]:
    """The mean and 1 / deviation over the axes from `axis` on. Uncentred, the mean counts as 0."""
    if axis >= 0 and x.shape is None:
        raise GraphError(f"its statistics from axis {axis} on need the input's rank.")
    axes = list(range(axis, 0 if axis < 0 else len(x.shape)))
    x = in_float32(x)
    mean = x.reduce_mean(axes)
    inverse = ((x - mean if centred else x).square().reduce_mean(axes) + epsilon).rsqrt()
    return mean if centred else x.graph.constant(0, x.dtype).expand(mean.shape_of()), inverse


def _infer(call: Call) -> list[Inferred]:
    shape, axis = call.shape(0), first_normalized_axis(call)
    result = TensorType(call.tensor(1).dtype, shape)
    if call.num_outputs == 1:
        return [result]
    statistic = TensorType(call.dtype_attribute("stash_type"), statistic_shape(shape, axis))
    return [result, statistic, statistic]


def _unflattened(parameter: Value, x: Value, axis: int) -> Value:
    """Exporters also write a scale or bias flat, with one value for each normalised element."""
    if parameter is None or x.shape is None or parameter.shape is None or len(x.shape[axis:]) < 2:
        return parameter
    is_flat = len(parameter.shape) == 1 and parameter.shape[0] not in (1, x.shape[-1])
    return parameter.reshape(x.shape_of(axis)) if is_flat else parameter


def _normalization(
    x: Value, scale: Value, bias: Value = None, *,
    axis: int, epsilon: float, stash_type: int, centred: bool, num_outputs: int,
) -> tuple[Value, ...]:  # fmt: skip
    gain, shift = (_unflattened(parameter, x, axis) for parameter in (scale, bias))
    data = x
    if x.dtype != scale.dtype:
        data = in_float32(x)
        gain, shift = cast_as(gain, data), None if bias is None else cast_as(shift, data)
    if centred:
        y = cast_as(data.layer_norm(gain, shift, axis, epsilon), scale)
    else:
        y = cast_as(data.rms_norm(gain, axis, epsilon), scale)
    if num_outputs == 1:
        return (y,)
    found = statistics(x, axis, epsilon, centred=centred)[0 if centred else 1 :]
    return y, *(statistic.cast(as_dtype(stash_type)) for statistic in found)


def _layer_norm(*inputs: Value, num_outputs: int, **attributes: Value) -> tuple[Value, ...]:
    return _normalization(*inputs, centred=True, num_outputs=num_outputs, **attributes)


def _rms_norm(*inputs: Value, num_outputs: int, **attributes: Value) -> tuple[Value, ...]:
    return _normalization(*inputs, centred=False, num_outputs=num_outputs, **attributes)


_define = functools.partial(
    define, rule=_infer, types={"T": FLOATS, "V": FLOATS, "U": ("float", "double")},
    attrs={"axis": -1, "epsilon": 1e-5, "stash_type": 1}, axes=from_axis(ALONG),
)  # fmt: skip
_define(
    "LayerNormalization", until=16, body=_layer_norm,
    inputs={"X": "T", "Scale": "V", "B?": "V"}, outputs={"Y": "V", "Mean?": "U", "InvStdDev?": "U"},
)  # fmt: skip
_define(
    "SimplifiedLayerNormalization", body=_rms_norm,
    inputs={"X": "T", "scale": "V"}, outputs={"Y": "V", "inv_std_var?": "U"},
)  # fmt: skip

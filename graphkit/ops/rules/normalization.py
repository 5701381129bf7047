"""Rules for the normalisations."""

from __future__ import annotations

from graphkit.errors import GraphError
from graphkit.ops.rules.dims import checked_axis, product, show
from graphkit.ops.rules.operands import (
    check_shape,
    check_stretches,
    dtype_attribute,
    positive_attribute,
    shape_at,
    tensor_at,
)
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.types import Dim, TensorType

_PER_CHANNEL = "one value for each channel, on axis 1 of the input"


@rule("BatchNormalization")
def _batch_normalization(call: Call) -> list[Inferred]:
    data = tensor_at(call, 0)
    if call.attrs.get("spatial", 1):
        channels = 1 if data.shape and len(data.shape) == 1 else _channels(call)
        for index in range(1, 5):
            check_shape(call, index, (channels,), _PER_CHANNEL)
    if call.num_outputs > 1 and not call.attrs.get("training_mode", 1):
        raise GraphError("it gives running statistics only with training_mode=1.")
    return [data, *[tensor_at(call, 3)] * 4]


@rule("InstanceNormalization")
def _instance_normalization(call: Call) -> Inferred:
    for index in (1, 2):
        check_shape(call, index, (_channels(call),), _PER_CHANNEL)
    return tensor_at(call, 0)


@rule("GroupNormalization")
def _group_normalization(call: Call) -> Inferred:
    groups, channels = positive_attribute(call, "num_groups"), _channels(call)
    if isinstance(channels, int) and channels % groups:
        raise GraphError(f"{channels} channels do not divide into {groups} groups.")
    for index in (1, 2):
        if call.schema.since_version >= 21:
            check_shape(call, index, (channels,), _PER_CHANNEL)
        elif shape_at(call, index) != (channels,):
            check_shape(call, index, (groups,), "one value for each group")
    return tensor_at(call, 0)


@rule("LRN")
def _local_response_normalization(call: Call) -> Inferred:
    positive_attribute(call, "size")
    _channels(call)
    return tensor_at(call, 0)


@rule("MeanVarianceNormalization")
def _mean_variance_normalization(call: Call) -> Inferred:
    data = tensor_at(call, 0)
    if data.shape is not None:
        for axis in call.attrs["axes"]:
            checked_axis(axis, len(data.shape))
    return data


@rule("LayerNormalization")
def _layer_normalization(call: Call) -> list[Inferred]:
    data = tensor_at(call, 0)
    axis = _first_normalized_axis(call)
    if call.num_outputs == 1:
        return [data]
    shape = data.shape and data.shape[:axis] + (1,) * (len(data.shape) - axis)
    statistic = TensorType(dtype_attribute(call, "stash_type"), shape)
    return [data, statistic, statistic]


@rule("RMSNormalization")
def _rms_normalization(call: Call) -> Inferred:
    _first_normalized_axis(call)
    return TensorType(tensor_at(call, 1).dtype, shape_at(call, 0))


def _first_normalized_axis(call: Call) -> int:
    """The axis, once the scale and bias are known to fit."""
    shape = shape_at(call, 0)
    if shape is None:
        return 0
    axis = checked_axis(call.attrs["axis"], len(shape))
    for index in range(1, len(call.inputs)):
        # Exporters also write these flat, with one value for each normalised element.
        if shape_at(call, index) != (product(shape[axis:]),):
            check_stretches(call, index, shape)
    return axis


def _channels(call: Call) -> Dim:
    shape = shape_at(call, 0)
    if shape is not None and len(shape) < 2:
        raise GraphError(f"its input has shape {show(shape)}, but needs [batch,channels,...].")
    return None if shape is None else shape[1]

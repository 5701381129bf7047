"""Normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import Trait, define
from graphkit.ops.support.arrays import widened
from graphkit.ops.support.axes import ALONG, POOLED, from_axis, on_axis, term
from graphkit.ops.support.call import Call, Inferred, along_axis
from graphkit.ops.support.dims import checked_axes, checked_axis, show
from graphkit.types import Array, Dim, TensorType, as_dtype
from graphkit.types.dims import product

_PER_CHANNEL = "one value for each channel, on axis 1 of the input"


@define("BatchNormalization", since=14)
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    var: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Array, ...]:
    """Normalise channels by stored statistics or, in training, by the batch's own."""
    if not training_mode:
        return _rescale(x, scale, bias, mean, var, epsilon), mean, var
    return _train(x, scale, bias, mean, var, epsilon, momentum)[:3]


def _infer_batch_normalization(call: Call) -> list[Inferred]:
    data = call.tensor(0)
    if call.attrs.get("spatial", 1):
        channels = 1 if data.shape and len(data.shape) == 1 else _channel_dim(call)
        for index in range(1, 5):
            call.check_shape(index, (channels,), _PER_CHANNEL)
    if call.num_outputs > 1 and not call.attrs.get("training_mode", 1):
        raise GraphError("it gives running statistics only with training_mode=1.")
    return [data, *[call.tensor(3)] * 4]


def _channel_dim(call: Call) -> Dim:
    shape = call.shape(0)
    if shape is not None and len(shape) < 2:
        raise GraphError(f"its input has shape {show(shape)}, but needs [batch,channels,...].")
    return None if shape is None else shape[1]


def _batch_norm_axes(call: Call) -> str:
    is_training = call.attrs.get("training_mode") or call.num_outputs > 1
    return "+#+->+#+,#" if is_training else "n#*->n#*"


@define("BatchNormalization", rule=_infer_batch_normalization, axes=_batch_norm_axes)
def batch_norm_by_outputs(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    var: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    num_outputs: int = 1,
    **_legacy: object,
) -> tuple[Array, ...]:
    """Before opset 14, a node trains if it has outputs for the statistics."""
    data, parameters = x, [scale, bias, mean, var]
    if not spatial and scale.shape == x.shape[1:]:
        # Each activation has statistics of its own, as if it were a channel.
        data = x.reshape(len(x), scale.size)
        parameters = [parameter.ravel() for parameter in parameters]
    gain, shift, centre, spread = parameters
    if num_outputs == 1:
        return (_rescale(data, gain, shift, centre, spread, epsilon).reshape(x.shape),)
    y, *statistics = _train(data, gain, shift, centre, spread, epsilon, momentum)
    return y.reshape(x.shape), *(statistic.reshape(mean.shape) for statistic in statistics)


def _infer_instance_normalization(call: Call) -> Inferred:
    for index in (1, 2):
        call.check_shape(index, (_channel_dim(call),), _PER_CHANNEL)
    return call.tensor(0)


@define("InstanceNormalization", rule=_infer_instance_normalization, axes="n#~->n#~")
def instance_norm(
    x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5, **_legacy: object
) -> Array:
    """Normalise each channel of each sample."""
    return group_norm(x, scale, bias, num_groups=_channels(x), epsilon=epsilon)


@define("GroupNormalization", since=21, traits=Trait.NONE)
def group_norm(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    """Normalise each group of channels of each sample."""
    if x.size == 0:
        return x
    if num_groups < 1 or x.ndim < 2 or x.shape[1] % num_groups:
        raise ValueError(f"the channels of shape {x.shape} do not form {num_groups} groups")
    y, _, _ = _standardize(_stashed(x, stash_type).reshape(len(x), num_groups, -1), epsilon)
    y = y.reshape(x.shape)
    y *= _per_channel("scale", scale, x)
    y += _per_channel("bias", bias, x)
    return y.astype(x.dtype, copy=False)


def _infer_group_normalization(call: Call) -> Inferred:
    groups, channels = call.positive_attribute("num_groups"), _channel_dim(call)
    if isinstance(channels, int) and channels % groups:
        raise GraphError(f"{channels} channels do not divide into {groups} groups.")
    for index in (1, 2):
        if call.schema.since_version >= 21:
            call.check_shape(index, (channels,), _PER_CHANNEL)
        elif call.shape(index) != (channels,):
            call.check_shape(index, (groups,), "one value for each group")
    return call.tensor(0)


@define(
    "GroupNormalization", rule=_infer_group_normalization, traits=Trait.OLD_MEANING, axes="n#~->n#~"
)
def group_norm_by_group(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5
) -> Array:
    """In opset 18, the scale and bias have one value for each group."""
    width = _channels(x) // max(num_groups, 1)
    scale, bias = np.repeat(scale, width), np.repeat(bias, width)
    return group_norm(x, scale, bias, num_groups=num_groups, epsilon=epsilon)


def _infer_layer_normalization(call: Call) -> list[Inferred]:
    data = call.tensor(0)
    axis = first_normalized_axis(call)
    if call.num_outputs == 1:
        return [data]
    shape = data.shape and data.shape[:axis] + (1,) * (len(data.shape) - axis)
    statistic = TensorType(call.dtype_attribute("stash_type"), shape)
    return [data, statistic, statistic]


def first_normalized_axis(call: Call) -> int:
    """The axis, once the scale and bias are known to fit."""
    shape = call.shape(0)
    if shape is None:
        return 0
    axis = checked_axis(call.attrs["axis"], len(shape))
    for index in range(1, len(call.inputs)):
        # Exporters also write these flat, with one value for each normalised element.
        if call.shape(index) != (product(shape[axis:]),):
            call.check_stretches(index, shape)
    return axis


@define("LayerNormalization", rule=_infer_layer_normalization, axes=from_axis(ALONG))
def layer_norm(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, Array, Array]:
    """Normalise over the axes from `axis` on; also gives the mean and 1 / deviation."""
    rows, reduced = _rows(_stashed(x, stash_type), axis)
    y, mean, inverse = _standardize(rows, epsilon)
    y = y.reshape(x.shape)
    y *= widened(scale)
    if bias is not None:
        y += widened(bias)
    stash = as_dtype(stash_type)
    return (
        y.astype(x.dtype, copy=False),
        mean.reshape(reduced).astype(stash, copy=False),
        inverse.reshape(reduced).astype(stash, copy=False),
    )


def _infer_rms_normalization(call: Call) -> Inferred:
    first_normalized_axis(call)
    return TensorType(call.tensor(1).dtype, call.shape(0))


@define("RMSNormalization", rule=_infer_rms_normalization, axes=from_axis(ALONG))
def rms_norm(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    """Divide by the root mean square over the axes from `axis` on."""
    rows, _ = _rows(_stashed(x, stash_type), axis)
    y: Array = (rows * _inverse_rms(rows, epsilon)).reshape(x.shape)
    y *= widened(scale)
    return y.astype(scale.dtype, copy=False)


@define("LpNormalization", rule=along_axis, axes=on_axis())
def lp_norm(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    """Divide by the L1 or L2 norm along an axis; a zero vector stays zero."""
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    data = widened(x)
    norm = (np.abs(data) ** p).sum(axis=axis, keepdims=True) ** (1 / p)
    return np.where(norm == 0, 0, data / norm).astype(x.dtype, copy=False)


def _infer_mean_variance_normalization(call: Call) -> Inferred:
    data = call.tensor(0)
    if data.shape is not None:
        for axis in call.attrs["axes"]:
            checked_axis(axis, len(data.shape))
    return data


def _mean_variance_axes(call: Call) -> str:
    own = term(call, call.attrs["axes"], POOLED)
    return f"{own}->{own}"


@define(
    "MeanVarianceNormalization", rule=_infer_mean_variance_normalization, axes=_mean_variance_axes
)
def mean_variance_norm(
    x: Array, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Array:
    """Subtract the mean over `axes`, and divide by the deviation."""
    if x.size == 0:
        return x
    over = tuple(checked_axes(axes, x.ndim)) or None
    data = widened(x)
    centred = data - data.mean(axis=over, keepdims=True)
    deviation = np.sqrt(np.square(centred).mean(axis=over, keepdims=True))
    return np.asarray(centred / (deviation + epsilon), x.dtype)


def _infer_local_response_normalization(call: Call) -> Inferred:
    call.positive_attribute("size")
    _channel_dim(call)
    return call.tensor(0)


@define("LRN", rule=_infer_local_response_normalization, axes="n~->n~")
def lrn(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    """Divide by a power of the energy in neighbouring channels."""
    if size < 1:
        raise ValueError(f"size must be positive, not {size}")
    data = widened(x)
    squares = np.square(data)
    energy: Array = squares.copy()
    for distance in range(1, min(size // 2 + 1, _channels(x))):
        energy[:, :-distance] += squares[:, distance:]
        if distance <= (size - 1) // 2:
            energy[:, distance:] += squares[:, :-distance]
    energy *= alpha / size
    energy += bias
    energy **= -beta
    energy *= data
    return energy.astype(x.dtype, copy=False)


def _channels(x: Array) -> int:
    return int(x.shape[1]) if x.ndim > 1 else 1


def _per_channel(name: str, values: Array, x: Array) -> Array:
    """A parameter, shaped to broadcast along the channels of `x`."""
    if values.shape != (_channels(x),):
        raise ValueError(f"{name} has shape {values.shape}, for {_channels(x)} channels")
    return widened(values).reshape(-1, *[1] * (x.ndim - 2))


def _rescale(x: Array, scale: Array, bias: Array, mean: Array, var: Array, epsilon: float) -> Array:
    data = widened(x)
    gain = _per_channel("scale", scale, x) / np.sqrt(_per_channel("variance", var, x) + epsilon)
    shift = _per_channel("bias", bias, x) - _per_channel("mean", mean, x) * gain
    y: Array = data * gain.astype(data.dtype, copy=False)
    y += shift.astype(data.dtype, copy=False)
    return y.astype(x.dtype, copy=False)


def _train(
    x: Array, scale: Array, bias: Array, mean: Array, var: Array, epsilon: float, momentum: float
) -> tuple[Array, ...]:
    """The output, the running mean and variance, and the batch's mean and 1 / deviation."""
    data, axes = widened(x), (0, *range(2, x.ndim))
    batch_mean, batch_var = data.mean(axis=axes).reshape(-1), data.var(axis=axes).reshape(-1)
    statistics = (
        widened(mean) * momentum + batch_mean * (1 - momentum),
        widened(var) * momentum + batch_var * (1 - momentum),
        batch_mean,
        1 / np.sqrt(batch_var + epsilon),
    )
    y = _rescale(x, scale, bias, batch_mean, batch_var, epsilon)
    return y, *(statistic.astype(mean.dtype) for statistic in statistics)


def _stashed(x: Array, stash_type: int) -> Array:
    """`x` at no less than float32, its own precision and that of `stash_type`."""
    return x.astype(np.float64, copy=False) if as_dtype(stash_type) == np.float64 else widened(x)


def _rows(x: Array, axis: int) -> tuple[Array, tuple[int, ...]]:
    """`x` with the axes from `axis` on merged, and the shape of a statistic over them."""
    axis = checked_axis(axis, x.ndim)
    rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
    return rows, (*x.shape[:axis], *[1] * (x.ndim - axis))


def _standardize(rows: Array, epsilon: float) -> tuple[Array, Array, Array]:
    """New rows of mean 0 and variance 1, with the mean and 1 / deviation that they had."""
    mean = rows.sum(axis=-1, keepdims=True) / rows.shape[-1]
    y = rows - mean
    inverse = _inverse_rms(y, epsilon)
    y *= inverse
    return y, mean, inverse


def _inverse_rms(rows: Array, epsilon: float) -> Array:
    mean_square = np.vecdot(rows, rows)[..., None] / rows.shape[-1]
    return np.asarray(1 / np.sqrt(mean_square + epsilon))

"""Adapters, both ways, for Softmax and the normalisations."""

from __future__ import annotations

import numpy as np

from graphkit.edit.patch import Operand
from graphkit.ir import Outlet
from graphkit.ir.doors import looking
from graphkit.ops import AttrRef
from graphkit.passes.conversions.opset.adapters import (
    SOFTMAXES,
    ObstacleError,
    OpsetPatch,
    downgrade,
    is_read,
    upgrade,
)
from graphkit.types import FLOAT32, INT64, TensorType, as_dtype, dims

_FIRST_WITH_ALLOWZERO = 14


@upgrade(13, *SOFTMAXES)
def _softmax_over_one_axis(patch: OpsetPatch) -> None:
    """Until now it was over all the axes from `axis` on."""
    axis, shape = patch.node.attrs.get("axis", 1), patch.fact().shape
    x = patch.node.input(0)
    if not isinstance(axis, AttrRef):
        if axis == -1 or (shape is not None and all(size == 1 for size in shape[axis:][1:])):
            patch.set(axis=axis)
            return
        if shape is not None and all(isinstance(size, int) and size for size in shape[axis:]):
            # The leading sizes stay on their axes, where a 0 copies them.
            kept, merged = [0] * len(shape[:axis]), shape[axis:]
            patch.rewire(patch.add("Reshape", x, [*kept, dims.product(merged)]))
            patch.set(axis=-1)
            patch.follow("Reshape", [*kept, *merged])
            return
    original_shape = patch.add("Shape", x)
    patch.rewire(patch.add("Flatten", x, axis=axis))
    patch.set(axis=-1)
    if patch.crossing.target >= _FIRST_WITH_ALLOWZERO:
        ((reshape, _),) = looking.uses(patch.follow("Reshape", original_shape))
        patch.crossing.origins[reshape] = patch.node.op_type
        return
    rank = None if shape is None else len(shape)
    dtype = patch.fact().dtype
    types = [None if dtype is None else TensorType(dtype, (None, None)), TensorType(INT64, (rank,))]
    patch.follow_spelled(lambda y, sizes: y.reshape(sizes, allowzero=True), types, original_shape)


@upgrade(14, "Reshape")
def _restore_empty_shapes(patch: OpsetPatch) -> None:
    if patch.crossing.origins.get(patch.node) in SOFTMAXES:
        patch.set(allowzero=1)


@downgrade(13, *SOFTMAXES)
def _softmax_over_the_last_axis(patch: OpsetPatch) -> None:
    axis, shape = patch.attr("axis"), patch.fact().shape
    if axis == -1 or (shape is not None and all(size == 1 for size in shape[axis:][1:])):
        patch.set(axis=axis)
        return
    methods = dict(
        zip(SOFTMAXES, (Outlet.softmax, Outlet.log_softmax, Outlet.hardmax), strict=True)
    )
    patch.spell(lambda x: methods[patch.schema.name](x, axis))


@upgrade(9, "BatchNormalization")
def _statistics_per_channel(patch: OpsetPatch) -> None:
    if patch.take("spatial"):
        return
    ranks = {patch.rank(index) for index in range(1, 5)}
    if ranks == {1}:  # MXNet wrote spatial=0 beside one number for each channel.
        return
    if ranks != {patch.rank() - 1}:
        raise ObstacleError("it has spatial=0, and its statistics do not have a sample's shape")
    if any(value is not None for value in patch.node.outputs[1:]):
        raise ObstacleError("it trains with spatial=0")
    epsilon = patch.attr("epsilon")
    patch.spell(
        lambda x, scale, bias, mean, var: (x - mean) / (var + epsilon).sqrt() * scale + bias
    )


@upgrade(14, "BatchNormalization")
def _state_training_mode(patch: OpsetPatch) -> None:
    outputs = patch.node.outputs
    if all(value is None for value in outputs[1:]):
        patch.set_outputs(outputs[:1])
        return
    if any(map(is_read, outputs[3:])):
        raise ObstacleError("its saved mean and variance are read, and are no longer outputs")
    patch.set_outputs([*outputs, None][:3])
    patch.set(training_mode=1)


@downgrade(15, "BatchNormalization")
def _statistics_like_the_input(patch: OpsetPatch) -> None:
    dtypes = {dtype for index in range(5) if (dtype := patch.fact(index).dtype) is not None}
    if len(dtypes) < 2 or patch.attr("training_mode"):
        return
    wide = max(FLOAT32, *dtypes, key=lambda dtype: dtype.itemsize)
    patch.rewire(*(patch.add("Cast", value, to=wide) for value in patch.node.inputs))
    patch.follow("Cast", to=patch.dtype())


@upgrade(13, "MeanVarianceNormalization")
def _state_default_axes(patch: OpsetPatch) -> None:
    """From opset 18 on, onnx's checker fails on a node that leaves them out."""
    if "axes" not in patch.node.attrs:
        patch.set(axes=patch.attr("axes"))


@downgrade(29, "MeanVarianceNormalization")
def _centred_variance(patch: OpsetPatch) -> None:
    raise ObstacleError("before opset 29 its variance is a difference of squares")


@downgrade(17, "LayerNormalization")
def _spell_out_layer_norm(patch: OpsetPatch) -> None:
    axis, epsilon, stash = (patch.attr(name) for name in ("axis", "epsilon", "stash_type"))
    count = len(patch.node.outputs)
    patch.dtype()  # It decides how precisely the statistics are taken.

    def normalize(x: Outlet, scale: Outlet, bias: Outlet | None = None) -> list[Outlet]:
        results = [x.layer_norm(scale, bias, axis, epsilon)]
        if count > 1:
            wide, axes = x.cast(as_dtype(stash)), range(axis - patch.rank() * (axis >= 0), 0)
            results += wide.reduce_mean(axes), (wide.var(axes, keepdims=True) + epsilon).rsqrt()
        return results[:count]

    patch.spell(normalize)


@downgrade(23, "RMSNormalization")
def _spell_out_rms_norm(patch: OpsetPatch) -> None:
    axis, epsilon = patch.attr("axis"), patch.attr("epsilon")
    if patch.dtype() == patch.dtype(1):
        patch.spell(lambda x, scale: x.rms_norm(scale, axis, epsilon))


@downgrade(18, "GroupNormalization")
@downgrade(21, "GroupNormalization")
def _spell_out_group_norm(patch: OpsetPatch) -> None:
    groups, epsilon = patch.attr("num_groups"), patch.attr("epsilon")
    is_per_group, shape = patch.schema.since_version < 21, patch.shape()
    copied = [0] * (len(shape) - 2)

    def normalize(x: Outlet, scale: Outlet, bias: Outlet) -> Outlet:
        # Every size that may be 0 stays on its axis, where Reshape copies it.
        channels = shape[1] if isinstance(shape[1], int) else x.dim(1)
        grouped = x.unsqueeze(1).reshape(0, groups, channels // groups, *copied)
        by_group = [groups, 1 if is_per_group else -1, *[1] * len(copied)]
        y = grouped.layer_norm(scale.reshape(by_group), bias.reshape(by_group), 2, epsilon)
        return y.reshape(0, 1, channels, *copied).squeeze(1)

    patch.spell(normalize)


@upgrade(21, "GroupNormalization")
def _scale_per_channel(patch: OpsetPatch) -> None:
    """Until now the scale and bias had one element a group."""
    x, *per_group = patch.node.inputs
    groups, shape = patch.attr("num_groups"), patch.fact().shape
    if shape is not None and isinstance(shape[1], int):
        group_size: Operand = [shape[1] // groups]
    else:
        group_size = patch.add("Div", patch.add("Shape", x, start=1, end=2), [groups])
    per_channel: list[Operand] = []
    for index, value in enumerate(per_group, 1):
        array = patch.fact(index).array
        if array is not None and isinstance(group_size, list):
            per_channel.append(np.repeat(array, group_size[0]))
        else:
            spread = patch.add("Expand", patch.add("Unsqueeze", value, [1]), group_size)
            per_channel.append(patch.add("Reshape", spread, [-1]))
    patch.rewire(x, *per_channel)
    if patch.fact().dtype == np.float64:
        patch.set(stash_type=np.float64)

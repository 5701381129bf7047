"""Adapters, both ways, for Upsample, Resize, GridSample and RoiAlign."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.edit.patch import Operand
from graphkit.passes.conversions.opset.adapters import ObstacleError, OpsetPatch, downgrade, upgrade
from graphkit.types import Array, dims, is_float, static_shape

_EMPTY = np.zeros(0, np.float32)
_ROI, _SCALES, _SIZES = 1, 2, 3
_TRANSFORM = "coordinate_transformation_mode"


@upgrade(7, "Upsample")
def _scale_every_axis(patch: OpsetPatch) -> None:
    scales = [1.0, 1.0, patch.take("height_scale"), patch.take("width_scale")]
    patch.set(scales=scales, mode=patch.attr("mode").removeprefix("bi"))


@upgrade(10, "Upsample")
def _upsample_to_resize(patch: OpsetPatch) -> None:
    patch.become("Resize", *patch.node.inputs, **patch.node.attrs)


@downgrade(10, "Resize")
def _resize_to_upsample(patch: OpsetPatch) -> None:
    if (np.asarray(patch.constant(1)) < 1).any():
        raise ObstacleError("it shrinks an axis, which Upsample cannot")
    patch.become("Upsample", *patch.node.inputs, **patch.node.attrs)


@upgrade(11, "Resize")
def _state_old_sampling(patch: OpsetPatch) -> None:
    """Opset 10 takes the neighbour below on axes that grow, and the one above on the others."""
    x, scales = patch.node.inputs
    known = patch.fact(1).array
    was_upsample = patch.crossing.origins.get(patch.node) == "Upsample"
    grows = was_upsample or (known is not None and (known >= 1).all())
    shrinks = known is not None and (known <= 1).all()
    patch.set(**{_TRANSFORM: "asymmetric"})
    if patch.attr("mode") == "nearest":
        patch.set(nearest_mode="floor" if grows else "ceil")
        if not (grows or shrinks):
            growth, scales = (
                patch.add(op_type, scales, np.float32(1)) if known is None else limit(known, 1)
                for op_type, limit in (("Max", np.maximum), ("Min", np.minimum))
            )
            sampling: dict[str, Any] = {_TRANSFORM: "asymmetric", "nearest_mode": "floor"}
            x = patch.add("Resize", x, _EMPTY, growth, **sampling)
    patch.rewire(x, _EMPTY, scales)


@downgrade(11, "Resize")
def _old_sampling_only(patch: OpsetPatch) -> None:
    mode = patch.attr("mode")
    transform, rounding = patch.attr(_TRANSFORM), patch.attr("nearest_mode")
    if mode != "cubic" and transform == "half_pixel":
        _sample_at_centres(patch)
        return
    if transform != "asymmetric" or mode == "cubic":
        raise ObstacleError(f"it samples in {mode} mode at {transform} coordinates")
    scales: Operand = patch.node.input(_SCALES)
    if patch.node.input(_SIZES) is not None:
        scales = _whole_scales(patch)
    if mode == "nearest":
        known = np.asarray(scales if isinstance(scales, np.ndarray) else patch.constant(_SCALES))
        if ((known > 1).any() and rounding != "floor") or (
            (known < 1).any() and rounding != "ceil"
        ):
            raise ObstacleError(f"it has nearest_mode={rounding!r}")
    patch.become("Resize", patch.node.input(0), scales, mode=mode)


def _sample_at_centres(patch: OpsetPatch) -> None:
    mode, rounding = patch.attr("mode"), patch.attr("nearest_mode")
    has_sizes = patch.node.input(_SIZES) is not None
    if mode == "linear" and not is_float(patch.dtype()):
        raise ObstacleError("it interpolates integers at half_pixel coordinates")
    if mode == "linear" and has_sizes:
        sizes = patch.fact(_SIZES).elements or (None,) * patch.rank()
        axes = [a for a, size in enumerate(sizes) if not dims.equal(size, patch.shape()[a])]
        patch.spell(lambda x, _, __, to: x.resize(sizes=to.gather(axes), axes=axes, mode=mode))
        return
    scales = _whole_scales(patch) if has_sizes else np.asarray(patch.constant(_SCALES))
    # With any other scale, rounding errors would decide between two neighbours.
    if mode == "nearest" and ((scales % 1).any() or not rounding.startswith("round")):
        raise ObstacleError("it takes the nearest of half_pixel coordinates")
    patch.spell(lambda x, *_: x.resize(scales, mode=mode))


def _whole_scales(patch: OpsetPatch) -> Array:
    shape, sizes = static_shape(patch.fact().type), patch.integers(_SIZES)
    if shape is None or 0 in shape or np.any(np.mod(sizes, shape)):
        raise ObstacleError("its sizes are not known multiples of its input's")
    return np.divide(sizes, shape).astype(np.float32)


@upgrade(13, "Resize")
def _omit_empty_inputs(patch: OpsetPatch) -> None:
    if patch.attr(_TRANSFORM) == "tf_half_pixel_for_nn":
        if (patch.attr("mode"), patch.attr("nearest_mode")) != ("nearest", "floor"):
            raise ObstacleError("it samples at tf_half_pixel_for_nn coordinates")
        patch.set(nearest_mode="round_prefer_ceil", **{_TRANSFORM: "half_pixel"})
    if patch.attr(_TRANSFORM) != "tf_crop_and_resize":
        patch.set_input(_ROI, None)
    if patch.node.input(_SIZES) is not None:
        patch.set_input(_SIZES if patch.fact(_SIZES).shape == (0,) else _SCALES, None)


@downgrade(13, "Resize")
def _fill_omitted_inputs(patch: OpsetPatch) -> None:
    for index in (_ROI, _SCALES):
        if patch.node.input(index) is None:
            patch.set_input(index, _EMPTY)


@downgrade(18, "Resize")
def _resize_every_axis(patch: OpsetPatch) -> None:
    axes = patch.take("axes")
    if not axes:
        return
    axes = [axis % patch.rank() for axis in axes]
    # Each axis takes its own entry, or else the neutral one appended for it.
    picks = [axes.index(a) if a in axes else len(axes) + a for a in range(patch.rank())]
    if patch.attr(_TRANSFORM) == "tf_crop_and_resize":
        roi = np.repeat([[0], [1]], patch.rank(), axis=1).astype(patch.dtype(_ROI))
        roi[:, axes] = np.reshape(np.asarray(patch.constant(_ROI)), (2, -1))
        patch.set_input(_ROI, roi.ravel())
    if patch.node.input(_SIZES) is None:
        index, neutral = _SCALES, np.ones(patch.rank(), np.float32)
        known = patch.fact(_SCALES).array
        if known is not None:
            patch.set_input(_SCALES, np.concatenate([known, neutral])[picks])
            return
        entries = patch.add("Concat", patch.node.input(_SCALES), neutral, axis=0)
    else:
        index, shape = _SIZES, patch.add("Shape", patch.node.input(0))
        entries = patch.add("Concat", patch.node.input(_SIZES), shape, axis=0)
    patch.set_input(index, patch.add("Gather", entries, picks))


@upgrade(16, "RoiAlign")
def _state_old_coordinates(patch: OpsetPatch) -> None:
    patch.set(**{_TRANSFORM: "output_half_pixel"})


@downgrade(16, "RoiAlign")
def _old_coordinates_only(patch: OpsetPatch) -> None:
    if patch.take(_TRANSFORM) != "output_half_pixel":
        raise ObstacleError("it samples at half_pixel coordinates")


@upgrade(20, "GridSample")
def _rename_modes(patch: OpsetPatch) -> None:
    patch.set(mode=patch.attr("mode").removeprefix("bi"))


@downgrade(20, "GridSample")
def _images_only(patch: OpsetPatch) -> None:
    if patch.rank() != 4:
        raise ObstacleError("its input does not have two spatial axes")
    mode = patch.attr("mode")
    patch.set(mode=mode if mode == "nearest" else "bi" + mode)

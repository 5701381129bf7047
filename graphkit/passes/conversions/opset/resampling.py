"""Adapters, both ways, for Upsample, Resize, GridSample and RoiAlign."""

from __future__ import annotations

import numpy as np

from graphkit.passes.conversions.opset.adapters import ObstacleError, Site, downgrade, upgrade
from graphkit.passes.conversions.splice import Operand
from graphkit.types import Array, static_shape

_EMPTY = np.zeros(0, np.float32)
_ROI, _SCALES, _SIZES = 1, 2, 3
_TRANSFORM = "coordinate_transformation_mode"


@upgrade(7, "Upsample")
def _scale_every_axis(site: Site) -> None:
    scales = [1.0, 1.0, site.take("height_scale"), site.take("width_scale")]
    site.set(scales=scales, mode=site.attr("mode").removeprefix("bi"))


@upgrade(9, "Upsample")
def _scales_to_input(site: Site) -> None:
    site.set_input(1, np.array(site.take("scales"), np.float32))


@downgrade(9, "Upsample")
def _scales_to_attribute(site: Site) -> None:
    site.set(scales=np.asarray(site.constant(1)).tolist())
    site.set_input(1, None)


@upgrade(10, "Upsample")
def _upsample_to_resize(site: Site) -> None:
    site.become("Resize", *site.node.inputs, **site.node.attrs)


@downgrade(10, "Resize")
def _resize_to_upsample(site: Site) -> None:
    if (np.asarray(site.constant(1)) < 1).any():
        raise ObstacleError("it shrinks an axis, which Upsample cannot")
    site.become("Upsample", *site.node.inputs, **site.node.attrs)


@upgrade(11, "Resize")
def _state_old_sampling(site: Site) -> None:
    """Opset 10 takes the neighbour below on axes that grow, and the one above on the others."""
    x, scales = site.node.inputs
    known = site.fact(1).array
    grows = site.origin == "Upsample" or (known is not None and (known >= 1).all())
    shrinks = known is not None and (known <= 1).all()
    site.set(**{_TRANSFORM: "asymmetric"})
    if site.attr("mode") == "nearest":
        site.set(nearest_mode="floor" if grows else "ceil")
        if not (grows or shrinks):
            growth, scales = (
                site.add(op_type, scales, np.float32(1)) if known is None else limit(known, 1)
                for op_type, limit in (("Max", np.maximum), ("Min", np.minimum))
            )
            sampling = {_TRANSFORM: "asymmetric", "nearest_mode": "floor"}
            x = site.add("Resize", x, _EMPTY, growth, **sampling)
    site.rewire(x, _EMPTY, scales)


@downgrade(11, "Resize")
def _old_sampling_only(site: Site) -> None:
    mode = site.attr("mode")
    if site.attr(_TRANSFORM) != "asymmetric" or mode == "cubic":
        raise ObstacleError(f"it samples in {mode} mode at {site.attr(_TRANSFORM)} coordinates")
    scales: Operand = site.node.input(_SCALES)
    if site.node.input(_SIZES) is not None:
        scales = _whole_scales(site)
    if mode == "nearest":
        known = np.asarray(scales if isinstance(scales, np.ndarray) else site.constant(_SCALES))
        rounding = site.attr("nearest_mode")
        if ((known > 1).any() and rounding != "floor") or (
            (known < 1).any() and rounding != "ceil"
        ):
            raise ObstacleError(f"it has nearest_mode={rounding!r}")
    site.become("Resize", site.node.input(0), scales, mode=mode)


def _whole_scales(site: Site) -> Array:
    shape, sizes = static_shape(site.fact().type), site.integers(_SIZES)
    if shape is None or 0 in shape or np.any(np.mod(sizes, shape)):
        raise ObstacleError("its sizes are not known multiples of its input's")
    return np.divide(sizes, shape).astype(np.float32)


@upgrade(13, "Resize")
def _omit_empty_inputs(site: Site) -> None:
    if site.attr(_TRANSFORM) == "tf_half_pixel_for_nn":
        if (site.attr("mode"), site.attr("nearest_mode")) != ("nearest", "floor"):
            raise ObstacleError("it samples at tf_half_pixel_for_nn coordinates")
        site.set(nearest_mode="round_prefer_ceil", **{_TRANSFORM: "half_pixel"})
    if site.attr(_TRANSFORM) != "tf_crop_and_resize":
        site.set_input(_ROI, None)
    if site.node.input(_SIZES) is not None:
        site.set_input(_SIZES if site.fact(_SIZES).shape == (0,) else _SCALES, None)


@downgrade(13, "Resize")
def _fill_omitted_inputs(site: Site) -> None:
    for index in (_ROI, _SCALES):
        if site.node.input(index) is None:
            site.set_input(index, _EMPTY)


@downgrade(18, "Resize")
def _resize_every_axis(site: Site) -> None:
    axes = site.take("axes")
    if not axes:
        return
    axes = [axis % site.rank() for axis in axes]
    # Each axis takes its own entry, or else the neutral one appended for it.
    picks = [axes.index(a) if a in axes else len(axes) + a for a in range(site.rank())]
    if site.attr(_TRANSFORM) == "tf_crop_and_resize":
        roi = np.repeat([[0], [1]], site.rank(), axis=1).astype(site.dtype(_ROI))
        roi[:, axes] = np.reshape(np.asarray(site.constant(_ROI)), (2, -1))
        site.set_input(_ROI, roi.ravel())
    if site.node.input(_SIZES) is None:
        index, neutral = _SCALES, np.ones(site.rank(), np.float32)
        known = site.fact(_SCALES).array
        if known is not None:
            site.set_input(_SCALES, np.concatenate([known, neutral])[picks])
            return
        entries = site.add("Concat", site.node.input(_SCALES), neutral, axis=0)
    else:
        index, shape = _SIZES, site.add("Shape", site.node.input(0))
        entries = site.add("Concat", site.node.input(_SIZES), shape, axis=0)
    site.set_input(index, site.add("Gather", entries, picks))


@downgrade(19, "Resize")
def _no_symmetric_sampling(site: Site) -> None:
    if site.attr(_TRANSFORM) == "half_pixel_symmetric":
        raise ObstacleError("it samples at half_pixel_symmetric coordinates")


@upgrade(16, "RoiAlign")
def _state_old_coordinates(site: Site) -> None:
    site.set(**{_TRANSFORM: "output_half_pixel"})


@downgrade(16, "RoiAlign")
def _old_coordinates_only(site: Site) -> None:
    if site.take(_TRANSFORM) != "output_half_pixel":
        raise ObstacleError("it samples at half_pixel coordinates")


@upgrade(20, "GridSample")
def _rename_modes(site: Site) -> None:
    site.set(mode=site.attr("mode").removeprefix("bi"))


@downgrade(20, "GridSample")
def _images_only(site: Site) -> None:
    if site.rank() != 4:
        raise ObstacleError("its input does not have two spatial axes")
    mode = site.attr("mode")
    site.set(mode=mode if mode == "nearest" else "bi" + mode)

"""Convolution and pooling."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import Axes, as_ints, switches
from graphkit.ir.fluent.base import Operand, OutletMixin, atomic, like
from graphkit.ir.fluent.emit import emit
from graphkit.ops import AttrRef

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


class Convolution(OutletMixin):
    """The input is `[batch, channels, spatial...]`.

    A window's settings are one number for every spatial axis or a number for each. `pads` may
    also list every before and then every after. Strides are 1 unless given, in pools too.
    """

    __slots__ = ()

    @atomic
    def conv(
        self,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Axes | None = None,
        pads: Axes | None = None,
        dilations: Axes | None = None,
        group: int | None = None,
        auto_pad: AutoPad | None = None,
        kernel_shape: Axes | None = None,
    ) -> Outlet:
        """Convolution with weights of shape `[filters, channels / group, kernel...]`."""
        x = self._outlet
        weights = like(weights, x)
        window = _window(
            _spatial_rank(x, weights), auto_pad,
            strides=strides, pads=pads, dilations=dilations, kernel_shape=kernel_shape,
        )  # fmt: skip
        return emit("Conv", x, weights, B=bias, group=group, **window)

    @atomic
    def conv_transpose(
        self,
        weights: Operand,
        bias: Operand | None = None,
        *,
        strides: Axes | None = None,
        pads: Axes | None = None,
        dilations: Axes | None = None,
        group: int | None = None,
        auto_pad: AutoPad | None = None,
        kernel_shape: Axes | None = None,
        output_padding: Axes | None = None,
        output_shape: Axes | None = None,
    ) -> Outlet:
        """Transposed convolution with weights of shape `[channels, filters / group, kernel...]`."""
        x = self._outlet
        weights = like(weights, x)
        window = _window(
            _spatial_rank(x, weights), auto_pad,
            strides=strides, pads=pads, dilations=dilations, kernel_shape=kernel_shape,
            output_padding=output_padding, output_shape=output_shape,
        )  # fmt: skip
        return emit("ConvTranspose", x, weights, B=bias, group=group, **window)

    def max_pool(
        self,
        kernel_shape: Axes,
        strides: Axes | None = None,
        pads: Axes | None = None,
        *,
        dilations: Axes | None = None,
        ceil_mode: bool = False,
        auto_pad: AutoPad | None = None,
    ) -> Outlet:
        """The largest element of each window."""
        window = _pool_window(self._outlet, kernel_shape, strides, pads, dilations, auto_pad)
        return emit("MaxPool", self, **switches(ceil_mode=ceil_mode), **window)

    def average_pool(
        self,
        kernel_shape: Axes,
        strides: Axes | None = None,
        pads: Axes | None = None,
        *,
        dilations: Axes | None = None,
        ceil_mode: bool = False,
        auto_pad: AutoPad | None = None,
        count_include_pad: bool = False,
    ) -> Outlet:
        """The mean of each window, by default of its real elements only."""
        window = _pool_window(self._outlet, kernel_shape, strides, pads, dilations, auto_pad)
        flags = switches(ceil_mode=ceil_mode, count_include_pad=count_include_pad)
        return emit("AveragePool", self, **flags, **window)

    def lp_pool(
        self,
        kernel_shape: Axes,
        strides: Axes | None = None,
        pads: Axes | None = None,
        *,
        p: int = 2,
        dilations: Axes | None = None,
        ceil_mode: bool = False,
        auto_pad: AutoPad | None = None,
    ) -> Outlet:
        """The `p`-norm of each window."""
        window = _pool_window(self._outlet, kernel_shape, strides, pads, dilations, auto_pad)
        return emit("LpPool", self, p=p, **switches(ceil_mode=ceil_mode), **window)

    def global_max_pool(self) -> Outlet:
        """The largest element of each channel; the spatial axes stay, with size 1."""
        return emit("GlobalMaxPool", self)

    def global_average_pool(self) -> Outlet:
        """The mean of each channel; the spatial axes stay, with size 1."""
        return emit("GlobalAveragePool", self)


def _spatial_rank(*operands: Any) -> int | None:
    return next((len(given.shape) - 2 for given in operands if given.shape is not None), None)


def _pool_window(
    x: Outlet,
    kernel_shape: Axes,
    strides: Axes | None,
    pads: Axes | None,
    dilations: Axes | None,
    auto_pad: AutoPad | None,
) -> dict[str, Any]:
    rank = len(kernel_shape) if isinstance(kernel_shape, list | tuple) else _spatial_rank(x)
    window = _window(
        rank, auto_pad, kernel_shape=kernel_shape, strides=strides, pads=pads, dilations=dilations
    )
    if window.get("dilations") == [1] * (rank or 0):
        del window["dilations"]  # Older pools have no such attribute.
    return window


def _window(rank: int | None, auto_pad: AutoPad | None, **settings: Axes | None) -> dict[str, Any]:
    """A window's attributes, each with a value for every spatial axis."""
    window: dict[str, Any] = {"auto_pad": auto_pad}
    if settings["pads"] is not None and auto_pad not in (None, "NOTSET"):
        raise GraphError(f"Give either pads or auto_pad={auto_pad!r}, and not both.")
    for name, setting in settings.items():
        if setting is None or isinstance(setting, AttrRef):
            window[name] = setting
            continue
        values = as_ints(setting, name)
        if isinstance(setting, int | np.integer):
            if rank is None:
                raise GraphError(f"The input's rank is unknown, so list {name} for each axis.")
            values *= rank
        window[name] = values * 2 if name == "pads" and len(values) == rank else values
    return window

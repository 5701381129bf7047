"""Softmax and the normalisations."""

from __future__ import annotations

from collections.abc import Callable

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import as_int, axis_for, from_front, rank_of
from graphkit.ir.fluent.base import Operand, OutletMixin, atomic, holds_floats, outlet_like
from graphkit.ir.fluent.emit import emit, has_old_meaning, has_operator
from graphkit.types import FLOAT32


class Normalization(OutletMixin):
    """Channels are on axis 1. A scale or bias that is left out is 1 or 0."""

    __slots__ = ()

    def softmax(self, axis: int = -1) -> Outlet:
        """Exponentials that sum to 1 along one axis."""
        return _along_one_axis(self._outlet, "Softmax", axis)

    def log_softmax(self, axis: int = -1) -> Outlet:
        """The logarithm of `softmax`."""
        return _along_one_axis(self._outlet, "LogSoftmax", axis)

    def hardmax(self, axis: int = -1) -> Outlet:
        """1 at the first largest element along one axis, and 0 elsewhere."""
        return _along_one_axis(self._outlet, "Hardmax", axis)

    @atomic
    def normalize(self, axis: int = -1, epsilon: float = 1e-12) -> Outlet:
        """Divided by its Euclidean norm along an axis, or by `epsilon` if that is larger."""
        x = self._outlet
        return x / x.reduce_l2(axis).maximum(epsilon)

    @atomic
    def layer_norm(
        self,
        scale: Operand | None = None,
        bias: Operand | None = None,
        axis: int = -1,
        epsilon: float = 1e-5,
    ) -> Outlet:
        """Mean 0 and variance 1 over the axes from `axis` on, then scaled and shifted."""
        x = self._outlet
        if scale is not None and has_operator(x, "LayerNormalization"):
            return emit("LayerNormalization", x, scale, B=bias, axis=axis, epsilon=epsilon)
        axes = _trailing_axes(x, axis, "layer_norm")
        return _affine(_precisely(x, lambda wide: _standardized(wide, axes, epsilon)), scale, bias)

    @atomic
    def rms_norm(
        self, scale: Operand | None = None, axis: int = -1, epsilon: float = 1e-5
    ) -> Outlet:
        """Divided by its root mean square over the axes from `axis` on, then scaled."""
        x = self._outlet
        if scale is not None and has_operator(x, "RMSNormalization"):
            return emit("RMSNormalization", x, outlet_like(scale, x), axis=axis, epsilon=epsilon)
        axes = _trailing_axes(x, axis, "rms_norm")
        return _affine(_precisely(x, lambda wide: _over_rms(wide, axes, epsilon)), scale, None)

    @atomic
    def batch_norm(
        self, scale: Operand, bias: Operand, mean: Operand, var: Operand, epsilon: float = 1e-5
    ) -> Outlet:
        """Each channel normalised by a stored mean and variance, then scaled and shifted."""
        x = self._outlet
        parameters = [outlet_like(parameter, x) for parameter in (scale, bias, mean, var)]
        return emit("BatchNormalization", x, *parameters, epsilon=epsilon)

    def instance_norm(self, scale: Operand, bias: Operand, epsilon: float = 1e-5) -> Outlet:
        """Mean 0 and variance 1 in each channel of each item, then scaled and shifted."""
        return emit("InstanceNormalization", self, scale, bias, epsilon=epsilon)

    @atomic
    def group_norm(
        self, scale: Operand, bias: Operand, num_groups: int, epsilon: float = 1e-5
    ) -> Outlet:
        """Mean 0 and variance 1 in each group of channels, then scaled and shifted by channel."""
        x = self._outlet
        if not has_old_meaning(x, "GroupNormalization"):
            return emit(
                "GroupNormalization", x, scale, bias, num_groups=num_groups, epsilon=epsilon
            )
        spatial = range(1, rank_of(x, "group_norm") - 1)
        channels = x.shape[1] if x.shape and len(x.shape) > 1 else None
        if as_int(num_groups, "num_groups") < 1 or (
            isinstance(channels, int) and channels % num_groups
        ):
            raise GraphError(f"The channels of {x.type} do not divide into {num_groups} groups.")
        groups = _precisely(
            x.reshape(0, num_groups, -1), lambda wide: _standardized(wide, [2], epsilon)
        )
        factor, offset = (outlet_like(given, x).unsqueeze(spatial) for given in (scale, bias))
        return groups.reshape(x.shape_of()) * factor + offset

    layer_normalization = layer_norm
    rms_normalization = rms_norm
    batch_normalization = batch_norm
    instance_normalization = instance_norm
    group_normalization = group_norm


@atomic
def _along_one_axis(x: Outlet, op_type: str, axis: int) -> Outlet:
    # Older opsets flatten from the axis on, which is the same only for the last one.
    if not has_old_meaning(x, op_type) or as_int(axis, "axis") == -1:
        return emit(op_type, x, axis=axis_for(x, axis))
    if x.shape is None and op_type != "Hardmax":
        shifted = x - x.reduce_max(axis)
        powers = shifted.exp()
        total = powers.reduce_sum(axis)
        return powers / total if op_type == "Softmax" else shifted - total.log()
    last = rank_of(x, "hardmax") - 1
    if from_front(axis, last + 1) == last:
        return emit(op_type, x, axis=last)
    return emit(op_type, x.swap_axes(axis, last), axis=last).swap_axes(axis, last)


def _trailing_axes(x: Outlet, axis: int, purpose: str) -> list[int]:
    if x.shape is None and as_int(axis, "axis") < 0:
        return list(range(axis, 0))
    rank = rank_of(x, purpose)
    return list(range(from_front(axis, rank) - rank, 0))


def _precisely(x: Outlet, compute: Callable[[Outlet], Outlet]) -> Outlet:
    """Statistics of 16-bit floats are taken in float32, where squares do not overflow."""
    if x.dtype is not None and holds_floats(x) and x.dtype.itemsize < FLOAT32.itemsize:
        return compute(x.cast(FLOAT32)).cast(x.dtype)
    return compute(x)


def _standardized(x: Outlet, axes: list[int], epsilon: float) -> Outlet:
    return _over_rms(x - x.reduce_mean(axes), axes, epsilon)


def _over_rms(x: Outlet, axes: list[int], epsilon: float) -> Outlet:
    return x / ((x**2).reduce_mean(axes) + epsilon).sqrt()


def _affine(x: Outlet, scale: Operand | None, bias: Operand | None) -> Outlet:
    x = x if scale is None else x * scale
    return x if bias is None else x + bias

"""A convolution's weights, rearranged so that kernels read them in order."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from graphkit.ir import Outlet
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.ops.elementwise import copy, fill, reshape
from graphkit.types import Array, DType


def constants(ctx: Context, count: int, dtype: DType, value: float = 0) -> View:
    """At least `count` times a value, which kernels read in place of padding."""
    size = 1 << max(count, 4096).bit_length()
    return ctx.packed(("padding", size, dtype, value), [], lambda: np.full(size, value, dtype))


@attrs.frozen
class Filters:
    """The weights of a Conv or ConvTranspose. Channel counts are those of one group."""

    outlet: Outlet
    dtype: DType
    """What the kernels compute in."""
    groups: int
    in_channels: int
    out_channels: int
    kernel_shape: tuple[int, ...]
    is_transposed: bool = False

    @property
    def is_depthwise(self) -> bool:
        """Whether each of several output channels depends on its own input channel alone."""
        return self.groups > 1 and self.in_channels == self.out_channels == 1

    def side_by_side(self) -> Filters:
        """Depthwise weights seen as one group, so that their channels are adjacent when packed."""
        return attrs.evolve(self, groups=1, out_channels=self.groups, is_transposed=False)

    def panels(self, ctx: Context, taps: Sequence[range], width: int, inputs: int = 0) -> View:
        """The weights as [group][panel][*taps][input channel][`width` output channels].

        Zeros pad the input channels to `inputs`. Constants are packed once, and other weights in
        every run.
        """
        panels = blocks_in(self.out_channels, width)
        shape = (self.groups, panels, *map(len, taps), max(inputs, self.in_channels), width)
        if self.outlet.tensor is not None:
            key = ("filters", self._stored_shape, self.is_transposed, tuple(taps), shape)
            return ctx.packed(key, [self.outlet], lambda w: self._pack_on_host(w, taps, shape))
        packed = ctx.empty(shape, self.dtype)
        self._pack_on_device(ctx, taps, packed)
        return packed

    @property
    def _stored_shape(self) -> tuple[int, ...]:
        channels = (self.out_channels, self.in_channels)
        return (self.groups, *channels[:: -1 if self.is_transposed else 1], *self.kernel_shape)

    @property
    def _outputs_first(self) -> tuple[int, ...]:
        """The permutation from the stored shape to [group][output][*taps][input]."""
        outputs, inputs = (2, 1) if self.is_transposed else (1, 2)
        return (0, outputs, *range(3, len(self._stored_shape)), inputs)

    def _pack_on_host(self, weights: Array, taps: Sequence[range], shape: Sequence[int]) -> Array:
        *_, inputs, width = shape
        source = weights.reshape(self._stored_shape).transpose(self._outputs_first)
        # Each range runs to the end of its axis, forwards or backwards.
        chosen = [slice(each.start, None, each.step) for each in taps]
        source = source[(slice(None), slice(None), *chosen)]
        if self.out_channels % width == 0 and inputs == self.in_channels:
            # Still a view, so that uploading it is the only copy.
            panels = source.reshape(self.groups, -1, width, *source.shape[2:])
            return np.moveaxis(panels, 2, -1).astype(self.dtype, copy=False)
        packed = np.zeros(shape, self.dtype)
        for panel, first in enumerate(range(0, self.out_channels, width)):
            part = np.moveaxis(source[:, first : first + width], 1, -1)
            packed[:, panel, ..., : self.in_channels, : part.shape[-1]] = part
        return packed

    def _pack_on_device(self, ctx: Context, taps: Sequence[range], packed: View) -> None:
        source = reshape(ctx, ctx.view(self.outlet), self._stored_shape)
        source = source.transposed(self._outputs_first)
        for axis, chosen in enumerate(taps, start=2):
            source = source.sliced(axis, chosen.start, len(chosen), chosen.step)
        width, last = packed.shape[-1], packed.rank - 1
        target = packed.sliced(-2, 0, self.in_channels).transposed((0, 1, last, *range(2, last)))
        full_panels, rest = divmod(self.out_channels, width)
        if rest or packed.shape[-2] > self.in_channels:
            fill(ctx, packed, 0)
        for first, panels, lanes in ((0, full_panels, width), (full_panels, 1, rest)):
            if panels and lanes:
                place = target.sliced(1, first, panels).sliced(2, 0, lanes)
                part = source.sliced(1, first * width, panels * lanes)
                copy(ctx, reshape(ctx, part, place.shape), place)

"""The two sides of an integer convolution, and how their levels share 32-bit lanes."""

from __future__ import annotations

import math

import attrs
import numpy as np

from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.types import INT32, UINT8, Array, DType, Tensor

DEEPEST_GROUP = 1 << 15
"""A longer sum could pass 32 bits, where the floats of a Q/DQ group would not."""
SMALL = 64
"""Two products of a byte with a weight of at most this size fit 16 bits."""


@attrs.frozen
class Lanes:
    """How many terms share a lane, and the function in dot_products.cl that multiplies them."""

    terms: int
    products: str

    @property
    def bits(self) -> int:
        """The room for one term."""
        return 32 // self.terms

    @property
    def weight_dtype(self) -> DType:
        """That of a weight less its zero point."""
        return np.dtype(f"i{self.bits // 8}")

    @property
    def level_dtype(self) -> DType:
        """That of an input's level, once it is unsigned."""
        return np.dtype(f"u{self.bits // 8}")


PAIRS = Lanes(2, "pair_products")
_QUADS = Lanes(4, "quad_products")
_SMALL_QUADS = Lanes(4, "small_quad_products")


@attrs.frozen
class Image:
    """Bytes, and their one zero point."""

    levels: View
    zero: View

    @property
    def flip(self) -> int:
        """What makes the bytes unsigned, by an exclusive or."""
        return 0 if self.levels.dtype == UINT8 else 128


@attrs.frozen
class ConstantFilters:
    """Bytes as [output channel][input channel][*taps], with one zero point or one a channel."""

    levels: Tensor
    zeros: Tensor | None
    groups: int

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the levels."""
        return self.levels.shape

    @property
    def tensors(self) -> list[Tensor]:
        """What anything made from the filters depends on."""
        return [self.levels, *filter(None, [self.zeros])]

    def centred(self) -> Array:
        """The levels less their zero points."""
        zeros = np.asarray(self.zeros or 0, np.int16).reshape(-1, *[1] * (len(self.shape) - 1))
        return np.subtract(self.levels.numpy(), zeros, dtype=np.int16)

    def totals(self) -> Array:
        """The sum of each output channel's centred levels."""
        sums: Array = self.levels.numpy().reshape(self.shape[0], -1).sum(axis=1, dtype=np.int64)
        sums -= np.asarray(self.zeros or 0, np.int64).reshape(-1) * math.prod(self.shape[1:])
        return sums

    def lanes(self, ctx: Context) -> Lanes:
        """The quickest form in which no product or sum saturates."""

        def extremes() -> tuple[int, int]:
            centred = self.centred()
            return int(centred.min()), int(centred.max())

        return _lanes(ctx.target, *ctx.once("extremes", self.tensors, extremes))


@attrs.frozen
class ComputedFilters:
    """As `ConstantFilters`, but known only in a run. The zero points broadcast to the levels."""

    levels: View
    zeros: View | None
    groups: int

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the levels."""
        return self.levels.shape

    def lanes(self, ctx: Context) -> Lanes:
        """Pairs hold any byte less any zero point."""
        return PAIRS


Filters = ConstantFilters | ComputedFilters


def _lanes(target: Target, low: int, high: int) -> Lanes:
    if low < -128 or high > 127:
        return PAIRS
    if target.family == "gpu" or target.has_byte_dot:
        return _QUADS
    return _SMALL_QUADS if max(-low, high) <= SMALL else PAIRS


def as_lanes(x: View) -> View:
    """The same bytes as 32-bit integers along the last axis. They have to be aligned."""
    terms = INT32.itemsize // x.dtype.itemsize
    strides = (*[stride // terms for stride in x.strides[:-1]], 1)
    shape = (*x.shape[:-1], x.shape[-1] // terms)
    return View(x.storage, INT32, shape, strides, x.offset // terms)

"""3x3 convolution on CPUs by Winograd's F(4x4, 3x3), in a quarter of the multiplications."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import attrs
import numpy as np

from graphkit.providers.opencl.conv.direct import register_tile
from graphkit.providers.opencl.conv.filters import Filters, zeros
from graphkit.providers.opencl.conv.geometry import Sweep, four
from graphkit.providers.opencl.frames import blocks_in
from graphkit.providers.opencl.sources import kernel_source
from graphkit.types import FLOAT32, Array

if TYPE_CHECKING:
    from graphkit.providers.opencl.chains import Chain
    from graphkit.providers.opencl.lowering import Lowering
    from graphkit.providers.opencl.views import View

__all__ = ["convolve_by_winograd", "winograd_pays"]

_TILE = 4
_PATCH = 6
_POINTS = _PATCH * _PATCH
_FEWEST_CHANNELS = 16
# The transformed weights are four times as large, and fewer tiles do not repay reading them.
_FEWEST_TILES = 12
_LARGEST_SHARE_OF_PRODUCTS = 0.55
_MOST_GROUPS = 4096
# Keeps the 36 points of a patch from falling in the same cache set.
_POINT_GAP = 16


def winograd_pays(ctx: Lowering, filters: Filters, sweep: Sweep) -> bool:
    """Whether the method applies, and is faster than direct convolution."""
    applies = (
        ctx.target.family == "cpu"
        and filters.kernel_shape == (3, 3)
        and filters.dtype == FLOAT32
        and filters.groups == 1
        and filters.is_constant
        and not filters.is_transposed
        and filters.in_channels % ctx.target.width == 0
        and min(filters.in_channels, filters.out_channels) >= _FEWEST_CHANNELS
        and all(window.stride == window.dilation == 1 for window in sweep.windows)
    )
    if not applies:
        return False
    tiles = _patches(sweep).pixel_count
    share = tiles * _POINTS / (sweep.pixel_count * sweep.tap_count)
    pays = tiles >= _FEWEST_TILES and share <= _LARGEST_SHARE_OF_PRODUCTS
    # The first size decides, so that another size neither builds kernels nor packs weights.
    return ctx.remembered(("winograd", filters.outlet.name), pays)


def convolve_by_winograd(
    ctx: Lowering, x: View, filters: Filters, sweep: Sweep, chain: Chain
) -> None:
    """Convolve an image whose channels are adjacent, and pass the sums to `chain`."""
    rows, vectors = register_tile(ctx.target)
    patches = _patches(sweep)
    channels = filters.in_channels
    blocks = blocks_in(patches.pixel_count, rows)
    point_step = rows * channels + _POINT_GAP
    points = ctx.empty((blocks, _POINTS, point_step), FLOAT32).storage
    padding = zeros(ctx, channels, FLOAT32).storage
    ctx.launch_items(
        kernel_source("conv/winograd_input.cl", ROWS=rows),
        [x, padding, *patches.arguments(x.strides), channels, point_step, blocks * rows, points],
        blocks * rows,
    )

    width = vectors * ctx.target.width
    weights = filters.transformed_panels(ctx, sweep.taps, width, _transform_weights)
    sizes = four((window.output_size for window in patches.windows), 1, patches.pixel_count)
    sizes += four((window.output_size for window in sweep.windows), 1)
    ctx.launch(
        kernel_source("conv/winograd_output.cl", ROWS=rows, VECTORS=vectors, **chain.defines),
        [points, weights.storage, sizes, channels, filters.out_channels, point_step, *chain.args],
        (min(blocks, _MOST_GROUPS), weights.shape[0]),
    )


def _patches(sweep: Sweep) -> Sweep:
    """The sweep of the 6x6 patches that give the 4x4 tiles of `sweep`'s result."""
    windows = [
        attrs.evolve(w, kernel=_PATCH, stride=_TILE, output_size=blocks_in(w.output_size, _TILE))
        for w in sweep.windows
    ]
    return Sweep.whole(sweep.batch, windows)


def _transform_weights(panels: Array) -> Array:
    """Panels of 3x3 taps as panels of 36 points, those of kernels_cl/conv/winograd.cl."""
    near, far = math.sqrt(0.5), math.sqrt(2)
    points = (0, near, -near, far, -far)
    matrix = [
        np.array([1, point, point**2]) / math.prod(point - p for p in points if p != point)
        for point in points
    ]
    matrix.append(np.array([0, 0, 1]))
    taps = panels.reshape(panels.shape[1], 9, -1)
    with np.errstate(all="ignore"):
        transformed: Array = np.kron(matrix, matrix).astype(FLOAT32) @ taps
    return transformed

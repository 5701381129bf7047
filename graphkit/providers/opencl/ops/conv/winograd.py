"""3x3 convolution on CPUs by Winograd's F(4x4, 3x3), in a quarter of the multiplications.

It spreads rounding errors over each 4x4 tile of the result. So it is kept from hand-made filters,
whose results users expect to be exact, and its kernels convolve directly where a patch is uneven.
"""

from __future__ import annotations

import attrs
import numpy as np

from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, round_up
from graphkit.providers.opencl.codegen.sources import kernel_source, type_defines
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.ops.conv.direct import register_tile
from graphkit.providers.opencl.ops.conv.filters import Filters, constants
from graphkit.providers.opencl.ops.conv.finishing import Finish
from graphkit.providers.opencl.ops.conv.geometry import Sweep
from graphkit.types import BOOL, FLOAT32, Array
from graphkit.types.tracing import greatest, present_value

_TILE = 4
_PATCH = 6
_POINTS = _PATCH * _PATCH
_FEWEST_CHANNELS = 16
# What a work-item keeps in private memory: blocks of tiles, and input channels' weights.
_BLOCKS = 6
_CHUNK = 64
# Transforming the weights takes about as long as this many tiles.
_WEIGHT_TRANSFORM_TILES = 3
_LARGEST_SHARE_OF_WORK = 0.75
_ITEMS_PER_CORE = 2

# How many times a patch's peak may exceed that of any window in it.
_MOST_CONTRAST = 32
# Below these, no transformed value or sum of products can overflow.
_LARGEST_PEAK = "0x1p70f"
_LARGEST_WEIGHT = 2.0**24
_LARGEST_GAIN = 2.0**20
_FEWEST_MAGNITUDES = 16


def winograd_pays(ctx: Context, filters: Filters, sweep: Sweep) -> bool:
    """Whether the method applies, is faster than direct convolution, and suits the weights."""
    applies = (
        ctx.math_shortcuts
        and ctx.target.family == "cpu"
        and filters.outlet.tensor is not None
        and filters.kernel_shape == (3, 3)
        and filters.dtype == FLOAT32
        and filters.groups == 1
        and not filters.is_transposed
        and filters.in_channels % ctx.target.width == 0
        and min(filters.in_channels, filters.out_channels) >= _FEWEST_CHANNELS
        and all(window.stride == window.dilation == 1 for window in sweep.windows)
    )
    if not applies:
        return False
    rows, _ = register_tile(ctx.target)
    tiles = round_up(_patches(sweep).pixel_count, rows) + _WEIGHT_TRANSFORM_TILES
    direct_work = round_up(sweep.pixel_count, rows) * sweep.tap_count
    pays = present_value(tiles) * _POINTS <= _LARGEST_SHARE_OF_WORK * present_value(direct_work)
    # The first size decides, so that another size builds no kernel.
    pays = ctx.first_choice(("winograd", filters.outlet.name), pays)
    return pays and _gains(ctx, filters).size > 0


def _gains(ctx: Context, filters: Filters) -> View:
    return ctx.packed("winograd gains", [filters.outlet], _channel_gains)


def _channel_gains(weights: Array) -> Array:
    """How strongly each input channel weighs in any filter; empty if the weights are unsuited.

    The least gain is 1, so that no input vanishes when it is multiplied by its gain.
    """
    magnitudes = np.abs(weights, dtype=FLOAT32)
    peaks = magnitudes.max(axis=(1, 2, 3))
    is_live = peaks > 0
    if not peaks.max() <= _LARGEST_WEIGHT or (_look_hand_made(magnitudes) & is_live).any():
        return np.empty(0, FLOAT32)
    magnitudes /= np.where(is_live, peaks, 1)[:, None, None, None]
    gains: Array = np.maximum(magnitudes.max(axis=0).max(axis=(1, 2)) * _LARGEST_GAIN, 1)
    return gains


def _look_hand_made(magnitudes: Array) -> Array:
    """For each filter, whether a sample of its channels has few values, or only whole numbers."""
    step = magnitudes.shape[1] // _FEWEST_CHANNELS
    sample = np.sort(magnitudes[:, ::step].reshape(len(magnitudes), -1))
    distinct = 1 + np.count_nonzero(np.diff(sample), axis=1)
    hand_made: Array = (distinct < _FEWEST_MAGNITUDES) | (sample == np.rint(sample)).all(axis=1)
    return hand_made


def convolve_by_winograd(
    ctx: Context, x: View, filters: Filters, sweep: Sweep, finish: Finish
) -> None:
    """Convolve an image whose channels are adjacent, and pass the sums to `finish`."""
    rows, vectors = register_tile(ctx.target)
    rows = round_up(rows, 2)  # the last block may be a half
    patches = _patches(sweep)
    channels = filters.in_channels
    blocks = blocks_in(patches.pixel_count, rows)
    spare = blocks_in(channels, _CHUNK) * ctx.target.width
    points = ctx.empty((blocks, _POINTS, channels * rows + spare), FLOAT32).storage
    is_uneven = ctx.empty((blocks * rows,), BOOL).storage
    image: list[Argument] = [x, constants(ctx, channels, FLOAT32).storage]
    image += [*patches.arguments(x.strides), *(w.output_size for w in sweep.windows), channels]
    limits = {"MOST_CONTRAST": _MOST_CONTRAST, "LARGEST_PEAK": _LARGEST_PEAK}
    ctx.launch_items(
        kernel_source("conv/winograd_input.cl", ROWS=rows, CHUNK=_CHUNK, **limits),
        [*image, _gains(ctx, filters).storage, blocks * rows, points, is_uneven],
        blocks * rows,
    )

    weights = filters.panels(ctx, sweep.taps, vectors * ctx.target.width)
    panels = weights.shape[1]
    wanted_runs = blocks_in(_ITEMS_PER_CORE * ctx.target.compute_units, panels)
    blocks_per_item = blocks_in(blocks, greatest(wanted_runs, blocks_in(blocks, _BLOCKS)))
    source = kernel_source(
        "conv/winograd_output.cl",
        ROWS=rows,
        VECTORS=vectors,
        BLOCKS=_BLOCKS,
        IS_PLAIN=finish.chain.is_plain,
        CHUNK=_CHUNK,
        **type_defines("X", FLOAT32),
        **finish.chain.defines,
    )
    args = [*image, points, is_uneven, weights.storage, filters.out_channels, blocks_per_item]
    ctx.launch(source, [*args, *finish.args], (blocks_in(blocks, blocks_per_item), panels))


def _patches(sweep: Sweep) -> Sweep:
    """The sweep of the 6x6 patches that give the 4x4 tiles of `sweep`'s result."""
    windows = [
        attrs.evolve(w, kernel=_PATCH, stride=_TILE, output_size=blocks_in(w.output_size, _TILE))
        for w in sweep.windows
    ]
    return Sweep.whole(sweep.batch, windows)

"""Integer convolution with any window and any number of groups."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs
import numpy as np

from graphkit.ops import Window
from graphkit.providers.opencl.codegen.expressions import Expr, code, load
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, reciprocals, round_up, tiling
from graphkit.providers.opencl.codegen.sources import kernel_source
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.ops.conv.geometry import int4
from graphkit.providers.opencl.ops.elementwise import compute, copy, fill, reshape
from graphkit.providers.opencl.ops.integers.finishing import Finish
from graphkit.providers.opencl.ops.integers.operands import (
    ComputedFilters,
    ConstantFilters,
    Filters,
    Image,
    Lanes,
    as_lanes,
)
from graphkit.providers.opencl.ops.products.gpu_blocking import GPU_PANEL, launch_product
from graphkit.types import INT32, UINT8, Array
from graphkit.types.tracing import for_each_shape

_TILES_IN_A_BLOCK = 64
_BLOCK_BYTES = 32 * 1024
_ITEMS_PER_CORE = 4


def convolve_directly(
    ctx: Context, x: Image, filters: Filters, windows: Sequence[Window], finish: Finish
) -> None:
    """Convolve an image, and pass the sums to `finish`."""
    lanes, groups = filters.lanes(ctx), filters.groups
    image = _staged(ctx, x, filters, windows)
    batch_step, *steps, group_step, _ = image.strides
    taps, length = [window.kernel for window in windows], image.shape[-1]
    tap_steps = [step * window.dilation for step, window in zip(steps, windows, strict=True)]
    # Taps that adjoin in memory are read as one run, which matters when channels are few.
    if taps[-1] > 1 and tap_steps[-1] == length:
        taps[-1], length = 1, length * taps[-1]
    outputs = [window.output_size for window in windows]
    window_steps = [step * window.stride for step, window in zip(steps, windows, strict=True)]
    runs, positions = int4(taps, 1, length), int4(outputs, 1)
    is_gpu = ctx.target.family == "gpu"
    run_terms = round_up(length, 4) if is_gpu else length
    weights = _panels(ctx, filters, length, run_terms)

    args: list[Argument] = [image, weights.storage, positions + runs]
    args.append(int4(window_steps, 0, batch_step) + int4(tap_steps, 0, group_step))
    pixels, depth = image.shape[0] * math.prod(outputs), math.prod(taps) * run_terms
    shape = (groups, 1, 1, 1, 1, pixels, filters.shape[0] // groups, groups)
    if is_gpu:
        args += [*reciprocals([run_terms, *runs[:2], *positions[:3]]), *finish.parameters(x)]
        defines = {"X_MULADD(a, b, c)": f"{lanes.products}(a, b, c)", **finish.defines}
        launch_product(
            ctx, "integers/direct_gpu.cl", INT32, args, shape, depth, finish.chain, defines
        )
        return
    rows = 7 if ctx.target.registers >= 32 else 5
    source = kernel_source(
        "integers/direct_cpu.cl", ROWS=rows, TALLEST=rows * _TILES_IN_A_BLOCK,
        PRODUCTS=lanes.products, **finish.defines,
    )  # fmt: skip
    blocks = _tiling(ctx.target, shape, depth, rows)
    args += [shape, blocks, *finish.parameters(x), *finish.chain.args]
    ctx.launch_items(source, args, blocks[-1])


@for_each_shape
def _tiling(target: Target, shape: Sequence[int], depth: int, tile_rows: int) -> tuple[int, ...]:
    """Blocks whose pixels stay in the first-level cache, and that share out evenly.

    Cores share the smaller of the two operands, and each has its own part of the other.
    """
    pixels, channels, groups = shape[-3:]
    wanted = blocks_in(_ITEMS_PER_CORE * target.compute_units, groups)
    tiles, panels = blocks_in(pixels, tile_rows), blocks_in(channels, 2 * target.width)
    cached = _BLOCK_BYTES // (tile_rows * (4 * depth + channels))
    bands = blocks_in(tiles, min(max(cached, 8), _TILES_IN_A_BLOCK))
    if pixels >= channels:
        bands = round_up(max(bands, wanted), target.compute_units)
    rows = tile_rows * blocks_in(tiles, bands)
    across = blocks_in(wanted, blocks_in(pixels, rows))
    return tiling(shape, rows, 2 * target.width * blocks_in(panels, across))


def _staged(ctx: Context, x: Image, filters: Filters, windows: Sequence[Window]) -> View:
    """The padded image as lanes of unsigned levels: [batch][*axes][group][lane].

    It is copied only if it must be. For computed filters, the copy also loses the zero point.
    """
    lanes, groups, channels = filters.lanes(ctx), filters.groups, filters.shape[1]
    batch, _, *sizes = x.levels.shape
    source = x.levels.transposed((0, *range(2, x.levels.rank), 1)).reinterpreted(UINT8)
    source = source.regrouped((batch, *sizes, groups, channels))
    whole = _aligned_lanes(source) if lanes.terms == 4 else None
    is_padded = any(window.pad_begin or window.pad_end for window in windows)
    if whole is not None and not is_padded and not x.flip:
        return whole

    def level(bytes_: View) -> Expr:
        value = load(bytes_)
        return cast(code("{0} ^ #128", UINT8, value) if x.flip else value, INT32)

    zero, is_centred = level(x.zero.reinterpreted(UINT8)), isinstance(filters, ComputedFilters)
    padded = [w.pad_begin + w.input_size + w.pad_end for w in windows]
    image = inside = ctx.empty((batch, *padded, groups, blocks_in(channels, lanes.terms)), INT32)
    for axis, window in enumerate(windows, start=1):
        inside = inside.sliced(axis, window.pad_begin, window.input_size)
    if is_padded:
        ones = 0 if is_centred else sum(1 << shift for shift in range(0, 32, lanes.bits))
        compute(ctx, code(f"{{0}} * #{ones}", INT32, zero), image)
    if whole is not None:
        flips = -0x7F7F7F80 if x.flip else 0
        compute(ctx, code(f"{{0}} ^ #{flips}", INT32, load(whole)), inside)
    elif channels <= 4 and source.strides[-1] != 1 and not is_centred:
        # A few planes, such as a picture's colours, are joined a vector of pixels at a time.
        for lane, first in enumerate(range(0, channels, lanes.terms)):
            places = range(min(lanes.terms, channels - first))
            planes = [level(source.sliced(-1, first + place, 1)) for place in places]
            text = " | ".join(f"{{{place}}} << {place * lanes.bits}" for place in places)
            compute(ctx, code(text, INT32, *planes), inside.sliced(-1, lane, 1))
    else:
        value = apply("Sub", level(source), zero) if is_centred else level(source)
        terms = _as_terms(inside, lanes).sliced(-1, 0, channels)
        compute(ctx, cast(value, terms.dtype), terms)
    return image


def _aligned_lanes(x: View) -> View | None:
    """Bytes as 32-bit integers along the last axis, if they are aligned."""
    steps = [0 if size == 1 else step for size, step in zip(x.shape, x.strides, strict=True)]
    if steps[-1] != 1 or any(each % 4 for each in (x.offset, x.shape[-1], *steps[:-1])):
        return None
    return as_lanes(attrs.evolve(x, strides=tuple(steps)))


def _as_terms(x: View, lanes: Lanes) -> View:
    count = lanes.terms
    shape, strides = (*x.shape[:-1], x.shape[-1] * count), [step * count for step in x.strides]
    return View(x.storage, lanes.level_dtype, shape, (*strides[:-1], 1), x.offset * count)


def _panels(ctx: Context, filters: Filters, run_length: int, run_terms: int) -> View:
    """[group][panel][run][`run_terms`][output channel]. The terms that no level fills are zeros."""
    target, lanes, groups = ctx.target, filters.lanes(ctx), filters.groups
    outputs, inputs, *kernel = filters.shape
    outputs, taps, tap_lanes = outputs // groups, math.prod(kernel), blocks_in(inputs, lanes.terms)
    width = GPU_PANEL if target.family == "gpu" else 2 * target.width
    panels, runs = blocks_in(outputs, width), taps * tap_lanes // run_length
    # The channels up to `kept` are in their own places. Each later vector has the last ones.
    kept = outputs if target.family == "gpu" else outputs // target.width * target.width or outputs
    repeats = (panels * width - kept) // target.width if kept % target.width == 0 else 0
    repeats *= target.family == "cpu"
    shape = (groups, panels, runs, run_terms, width)

    def place(packed: Array, constant: ConstantFilters) -> None:
        rows = np.zeros((groups, panels * width, taps, tap_lanes * lanes.terms), lanes.weight_dtype)
        centred = constant.centred().reshape(groups, outputs, inputs, taps).swapaxes(2, 3)
        rows[:, :kept, :, :inputs] = centred[:, :kept]
        for first in range(kept, kept + repeats * target.width, target.width):
            rows[:, first : first + target.width, :, :inputs] = centred[:, -target.width :]
        words = rows.view(INT32).reshape(groups, panels, width, runs, run_length)
        packed[..., :run_length, :] = np.moveaxis(words, 2, -1)
        packed[..., run_length:, :] = 0

    if isinstance(filters, ConstantFilters):
        return ctx.once(
            ("integer panels", lanes, shape, run_length),
            filters.tensors,
            lambda: ctx.filled(shape, INT32, lambda packed: place(packed, filters)),
        )

    value = cast(load(filters.levels), lanes.weight_dtype)
    if filters.zeros is not None:
        value = apply("Sub", value, cast(load(filters.zeros), value.dtype))
    centred = compute(ctx, value, ctx.empty(filters.shape, value.dtype))
    centred = centred.regrouped((groups, outputs, inputs, taps)).swapped()
    words = ctx.empty((groups, panels * width, taps, tap_lanes), INT32)
    rows = _as_terms(words, lanes).reinterpreted(value.dtype).sliced(-1, 0, inputs)
    fill(ctx, words, 0)
    copy(ctx, centred.sliced(1, 0, kept), rows.sliced(1, 0, kept))
    for first in range(kept, kept + repeats * target.width, target.width):
        last = centred.sliced(1, outputs - target.width, target.width)
        copy(ctx, last, rows.sliced(1, first, target.width))
    packed = ctx.empty(shape, INT32)
    if run_terms > run_length:
        fill(ctx, packed, 0)
    words = reshape(ctx, words, (groups, panels, width, runs, run_length))
    copy(ctx, words.transposed((0, 1, 3, 4, 2)), packed.sliced(3, 0, run_length))
    return packed

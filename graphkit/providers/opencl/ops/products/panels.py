"""The right operands of products, as panels of columns. Narrow weights stay narrow in them.

kernels_cl/matmul/narrow.cl describes the layouts.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

import attrs
import numpy as np

from graphkit.providers.narrow import Narrow, narrow_form
from graphkit.providers.opencl.codegen.matrix_stacks import (
    MatrixAxes,
    blocks_in,
    round_up,
    streaming_tiling,
    tiling,
)
from graphkit.providers.opencl.codegen.sources import (
    STORED_TYPES,
    computed_dtype,
    kernel_source,
    type_defines,
)
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.ops.products.gpu_blocking import GPU_PANEL
from graphkit.types import FLOAT16, FLOAT32, INT32, Array, DType, Tensor, as_dtype, is_float
from graphkit.types.memory import release_pages

ROUNDED_GROUP = 32
"""How many terms of a left operand share a scale when it is rounded to bytes."""

_HALF_BITS: DType = np.dtype(np.uint16)
_WORD: DType = np.dtype(np.uint32)
_BFLOAT16 = as_dtype("bfloat16")
_SLAB_BYTES = 1 << 22
_SHARED_FROM_BYTES = 1 << 24
# Smaller weights stay in the caches, where their size costs nothing.
_FEWEST_TO_HALVE = 1 << 16


@attrs.frozen
class Panels:
    """A right operand, and how kernels read it."""

    view: View
    """[..., panels, lines, columns in a panel]"""
    reader: str = ""
    """The file under kernels_cl/ through which a CPU reads them, unless they are plain."""
    macros: Mapping[str, object] = attrs.Factory(dict)
    block: int = 0
    """With levels, how many terms share a scale."""
    zero: float = 0.0
    """With levels, the zero point if they all have the same."""
    may_round_input: bool = False

    @property
    def defines(self) -> dict[str, object]:
        """The macros that the kernels need."""
        return {"B_STORED": STORED_TYPES[self.view.dtype], **self.macros}

    @property
    def args(self) -> list[Argument]:
        """The kernels' `panel_size`, `block_terms` and `zero`."""
        return [self.view.shape[-2] * self.view.shape[-1], self.block, self.zero]


def panel_width(target: Target) -> int:
    """How many columns a panel holds."""
    return GPU_PANEL if target.family == "gpu" else target.tiles.vectors * target.width


def widening(dtype: DType) -> dict[str, str]:
    """The macro through which kernels read the bits of 16-bit floats."""
    return {"FROM_BITS": "from_half_bits" if dtype == FLOAT16 else "from_bfloat_bits"}


def pack_weights(ctx: Context, weights: Sequence[Tensor], transposed: bool = False) -> Panels:
    """Constant matrices side by side, packed once for the session. They have one `kind_of`."""

    def pack() -> Panels:
        forms = [form for each in weights if (form := _readable(each, transposed))]
        if forms and forms[0].holds_levels:
            return _pack_levels(ctx, forms)
        matrices = [_floats_of(form) for form in forms] or [
            each.numpy().swapaxes(-1, -2) if transposed else each.numpy() for each in weights
        ]
        return pack_matrices(ctx, matrices)

    return ctx.once(("panels", panel_width(ctx.target), transposed), weights, pack)


def kind_of(weights: Tensor) -> Hashable:
    """What matrices of one depth must agree on to be packed together."""
    narrow = _readable(weights)
    if narrow is None:
        return weights.dtype
    return narrow.dtype, _block_terms(narrow), narrow.may_round_input


def _readable(weights: Tensor, transposed: bool = False) -> Narrow | None:
    """The narrow form of [depth, columns] weights, if each word of levels has just one scale."""
    narrow = narrow_form(weights)
    if narrow is None or weights.dtype not in (FLOAT32, FLOAT16):
        return None
    narrow = narrow.turned if transposed else narrow
    return None if narrow.holds_levels and _block_terms(narrow) % (32 // narrow.bits) else narrow


def _as_constant(narrow: Narrow, stored: Array) -> Array:
    return stored.T if narrow.transposed else stored


def _floats_of(narrow: Narrow) -> Array:
    return _as_constant(narrow, narrow.fields().view(narrow.dtype))


def _block_terms(narrow: Narrow) -> int:
    depth, block = narrow.shape[narrow.transposed], narrow.block[narrow.transposed]
    return block if block < depth else round_up(depth, ROUNDED_GROUP)


def pack_matrices(ctx: Context, matrices: Sequence[Array]) -> Panels:
    """Arrays side by side. Floats that fit 16 bits exactly are kept in 16."""
    first, dtype = matrices[0], matrices[0].dtype
    is_large = sum(each.size for each in matrices) >= _FEWEST_TO_HALVE
    if dtype == FLOAT32 and is_large and all(map(_fits_bfloat16, matrices)):
        # Checkpoints in bfloat16 are often exported as float32.
        dtype, matrices = _BFLOAT16, [_high_halves(each) for each in matrices]
    is_half = dtype in (FLOAT16, _BFLOAT16) and first.size > 0
    parts = [each.view(_HALF_BITS) for each in matrices] if is_half else matrices

    def fill(panels: Array, start: int) -> None:
        for part in parts:
            _place(panels, part, start)
            start += part.shape[-1]

    cols = sum(part.shape[-1] for part in parts)
    stored = _HALF_BITS if is_half else computed_dtype(dtype)
    # Threads share a large matrix, such as a language model's last, which nothing else overlaps.
    shares = 1 + (sum(part.nbytes for part in parts) > _SHARED_FROM_BYTES)
    view = _filled(ctx, (*first.shape[:-1], cols), stored, fill, shares)
    return Panels(view, "matmul/cpu_halves.cl", widening(dtype)) if is_half else Panels(view)


def _fits_bfloat16(matrix: Array) -> bool:
    bits = matrix.view(_WORD)
    for part in (bits[..., :8, :8], bits):
        if np.bitwise_or.reduce(part, axis=None) & 0xFFFF:
            return False
    return True


def _high_halves(matrix: Array) -> Array:
    return matrix[..., None].view(_HALF_BITS)[..., int(np.little_endian)]


def _pack_levels(ctx: Context, parts: Sequence[Narrow]) -> Panels:
    first = parts[0]
    block, zeros = _block_terms(first), {_only_zero(part) for part in parts}
    zero = zeros.pop() if len(zeros) == 1 else None
    blocks, head = blocks_in(first.shape[first.transposed], block), 1 + (zero is None)
    half = _half_for_heads(parts) if blocks > 1 else None
    each = 1 if half is None else 2
    heads, lines = blocks_in(blocks, each), each * block * first.bits // 32

    def fill(panels: Array, start: int) -> None:
        # [heads, panels, a head's lines and its blocks', columns in a panel]
        panels = panels.reshape(len(panels), heads, head + lines, -1).swapaxes(0, 1)
        for part in parts:
            words = words_of(part, heads * lines)
            cols, side = words.shape[-1], part.block[not part.transposed]
            _place(panels[:, :, head:], words.reshape(heads, lines, cols), start)
            for line, stored in enumerate(part.parameters()[:head]):
                grid = _head_words(_as_constant(part, stored), half)
                grid = grid if side == 1 else grid.repeat(side, axis=1)[:, :cols]
                _place(panels[:, :, line : line + 1], grid[:, None], start)
            start += cols

    cols = sum(part.shape[not part.transposed] for part in parts)
    view = _filled(ctx, (heads * (head + lines), cols), _WORD, fill)
    macros = {"BITS": first.bits, "HAS_ZEROS": zero is None, "HEAD_BLOCKS": each}
    reading = {"HEAD_FROM_BITS": widening(_BFLOAT16 if half is None else half)["FROM_BITS"]}
    may_round = first.may_round_input and first.bits < 8 and block % ROUNDED_GROUP == 0
    return Panels(view, "matmul/cpu_levels.cl", macros | reading, block, zero or 0.0, may_round)


def _half_for_heads(parts: Sequence[Narrow]) -> DType | None:
    """A 16-bit float that holds every scale and zero point exactly. Both hold any byte."""
    given = [each for part in parts for each in (part.scales, part.zeros)]
    floats = [each for each in given if isinstance(each, Tensor) and is_float(each.dtype)]
    if all(each.dtype == FLOAT16 for each in floats):
        return FLOAT16
    fits = (_fits_bfloat16(np.atleast_2d(np.asarray(each, FLOAT32))) for each in floats)
    return _BFLOAT16 if all(fits) else None


def _head_words(grid: Array, half: DType | None) -> Array:
    """Float32 [blocks, columns] as words, with two blocks to a word if they fit `half`."""
    if half is None:
        return grid.view(_WORD)
    bits = grid.astype(FLOAT16).view(_HALF_BITS) if half == FLOAT16 else _high_halves(grid)
    if grid.strides[0] == grid.itemsize and len(grid) % 2 == 0:
        return np.ascontiguousarray(bits.T, "<u2").view("<u4").T
    return joined(bits, 16, blocks_in(len(grid), 2))


def _only_zero(narrow: Narrow) -> float | None:
    zeros = np.asarray(narrow.zeros, FLOAT32)
    return float(zeros.flat[0]) + narrow.sign_bit if (zeros == zeros.flat[0]).all() else None


def words_of(narrow: Narrow, lines: int) -> Array:
    """A constant's levels, made unsigned, as [lines, columns] words. Those past its end are any."""
    if narrow.transposed and narrow.pitch * narrow.bits % 8 == 0:
        columns = narrow.stored_bytes().reshape(narrow.shape[0], -1)[:, : 4 * lines]
        if spare := 4 * lines - columns.shape[1]:
            columns = np.pad(columns, [(0, 0), (0, spare)])
        words = columns.view("<u4").T
    else:
        words = joined(_as_constant(narrow, narrow.fields()), narrow.bits, lines)
    if narrow.sign_bit:
        words = words ^ _WORD.type(narrow.sign_bit * (0xFFFFFFFF // ((1 << narrow.bits) - 1)))
    return words


def joined(fields: Array, bits: int, lines: int) -> Array:
    """Unsigned fields of `bits` bits, with each column's joined into words, then zeros."""
    words, terms = np.zeros((lines, fields.shape[1]), _WORD), 32 // bits
    for place in range(terms):
        some = fields[place::terms]
        words[: len(some)] |= np.left_shift(some, place * bits, dtype=_WORD)
    return words


def pack_words(ctx: Context, shape: Sequence[int], words: Callable[[], Array]) -> View:
    """Panels of a matrix of 32-bit words, which another thread may make."""
    return _filled(
        ctx, shape, INT32, lambda panels, start: _place(panels, words().view(INT32), start)
    )


def _filled(
    ctx: Context,
    shape: Sequence[int],
    dtype: DType,
    fill: Callable[[Array, int], None],
    shares: int = 1,
) -> View:
    """Panels for matrices of this shape. The columns that `fill` leaves are zeros.

    It is given each share of the panels, and the place in them of column 0, which may be negative.
    """
    *batch, lines, cols = shape
    width = panel_width(ctx.target)

    count = blocks_in(cols, width)

    def fill_share(share: int, panels: Array) -> None:
        first, end = (count * each // shares for each in (share, share + 1))
        panels[..., cols // width : end, :, :] = 0
        fill(panels[..., first:end, :, :], -first * width)

    fills = [partial(fill_share, share) for share in range(shares)]
    return ctx.filled((*batch, count, lines, width), dtype, *fills)


def _place(panels: Array, matrix: Array, start: int) -> None:
    """Write what fits of a matrix into panels, at column `start`. A mapped file leaves memory."""
    width, done = panels.shape[-1], max(-start, 0)
    cols = min(matrix.shape[-1], panels.shape[-3] * width - start)
    most = max(_SLAB_BYTES // max(matrix[..., :width].nbytes, 1), 1)
    is_by_column = matrix.strides[-1] == max(matrix.strides)
    while done < cols:
        panel, lane = divmod(start + done, width)
        each = min(width - lane, cols - done)
        count = min((cols - done) // width, most) if each == width else 1
        slab = matrix[..., done : done + count * each]
        # Picking every second number is quicker along whole rows than along a panel's.
        whole = slab if is_by_column or slab.strides[-1] == slab.itemsize else slab.copy()
        split = whole.reshape(*slab.shape[:-1], count, each).swapaxes(-2, -3)
        panels[..., panel : panel + count, :, lane : lane + each] = split
        done += count * each
        if is_by_column and done < cols:
            release_pages(slab)
    release_pages(matrix)


def pack_on_device(ctx: Context, b: View) -> Panels:
    """Matrices that a run computes."""
    for axis in range(b.rank - 2):
        if b.strides[axis] == 0:
            b = b.sliced(axis, 0, 1)
    *batch, depth, cols = b.shape
    width = panel_width(ctx.target)
    panels = ctx.empty((*batch, blocks_in(cols, width), depth, width), computed_dtype(b.dtype))
    shape, operands = MatrixAxes.last_two(b.rank).describe(b)
    padded = (*shape[:-2], round_up(cols, width), shape[-1])
    if ctx.target.family == "cpu":
        blocks = tiling(padded, 64, 4 * width)
    else:
        blocks = streaming_tiling(ctx.target, padded)
    source = kernel_source("matmul/pack.cl", PANEL=width, **type_defines("X", b.dtype))
    ctx.launch_items(source, [*operands, shape, padded, blocks, panels.storage], blocks[-1])
    return Panels(panels)

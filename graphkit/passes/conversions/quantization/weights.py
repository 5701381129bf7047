"""Rounds weights to integer levels, with the scales that give the least error."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from graphkit.types import Array, DType

_ELEMENTS_AT_ONCE = 1 << 16
"""So that a search stays in the cache."""
_BYTE_TRIALS = (1.0, 0.99, 0.975, 0.95, 0.92, 0.88)
_NIBBLE_TRIALS = (1.0, 1.04, 0.97, 0.94, 0.91, 0.88, 0.84, 0.8)
"""Scales to try, as shares of the one that just covers the extremes."""
_NIBBLE_TOP = 15


@attrs.frozen
class Rounded:
    """A matrix with a row for each channel, as `(levels - zeros) * scales`."""

    levels: Array
    scales: Array
    """One for each row, or for each block of each row, or one in all."""
    zeros: Array | None = None


def round_channels(
    rows: Array, limit: int, per_channel: bool, is_searched: bool, importance: Array | None = None
) -> Rounded:
    """int8 levels within plus and minus `limit`. `importance` weighs the error of each column."""
    trials = _BYTE_TRIALS if is_searched else (1.0,)
    groups, weights = (rows, importance) if per_channel else (rows.reshape(1, -1), None)
    levels, scales = np.empty(groups.shape, np.int8), np.empty(len(groups), rows.dtype)
    step = max(_ELEMENTS_AT_ONCE // groups.shape[1], 1)
    for start in range(0, len(groups), step):
        part = slice(start, start + step)
        data = np.ascontiguousarray(groups[part], np.float32)
        covering = np.abs(data).max(axis=1, keepdims=True) / np.float32(limit)
        grid = _Grids(data, weights, -limit, limit, rows.dtype)
        best, _ = grid.best([(grid.stored(covering * trial), None) for trial in trials])
        levels[part], scales[part] = grid.steps(best, None), best[:, 0]
    return Rounded(levels.reshape(rows.shape), scales if per_channel else scales.reshape(()))


def round_blocks(
    rows: Array, block_size: int, is_searched: bool, importance: Array | None = None
) -> Rounded:
    """Levels from 0 to 15, with a scale and a zero point for each block of each row."""
    count, depth = rows.shape
    blocks = -(-depth // block_size)
    spare = (0, blocks * block_size - depth)
    weights = None if importance is None else np.pad(importance, spare).reshape(blocks, block_size)
    levels = np.empty((count, depth), np.uint8)
    scales, zeros = np.empty((count, blocks), rows.dtype), np.empty((count, blocks), np.uint8)
    step = max(_ELEMENTS_AT_ONCE // depth, 1)
    for start in range(0, count, step):
        part = slice(start, start + step)
        data = np.pad(rows[part].astype(np.float32), ((0, 0), spare))
        grid = _Grids(data.reshape(-1, blocks, block_size), weights, 0, _NIBBLE_TOP, rows.dtype)
        scale, zero = _fit_blocks(grid, _NIBBLE_TRIALS if is_searched else (1.0,))
        levels[part] = (grid.steps(scale, zero) + zero).reshape(len(data), -1)[:, :depth]
        scales[part], zeros[part] = scale[..., 0], zero[..., 0]
    return Rounded(levels, scales, zeros)


def _fit_blocks(grid: _Grids, trials: Sequence[float]) -> tuple[Array, Array]:
    low = grid.data.min(axis=-1, keepdims=True, initial=0) / np.float32(_NIBBLE_TOP)
    high = grid.data.max(axis=-1, keepdims=True, initial=0) / np.float32(_NIBBLE_TOP)

    def centred(scale: Array) -> tuple[Array, Array]:
        middle = (low + high) / scale * np.float32(_NIBBLE_TOP / 2)
        return scale, np.rint(_NIBBLE_TOP / 2 - middle).clip(0, _NIBBLE_TOP)

    scale, zero = grid.best([centred(grid.stored((high - low) * trial)) for trial in trials])
    assert zero is not None
    if len(trials) > 1:
        scale, _ = grid.best([(scale, zero), (grid.refitted(scale, zero), zero)])
    return scale, zero


@attrs.frozen
class _Grids:
    """Tries grids on groups of numbers, each of which lies along the last axis."""

    data: Array
    importance: Array | None
    lowest: int
    highest: int
    dtype: DType
    """That in which scales are stored."""

    def stored(self, scale: Array) -> Array:
        """A scale as the file will hold it, which is never zero."""
        limits = np.finfo(self.dtype)
        least = limits.smallest_subnormal if self.dtype == np.float16 else limits.smallest_normal
        narrow: Array = scale.clip(least, limits.max).astype(self.dtype)
        return narrow.astype(np.float32)

    def steps(self, scale: Array, zero: Array | None) -> Array:
        """How many steps from zero each number is rounded to."""
        shift = 0 if zero is None else zero
        steps: Array = np.rint(self.data / scale)
        np.maximum(steps, self.lowest - shift, out=steps)
        return np.minimum(steps, self.highest - shift, out=steps)

    def best(self, grids: Sequence[tuple[Array, Array | None]]) -> tuple[Array, Array | None]:
        """For each group, the scale and zero point with the least squared error."""
        if len(grids) == 1:
            return grids[0]
        unit = grids[0][0]
        errors = []
        for scale, zero in grids:
            error = self.data / scale - self.steps(scale, zero)
            errors.append(self._dot(error, error) * (scale / unit) ** 2)
        chosen = np.argmin(errors, axis=0)
        zeros = [zero for _, zero in grids if zero is not None]
        scale = np.choose(chosen, [scale for scale, _ in grids])
        return scale, np.choose(chosen, zeros) if zeros else None

    def refitted(self, scale: Array, zero: Array) -> Array:
        """The scale that is best for the levels that a grid gives, by least squares."""
        steps = self.steps(scale, zero)
        squares, products = self._dot(steps, steps), self._dot(steps, self.data / scale)
        ratio = np.divide(products, squares, out=np.ones_like(squares), where=squares > 0)
        return self.stored(scale * ratio)

    def _dot(self, a: Array, b: Array) -> Array:
        weighted = a if self.importance is None else a * self.importance
        sums: Array = np.einsum("...i,...i->...", weighted, b)
        return sums[..., None]

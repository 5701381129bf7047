"""What calibration keeps of a value, in a fixed size, and the 8-bit grid that suits it."""

from __future__ import annotations

import attrs
import numpy as np

from graphkit.passes.conversions.quantization.settings import Settings
from graphkit.types import Array

_TOP = 255
_BINS = 1 << 16
_ELEMENTS_AT_ONCE = 1 << 20
_TRIALS = np.geomspace(1, 1 / 16, 65)
"""Ends to try, as shares of the extreme."""
_LEAST_SCALE = float(np.finfo(np.float32).smallest_normal)
_IMPORTANCE_FLOOR = 0.1
"""The share of the mean that every channel gets, since other data may use it more."""


@attrs.frozen
class Grid:
    """uint8 levels that stand for `(level - zero) * scale`."""

    scale: float
    zero: int

    @staticmethod
    def spanning(low: float, high: float) -> Grid:
        """The grid over an interval that holds zero."""
        scale = max(float(np.float32((high - low) / _TOP)), _LEAST_SCALE)
        return Grid(scale, min(round(-low / scale), _TOP))


@attrs.define
class Histogram:
    """Counts numbers by their top 16 bits, so that no range has to be known beforehand."""

    low: float = 0.0
    high: float = 0.0
    _bins: Array = attrs.Factory(lambda: np.empty(0, np.uint16))
    _counts: Array = attrs.Factory(lambda: np.empty(0, np.int64))

    def add(self, array: Array) -> None:
        """Count the elements of a finite float32 array."""
        self.low, self.high = min(self.low, float(array.min())), max(self.high, float(array.max()))
        counts, bits = np.zeros(_BINS, np.int64), array.ravel("K").view(np.uint32)
        counts[self._bins] = self._counts
        for start in range(0, bits.size, _ELEMENTS_AT_ONCE):
            counts += np.bincount(bits[start : start + _ELEMENTS_AT_ONCE] >> 16, minlength=_BINS)
        self._bins = np.flatnonzero(counts).astype(np.uint16)
        self._counts = counts[self._bins]

    def grid(self, settings: Settings) -> Grid | None:
        """The grid that a method chooses, or None if nothing but zeros was seen."""
        if self.low == self.high:
            return None
        low, high = self.low, self.high
        middles = (self._bins.astype(np.uint32) << 16 | 1 << 15).view(np.float32)
        numbers = middles.astype(float).clip(low, high)
        if settings.method == "percentile":
            low, high = self._between_tails(numbers, settings.clipped_share)
        elif settings.method == "search":
            for _ in range(2 if low and high else 1):
                high = self._least_error(numbers, np.full_like(_TRIALS, low), high * _TRIALS)[1]
                low = self._least_error(numbers, low * _TRIALS, np.full_like(_TRIALS, high))[0]
        return Grid.spanning(low, high)

    def _between_tails(self, numbers: Array, share: float) -> tuple[float, float]:
        # Zero is always exact, and in sparse data it would crowd out everything else.
        counts = np.where(self._bins << 1 == 0, 0, self._counts)
        if not share or not counts.any():
            return self.low, self.high
        shares = [share, 1 - share]
        low, high = np.quantile(numbers, shares, weights=counts, method="inverted_cdf")
        return min(float(low), 0.0), max(float(high), 0.0)

    def _least_error(self, numbers: Array, lows: Array, highs: Array) -> tuple[float, float]:
        """The interval in which rounding and clipping add up to the least error.

        Errors count to the fourth power: squares would give up a transformer's rare, large
        activations, on which its results depend.
        """
        low, high = lows[:, None], highs[:, None]
        rounding = np.minimum(numbers**4, ((high - low) / _TOP) ** 4 / 80)
        clipping = np.square(np.square(numbers - numbers.clip(low, high)))
        best = np.argmin((rounding + clipping) @ self._counts.astype(float))
        return float(lows[best]), float(highs[best])


@attrs.define
class Energy:
    """Adds up the squares in each channel of a product's input."""

    _sums: Array | float = 0.0

    def add(self, array: Array) -> None:
        """Take in a finite array whose last axis has the channels."""
        rows = array.reshape(-1, array.shape[-1])
        self._sums = self._sums + np.einsum("ij,ij->j", rows, rows, dtype=float)

    def importance(self) -> Array | None:
        """How much an error in the weights of each channel matters."""
        if not (mean := np.mean(self._sums)):
            return None
        return np.asarray(self._sums / mean + _IMPORTANCE_FLOOR, np.float32)


@attrs.define
class Observations:
    """What calibration saw of the main graph's values, by their names."""

    histograms: dict[str, Histogram] = attrs.Factory(dict)
    energies: dict[str, Energy] = attrs.Factory(dict)

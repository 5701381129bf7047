"""Varies ordinary feeds, to reach what they leave untried in a model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.analysis.feeds.limits import Limits
from graphkit.analysis.feeds.thresholds import Threshold, at_input
from graphkit.types import Array, is_float, is_integer, limits_of

_USUAL_SCALES = (8.0, 1 / 64)
_MAX_FURTHER_SCALES = 3
_MAX_TURNS = 8
_LARGEST_INTEGER = 100_000
"""An integer may count the trips of a loop."""
_NARROW_SCALE = 4.0
_NARROW_MAGNITUDE = 1000.0
"""Where one model is narrower than the other, it is not expected to have the same range."""


@attrs.frozen
class Probe:
    """Made-up feeds, and what is special about them."""

    description: str
    feeds: Mapping[str, Any]
    exact: Mapping[str, Sequence[float]] = attrs.Factory(dict)
    """The elements of each input that sit on a threshold on purpose."""

    def nudged(self, share: float) -> dict[str, Any]:
        """The feeds with their floats moved by about a rounding error."""
        random, feeds = np.random.default_rng(0), dict(self.feeds)
        for name, feed in feeds.items():
            if holds_floats(feed):
                step = max(share, 2 * float(limits_of(feed.dtype).eps))
                numbers = feed.astype(np.float64)
                moved = numbers * (1 + random.choice([-step, step], feed.shape))
                is_exact = np.isin(numbers, self.exact.get(name, ()))
                feeds[name] = np.where(is_exact, numbers, moved).astype(feed.dtype)
        return feeds


def rescaled(
    feeds: Mapping[str, Any],
    free: Mapping[str, Limits],
    seen: Iterable[tuple[float, Any]],
    is_narrowed: bool,
) -> Iterator[Probe]:
    """The free floats at other scales. `seen` pairs thresholds with the values that met them."""
    names = [name for name in free if holds_floats(feeds[name])]
    wanted = {_scale_to_cross(at, values) for at, values in seen} - {None, *_USUAL_SCALES}
    further = sorted(filter(None, wanted), key=lambda scale: abs(math.log(scale)))
    scales = [*_USUAL_SCALES, *further[: _MAX_FURTHER_SCALES - 1], *further[-1:]]
    if is_narrowed:
        scales = [_NARROW_SCALE, 1 / _NARROW_SCALE]
    for scale in dict.fromkeys(scales) if names else ():
        with np.errstate(over="ignore"):
            scaled = {n: np.asarray(feeds[n].astype(float) * scale, feeds[n].dtype) for n in names}
        yield Probe(f"{scale:g} times the usual scale", {**feeds, **scaled})


def around_thresholds(
    feeds: Mapping[str, Any],
    free: Mapping[str, Limits],
    thresholds: Mapping[str, Sequence[Threshold]],
    is_narrowed: bool,
) -> Iterator[Probe]:
    """The free inputs with elements on, just under and just over each of their thresholds."""
    points = {
        name: _points(thresholds[name], feeds[name], free[name], is_narrowed)
        for name in free
        if name in thresholds and isinstance(feeds[name], np.ndarray) and feeds[name].size
    }
    points = {name: found for name, found in points.items() if found.size}
    turns = max((math.ceil(p.size / feeds[name].size) for name, p in points.items()), default=0)
    random = np.random.default_rng(0)
    for turn in range(min(turns, _MAX_TURNS)):
        varied = {}
        for name, found in points.items():
            varied[name] = feed = feeds[name].copy()
            count = min(feed.size, max(found.size, feed.size // 2))
            places = random.permutation(feed.size)[:count]
            feed.flat[places] = np.resize(np.roll(found, -turn * feed.size), count)
        exact = {name: [t.at for t in thresholds[name] if t.is_exact] for name in points}
        yield Probe("values around the model's thresholds", {**feeds, **varied}, exact)


def by_input(thresholds: Iterable[Threshold]) -> dict[str, list[Threshold]]:
    """The thresholds that can be carried back to an input, by its name."""
    found: dict[str, list[Threshold]] = {}
    for threshold in filter(None, map(at_input, thresholds)):
        found.setdefault(threshold.value.name, []).append(threshold)
    return found


def _scale_to_cross(at: float, values: Any) -> float | None:
    """A power of 8 that would take some values past a threshold, if they grow with the inputs."""
    if at == 0 or not holds_floats(values):
        return None
    sizes = np.abs(values.astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if not sizes.size or sizes.min() < abs(at) < sizes.max():
        return None
    exponent = math.log(abs(at) / float(np.median(sizes)), 8)
    return float(8.0 ** (math.ceil(exponent) if exponent > 0 else math.floor(exponent)))


def _points(
    thresholds: Sequence[Threshold], feed: Array, limits: Limits, is_narrowed: bool
) -> Array:
    centres = sorted({threshold.at for threshold in thresholds})
    low, high = 0.0 if limits.positive else -math.inf, math.inf
    if is_integer(feed.dtype):
        info = limits_of(feed.dtype)
        points = [float(round(at) + step) for at in centres for step in (-1, 0, 1)]
        low = max(low, info.min - 1, -_LARGEST_INTEGER if limits.below is None else -1)
        high = min(info.max + 1, limits.below or _LARGEST_INTEGER)
    elif is_float(feed.dtype) and limits.below is None:
        points = [at + side * (abs(at) / 4 or 1 / 4) for at in centres for side in (-1, 1)]
        pairs = itertools.pairwise(centres)
        points += [(a + b) / 2 for a, b in pairs if not math.isclose(a, b, rel_tol=1e-3)]
        # A narrower model rounds a threshold too, so what is on it may fall on either side.
        points += [each.at for each in thresholds if each.is_exact and not is_narrowed]
        high = _NARROW_MAGNITUDE if is_narrowed else float(limits_of(feed.dtype).max)
        low = max(low, -high)
    else:
        points = []
    return np.array(sorted({point for point in points if low < point < high})).astype(feed.dtype)


def holds_floats(value: Any) -> bool:
    """Whether a feed or a result is an array of floats."""
    return isinstance(value, np.ndarray) and is_float(value.dtype)

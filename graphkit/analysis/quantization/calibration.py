"""Runs a model on one set of feeds after another, and keeps only statistics."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, TypeAlias

import numpy as np

from graphkit.analysis.compare.repeatable_runs import prepare_alone
from graphkit.analysis.feeds.generation import named_feeds
from graphkit.analysis.feeds.shapes import required_inputs
from graphkit.analysis.measured_ranges import observe
from graphkit.analysis.progress import Advance
from graphkit.errors import FeedError
from graphkit.ir import Module, Outlet
from graphkit.passes.conversions.quantization.activations import Observations
from graphkit.runtime import Feeds

Calibration: TypeAlias = Feeds | Iterable[Feeds]
"""One set of feeds, or any iterable of sets."""

_SAMPLE_SETS = 4


def calibrate(
    module: Module,
    calibration: Calibration,
    values: list[Outlet],
    observations: Observations,
    advance: Advance,
) -> list[dict[str, Any]]:
    """Fill in the observations of some values. Returns the first few sets, to verify on."""
    side = prepare_alone(module)
    sets, samples = _as_sets(module, calibration), list[dict[str, Any]]()
    total = len(sets) if isinstance(sets, Sized) else None
    for index, feeds in enumerate(_named(module, sets)):
        advance(index, total)
        if index < _SAMPLE_SETS:
            # An iterator may fill the same arrays again.
            samples.append(
                {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in feeds.items()}
            )
        try:
            for value, array in observe(side, feeds, values):
                _take_in(observations, value.name, array)
        except FeedError as error:
            raise FeedError(f"Calibration set {index} does not suit the model. {error}") from None
    if not samples:
        raise FeedError("calibration= holds no feeds.")
    return samples


def _take_in(observations: Observations, name: str, array: Any) -> None:
    statistics = [
        each[name] for each in (observations.histograms, observations.energies) if name in each
    ]
    if statistics and not np.isfinite([array.min(), array.max()]).all():
        raise FeedError(f"It makes {name!r} infinite or NaN, which integers cannot hold.")
    for each in statistics:
        each.add(array)


def _as_sets(module: Module, calibration: Calibration) -> Iterable[Any]:
    if isinstance(calibration, Mapping | np.ndarray):
        return [calibration]
    if isinstance(calibration, str | bytes) or not isinstance(calibration, Iterable):
        raise FeedError(f"calibration= is feeds, or an iterable of them, not {calibration!r:.200}.")
    is_positional = isinstance(calibration, list | tuple) and len(required_inputs(module)) > 1
    is_one_set = is_positional and all(isinstance(feed, np.ndarray) for feed in calibration)
    return [calibration] if is_one_set and calibration else calibration


def _named(module: Module, sets: Iterable[Any]) -> Iterator[dict[str, Any]]:
    required = [value.name for value in required_inputs(module)]
    for index, each in enumerate(sets):
        feeds = named_feeds(module, each)
        # Made-up values would give ranges that real ones do not fit.
        if missing := [name for name in required if name not in feeds]:
            raise FeedError(f"Calibration set {index} lacks {missing}, and has {list(feeds)}.")
        yield feeds

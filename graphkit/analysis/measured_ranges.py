"""Runs a model on some feeds, to see how large each of its values gets."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.analysis.compare.comparison import compare
from graphkit.analysis.compare.repeatable_runs import Side, backend_pair, prepare_alone
from graphkit.analysis.compare.verification import Proof, Verify, as_proof
from graphkit.analysis.feeds.generation import FeedSets, complete_feeds, feed_sets
from graphkit.edit.extraction import live_nodes
from graphkit.errors import warn
from graphkit.ir import Module, Outlet
from graphkit.ir.doors.unchecked import guarded
from graphkit.passes.conversions.float16.ranges import Interval, Measured
from graphkit.types import FLOAT32, Array

_LEAST_SNR = 30.0


def measure_ranges(
    module: Module, feeds: FeedSets | None, verify: Verify | None = False
) -> dict[Outlet, Measured]:
    """What the main graph's float32 values come to on `feeds`, and on those that `verify` has."""
    proof = as_proof(verify) or Proof()
    sets = _completed(module, feeds) + _completed(module, proof.feeds)
    if not sets:
        return {}
    side = prepare_alone(module, backend_pair(proof.backend)[0])
    values = [*module.graph.inputs, *(v for n in live_nodes(module.graph) for v in n.outputs)]
    found: dict[Outlet, Measured] = {}
    for one in sets:
        for value, array in observe(side, one, [v for v in values if v is not None and v.is_used]):
            seen = Interval.of(array)
            now = Measured(seen, seen.magnitude or math.inf)
            old = found.get(value, now)
            found[value] = Measured(old.seen | seen, min(old.faintest, now.faintest))
    return found


@guarded
def warning_of_noise(module: Module, feeds: FeedSets | None) -> Iterator[None]:
    """A block of edits that warns if it moves the outputs far on some feeds."""
    if not (sets := _completed(module, feeds)):
        yield
        return
    before = module.copy()
    with module.edit():
        yield
        _warn_if_noisy(before, module, sets)


def observe(
    side: Side, feeds: Mapping[str, Any], values: Iterable[Outlet]
) -> Iterator[tuple[Outlet, Array]]:
    """Those of some values of the main graph that are float32 and not empty in a run."""
    for value, array in side.fetch(feeds, values).items():
        if value.dtype == FLOAT32 and np.size(array):
            yield value, np.asarray(array)


def _warn_if_noisy(before: Module, after: Module, sets: Sequence[Mapping[str, Any]]) -> None:
    ratios = compare(before, after, sets, rtol=0, atol=math.inf).snr
    if noisy := [f"{name!r} ({snr:.0f} dB)" for name, snr in ratios.items() if snr < _LEAST_SNR]:
        warn(
            f"In float16, these outputs have a poor signal-to-noise ratio on the feeds: "
            f"{', '.join(noisy)}. gk.compare finds the node where it starts, for keep=."
        )


def _completed(module: Module, feeds: FeedSets | None) -> list[dict[str, Any]]:
    sets = [] if feeds is None else feed_sets(module, feeds)
    return [complete_feeds(module, one, seed=0) for one in sets]

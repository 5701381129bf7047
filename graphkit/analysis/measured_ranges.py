"""Runs a model on some feeds, to see how large each of its values gets."""

from __future__ import annotations

import math

import numpy as np

from graphkit.analysis.compare.repeatable_runs import prepare
from graphkit.analysis.compare.verification import Proof, Verify
from graphkit.analysis.feeds.generation import FeedSets, complete_feeds, feed_sets
from graphkit.ir import Module, Outlet
from graphkit.passes.conversions.float16.ranges import Interval, Measured
from graphkit.types import FLOAT32


def measure_ranges(
    module: Module, feeds: FeedSets | None, verify: Verify | None = False
) -> dict[Outlet, Measured]:
    """What the main graph's float32 values come to on `feeds`, and on those that `verify` has."""
    proof = verify if isinstance(verify, Proof) else Proof(None if verify is True else verify)
    given = [each for each in (feeds, proof.feeds) if each is not None and each is not False]
    sets = [one for each in given for one in feed_sets(module, each)]
    if not sets:
        return {}
    side, _ = prepare(module, module, None, proof.backend)
    found: dict[Outlet, Measured] = {}
    for one in sets:
        for value, array in side.trace(complete_feeds(module, one, seed=0)).items():
            if value.dtype == FLOAT32 and np.size(array):
                seen = Interval.of(np.asarray(array))
                now = Measured(seen, seen.magnitude or math.inf)
                old = found.get(value, now)
                found[value] = Measured(old.seen | seen, min(old.faintest, now.faintest))
    return found

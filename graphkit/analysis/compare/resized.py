"""Judges a model whose inputs were resized, though the old one runs only at the old size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.analysis.compare.batches import compare_batches
from graphkit.analysis.compare.comparison import compare
from graphkit.analysis.compare.repeatable_runs import Backends, backend_pair, prepare_alone
from graphkit.analysis.compare.report import Comparison, failure_to_run
from graphkit.analysis.feeds.generation import complete_feeds
from graphkit.errors import FeedError, RunError
from graphkit.ir import Module
from graphkit.passes.conversions.resizing import Resizing

_Feeds = Mapping[str, Any]


def compare_resized(
    before: Module, after: Module, sets: Sequence[_Feeds], backend: Backends, resizing: Resizing
) -> Comparison:
    """Whether the repaired nodes give the old results at the old size, and run at the new one."""
    repaired = resizing.at_old_lengths
    old_sets = [feeds for feeds in sets if _has_lengths(feeds, repaired, resizing)]
    if resizing.batch is None:
        report = compare(before, repaired, old_sets or None, backend=backend)
    else:
        report = compare_batches(before, repaired, old_sets or None, backend, resizing.batch)
    if not report.ok or not resizing.trial:
        return report
    side = prepare_alone(after, backend_pair(backend)[1])
    for given in [feeds for feeds in sets if not _has_lengths(feeds, repaired, resizing)] or [{}]:
        hints = {} if given else resizing.trial
        feeds = complete_feeds(after, given, 0, hints)
        try:
            side.run(feeds)
        except (FeedError, RunError) as error:
            return failure_to_run(after, error, feeds, ["That is at the new size."])
    return report


def _has_lengths(feeds: _Feeds, module: Module, resizing: Resizing) -> bool:
    """Whether some feeds have a model's sizes on the axes that were resized."""
    return all(
        fed == own
        for name, trial in resizing.trial.items()
        if name in feeds
        for fed, own, new in zip(
            np.shape(feeds[name]), module.graph[name].shape or (), trial, strict=False
        )
        if own != new
    )

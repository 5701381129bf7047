"""Proves an edit by running the model before and after it, and undoes one that fails."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.analysis.compare.closeness import Tolerance, Verdict
from graphkit.analysis.compare.comparison import (
    Comparison,
    compare,
    failure_to_run,
    run_original,
    summarize,
)
from graphkit.analysis.compare.repeatable_runs import prepare
from graphkit.analysis.feeds.generation import complete_feeds, named_feeds
from graphkit.errors import FeedError, GraphError, RunError
from graphkit.ir import Module
from graphkit.ops import Trait, has_trait
from graphkit.runtime import Feeds

_TRIED_BATCHES = 3


@contextlib.contextmanager
def verified(module: Module, verify: bool | Feeds | None = True) -> Iterator[None]:
    """A block of edits that is undone, raising GraphError, if it changes the model's outputs.

    `verify` is True to generate feeds, or the feeds, or False to check nothing. If the block
    frees or changes a fixed batch size, several batches run as one must give their own results.
    """
    if verify is False or verify is None:
        yield
        return
    feeds = None if verify is True else named_feeds(module, verify)
    before = module.copy()
    with module.edit():
        yield
        report = _judge(before, module, feeds)
        if not report.ok:
            raise GraphError(f"The edit was undone, because it changed the outputs.\n{report}")


def _judge(before: Module, after: Module, feeds: Mapping[str, Any] | None) -> Comparison:
    rebatching = _Rebatching.between(before, after)
    if rebatching is None:
        return compare(before, after, feeds)
    if rebatching.new is None:
        own_size = compare(before, after, None if rebatching.is_foreign(feeds) else feeds)
        if not own_size.ok:
            return own_size
    return _compare_batches(before, after, rebatching, feeds)


@attrs.frozen
class _Rebatching:
    """A change of a fixed batch size."""

    axes: Mapping[str, int]
    old: int
    new: int | None

    @classmethod
    def between(cls, before: Module, after: Module) -> _Rebatching | None:
        """The change from one model's inputs to the other's, if there is one."""
        shapes = {value.name: value.shape or () for value in after.graph.inputs}
        changes = {
            value.name: (axis, old, new if isinstance(new, int) else None)
            for value in before.graph.inputs
            for axis, (old, new) in enumerate(
                zip(value.shape or (), shapes.get(value.name, ()), strict=False)
            )
            if isinstance(old, int) and old != new
        }
        if not changes:
            return None
        _, old, new = next(iter(changes.values()))
        return cls({name: axis for name, (axis, _, _) in changes.items()}, old, new)

    def size_of(self, feeds: Mapping[str, Any] | None) -> int | None:
        """The batch size of some feeds, if they show one."""
        arrays = [
            (np.shape(feeds[n]), axis) for n, axis in self.axes.items() if feeds and n in feeds
        ]
        return next((shape[axis] for shape, axis in arrays if axis < len(shape)), None)

    def is_foreign(self, feeds: Mapping[str, Any] | None) -> bool:
        """Whether feeds are of a batch size that the original cannot take."""
        return self.size_of(feeds) not in (None, self.old)

    def rows(self, feeds: Mapping[str, Any], rows: Sequence[int]) -> dict[str, Any]:
        """Feeds of some samples of a batch."""
        taken = {
            name: np.take(feeds[name], rows, axis, mode="wrap")
            for name, axis in self.axes.items()
            if name in feeds
        }
        return {**feeds, **taken}


def _compare_batches(
    before: Module, after: Module, change: _Rebatching, given: Mapping[str, Any] | None
) -> Comparison:
    """Run one batch of the new size, and the same samples in batches of the old size."""
    given_size = change.size_of(given) if change.is_foreign(given) else None
    size = change.new or given_size or change.old * _TRIED_BATCHES
    whole = _samples(before, change, size, given)
    old, new = prepare(before, after, None)
    batches = [
        change.rows(whole, range(start, start + change.old)) for start in range(0, size, change.old)
    ]
    parts = [run_original(old, feeds, are_generated=given is None) for feeds in batches]
    try:
        actual = new.run(whole)
    except (FeedError, RunError) as error:
        return failure_to_run(after, error)
    # Random draws cannot be made to line up across batch sizes, so only the shapes can be judged.
    nodes = (node for graph in before.all_graphs() for node in graph.nodes)
    is_random = any(has_trait(node.schema, Trait.RANDOM) for node in nodes)
    tolerance = Tolerance.suiting([before, after], None, math.inf if is_random else None)
    verdicts = {
        name: _judge_joined([part[name] for part in parts], result, change.old, size, tolerance)
        for name, result in actual.items()
    }
    return summarize(verdicts, tolerance, None, [f"That is at a batch size of {size}."])


def _samples(
    module: Module, change: _Rebatching, size: int, given: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Feeds with a batch of `size`: the given samples over and over, and generated ones."""
    own = change.rows(given or {}, range(change.old))
    # Dynamic quantisation takes its scale from the whole batch, so there the samples must repeat.
    count = 1 if _has(module, "DynamicQuantizeLinear") else math.ceil(size / change.old)
    batches = [complete_feeds(module, own, seed) for seed in range(count)]
    joined = {
        name: np.concatenate([batch[name] for batch in batches], axis)
        for name, axis in change.axes.items()
    }
    return change.rows({**batches[0], **joined, **(given or {})}, range(size))


def _judge_joined(
    parts: Sequence[Any], actual: Any, old: int, size: int, tolerance: Tolerance
) -> Verdict:
    """Compare one result with those of its batches, where it has a place for each sample."""
    if not isinstance(actual, np.ndarray) or len({np.shape(part) for part in parts}) > 1:
        return Verdict()
    shape = parts[0].shape
    if len(shape) != actual.ndim:
        return tolerance.judge(parts[0], actual)
    grown = [axis for axis, dim in enumerate(shape) if dim != actual.shape[axis]]
    if len(grown) != 1:
        return Verdict()  # It sums over the batch, or relates its samples to each other.
    (axis,) = grown
    joined = np.concatenate(parts, axis)
    if shape[axis] == old:
        return tolerance.judge(joined.take(range(size), axis), actual)
    if size % old or actual.dtype == object:
        return Verdict()
    # The batch is merged with another axis, in an order that only the model knows.
    return tolerance.judge(np.sort(joined, axis), np.sort(actual, axis))


def _has(module: Module, *op_types: str) -> bool:
    return any(graph.find(op_types) for graph in module.all_graphs())

"""Judges a model with a new batch size against the old one, run on one batch after another."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.analysis.compare.closeness import Tolerance, Verdict
from graphkit.analysis.compare.comparison import compare, run_original
from graphkit.analysis.compare.repeatable_runs import Backends, Side, is_random, prepare
from graphkit.analysis.compare.report import Comparison, failure_to_run, summarize
from graphkit.analysis.feeds.generation import complete_feeds
from graphkit.analysis.feeds.shapes import sized_copy
from graphkit.errors import FeedError, RunError, warn
from graphkit.ir import Module
from graphkit.passes.conversions.shapes import set_input_shapes
from graphkit.types import Array, Dim

_Feeds = Mapping[str, Any]


def compare_batches(
    before: Module,
    after: Module,
    sets: Sequence[_Feeds] | None,
    backend: Backends,
    batch: int | str,
) -> Comparison:
    """Whether each sample in a batch of `after` gets the results that `before` gives it."""
    change = _Rebatching.between(before, after, batch)
    if change is None:
        return compare(before, after, sets, backend=backend)
    if change.old == 1 and (joined := _joined_shapes(before, after, batch, change)):
        set_input_shapes(before := before.copy(), joined)
        change = _Rebatching.between(before, after, batch) or change
    # A loop gives a batch axis to an output that had none, even at the old size.
    has_new_axes = _ranks(before) != _ranks(after)
    if isinstance(batch, str) and not has_new_axes:
        own = [change.rows(each, range(change.old)) for each in sets] if sets else None
        if not (report := compare(before, after, own, backend=backend)).ok:
            return report
    sides = prepare(before, after, None, backend)
    # Random draws cannot be made to line up across batch sizes, so only the shapes can be judged.
    tolerance = Tolerance.suiting([before, after], None, math.inf if is_random(before) else None)
    for given in sets or [{}]:
        sizes = (3 * change.old, change.size_of(given), 2, 1) if isinstance(batch, str) else [batch]
        for size in dict.fromkeys(
            size for size in sizes if size and (has_new_axes or size != change.old)
        ):
            whole = _samples(before, change, size, given)
            report = _compare_at(sides, change, whole, size, tolerance, are_generated=not given)
            if not report.ok:
                return report
    return report


def _joined_shapes(
    before: Module, after: Module, batch: int | str, change: _Rebatching
) -> dict[str, list[Dim]]:
    """For one sample, the shapes of the inputs that had an unnamed axis where the batch now is."""
    shapes = {value.name: value.shape or () for value in after.graph.inputs}
    pairs = {
        value.name: list(zip(value.shape or (), shapes.get(value.name, ()), strict=False))
        for value in before.graph.inputs
        if value.name not in change.axes
    }
    return {
        name: [1 if pair == (None, batch) else pair[0] for pair in each]
        for name, each in pairs.items()
        if (None, batch) in each
    }


def _ranks(module: Module) -> list[int]:
    return [len(value.shape or ()) for value in module.graph.outputs]


@attrs.frozen
class _Rebatching:
    """A change from the one batch size that a model could take."""

    axes: Mapping[str, int]
    old: int

    @classmethod
    def between(cls, before: Module, after: Module, batch: int | str) -> _Rebatching | None:
        """None if the old model takes the new batch size too."""
        shapes = {value.name: value.shape or () for value in after.graph.inputs}
        # A model may call its batch "N", and still hold nodes that take only one sample.
        sized = {value.name: value.shape or () for value in sized_copy(before, {}, {}).graph.inputs}
        changes = {
            value.name: (axis, size)
            for value in before.graph.inputs
            for axis, (dim, size, new) in reversed(
                list(
                    enumerate(
                        zip(
                            value.shape or (),
                            sized[value.name],
                            shapes.get(value.name, ()),
                            strict=False,
                        )
                    )
                )
            )
            if new == batch != size and isinstance(size, int) and size in (dim, 1)
        }
        if not changes:
            return None
        _, old = next(iter(changes.values()))
        return cls({name: axis for name, (axis, _) in changes.items()}, old)

    def size_of(self, feeds: _Feeds) -> int | None:
        """The batch size of some feeds, if they show one."""
        shapes = [
            (np.shape(feeds[name]), axis) for name, axis in self.axes.items() if name in feeds
        ]
        return next((shape[axis] for shape, axis in shapes if axis < len(shape)), None)

    def rows(self, feeds: _Feeds, rows: Sequence[int]) -> dict[str, Any]:
        """Feeds of some samples of a batch."""
        taken = {
            name: np.take(feeds[name], rows, axis, mode="wrap")
            for name, axis in self.axes.items()
            if name in feeds
        }
        return {**feeds, **taken}


def _compare_at(
    sides: tuple[Side, Side],
    change: _Rebatching,
    whole: _Feeds,
    size: int,
    tolerance: Tolerance,
    are_generated: bool,
) -> Comparison:
    """Run one batch of the new size, and the same samples in batches of the old size."""
    old, new = sides
    starts, notes = range(0, size, change.old), [f"That is at a batch size of {size}."]
    batches = [change.rows(whole, range(start, start + change.old)) for start in starts]
    parts = [run_original(old, feeds, are_generated) for feeds in batches]
    try:
        actual = new.run(whole)
    except (FeedError, RunError) as error:
        return failure_to_run(new.module, error, whole, notes)
    verdicts = {
        name: _judge_joined(
            name, [part[name] for part in parts], result, change.old, size, tolerance
        )
        for name, result in actual.items()
    }
    return summarize(verdicts, tolerance, whole, notes)


def _samples(module: Module, change: _Rebatching, size: int, given: _Feeds) -> dict[str, Any]:
    """Feeds with a batch of `size`: the given samples over and over, and generated ones."""
    own = change.rows(given, range(change.old))
    # Dynamic quantisation takes its scale from the whole batch, so there the samples must repeat.
    if any(graph.find("DynamicQuantizeLinear") for graph in module.all_graphs()):
        return change.rows(complete_feeds(module, own, 0), range(size))
    batches = [complete_feeds(module, own, seed) for seed in range(math.ceil(size / change.old))]
    joined = {
        name: np.concatenate([batch[name] for batch in batches], axis)
        for name, axis in change.axes.items()
    }
    return change.rows({**batches[0], **joined, **given}, range(size))


def _judge_joined(
    name: str, parts: Sequence[Any], actual: Any, old: int, size: int, tolerance: Tolerance
) -> Verdict:
    """Compare one result with those of its batches, put together in any way that fits."""
    if isinstance(actual, list) and all(len(part) == len(actual) for part in parts):
        items = zip(zip(*parts, strict=True), actual, strict=True)
        verdicts = [_judge_joined(name, each, item, old, size, tolerance) for each, item in items]
        return next((verdict for verdict in verdicts if verdict.problem), Verdict())
    if isinstance(actual, list):
        return tolerance.judge([item for part in parts for item in part][: len(actual)], actual)
    if not isinstance(actual, np.ndarray):
        return Verdict()
    if len({part.shape for part in parts}) > 1:
        warn(f"The size of {name!r} depends on the data, so its batch could not be verified.")
        return Verdict()
    if parts[0].shape == actual.shape:
        # Right only if the result does not depend on the samples.
        verdicts = [tolerance.judge(part, actual) for part in parts]
        return next((verdict for verdict in verdicts if verdict.problem), verdicts[0])
    verdicts = [tolerance.judge(each, actual) for each in _joinings(parts, actual.shape, old, size)]
    shapes = f"has shape {list(actual.shape)}, and {list(parts[0].shape)} for a batch of {old}"
    return min(
        verdicts, key=lambda v: (bool(v.problem), v.error), default=Verdict(math.inf, shapes)
    )


def _joinings(
    parts: Sequence[Array], shape: tuple[int, ...], old: int, size: int
) -> Iterator[Array]:
    """Each way in which the batch can lie along one axis, alone or merged with others."""
    for axis, length in enumerate(shape):
        front, back = shape[:axis], shape[axis + 1 :]
        each, remainder = divmod(length, size)
        # A batch of one may have been squeezed away.
        fits = {(*front, each * old, *back), (*front, *back) if each * old == 1 else None}
        for outer in range(1, each + 1) if not remainder and parts[0].shape in fits else ():
            if each % outer == 0:
                split = [part.reshape(*front, outer, old, each // outer, *back) for part in parts]
                yield np.concatenate(split, axis + 1).take(range(size), axis + 1).reshape(shape)

"""Runs two models on the same feeds, and reports whether and where their results differ."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from graphkit.analysis.compare.closeness import Tolerance, Verdict
from graphkit.analysis.compare.divergence import find_divergence
from graphkit.analysis.compare.repeatable_runs import Backends, Side, prepare
from graphkit.analysis.compare.report import Comparison, failure_to_run, summarize
from graphkit.analysis.feeds import probes, shapes
from graphkit.analysis.feeds.generation import FeedSets, complete_feeds, feed_sets, free_inputs
from graphkit.analysis.feeds.probes import Probe
from graphkit.analysis.feeds.thresholds import find_thresholds
from graphkit.analysis.signatures import pair_by_name
from graphkit.analysis.sources import ModelLike, as_module
from graphkit.edit.extraction import live_nodes
from graphkit.errors import FeedError, RunError
from graphkit.ir import Module, Outlet
from graphkit.passes import inline_functions
from graphkit.runtime import ProviderList
from graphkit.types import shape_of

_OTHER_SIZES = {"the smallest sizes": shapes.SMALLEST, "other sizes": shapes.UNEVEN}
_NUDGE = 0.01
"""The share of the default `rtol` by which feeds move, to see how much rounding matters."""
_NOISE_MARGIN = 10


def compare(
    before: ModelLike,
    after: ModelLike,
    feeds: FeedSets | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    providers: ProviderList | None = None,
    backend: Backends = None,
) -> Comparison:
    """Run two models on the same feeds, and name the first node of `after` that goes wrong.

    `feeds` is one set, or a list of mappings. Inputs that they leave out are generated from `seed`:
    at several sizes and scales, and around the constants that the models compare against. Random
    operators draw the same numbers in both models.

    Floats agree within `atol + rtol * |before|`. By default `rtol` suits the narrowest type that
    either model computes in, and `atol` is `rtol` times the tensor's mean magnitude. The models run
    unoptimised, on the host unless `providers` says otherwise. `backend` is an `onnx.backend` to
    run them instead, or a pair with one for each, in which None means graphkit.
    """
    before, after = as_module(before, "compare"), as_module(after, "compare")
    tolerance = attrs.evolve(Tolerance.suiting([before, after], rtol, atol), measures=True)
    judge = _Judge(*prepare(before, after, providers, backend), tolerance, seed)
    sets = [{}] if feeds is None else feed_sets(before, feeds)
    for index, given in enumerate(sets):
        notes = [f"That is with feeds[{index}]."] if len(sets) > 1 else []
        failure = judge.try_feeds(given, notes, is_varied=len(sets) == 1)
        if failure is not None:
            return failure
    return summarize(judge.verdicts, tolerance)


def run_original(side: Side, feeds: Mapping[str, Any], are_generated: bool) -> dict[str, Any]:
    """The outputs of the model that sets the standard, which has to run."""
    try:
        return side.run(feeds)
    except RunError as error:
        if not are_generated:
            raise
        raise RunError(
            f"The original model does not run on generated feeds, so pass your own. {error}"
        ) from None


class _Judge:
    """Tries one set of feeds after another, and keeps the worst figures of the ordinary ones."""

    def __init__(self, old: Side, new: Side, tolerance: Tolerance, seed: int) -> None:
        self._old, self._new, self._tolerance, self._seed = old, new, tolerance, seed
        before, after = old.module.graph, new.module.graph
        self._inputs = pair_by_name(before.inputs, after.inputs)
        self._outputs = pair_by_name(before.outputs, after.outputs)
        self._only_after = {v.name for v in after.inputs} - {v.name for v in before.inputs}
        self._roundings = [Tolerance.suiting([s.module], None, None).rtol for s in (old, new)]
        self._is_narrowed = len(set(self._roundings)) > 1
        self._extra: dict[str, Any] = {}
        """The given feeds that only the changed model takes."""
        self.verdicts: dict[str, Verdict] = {}

    def try_feeds(
        self, given: Mapping[str, Any], notes: list[str], is_varied: bool
    ) -> Comparison | None:
        """The report of a difference on some feeds, or on variations of those that they omit."""
        own = {name: feed for name, feed in given.items() if name not in self._only_after}
        self._extra = {name: feed for name, feed in given.items() if name in self._only_after}
        usual = complete_feeds(self._old.module, own, self._seed, self._hints())
        expected = run_original(self._old, usual, are_generated=not given)
        failure = self._try(usual, expected, notes, None)
        if failure is not None or not is_varied or len(usual) == len(own):
            return failure
        for probe in self._probes(own, usual):
            try:
                expected = self._old.run(probe.feeds)
            except (FeedError, RunError):
                continue  # The original does not take these feeds, so they prove nothing.
            notes = [f"That is on generated feeds with {probe.description}."]
            failure = self._try(probe.feeds, expected, notes, probe)
            if failure is not None:
                return failure
        return None

    def _try(
        self,
        feeds: Mapping[str, Any],
        expected: Mapping[str, Any],
        notes: list[str],
        probe: Probe | None,
    ) -> Comparison | None:
        translated = self._translated(feeds)
        try:
            actual = self._new.run(translated)
        except (FeedError, RunError) as error:
            return failure_to_run(self._new.module, error, feeds, notes)
        tolerance = attrs.evolve(self._tolerance, skips_overflow=probe is not None)
        verdicts = {
            value.name: tolerance.judge(expected[value.name], actual[self._outputs[value].name])
            if value in self._outputs
            else Verdict(math.inf, "is missing")
            for value in self._old.module.graph.outputs
        }
        wrong = {name: verdict for name, verdict in verdicts.items() if verdict.problem}
        if wrong and probe is not None and self._is_rounding(wrong, probe, expected, tolerance):
            return None
        for name, verdict in verdicts.items():
            counted = verdict if probe is None or wrong else Verdict(is_vacuous=verdict.is_vacuous)
            self.verdicts[name] = counted.worst_with(self.verdicts.get(name, counted))
        if not wrong:
            return None
        outputs = {now: was for was, now in self._outputs.items() if was.name in wrong}
        return self._blame(feeds, translated, outputs, tolerance, notes)

    def _is_rounding(
        self,
        wrong: Mapping[str, Verdict],
        probe: Probe,
        expected: Mapping[str, Any],
        tolerance: Tolerance,
    ) -> bool:
        """Whether the original's own results move as much when its feeds are barely changed."""
        try:
            moved = self._old.run(probe.nudged(_NUDGE * max(self._roundings)))
        except RunError:
            return True
        return all(
            verdict.error <= _NOISE_MARGIN * tolerance.judge(expected[name], moved[name]).error
            for name, verdict in wrong.items()
        )

    def _blame(
        self,
        feeds: Mapping[str, Any],
        translated: Mapping[str, Any],
        outputs: Mapping[Outlet, Outlet],
        tolerance: Tolerance,
        notes: list[str],
    ) -> Comparison:
        # A narrower model has to spell a mask's "minus infinity" with another number.
        skips_overflow, node = tolerance.skips_overflow or self._is_narrowed, None
        tolerance = attrs.evolve(tolerance, measures=False, skips_overflow=skips_overflow)
        # Another runtime may refuse to show its inner values.
        with contextlib.suppress(RunError):
            old, new = self._old.trace(feeds), self._new.trace(translated)
            found = find_divergence(old, new, outputs, tolerance)
            if found is not None and (node := found.value.producer) is not None:
                problem = tolerance.judge(old[found.original], new[found.value]).problem
                notes = [
                    f"The first node to diverge is {node.label!r} ({node.op_type}).",
                    f"  Its result {found.value.name!r} {problem}.",
                    *notes,
                ]
        return summarize(self.verdicts, tolerance, feeds, notes, node)

    def _hints(self) -> dict[str, Any]:
        """The shapes that the changed model asks of the original's inputs."""
        asked = {old.name: shape_of(new.type) for old, new in self._inputs.items()}
        return {name: shape for name, shape in asked.items() if shape is not None}

    def _translated(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The original's feeds, for the changed model."""
        shared = {
            new.name: feeds[old.name] for old, new in self._inputs.items() if old.name in feeds
        }
        return complete_feeds(self._new.module, shared | self._extra, self._seed)

    def _probes(self, given: Mapping[str, Any], usual: Mapping[str, Any]) -> Iterator[Probe]:
        before, after = self._old.module, self._new.module
        free = {
            name: limits for name, limits in free_inputs(before, usual).items() if name not in given
        }
        thresholds = probes.by_input(find_thresholds(_inlined(before)))
        theirs = probes.by_input(find_thresholds(_inlined(after)))
        for old, new in self._inputs.items():
            thresholds[old.name] = thresholds.get(old.name, []) + theirs.get(new.name, [])
        yield from probes.around_thresholds(usual, free, thresholds, self._is_narrowed)
        seen = [*_watch(self._old, usual), *_watch(self._new, self._translated(usual))]
        yield from probes.rescaled(usual, free, seen, self._is_narrowed)
        tried = [_shapes_of(usual)]
        for description, sizings in _OTHER_SIZES.items():
            feeds = complete_feeds(before, given, self._seed + 1, self._hints(), sizings)
            if _shapes_of(feeds) not in tried:
                tried.append(_shapes_of(feeds))
                yield Probe(f"{description}, {_list_shapes(feeds)}", feeds)


def _inlined(module: Module) -> Module:
    if module.functions:
        inline_functions(module := module.copy())
    return module


def _watch(side: Side, feeds: Mapping[str, Any]) -> list[tuple[float, Any]]:
    """Each threshold of the main graph but 0, with the value that meets it in a run."""
    graph = side.module.graph
    live = {value for node in live_nodes(graph) for value in node.reads}
    watched = [each for each in find_thresholds(side.module) if each.at and each.value in live]
    with contextlib.suppress(RunError):
        values = side.fetch(feeds, (each.value for each in watched)) if watched else {}
        return [(each.at, values.get(each.value)) for each in watched]
    return []


def _shapes_of(feeds: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: list(feed.shape) for name, feed in feeds.items() if isinstance(feed, np.ndarray)}


def _list_shapes(feeds: Mapping[str, Any]) -> str:
    return ", ".join([f"{name!r} {shape}" for name, shape in _shapes_of(feeds).items()][:3])

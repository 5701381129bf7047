"""Runs two models on the same feeds, and reports whether and where their results differ."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from graphkit.analysis.compare.closeness import Tolerance, Verdict
from graphkit.analysis.compare.divergence import find_divergence
from graphkit.analysis.compare.repeatable_runs import Trial, prepare
from graphkit.analysis.feeds.generation import feeds_for_both
from graphkit.analysis.sources import ModelLike, as_module
from graphkit.errors import FeedError, RunError
from graphkit.ir import Module, Node, Outlet
from graphkit.runtime import Feeds, ProviderList

_MAX_LISTED_OUTPUTS = 3


@attrs.frozen(repr=False)
class Comparison:
    """The result of `compare`. It is true if `ok`, and prints as a few lines."""

    ok: bool
    """Whether every output of the first model is matched by the second."""
    errors: Mapping[str, float]
    """Each output's largest absolute error; infinite if shapes, types or NaNs differ."""
    first_divergence: Node | None
    """The first node of the second model's main graph whose result is wrong."""
    _lines: Sequence[str]

    @property
    def max_error(self) -> float:
        """The largest absolute error in any output."""
        return max(self.errors.values(), default=0.0)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join(self._lines)


def compare(
    before: ModelLike,
    after: ModelLike,
    feeds: Feeds | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    providers: ProviderList | None = None,
) -> Comparison:
    """Run two models on the same feeds, and name the first node of `after` that goes wrong.

    Inputs that `feeds` leaves out are generated from `seed`, and random operators draw the same
    numbers in both models. Floats agree within `atol + rtol * |before|`. By default `rtol` suits
    the narrowest type that either model computes in, and `atol` is `rtol` times the tensor's
    mean magnitude. The models run unoptimised, on the host unless `providers` says otherwise.
    """
    before, after = as_module(before, "compare"), as_module(after, "compare")
    old, new = prepare(before, after, providers)
    inputs = pair_by_name(before.graph.inputs, after.graph.inputs)
    old_feeds, new_feeds = feeds_for_both(before, after, inputs, feeds, seed)
    expected = run_original(old, old_feeds, are_generated=feeds is None)
    try:
        actual = new.run(new_feeds)
    except (FeedError, RunError) as error:
        return failure_to_run(after, error)
    tolerance = Tolerance.suiting([before, after], rtol, atol)
    outputs = pair_by_name(before.graph.outputs, after.graph.outputs)
    verdicts = {
        value.name: tolerance.judge(expected[value.name], actual[outputs[value].name])
        if value in outputs
        else Verdict(math.inf, "is missing")
        for value in before.graph.outputs
    }
    wrong = {now: was for was, now in outputs.items() if verdicts[was.name].problem}
    if not wrong:
        return summarize(verdicts, tolerance)
    old_values, new_values = old.trace(old_feeds), new.trace(new_feeds)
    found = find_divergence(old_values, new_values, wrong, tolerance)
    if found is None or (node := found.value.producer) is None:
        return summarize(verdicts, tolerance)
    problem = tolerance.judge(old_values[found.original], new_values[found.value]).problem
    blame = [
        f"The first node to diverge is {node.label!r} ({node.op_type}).",
        f"  Its result {found.value.name!r} {problem}.",
    ]
    return summarize(verdicts, tolerance, node, blame)


def pair_by_name(before: Sequence[Outlet], after: Sequence[Outlet]) -> dict[Outlet, Outlet]:
    """Pair two interfaces by name, and the rest by position if as many are left on each side."""
    by_name = {value.name: value for value in after}
    pairs = {value: by_name[value.name] for value in before if value.name in by_name}
    taken = {*pairs, *pairs.values()}
    old, new = (
        [v for v in values if v not in taken and not (v.is_input and v.initializer is not None)]
        for values in (before, after)
    )
    return pairs | dict(zip(old, new, strict=True)) if len(old) == len(new) else pairs


def run_original(trial: Trial, feeds: Mapping[str, Any], are_generated: bool) -> dict[str, Any]:
    """The outputs of the model that sets the standard, which has to run."""
    try:
        return trial.run(feeds)
    except RunError as error:
        if not are_generated:
            raise
        raise RunError(
            f"The original model does not run on generated feeds, so pass your own. {error}"
        ) from None


def failure_to_run(module: Module, error: Exception) -> Comparison:
    """The report on a changed model that raises where the original does not."""
    label = error.label if isinstance(error, RunError) else None
    culprit = next((node for node in module.graph.nodes if node.label == label), None)
    errors = dict.fromkeys((value.name for value in module.graph.outputs), math.inf)
    return Comparison(False, errors, culprit, ["The changed model fails to run.", f"  {error}"])


def summarize(
    verdicts: Mapping[str, Verdict],
    tolerance: Tolerance,
    culprit: Node | None = None,
    blame: Sequence[str] = (),
) -> Comparison:
    """The report for a verdict on each output."""
    errors = {name: verdict.error for name, verdict in verdicts.items()}
    figures = f"largest error {max(errors.values(), default=0):.3g}, rtol {tolerance.rtol:g}"
    problems = [f"  {name!r} {v.problem}." for name, v in verdicts.items() if v.problem]
    if not problems:
        return Comparison(True, errors, None, [f"The outputs agree ({figures})."])
    heading = f"The models differ in {len(problems)} of {len(verdicts)} outputs ({figures})."
    return Comparison(False, errors, culprit, [heading, *problems[:_MAX_LISTED_OUTPUTS], *blame])

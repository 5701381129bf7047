"""What a comparison found, and its wording."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from graphkit.analysis.compare.closeness import Tolerance, Verdict
from graphkit.errors import FeedError, RunError, warn
from graphkit.ir import Module, Node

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
    cosine: Mapping[str, float] = attrs.field(factory=dict, kw_only=True)
    """Each float output's cosine similarity, which is 1 where the two point the same way."""
    snr: Mapping[str, float] = attrs.field(factory=dict, kw_only=True)
    """Each float output's signal-to-noise ratio in decibels; infinite if it is exact."""
    feeds: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True, eq=False)
    """The feeds on which the models differ, or None."""

    @property
    def max_error(self) -> float:
        """The largest absolute error in any output."""
        return max(self.errors.values(), default=0.0)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join(self._lines)


def failure_to_run(
    module: Module, error: FeedError | RunError, feeds: Mapping[str, Any], notes: Sequence[str]
) -> Comparison:
    """The report on a changed model that raises where the original does not."""
    label = error.label if isinstance(error, RunError) else None
    culprit = next((node for node in module.graph.nodes if node.label == label), None)
    errors = dict.fromkeys((value.name for value in module.graph.outputs), math.inf)
    lines = ["The changed model fails to run.", f"  {error}", *notes]
    return Comparison(False, errors, culprit, lines, feeds=feeds)


def summarize(
    verdicts: Mapping[str, Verdict],
    tolerance: Tolerance,
    feeds: Mapping[str, Any] | None = None,
    notes: Sequence[str] = (),
    culprit: Node | None = None,
) -> Comparison:
    """The report for a verdict on each output. It warns if agreement means nothing."""
    errors = {name: verdict.error for name, verdict in verdicts.items()}
    cosine = {name: v.cosine for name, v in verdicts.items() if not math.isnan(v.cosine)}
    snr = {name: verdicts[name].snr for name in cosine}
    figures = f"largest error {max(errors.values(), default=0):.3g}, rtol {tolerance.rtol:g}"
    if min(snr.values(), default=math.inf) < math.inf:
        figures += f", cosine {min(cosine.values()):.6g}, SNR {min(snr.values()):.1f} dB"
    problems = [f"  {name!r} {v.problem}." for name, v in verdicts.items() if v.problem]
    if problems:
        heading = f"The models differ in {len(problems)} of {len(verdicts)} outputs ({figures})."
        lines = [heading, *problems[:_MAX_LISTED_OUTPUTS], *notes]
        return Comparison(False, errors, culprit, lines, cosine=cosine, snr=snr, feeds=feeds)
    lines = [f"The outputs agree ({figures})."]
    if vacuous := [name for name, verdict in verdicts.items() if verdict.is_vacuous]:
        listed = ", ".join(map(repr, vacuous[:_MAX_LISTED_OUTPUTS]))
        lines.append(
            f"Nothing finite was compared in {listed}: the original gave only NaN, infinity or "
            "no elements there. Pass feeds that suit the model."
        )
        warn(lines[-1])
    return Comparison(True, errors, None, lines, cosine=cosine, snr=snr)

"""Looks for a small model on which a rewrite rule changes the results."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.analysis.compare.closeness import Tolerance
from graphkit.analysis.compare.comparison import compare
from graphkit.analysis.compare.report import Comparison
from graphkit.analysis.feeds.generation import complete_feeds, free_inputs
from graphkit.analysis.feeds.probes import Probe, holds_floats
from graphkit.edit.values import all_values
from graphkit.errors import GraphError, GraphkitError
from graphkit.ir.matching import Callback, Pattern
from graphkit.model import Model
from graphkit.ops import Registry
from graphkit.runtime import SessionOptions
from graphkit.testing._minimize import minimize
from graphkit.testing._random import recipes
from graphkit.types import FLOAT32, Array, is_float, is_integer

_RTOL = 1e-4
"""Also for doubles, since attributes have 32 bits, and where a Cast passes through float16."""
_NEGLIGIBLE = 1e-5
_NUDGE, _NOISE_MARGIN = 1e-6, 10
_MOST_SPELLED = 64


class Counterexample(AssertionError):
    """A rule is wrong on `model`. It gives `rewritten`, which differs on `feeds`, or it raises."""

    def __init__(
        self,
        message: str,
        model: Model | None = None,
        rewritten: Model | None = None,
        feeds: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.model, self.rewritten, self.feeds = model, rewritten, feeds


def check_rewrite(
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    where: Callable[..., Any] | None = None,
    *,
    examples: int = 200,
    seed: int = 0,
    opsets: int | Sequence[int] = recipes.OPSETS,
    arguments: Mapping[str, Sequence[Any]] | None = None,
    nan: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    registry: Registry | None = None,
) -> int:
    """Try a rule for `Model.rewrite` on random models, and return how many of them it changed.

    Raises Counterexample, with a minimised model, if the rule changes a result or raises.
    `arguments` lists types or values for those of the pattern's arguments that cannot be guessed.
    With `nan=False`, the rule need not be right where an input or an old result is NaN.
    """
    __tracebackhide__ = True
    if isinstance(examples, bool) or not isinstance(examples, int) or examples < 1:
        raise GraphError(f"`examples` is a positive number of models, not {examples!r}.")
    if not isinstance(seed, int) or seed < 0:
        raise GraphError(f"A seed is an integer that is not negative, not {seed!r}.")
    versions, wanted = recipes.checked_opsets(opsets), Pattern(pattern, where)
    Callback(replacement, "replacement", wanted.names)
    choices = recipes.checked_choices(wanted, arguments)
    recipe = recipes.Recipe(
        versions,
        recipes.steps_for(None, control_flow=False, functions=False),
        Pattern(
            pattern, None if where is None else _lenient(Callback(where, "`where`", wanted.names))
        ),
        choices,
        registry=registry,
    )
    rule, changed = _Rule(pattern, replacement, where, nan, rtol, atol), 0
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for number in range(examples):
            try:
                model, dtype = recipe.model([seed, number], 2 * (number % 8 == 7), number % 10 == 9)
            except GraphError:
                if changed:
                    break  # Its matches are rare, and the count says how many were found.
                raise
            outcome = rule.outcome(model)
            # A replacement that cannot be built for some other type says so, and loses nothing.
            if isinstance(outcome.error, GraphError) and dtype != FLOAT32:
                continue
            if outcome.kind is not None:
                raise rule.counterexample(model, outcome) from outcome.error
            changed += outcome.rewritten is not None
    if not changed:
        raise AssertionError(
            f"The rule changed none of {examples} models, so nothing was checked. "
            "Give types or values that it accepts with `arguments=`."
        )
    return changed


def _lenient(where: Callback) -> Callable[..., bool]:
    """A condition that keeps a match on which `where` raises, so that the error gets a model."""

    def accepts(match: Any, op: Any) -> bool:
        try:
            return bool(where({**match.arguments, "match": match, "op": op}))
        except Exception:
            return True

    return accepts


@attrs.frozen
class _Outcome:
    rewritten: Model | None = None
    report: Comparison | None = None
    """Of a difference."""
    error: Exception | None = None

    @property
    def kind(self) -> object:
        """What a smaller model has to show too; None if all is well."""
        if self.error is not None:
            return type(self.error)
        if self.report is None:
            return None
        return "NaN" if any(map(_has_nan, (self.report.feeds or {}).values())) else "differs"


@attrs.frozen
class _Rule:
    _pattern: Callable[..., Any]
    _replacement: Callable[..., Any]
    _where: Callable[..., Any] | None
    _nan: bool
    _rtol: float | None
    _atol: float | None

    def outcome(self, model: Model) -> _Outcome:
        """What the rule does to a model."""
        rewritten = model.copy()
        try:
            if not rewritten.rewrite(self._pattern, self._replacement, self._where):
                return _Outcome()
        except Exception as error:
            return _Outcome(error=error)
        rtol = self._rtol
        if rtol is None and not any(map(_is_narrow, (*model.graph.inputs, *model.graph.outputs))):
            rtol = _RTOL
        tolerance = Tolerance.suiting([model], rtol, self._atol)
        for feeds in (None, *self._further_feeds(model)):
            try:
                report = compare(model, rewritten, feeds, rtol=rtol, atol=self._atol)
            except GraphkitError:
                continue  # The original does not take these feeds, so they prove nothing.
            if not report.ok and not self._is_excused(model, report, tolerance):
                return _Outcome(rewritten, report)
        return _Outcome(rewritten)

    def counterexample(self, model: Model, outcome: _Outcome) -> Counterexample:
        """The failure, on as small a model as shows it."""
        kind = outcome.kind
        model = minimize(model, lambda candidate: self.outcome(candidate).kind == kind)
        outcome = self.outcome(model)
        if outcome.report is None or outcome.rewritten is None:
            problem = f"{type(outcome.error).__name__}: {outcome.error}"
            return Counterexample(f"The rule raises {problem}\n\n{model.to_text()}", model)
        feeds = outcome.report.feeds or {}
        lines = [
            f"The rule changes the results of this model:\n\n{model.to_text()}",
            *(f"{name} = {_spelled(feed)}" for name, feed in feeds.items()),
            f"\n{outcome.report}",
            *["If NaN does not matter to you, pass nan=False."] * (kind == "NaN"),
        ]
        return Counterexample("\n".join(lines), model, outcome.rewritten, feeds)

    def _further_feeds(self, model: Model) -> Iterator[dict[str, Any]]:
        """What `compare` does not try: ties and negative integers, other defaults, and NaN."""
        usual, generator = complete_feeds(model, {}, seed=0), np.random.default_rng(0)
        free = {
            name: limits
            for name, limits in free_inputs(model, usual).items()
            if limits.below is None and isinstance(usual[name], np.ndarray)
        }
        yield usual | {
            name: _round_numbers(generator, usual[name], limits.positive)
            for name, limits in free.items()
        }
        defaults = {
            value.name: _other(value.initializer.numpy())  # type: ignore[union-attr]
            for value in model.graph.inputs
            if value.initializer is not None
        }
        if defaults:
            yield usual | defaults
        # What a Cast to an integer makes of NaN is undefined.
        casts = model.graph.find(["Cast", "CastLike", "QuantizeLinear"], subgraphs=True)
        if self._nan and not any(is_integer(node.outputs[0].dtype or FLOAT32) for node in casts):
            for name in (name for name in free if is_float(usual[name].dtype)):
                spoiled = usual[name].copy()
                spoiled.flat[generator.integers(spoiled.size)] = np.nan
                yield usual | {name: spoiled}

    def _is_excused(self, model: Model, report: Comparison, tolerance: Tolerance) -> bool:
        """Whether a difference is rounding, as near a pole, or is where the original overflows."""
        if report.max_error < _NEGLIGIBLE and self._rtol is None and self._atol is None:
            return True
        feeds = report.feeds or {}
        session = model.into_session(SessionOptions(optimize=False), recipes.HOST)
        expected = session.run(feeds)
        results = [each for each in expected.values() if holds_floats(each)]
        if any(np.isinf(each).any() or (not self._nan and _has_nan(each)) for each in results):
            return True
        if report.max_error == np.inf:
            return False
        # Elements that tie with a constant or with each other on purpose must stay as they are.
        ties = [*np.arange(-8, 9) / 2, *_small_constants(model)]
        moved = session.run(Probe("", feeds, dict.fromkeys(feeds, ties)).nudged(_NUDGE))
        noise = max(tolerance.judge(expected[name], moved[name]).error for name in expected)
        return report.max_error <= _NOISE_MARGIN * noise


def _small_constants(model: Model) -> list[float]:
    arrays = [value.value for value in all_values(model) if holds_floats(value.value)]
    return [float(x) for each in arrays if each is not None for x in each.flat[:_MOST_SPELLED]]


def _round_numbers(generator: np.random.Generator, like: Array, is_limited: bool) -> Array:
    """Halves or whole numbers around 0. A limited float stays positive, and an integer nonzero."""
    if not (is_float(like.dtype) or is_integer(like.dtype)):
        return like
    numbers = generator.integers(int(is_limited), 8, like.shape)
    if like.dtype.kind != "u" and not (is_limited and is_float(like.dtype)):
        numbers = numbers * generator.choice([-1, 1], like.shape)
    return np.asarray(numbers / 2 if is_float(like.dtype) else numbers).astype(like.dtype)


def _other(default: Array) -> Array:
    """Other elements of the same signs, since those may matter to the operator."""
    if default.dtype == np.bool_:
        return np.asarray(~default)
    is_number = is_float(default.dtype) or is_integer(default.dtype)
    return (
        np.asarray(default + np.where(default < 0, -1, 1), default.dtype) if is_number else default
    )


def _is_narrow(value: Any) -> bool:
    return value.dtype is not None and is_float(value.dtype) and value.dtype.itemsize < 4


def _has_nan(value: Any) -> bool:
    return holds_floats(value) and bool(np.isnan(value).any())


def _spelled(feed: Any) -> str:
    if not isinstance(feed, np.ndarray):
        return repr(feed)
    return np.array2string(feed, separator=", ", threshold=_MOST_SPELLED).replace("\n", "")

"""Assertions about two models, which fail with a few readable lines."""

from __future__ import annotations

from graphkit.analysis.compare.comparison import compare
from graphkit.analysis.compare.repeatable_runs import Backends
from graphkit.analysis.diff.difference import diff
from graphkit.analysis.feeds.generation import FeedSets
from graphkit.analysis.sources import ModelLike
from graphkit.runtime import ProviderList


def assert_equivalent(
    expected: ModelLike,
    actual: ModelLike,
    feeds: FeedSets | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    providers: ProviderList | None = None,
    backend: Backends = None,
) -> None:
    """Fail unless two models compute the same, naming the first node of `actual` that diverges.

    The other arguments are those of `gk.compare`: feeds that are left out are generated.
    """
    __tracebackhide__ = True
    report = compare(
        expected,
        actual,
        feeds,
        rtol=rtol,
        atol=atol,
        seed=seed,
        providers=providers,
        backend=backend,
    )
    if not report.ok:
        source = f"\nThe feeds were generated with seed {seed}." if feeds is None else ""
        raise AssertionError(f"{report}{source}")


def assert_same_structure(expected: ModelLike, actual: ModelLike) -> None:
    """Fail, listing the changes, unless `gk.diff` finds none. Inner names do not count."""
    __tracebackhide__ = True
    if difference := diff(expected, actual):
        raise AssertionError(f"The models differ (- expected, + actual, ~ changed):\n{difference}")

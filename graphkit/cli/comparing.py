"""The commands that take two models: diff and compare."""

from __future__ import annotations

from pathlib import Path

import click

import graphkit as gk
from graphkit.analysis.compare.repeatable_runs import Backends
from graphkit.cli import arrays, options
from graphkit.cli.console import Report, command, finite, working
from graphkit.cli.options import Dims, Shapes

_before = click.argument("before", type=options.FILE)
_after = click.argument("after", type=options.FILE)
_MAX_LISTED = 40
_TOLERANCE = click.FloatRange(0)


@command
@_before
@_after
@click.option("--all", "show_all", is_flag=True, help=f"List more than {_MAX_LISTED} changes.")
def diff(before: Path, after: Path, show_all: bool) -> Report:
    """List how two models differ in structure; exit with 1 if so."""
    old, new = options.load(before), options.load(after)
    with working("comparing"):
        difference = gk.diff(old, new)
    changes = [
        {
            "kind": change.kind,
            "description": change.description,
            "before": change.before and change.before.label,
            "after": change.after and change.after.label,
        }
        for change in difference
    ]
    lines = list(map(str, difference)) or [str(difference)]
    if len(lines) > _MAX_LISTED and not show_all:
        lines[_MAX_LISTED:] = [f"... and {len(lines) - _MAX_LISTED:,} more, which --all lists."]
    return Report(lines, {"same": not changes, "changes": changes}, ok=not changes)


@command
@_before
@_after
@options.feeds
@click.option("--rtol", type=_TOLERANCE, help="By default it suits the narrowest type in use.")
@click.option("--atol", type=_TOLERANCE, help="By default rtol times a tensor's mean magnitude.")
@options.dims
@options.shapes
@options.seed
@options.providers
@options.backend
def compare(
    before: Path,
    after: Path,
    feed_files: tuple[str, ...],
    rtol: float | None,
    atol: float | None,
    dims: Dims,
    shapes: Shapes,
    seed: int,
    providers: list[str] | None,
    backend: Backends,
) -> Report:
    """Run two models alike; exit with 1 if their outputs differ.

    FEEDS are as for `graphkit run`. The first node of AFTER that goes wrong is named.
    """
    old, new = options.load(before, shapes), options.load(after)
    feeds = arrays.read_feeds(old, feed_files)
    with working("comparing"):
        if dims:
            feeds = arrays.fill_feeds(old, feeds, dims, seed)
        found = gk.compare(
            old,
            new,
            feeds or None,
            rtol=rtol,
            atol=atol,
            seed=seed,
            providers=providers,
            backend=backend,
        )
    data = {
        "ok": found.ok,
        "max_error": finite(found.max_error),
        "errors": {name: finite(error) for name, error in found.errors.items()},
        "cosine": {name: finite(cosine) for name, cosine in found.cosine.items()},
        "snr": {name: finite(snr) for name, snr in found.snr.items()},
        "first_divergence": found.first_divergence and found.first_divergence.label,
    }
    return Report(str(found).split("\n"), data, found.ok)


COMMANDS = [diff, compare]

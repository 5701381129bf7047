"""The commands that use a device: devices, run, bench and tune."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import click
import numpy as np

import graphkit as gk
from graphkit.analysis.plain_text import counted, scaled, table
from graphkit.cli import arrays, options, results
from graphkit.cli.console import Report, command, working
from graphkit.cli.files import check_output
from graphkit.cli.options import Dims, Shapes

_placement = click.option("--placement", is_flag=True, help="Show which provider ran what.")
_slowest = click.option(
    "--slowest", type=click.IntRange(1), metavar="N", help="Show the N slowest nodes."
)


@command
def devices() -> Report:
    """List the OpenCL devices, and exit with 1 if none works."""
    with working("trying the devices"):
        found = gk.devices()
    rows = [["Index", "Name", "Type", "Units", "Memory", "Platform", "Works"]]
    for device in found:
        size = [str(device.compute_units), scaled(device.memory, "B")]
        state = "yes" if device.works else f"no: {device.problem}"
        rows.append([str(device.index), device.name, device.type, *size, device.platform, state])
    lines = table(rows).splitlines() if found else []
    any_works = any(device.works for device in found)
    if not any_works:
        lines.append(
            "No OpenCL device works, so models run on numpy. "
            "Install your GPU vendor's OpenCL driver, or PoCL for the CPU."
        )
    return Report(lines, {"devices": [attrs.asdict(device) for device in found]}, any_works)


@command
@options.model
@options.feeds
@click.option("-o", "--output", type=options.FILE, help="An .npz or .npy file for the results.")
@click.option(
    "--fetch",
    multiple=True,
    metavar="VALUE",
    help="Any value, in place of the outputs. Repeatable.",
)
@options.dims
@options.shapes
@options.seed
@options.providers
@options.device
@_placement
@_slowest
@options.force
def run(
    path: Path,
    feed_files: tuple[str, ...],
    output: Path | None,
    fetch: tuple[str, ...],
    dims: Dims,
    shapes: Shapes,
    seed: int,
    providers: list[str] | None,
    device: int | str | None,
    placement: bool,
    slowest: int | None,
    force: bool,
) -> Report:
    """Run a model once, and show its outputs.

    FEEDS are .npy, .npz or .pb files, each as FILE or INPUT=FILE. An array with no name goes to the
    input that its file is named after, or else to the next one. Other inputs are generated.
    """
    model, wanted = options.load(path, shapes), list(fetch) or None
    if output is not None:
        check_output(output, [path, *arrays.feed_paths(feed_files)], model, force)
        _check_suffix(output, len(set(fetch) or model.graph.outputs))
    feeds, fed = _gather(model, feed_files, dims, seed)
    with working("running"):
        session = model.into_session(gk.SessionOptions(device=device), providers)
        outputs = session.run(feeds, wanted)
        parts = [fed, results.describe_outputs(outputs)]
        parts.append(results.describe_placement(model, session, placement))
        if slowest:
            parts.append(results.describe_slowest(session, feeds, wanted, slowest))
    if output is not None:
        arrays.write_results(output, outputs)
        parts.append(Report([f"Wrote {output}."], {"output": str(output)}))
    return _joined(parts)


@command
@options.model
@options.feeds
@click.option("--runs", type=click.IntRange(1), default=20, help="How many runs to time (20).")
@click.option(
    "--warmup", type=click.IntRange(0), default=2, help="Untimed runs after the first (2)."
)
@options.dims
@options.shapes
@options.seed
@options.providers
@options.device
@_placement
@_slowest
def bench(
    path: Path,
    feed_files: tuple[str, ...],
    runs: int,
    warmup: int,
    dims: Dims,
    shapes: Shapes,
    seed: int,
    providers: list[str] | None,
    device: int | str | None,
    placement: bool,
    slowest: int | None,
) -> Report:
    """Time a model's first run and its later ones. FEEDS are as for `graphkit run`."""
    model = options.load(path, shapes)
    feeds, fed = _gather(model, feed_files, dims, seed)
    with working("planning"):
        start = time.perf_counter()
        session = model.into_session(gk.SessionOptions(device=device), providers)
        session.run(feeds)
        first = (time.perf_counter() - start) * 1000
    times = _time_runs(session, feeds, warmup + runs)[warmup:]
    quantiles = np.percentile(times, [0, 50, 90, 100]).tolist()
    figures = dict(zip(("min", "median", "p90", "max"), quantiles, strict=True))
    spread = ", ".join(f"{name} {figure:,.3f} ms" for name, figure in figures.items())
    timing = Report(
        [f"Session and first run: {first:,.1f} ms.", f"{counted(runs, 'run')}: {spread}."],
        {"runs": runs, "first_ms": first} | {f"{name}_ms": ms for name, ms in figures.items()},
    )
    parts = [fed, timing, results.describe_placement(model, session, placement)]
    if slowest:
        parts.append(results.describe_slowest(session, feeds, None, slowest))
    return _joined(parts)


@command
@options.device
def tune(device: int | str | None) -> Report:
    """Find and keep a device's fastest kernel settings."""
    with working("tuning") as advance:
        tuning = gk.tune(device, advance)
    lines = [
        f"Tuned {tuning.device}.",
        f"Choices: {', '.join(f'{name}={value}' for name, value in tuning.choices.items())}.",
        *(
            f"{name}: {gain:.2f} times the built-in speed."
            for name, gain in tuning.speedups.items()
        ),
        f"Kept in {tuning.path}."
        if tuning.path
        else "The cache is unwritable, so nothing is kept.",
    ]
    data = attrs.asdict(tuning) | {"path": tuning.path and str(tuning.path)}
    return Report(lines, data, ok=tuning.path is not None)


def _gather(
    model: gk.Model, feed_files: Sequence[str], dims: Dims, seed: int
) -> tuple[dict[str, Any], Report]:
    """The feeds, and a report of those that were made up."""
    given = arrays.read_feeds(model, feed_files)
    with working("generating feeds"):
        feeds = arrays.fill_feeds(model, given, dims, seed)
    made_up = {name: results.type_text(feeds[name]) for name in feeds if name not in given}
    listed = ", ".join(f"{name} {type_}" for name, type_ in made_up.items())
    return feeds, Report([f"Generated {listed}."] if made_up else [], {"generated": made_up})


def _check_suffix(output: Path, results_count: int) -> None:
    suffix = output.suffix.lower()
    if suffix not in (".npy", ".npz"):
        raise click.UsageError(f"Results go in an .npz or .npy file, not in {str(output)!r}.")
    if suffix == ".npy" and results_count != 1:
        raise click.UsageError(f"An .npy file holds one result, not {results_count}. Use .npz.")


def _time_runs(session: gk.Session, feeds: Mapping[str, Any], count: int) -> list[float]:
    milliseconds = []
    with working("timing") as advance:
        for done in range(count):
            advance(done, count)
            start = time.perf_counter()
            session.run(feeds)
            milliseconds.append((time.perf_counter() - start) * 1000)
    return milliseconds


def _joined(parts: Sequence[Report]) -> Report:
    data = {key: value for part in parts for key, value in part.data.items()}
    return Report([line for part in parts for line in part.lines], data)


COMMANDS = [devices, run, bench, tune]

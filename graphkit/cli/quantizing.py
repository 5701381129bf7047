"""The commands that quantise a model, and undo that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import attrs
import click

import graphkit as gk
from graphkit.analysis.compare.repeatable_runs import Backends
from graphkit.cli import arrays, options, writing
from graphkit.cli.console import Report, command, finite, working
from graphkit.passes.conversions.quantization import Method, Mode


@command
@options.model
@options.output
@click.option(
    "--mode",
    type=click.Choice(get_args(Mode)),
    help="By default static with --calibration, and otherwise dynamic.",
)
@click.option(
    "--calibration",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A file with one set of typical feeds, or a folder of such files. Repeatable.",
)
@click.option(
    "--keep",
    multiple=True,
    metavar="PATTERN",
    help="An operator, node name or scope to leave in floats. Repeatable.",
)
@click.option(
    "--method",
    type=click.Choice(get_args(Method)),
    help="How scales are chosen. By default, a search for the least error.",
)
@click.option("--percentile", type=float, help="End each activation's range here, as at 99.99.")
@click.option("--per-tensor", is_flag=True, help="One scale for a weight, not for each channel.")
@click.option("--full-range", is_flag=True, help="Use all of int8, which older x86 saturates on.")
@click.option("--block-size", default=32, show_default=True, help="Weights to a scale, in int4.")
@click.option("--verify", is_flag=True, help="Rank the nodes by the error that they add.")
@click.option(
    "--min-snr", type=float, metavar="DB", help="Verify, and write nothing under this (10)."
)
@writing.feed_option
@options.backend
@writing.external_data_option
@options.force
def quantize(
    path: Path,
    output: Path,
    mode: Mode | None,
    calibration: tuple[Path, ...],
    keep: tuple[str, ...],
    method: Method | None,
    percentile: float | None,
    per_tensor: bool,
    full_range: bool,
    block_size: int,
    verify: bool,
    min_snr: float | None,
    feed_files: tuple[str, ...],
    backend: Backends,
    external_data: bool | None,
    force: bool,
) -> Report:
    """Store weights in 8 or 4 bits, and compute in integers."""
    if mode == "static" and not calibration:
        raise click.UsageError("--mode static needs --calibration.")
    files = [file for given in calibration for file in _feed_files(given.expanduser())]
    model, before = writing.open_model(path, output, force, [*feed_files, *map(str, files)])
    reports: list[gk.QuantizationReport] = []
    limits: dict[str, Any] = {} if min_snr is None else {"min_snr": min_snr}
    model.quantize(
        mode or ("static" if files else "dynamic"),
        _FeedFiles(model, files) if files else None,
        keep,
        writing.proof_for(model, verify or bool(limits), feed_files, backend),
        method=method or ("search" if percentile is None else "percentile"),
        percentile=percentile,
        per_channel=not per_tensor,
        full_range=full_range,
        block_size=block_size,
        report=reports.append,
        progress=working,
        **limits,
    )
    written = writing.write_model(model, before, path, output, external_data, force)
    lines, data = list(written.lines), written.data | {"snr": None, "ranking": None}
    for found in reports:
        lines += repr(found).splitlines()
        data["snr"] = {name: finite(snr) for name, snr in found.snr.items()}
        data["ranking"] = [{"node": k, "snr": finite(snr)} for k, snr in found.ranking.items()]
    return Report(lines, data)


@command
@options.model
@options.output
@writing.external_data_option
@options.force
def dequantize(path: Path, output: Path, external_data: bool | None, force: bool) -> Report:
    """Turn a quantised model back into floats."""
    model, before = writing.open_model(path, output, force)
    with working("dequantising"):
        model.dequantize()
    return writing.write_model(model, before, path, output, external_data, force)


def _feed_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in arrays.SUFFIXES)
    if not files:
        raise gk.FeedError(f"{str(path)!r} holds no .npy, .npz or .pb files.")
    return files


@attrs.frozen
class _FeedFiles:
    """Reads each set of feeds only when it is wanted."""

    model: gk.Model
    files: Sequence[Path]

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (arrays.read_feeds(self.model, [str(file)]) for file in self.files)


COMMANDS = [quantize, dequantize]

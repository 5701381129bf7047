"""What the commands that write a changed model share: opening, verifying and writing it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

import graphkit as gk
from graphkit.analysis.compare.repeatable_runs import Backends
from graphkit.analysis.compare.verification import Proof, Verify
from graphkit.analysis.plain_text import counted, scaled
from graphkit.analysis.summary import Summary
from graphkit.cli import arrays, options
from graphkit.cli.console import Report, working
from graphkit.cli.files import check_output
from graphkit.formats.external.staging import write_whole

_MAX_EMBEDDED_BYTES = 100_000


feed_option = click.option(
    "--feed",
    "feed_files",
    multiple=True,
    metavar="[INPUT=]FILE",
    help="Verify on these feeds; other inputs are generated. Repeatable.",
)


external_data_option = click.option(
    "--external-data/--no-external-data",
    default=None,
    help="Put the weights in a file beside the model, or inside it. By default, as they were.",
)


def proof_for(
    model: gk.Model, verify: bool, feed_files: Sequence[str], backend: Backends
) -> Verify:
    """What the options ask a change to be verified on."""
    if not (verify or feed_files or backend):
        return False
    return Proof(arrays.read_feeds(model, feed_files) or None, backend)


def open_model(
    path: Path, output: Path, force: bool, feed_files: Sequence[str] = ()
) -> tuple[gk.Model, Summary]:
    """A model that may be written to `output`, and its summary before any change."""
    model = options.load(path)
    check_output(output, [path, *arrays.feed_paths(feed_files)], model, force)
    return model, model.summary()


def write_model(
    model: gk.Model,
    before: Summary,
    path: Path,
    output: Path,
    external_data: bool | None,
    force: bool,
) -> Report:
    """Write a changed model, and report how it differs."""
    after, weights = model.summary(), None
    with working("writing"):
        if output.suffix.lower() == ".py":
            is_heavy = after.parameter_bytes > _MAX_EMBEDDED_BYTES
            if is_heavy if external_data is None else external_data:
                weights = output.expanduser().with_suffix(".weights.npz")
                check_output(weights, [path], model, force)
            source = model.to_python(weights).encode()
            write_whole(output, lambda file: file.write(source))
        else:
            model.save(output, external_data)
    nodes = _change(f"{before.nodes:,}", f"{after.nodes:,}", counted(after.nodes, "node"))
    old_size, size = (scaled(summary.parameter_bytes, "B") for summary in (before, after))
    written = f"{output} and {weights}" if weights else output
    line = f"Wrote {written}: {nodes}, {_change(old_size, size, size)} of parameters."
    data = {
        "output": str(output),
        "weights": weights and str(weights),
        "before": before.to_dict(),
        "after": after.to_dict(),
    }
    return Report([line], data)


def _change(old: str, new: str, wording: str) -> str:
    return wording if old == new else f"{old} -> {wording}"

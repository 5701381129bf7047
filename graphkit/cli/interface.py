"""The options of `convert` that change a model's interface and weights."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

import graphkit as gk
from graphkit.cli import arrays, options
from graphkit.ir.doors import unchecked


def _parse_renames(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    names = {}
    for text in texts:
        old, _equals, new = text.rpartition("=")
        if not old or not new or old in names:
            raise click.BadParameter(f"{text!r} is not OLD=NEW, with each OLD given once.")
        names[old] = new
    return names


rename = click.option(
    "--rename",
    "renames",
    multiple=True,
    metavar="OLD=NEW",
    callback=_parse_renames,
    help="Rename an input, an output or any other value. Repeatable.",
)
freeze = click.option(
    "--freeze",
    "frozen",
    multiple=True,
    metavar="INPUT=VALUE",
    help="Make an input a constant: JSON such as 16000 or [1,2], or an .npy file. Repeatable.",
)
add_output = click.option(
    "--add-output",
    "new_outputs",
    multiple=True,
    metavar="VALUE",
    help="Return this value too. Repeatable.",
)
weights = click.option(
    "--weights", type=options.FILE, help="Take weights from this safetensors file or folder."
)
like = click.option(
    "--like", type=options.FILE, help="The checkpoint that was exported, to place --weights by."
)


def frozen_paths(texts: Sequence[str]) -> list[str]:
    """The --freeze arguments that name files."""
    return [text for text in texts if text.lower().endswith(arrays.SUFFIXES)]


def read_frozen(model: gk.Model, texts: Sequence[str]) -> dict[str, Any]:
    """The values that --freeze gives. An input that is named alone keeps its default."""
    files = frozen_paths(texts)
    values: dict[str, Any] = dict(arrays.read_feeds(model, files))
    for text in texts:
        if text in files:
            continue
        name, equals, value = (text, "", "") if text in model.graph else text.partition("=")
        try:
            values[name] = json.loads(value) if equals else None
        except ValueError:
            raise click.UsageError(
                f"--freeze {text!r} gives neither JSON, as in sr=16000, nor an .npy file."
            ) from None
    return values


def load_weights(model: gk.Model, source: Path | None, base: Path | None) -> None:
    """Apply --weights and --like."""
    if source is not None:
        model.load_weights(source, base)
    elif base is not None:
        raise click.UsageError("--like goes with --weights.")


def add_outputs(model: gk.Model, names: Sequence[str]) -> None:
    """Apply --add-output."""
    for name in names:
        model.graph.output(model.graph[name])


def rename_values(model: gk.Model, names: Mapping[str, str]) -> None:
    """Apply --rename, all at once, so that two values can swap names."""
    graph = model.graph
    values = {graph[old]: new for old, new in names.items()}
    for value in values:
        value.rename(unchecked.fresh_name(graph, "renamed"))
    for value, new in values.items():
        value.rename(new)

"""Writes a command's outputs whole, and keeps them from landing on its inputs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

import graphkit as gk
from graphkit.formats.binary.tensors import external_origin
from graphkit.formats.external.data_files import Region
from graphkit.types import Tensor


def check_output(output: Path, inputs: Iterable[Path], model: gk.Model, force: bool) -> None:
    """Refuse, before any work, an output that is unwritable or would destroy an input."""
    output = output.expanduser()
    if output.is_dir():
        raise gk.GraphError(f"Cannot write {str(output)!r}: it is a folder.")
    if not output.parent.is_dir():
        raise gk.GraphError(f"Cannot write {str(output)!r}: its folder does not exist.")
    if not output.exists():
        return
    if not os.access(output, os.W_OK):
        raise gk.GraphError(f"Cannot write {str(output)!r}: it is read-only.")
    if any(region.file.is_at(output.absolute()) for region in _external_regions(model)):
        raise gk.GraphError(f"Cannot write {str(output)!r}: it holds the model's weights.")
    existing = (path for path in map(Path.expanduser, inputs) if path.exists())
    if not force and any(output.samefile(path) for path in existing):
        raise click.UsageError(f"{str(output)!r} is also an input. Add --force to replace it.")


def _external_regions(model: gk.Model) -> Iterator[Region]:
    for graph in model.all_graphs():
        stored: list[object] = [value.initializer for value in graph.initializers]
        stored += [attribute for node in graph.nodes for attribute in node.attrs.stored.values()]
        origins = (external_origin(tensor) for tensor in stored if isinstance(tensor, Tensor))
        yield from (origin for origin in origins if isinstance(origin, Region))

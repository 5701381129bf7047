"""The arguments and options that several commands take."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

import graphkit as gk
from graphkit.analysis.compare.repeatable_runs import Backends
from graphkit.analysis.summary import bind_dims
from graphkit.cli.console import working
from graphkit.types import Dim

_LARGEST_SIZE = 2**63 - 1

Dims = Mapping[str, int]
Shapes = Mapping[str, Sequence[Dim]]

FILE = click.Path(path_type=Path, readable=False)


def size_or_name(text: str) -> int | str:
    """A dimension as the user typed it."""
    if text.isdecimal() and len(text) < 20 and int(text) <= _LARGEST_SIZE:
        return int(text)
    if not text[:1].isidentifier():
        raise click.BadParameter(f"{text!r} is neither a size nor a name.")
    return text


def split_commas(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> list[str] | None:
    """The words of a repeated option, each of which may list several; None if there are none."""
    return [word.strip() for text in texts for word in text.split(",")] or None


def _parse_dims(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> Dims:
    sizes = {}
    for text in texts:
        name, _equals, size = text.rpartition("=")
        if not name or not size.isdecimal():
            raise click.BadParameter(f"{text!r} is not NAME=SIZE, as in batch=8.")
        sizes[name] = int(size_or_name(size))
    return sizes


def _parse_shapes(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> Shapes:
    shapes = {}
    for text in texts:
        name, _equals, sizes = text.rpartition("=")
        if not name:
            raise click.BadParameter(f"{text!r} is not INPUT=SHAPE, as in image=1,3,224,224.")
        listed = sizes.strip("[]")
        shapes[name] = [size_or_name(size.strip()) for size in listed.split(",") if listed]
    return shapes


def _parse_device(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


def _import_backends(_: click.Context, __: click.Parameter, names: Sequence[str]) -> Backends:
    if len(names) > 2:
        raise click.BadParameter("give one for both models, or one for each.")
    backends = []
    for name in names:
        try:
            backends.append(None if name == "graphkit" else pkgutil.resolve_name(name))
        except (ImportError, AttributeError, ValueError) as error:
            raise click.BadParameter(f"cannot import {name!r}: {error}.") from None
    return (backends[0], backends[-1]) if backends else None


model = click.argument("path", metavar="MODEL", type=FILE)
feeds = click.argument("feed_files", metavar="[FEEDS]...", nargs=-1)
output = click.option("-o", "--output", type=FILE, required=True, help="The file to write.")
force = click.option("--force", is_flag=True, help="Let an output replace one of the inputs.")
dims = click.option(
    "-d",
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=SIZE",
    callback=_parse_dims,
    help="The size of a named dimension. Repeatable.",
)
shapes = click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="INPUT=SHAPE",
    callback=_parse_shapes,
    help="The whole shape of an input, as in x=1,3,224,224. Repeatable.",
)
seed = click.option("--seed", type=click.IntRange(0), default=0, help="For generated feeds.")
providers = click.option(
    "-p",
    "--provider",
    "providers",
    multiple=True,
    metavar="NAME",
    callback=split_commas,
    help="opencl, numpy or reference; several in order of priority.",
)
device = click.option(
    "--device",
    metavar="DEVICE",
    callback=_parse_device,
    help="An index from `graphkit devices`, part of a name, cpu or gpu.",
)
backend = click.option(
    "--backend",
    multiple=True,
    metavar="MODULE",
    callback=_import_backends,
    help="An onnx.backend to run on, such as onnxruntime.backend. Twice gives each model its own; "
    "graphkit is one.",
)


def load(path: Path, shapes: Shapes | None = None, dims: Dims | None = None) -> gk.Model:
    """The model in a file, with the shapes and sizes that the options give."""
    with working("loading"):
        loaded = gk.load(path)
    resize(loaded, shapes, dims)
    return loaded


def resize(loaded: gk.Model, shapes: Shapes | None, dims: Dims | None) -> None:
    """Apply --dim and --shape."""
    if dims:
        bind_dims(loaded, dims)
    if shapes:
        loaded.set_input_shapes(shapes)

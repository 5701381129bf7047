"""The commands that look at one model: info, check, draw and view."""

from __future__ import annotations

import contextlib
import signal
from pathlib import Path

import click

import graphkit as gk
from graphkit.analysis.plain_text import counted
from graphkit.cli import options
from graphkit.cli.console import Report, command, working
from graphkit.cli.files import check_output
from graphkit.cli.options import Dims, Shapes

_SCOPE_LEVELS = 3


@command
@options.model
@click.option("--by-scope", is_flag=True, help="Break parameters and FLOPs down by scope.")
@click.option("--depth", type=click.IntRange(1), help="The same, for this many levels (3).")
@click.option("--scope", help="The same, inside this scope.")
@options.dims
@options.shapes
def info(
    path: Path, by_scope: bool, depth: int | None, scope: str | None, dims: Dims, shapes: Shapes
) -> Report:
    """Show the interface, opsets, operators, parameters and FLOPs."""
    model = options.load(path, shapes, dims)
    with working("summarising"):
        summary = model.summary(
            depth=depth or (_SCOPE_LEVELS if by_scope or scope else None), scope=scope
        )
    lines = str(summary).split("\n")
    if summary.uncounted_nodes and summary.open_dims:
        sizes = " ".join(f"--dim {name}=SIZE" for name in summary.open_dims)
        lines += ["", f"To count FLOPs, add {sizes}"]
    return Report(lines, summary.to_dict())


@command
@options.model
@click.option("--strict", is_flag=True, help="Refuse declared shapes that conflict with inference.")
@click.option("--portable", is_flag=True, help="Also apply the rules of onnx.checker.")
def check(path: Path, strict: bool, portable: bool) -> Report:
    """Check that a model is valid, and exit with 1 if it is not."""
    model = options.load(path)
    try:
        with working("checking"):
            model.check(strict, portable)
    except gk.GraphError as error:
        fault = " ".join(str(error).split("\n"))
        return Report([f"{path} is not valid. {fault}"], {"ok": False, "error": fault}, ok=False)
    nodes = counted(len(list(model.graph.all_nodes())), "node")
    return Report([f"{path} is valid: {nodes}, opset {model.opset}."], {"ok": True, "error": None})


@command
@options.model
@options.output
@click.option("--scope", help="Draw only this scope, such as encoder/layer.0.")
@click.option("--depth", type=click.IntRange(1), help="How many levels of scopes to show.")
@click.option("--fold/--no-fold", default=True, help="Fold a big model (the default), or not.")
@click.option("--around", metavar="NAME", help="Draw only what is near this node or value.")
@click.option("--radius", type=click.IntRange(0), default=2, help="How many steps near is (2).")
@click.option("--diff", "earlier", type=options.FILE, help="Colour what changed since this model.")
@click.option("--placement", is_flag=True, help="Run on generated feeds, and colour by provider.")
@options.providers
@options.device
@options.dims
@options.shapes
@options.force
def draw(
    path: Path,
    output: Path,
    scope: str | None,
    depth: int | None,
    fold: bool,
    around: str | None,
    radius: int,
    earlier: Path | None,
    placement: bool,
    providers: list[str] | None,
    device: int | str | None,
    dims: Dims,
    shapes: Shapes,
    force: bool,
) -> Report:
    """Draw a model as an .svg, .png, .pdf or .dot file."""
    is_placed = placement or providers is not None or device is not None
    if is_placed and earlier:
        raise click.UsageError("A picture is coloured by --diff or by --placement, not by both.")
    model = options.load(path, shapes, dims)
    check_output(output, [path, earlier or path], model, force)
    before = options.load(earlier, shapes, dims) if earlier else None
    session = None
    if is_placed:
        with working("running"):
            session = model.into_session(gk.SessionOptions(device=device), providers)
            session.run(gk.generate_feeds(model))
    with working("drawing"):
        model.draw(
            output,
            placement=session,
            diff=before,
            around=around,
            radius=radius,
            scope=scope,
            depth=depth,
            fold=fold,
        )
    return Report([f"Wrote {output}."], {"output": str(output)})


@command
@options.model
@click.option("--port", type=click.IntRange(0, 65535), help="By default, any that is free.")
@click.option("--browse/--no-browse", default=True, help="Open a browser (the default), or not.")
@options.dims
@options.shapes
def view(path: Path, port: int | None, browse: bool, dims: Dims, shapes: Shapes) -> Report:
    """Show a model, with its inferred shapes, in Netron until Ctrl-C."""
    model = options.load(path, shapes, dims)
    with working("inferring shapes"):
        viewer = model.view(port=port, browse=browse)
    line = f"Serving {path} at {viewer.url}. Ctrl-C stops it."
    return Report([line], {"url": viewer.url}, then=lambda: _serve(viewer))


def _serve(viewer: gk.Viewer) -> None:
    """Wait for Ctrl-C. A kill or a closed terminal ends it the same way, so the copy is deleted."""
    with contextlib.ExitStack() as restore:
        for name in ("SIGTERM", "SIGHUP"):
            if (number := getattr(signal, name, None)) and signal.getsignal(
                number
            ) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                restore.callback(signal.signal, number, signal.SIG_DFL)
        viewer.wait()


COMMANDS = [info, check, draw, view]

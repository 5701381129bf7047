"""The commands that write a changed model: optimize, extract, split and convert."""

from __future__ import annotations

from pathlib import Path

import click

import graphkit as gk
from graphkit.analysis.compare.repeatable_runs import Backends
from graphkit.analysis.compare.verification import Verify
from graphkit.cli import interface, options
from graphkit.cli.console import Report, command, working
from graphkit.cli.files import check_output
from graphkit.cli.options import Dims, Shapes
from graphkit.cli.writing import (
    external_data_option,
    feed_option,
    open_model,
    proof_for,
    write_model,
)
from graphkit.errors import warn
from graphkit.passes.conversions.resizing import RefusalError
from graphkit.passes.optimize import DEFAULT_PASSES, OPTIONAL_PASSES

_verify = click.option("--verify", is_flag=True, help="Write nothing if the outputs move.")


@command
@options.model
@options.output
@click.option(
    "--pass",
    "passes",
    multiple=True,
    metavar="NAME",
    callback=options.split_commas,
    help=f"Run only these passes: {', '.join(DEFAULT_PASSES)}. "
    f"These run only if named: {', '.join(OPTIONAL_PASSES)}.",
)
@click.option(
    "--skip", multiple=True, metavar="NAME", callback=options.split_commas, help="Leave out passes."
)
@options.dims
@options.shapes
@_verify
@feed_option
@options.backend
@external_data_option
@options.force
def optimize(
    path: Path,
    output: Path,
    passes: list[str] | None,
    skip: list[str] | None,
    dims: Dims,
    shapes: Shapes,
    verify: bool,
    feed_files: tuple[str, ...],
    backend: Backends,
    external_data: bool | None,
    force: bool,
) -> Report:
    """Simplify a model, keeping its opset and interface.

    Fixing sizes with --dim or --shape lets more be folded.
    """
    model, before = open_model(path, output, force, feed_files)
    proof = proof_for(model, verify, feed_files, backend)
    with working("optimising"):
        options.resize(model, shapes, dims)
        model.optimize(passes, skip, verify=proof)
    return write_model(model, before, path, output, external_data, force)


@command
@options.model
@options.output
@click.option("--from", "inputs", multiple=True, metavar="VALUE", help="A new input. Repeatable.")
@click.option("--to", "outputs", multiple=True, metavar="VALUE", help="A new output. Repeatable.")
@click.option("--node", "nodes", multiple=True, metavar="LABEL", help="A node to keep. Repeatable.")
@click.option("--scope", help="Keep the nodes of a scope, such as encoder/layer.0.")
@external_data_option
@options.force
def extract(
    path: Path,
    output: Path,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    nodes: tuple[str, ...],
    scope: str | None,
    external_data: bool | None,
    force: bool,
) -> Report:
    """Cut out part of a model as a new model."""
    if not (inputs or outputs or nodes or scope):
        raise click.UsageError("Say what to extract with --from, --to, --node or --scope.")
    model, before = open_model(path, output, force)
    with working("extracting"):
        part = model.extract(inputs or None, outputs or None, nodes=nodes or None, scope=scope)
    return write_model(part, before, path, output, external_data, force)


@command
@options.model
@options.output
@click.option("--stages", type=click.IntRange(1), help="This many stages, of about equal weight.")
@click.option(
    "--at",
    "cuts",
    multiple=True,
    metavar="VALUE|SCOPE",
    help="Cut after a value, or before a scope. Repeatable.",
)
@click.option(
    "--relay/--no-relay",
    default=True,
    help="Pass everything through each stage in turn (the default), or let values skip stages.",
)
@external_data_option
@options.force
def split(
    path: Path,
    output: Path,
    stages: int | None,
    cuts: tuple[str, ...],
    relay: bool,
    external_data: bool | None,
    force: bool,
) -> Report:
    """Cut a model into stages that run in turn.

    With -o stage.onnx, they are written to stage.0.onnx, stage.1.onnx and so on.
    """
    if (stages is None) == (not cuts):
        raise click.UsageError("Say how to split, with either --stages or --at.")
    if not output.name or output.is_dir():
        raise click.UsageError("-o names the stages' files, as in stages/part.onnx.")
    model = options.load(path)
    with working("splitting"):
        parts = model.split(stages, at=cuts or None, relay=relay)
    files = [output.with_stem(f"{output.stem}.{index}") for index in range(len(parts))]
    for file in files:
        check_output(file, [path], model, force)
    before = model.summary()
    reports = [
        write_model(part, before, path, file, external_data, force)
        for part, file in zip(parts, files, strict=True)
    ]
    written = [{key: r.data[key] for key in ("output", "weights", "after")} for r in reports]
    lines = [line for report in reports for line in report.lines]
    return Report(lines, {"before": before.to_dict(), "stages": written})


@command
@options.model
@options.output
@interface.weights
@interface.like
@interface.add_output
@interface.freeze
@interface.rename
@click.option("--standard", is_flag=True, help="Turn ONNX Runtime's operators into standard ones.")
@click.option("--opset", type=int, help="Move to this version of the standard domain.")
@click.option("--batch", metavar="SIZE|NAME", help="A new batch size, or a name to take any.")
@click.option("--loop", is_flag=True, help="Run what cannot take a batch once for each sample.")
@click.option("--float16", is_flag=True, help="Store and compute in float16.")
@click.option("--float16-io", is_flag=True, help="The same, for inputs and outputs too.")
@click.option("--float32", is_flag=True, help="Widen float16 and bfloat16, in the interface too.")
@click.option(
    "--keep",
    multiple=True,
    metavar="PATTERN",
    help="An operator, node or scope to leave in float32. Repeatable.",
)
@options.dims
@options.shapes
@_verify
@feed_option
@options.backend
@external_data_option
@options.force
def convert(
    path: Path,
    output: Path,
    weights: Path | None,
    like: Path | None,
    new_outputs: tuple[str, ...],
    frozen: tuple[str, ...],
    renames: dict[str, str],
    standard: bool,
    opset: int | None,
    batch: str | None,
    loop: bool,
    float16: bool,
    float16_io: bool,
    float32: bool,
    keep: tuple[str, ...],
    dims: Dims,
    shapes: Shapes,
    verify: bool,
    feed_files: tuple[str, ...],
    backend: Backends,
    external_data: bool | None,
    force: bool,
) -> Report:
    """Change a model's format, interface, weights, opset, shapes or precision.

    The output's suffix picks the format: .onnx, .onnxtxt, .json, .textproto, or .py for Python
    source that builds the model.
    """
    if keep and not (float16 or float16_io):
        raise click.UsageError("--keep goes with --float16.")
    if float32 and (float16 or float16_io):
        raise click.UsageError("Give --float16 or --float32, not both.")
    if loop and batch is None and not shapes:
        raise click.UsageError("--loop goes with --batch or --shape.")
    new_batch = None if batch is None else options.size_or_name(batch)
    checkpoints = [f"={each}" for each in (weights, like) if each is not None]
    inputs = [*feed_files, *interface.frozen_paths(frozen), *checkpoints]
    model, before = open_model(path, output, force, inputs)
    with working("converting"):
        interface.load_weights(model, weights, like)
        interface.add_outputs(model, new_outputs)
        if frozen:
            model.freeze(interface.read_frozen(model, frozen))
        interface.rename_values(model, renames)
        proof = proof_for(model, verify, feed_files, backend)
        if opset is not None:
            model.convert_opset(opset, verify=proof)
        if standard:
            model.to_standard(verify=proof)
        if opset is not None and model.opset != opset:  # to_standard had to raise it
            model.convert_opset(opset, verify=proof)
        if new_batch is not None:
            model.set_batch(new_batch, loop=loop, verify=proof)
        options.resize(model, None, dims)
        if shapes:
            _resize(model, shapes, loop, proof)
        if float16 or float16_io:
            model.to_float16(not float16_io, keep, verify=proof)
        if float32:
            model.to_float32(verify=proof)
    return write_model(model, before, path, output, external_data, force)


def _resize(model: gk.Model, shapes: Shapes, loop: bool, proof: Verify) -> None:
    """Repair the nodes. Where that is refused, shapes that they take as they are still go in."""
    try:
        model.resize_inputs(shapes, loop=loop, verify=proof)
    except RefusalError as refusal:
        if proof:
            raise
        try:
            model.set_input_shapes(shapes)
        except gk.GraphError:
            raise refusal from None
        warn(f"The shapes were only declared, and no node was repaired. {refusal}")


COMMANDS = [optimize, extract, split, convert]

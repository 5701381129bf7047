"""The command that lists a model's nodes, values or weights."""

from __future__ import annotations

import contextlib
import fnmatch
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import graphkit as gk
from graphkit.analysis.plain_text import counted, scaled, table
from graphkit.analysis.summary import operator_name
from graphkit.cli import options
from graphkit.cli.console import Report, command, working
from graphkit.cli.options import Dims, Shapes
from graphkit.edit.balancing import weights_read
from graphkit.edit.extraction import computed_from_constants
from graphkit.edit.patch import with_nested
from graphkit.edit.values import all_values
from graphkit.edit.weights.table import stored, weight_values
from graphkit.errors import first_few
from graphkit.formats.binary.tensors import raw_size
from graphkit.ir.doors import looking
from graphkit.passes.conversions import whole_model

_MAX_NAMES = 4
_Entry = dict[str, Any]


@command
@options.model
@click.option("--nodes", "kind", flag_value="node", default=True, help="List nodes (the default).")
@click.option("--values", "kind", flag_value="value", help="List inputs and computed values.")
@click.option("--weights", "kind", flag_value="weight", help="List weights.")
@click.option(
    "--op",
    "operators",
    multiple=True,
    metavar="OPERATOR",
    callback=options.split_commas,
    help="Only these operators' nodes, the values they compute, or the weights they read.",
)
@click.option("--scope", help="Likewise for the nodes of a scope, such as encoder/layer.0.")
@click.option("--name", metavar="PATTERN", help="Only names that fit a pattern such as '*bias'.")
@options.dims
@options.shapes
def list_command(
    path: Path,
    kind: str,
    operators: list[str] | None,
    scope: str | None,
    name: str | None,
    dims: Dims,
    shapes: Shapes,
) -> Report:
    """List nodes, values or weights, with the names that edits need."""
    model = options.load(path, shapes, dims)
    with working("listing"):
        with contextlib.suppress(gk.GraphError):
            whole_model.settle(model)
        nodes = list(model.all_nodes())
        if scope is not None:
            nodes = list(dict.fromkeys(with_nested(looking.require_scope(nodes, scope))))
        if operators is not None:
            nodes = [node for node in nodes if {node.op_type, operator_name(node)} & {*operators}]
        find, columns = _KINDS[kind]
        entries = [
            entry
            for entry in find(model, nodes, scope is None and operators is None)
            if name is None or any(_fits(entry.get(key, ""), name) for key in ("name", "label"))
        ]
    rows = [[_cell(key, entry[key]) for key in columns] for entry in entries]
    header = [key.capitalize() for key in columns]
    lines = table([header, *rows]).split("\n") if rows else []
    return Report([*lines, counted(len(rows), kind)], {f"{kind}s": entries})


def _nodes(model: gk.Model, nodes: Collection[gk.Node], is_all: bool) -> Iterator[_Entry]:
    for node in nodes:
        yield {
            "label": node.label,
            "name": node.name,
            "operator": operator_name(node),
            "scope": node.scope,
            "graph": node.graph.name,
            "inputs": ["" if value is None else value.name for value in node.inputs],
            "outputs": ["" if value is None else value.name for value in node.outputs],
        }


def _values(model: gk.Model, nodes: Collection[gk.Node], is_all: bool) -> Iterator[_Entry]:
    chosen = set(nodes)
    for value in all_values(model):
        if value.producer in chosen or (is_all and value.is_input):
            yield {
                "name": value.name,
                "type": None if value.type is None else str(value.type),
                "producer": value.producer and value.producer.label,
                "readers": [node.label for node in value.consumers],
            }


def _weights(model: gk.Model, nodes: Collection[gk.Node], is_all: bool) -> Iterator[_Entry]:
    fixed = {node for g in model.all_graphs() for node in computed_from_constants(g, True)}
    read = set() if is_all else {value for node in nodes for value in weights_read(node, fixed)}
    for name, value in weight_values(model).items():
        if is_all or value in read:
            tensor = stored(value)
            yield {
                "name": name,
                "type": str(tensor.type),
                "bytes": raw_size(tensor.dtype, math.prod(tensor.shape)),
                "readers": [node.label for node in value.consumers],
            }


def _fits(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


def _cell(key: str, value: Any) -> str:
    if isinstance(value, list):
        return first_few(value, _MAX_NAMES)
    return scaled(value, "B") if key == "bytes" else value or "-"


_KINDS: dict[str, tuple[Callable[..., Iterator[_Entry]], Sequence[str]]] = {
    "node": (_nodes, ("label", "operator", "scope", "outputs", "inputs")),
    "value": (_values, ("name", "type", "producer", "readers")),
    "weight": (_weights, ("name", "type", "bytes", "readers")),
}

COMMANDS = [list_command]

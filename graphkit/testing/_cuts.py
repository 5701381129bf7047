"""Makes a model of some of another's nodes, without judging it: the fault may be among them."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.doors import unchecked
from graphkit.ir.doors.editing import empty_model
from graphkit.ir.doors.unchecked import Cloner
from graphkit.model import Model
from graphkit.types import Tensor, is_float

_MAX_STRUCTURAL_ELEMENTS = 8


class StandIn(enum.Enum):
    """What takes the place of a value whose producer is cut away, best first."""

    MIXED = enum.auto()
    """A constant for a shape or an index, and otherwise as DEFAULT."""
    DEFAULT = enum.auto()
    """An optional input that defaults to the recorded value, so that nothing folds it."""
    CONSTANT = enum.auto()
    INPUT = enum.auto()
    """A required input, but again a constant for a shape or an index."""


def cut(
    model: Model, nodes: Sequence[Node], recorded: Mapping[str, Any], stand_in: StandIn
) -> Model:
    """A model of some nodes of one graph. It keeps every required input, so that feeds still fit.

    Its outputs are the results that none of the nodes reads, latest first, after any of the
    model's own.
    """
    opsets = {opset.domain: opset.version for opset in model.opsets}
    part = empty_model(model, opsets, model.functions, model.registry)
    graph, cloner, kept = part.graph, Cloner(), set(nodes)
    read = dict.fromkeys(value for node in nodes for value in node.reads)
    inputs = [v for v in model.graph.inputs if v.initializer is None or v in read]
    unchecked.splice_inputs(graph, 0, 0, [cloner.define(value, graph) for value in inputs])
    for value in read:
        if value.producer not in kept and value not in cloner.values:
            contents = recorded.get(value.name) if value.graph is model.graph else None
            _replace_source(cloner.define(value, graph), value, contents, stand_in)
    for node in nodes:
        for value in node.outputs:
            if value is not None:
                cloner.define(value, graph)
    for node in nodes:
        cloner.node(node, graph)
    own = [value for value in model.graph.outputs if value.producer in kept]
    loose = [value for node in reversed(nodes) for value in _loose_ends(node, read)]
    _set_outputs(graph, cloner, list(dict.fromkeys([*own, *loose])))
    return part


def _replace_source(copy: Outlet, value: Outlet, contents: Any, stand_in: StandIn) -> None:
    if not value.is_defined:
        return
    if value.tensor is not None:
        unchecked.set_initializer(copy, value.tensor)
        return
    tensor = Tensor.wrap(contents) if isinstance(contents, np.ndarray) else None
    unchecked.set_declared(copy, value.type if tensor is None else tensor.type)
    if tensor is not None and _is_structural(tensor) and stand_in is not StandIn.DEFAULT:
        stand_in = StandIn.CONSTANT
    if stand_in is not StandIn.INPUT:
        unchecked.set_initializer(copy, tensor)
    if tensor is None or stand_in is not StandIn.CONSTANT:
        end = len(copy.graph.inputs)
        unchecked.splice_inputs(copy.graph, end, end, [copy])


def _is_structural(tensor: Tensor) -> bool:
    """Whether a value looks like a shape or an index, for which no other would do."""
    return (
        not is_float(tensor.dtype)
        and len(tensor.shape) <= 1
        and tensor.size <= _MAX_STRUCTURAL_ELEMENTS
    )


def _loose_ends(node: Node, read: Mapping[Outlet, None]) -> list[Outlet]:
    results = [value for value in node.outputs if value is not None]
    used = [value for value in results if value.is_used]
    return [value for value in used or results if value not in read]


def _set_outputs(graph: Graph, cloner: Cloner, values: Sequence[Outlet]) -> None:
    outputs = [copy for copy in map(cloner.value, values) if copy is not None]
    unchecked.splice_outputs(graph, 0, 0, outputs)

"""Runs a layer or RMS normalisation that is spelled out in elementary operators as one kernel."""

from __future__ import annotations

from typing import Any

import attrs
import numpy as np

from graphkit.edit.idioms.norms import norms_at
from graphkit.ir import Node, Outlet
from graphkit.ir.doors.looking import find_node
from graphkit.ir.matching import inferred
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import (
    dtype_of,
    given_inputs,
    input_of,
    output_of,
    shape_of,
)
from graphkit.providers.opencl.lowering.registry import Fusion, fuses
from graphkit.providers.opencl.ops.rows import normalize
from graphkit.types.tracing import is_traced


@attrs.define
class _Finding:
    """The norm that ends at a node, if any. Searching costs more than checking that it stands."""

    labels: list[str] = attrs.Factory(list)
    wiring: list[Any] | None = None
    """None until the first search."""
    settings: tuple[list[int], float, bool] | None = None

    def nodes_at(self, last: Node) -> list[Node]:
        """The norm's nodes in this shape's region."""
        nodes = [node for label in self.labels if (node := find_node(last.graph, label))]
        if _wiring(nodes) != self.wiring:
            norm = next((norm for norm in norms_at(last) if norm.match.is_isolated), None)
            nodes = norm.match.nodes if norm else []
            self.labels, self.wiring = [node.label for node in nodes], _wiring(nodes)
            self.settings = (norm.axes, norm.epsilon, norm.is_centred) if norm else None
        return nodes


@fuses("Div", "Mul")
def _find_normalization(last: Node, ctx: Context) -> Fusion | None:
    # A run that feeds or fetches other values has another region, with other norms to fuse.
    region = len(ctx.position), len(last.graph.outputs)
    key = "norm", region, last.label, len(shape_of(output_of(last)))
    finding = ctx.for_session(key, _Finding)
    nodes = finding.nodes_at(last)
    if finding.settings is None or dtype_of(x := input_of(nodes[0])).kind != "f":
        return None
    axes, epsilon, center = finding.settings

    def emit(ctx: Context) -> None:
        normalize(ctx, ctx.view(x), axes, epsilon, output_of(last), center=center)

    return None if 0 in shape_of(x) else Fusion(nodes, emit)


def _wiring(nodes: list[Node]) -> list[Any]:
    """All that a search reads. A constant that follows from shapes is a new tensor each time."""
    values = [value for node in nodes for value in (*given_inputs(node), output_of(node))]
    operators = [(node.op_type, dict(node.attrs.stored)) for node in nodes]
    return [*operators, *map(_known_of, values)]


def _known_of(value: Outlet) -> tuple[Any, ...]:
    """Inference may know a small value's contents although it is no constant."""
    computed = inferred(value).computed
    if is_traced(computed):
        return (object(),)  # equal to nothing, since traced sizes end with their trace
    return value.name, value.tensor, None if computed is None else np.asarray(computed).tolist()

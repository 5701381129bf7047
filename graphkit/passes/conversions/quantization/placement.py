"""Decides which activations pass through QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from graphkit.ir import Graph, Node, Outlet
from graphkit.passes.conversions.quantization.layers import Kind, Layer, sole_reader
from graphkit.types import FLOAT32

MOVING_OPS = ("Flatten", "Identity", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
"""They work on levels as they do on numbers, so their results keep their inputs' grids."""
_MIXING_OPS = ("Add", "AveragePool", "Concat", "GlobalAveragePool")
"""Runtimes have integer kernels for these, whose results have grids of their own."""


@attrs.define
class Placement:
    """The values of a main graph that get a grid."""

    layers: list[Layer]
    rounded: dict[Outlet, Outlet] = attrs.Factory(dict)
    """Those that every reader gets rounded, each with the value whose grid it has."""

    @property
    def measured(self) -> list[Outlet]:
        """The values whose ranges have to be known."""
        inputs = (self.grid_source(layer.node.inputs[0]) for layer in self.layers)
        return list(dict.fromkeys([*self.rounded.values(), *inputs]))

    def grid_source(self, value: Outlet) -> Outlet:
        """The value whose range gives another its grid."""
        return self.rounded.get(value, value)


def place(main: Graph, layers: Sequence[Layer], kept: set[Node]) -> Placement:
    """Round each layer's input for that layer, and each convolution's result for all its readers.

    What only passes levels on from one layer to another stays in integers too. A product needs no
    grid for its result, so a transformer's residual stream is never rounded.
    """
    found = Placement([x for x in layers if x.kind is not Kind.TABLE and x.node.graph is main])
    by_node = {layer.node: layer for layer in found.layers}
    nodes = [node for node in main.nodes if node not in kept]
    leading = _leading_to_layers(nodes, by_node, kept)
    for node in nodes:
        if node in by_node:
            if by_node[node].kind is Kind.CONVOLUTION:
                result = activated(node, kept)
                found.rounded[result] = result
        elif node in leading and all(value in found.rounded for value in _data(node)):
            result = activated(node, kept)
            is_moved = node.is_op(*MOVING_OPS)
            found.rounded[result] = found.rounded[node.inputs[0]] if is_moved else result
    return found


def activated(node: Node, kept: set[Node]) -> Outlet:
    """A node's result, after a Relu or Clip that an integer kernel can take in."""
    result: Outlet = node.outputs[0]
    reader = sole_reader(result, "Relu") or sole_reader(result, "Clip")
    if reader is None or reader in kept or node.is_op(*MOVING_OPS):
        return result
    is_fixed = all(value is None or value.tensor for value in reader.inputs[1:])
    return reader.outputs[0] if is_fixed else result


def _leading_to_layers(nodes: list[Node], layers: dict[Node, Layer], kept: set[Node]) -> set[Node]:
    """The nodes that can work on levels, and whose results a layer will round anyway."""
    wanted: set[Outlet] = set()
    leading: set[Node] = set()
    for node in reversed(nodes):
        if node in layers:
            wanted.add(node.inputs[0])
        elif node.is_op(*MOVING_OPS, *_MIXING_OPS) and len(node.outputs) == 1:
            result = activated(node, kept)
            if result in wanted and result.dtype == FLOAT32 and not result.is_output:
                leading.add(node)
                wanted.update(_data(node))
    return leading


def _data(node: Node) -> list[Outlet]:
    return list(node.inputs[:1] if node.is_op(*MOVING_OPS) else node.inputs)

"""Rebuilds a node where it stands, keeping the node and its outputs.

Nothing here infers or checks types, because a conversion passes through states that have none.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.changes import edits
from graphkit.ir.core import mutations, naming
from graphkit.ops import ONNX_DOMAIN, as_attributes
from graphkit.types import Tensor

Operand = Any
"""An outlet, None for an omitted input, or an array or list of integers to make a constant of."""


def add_node(
    graph: Graph,
    before: Node | None,
    op_type: str,
    operands: Sequence[Operand],
    output: Outlet | None = None,
    **attributes: Any,
) -> Outlet:
    """Insert a standard node with one output, which is new unless given."""
    inputs = [_outlet(graph, before, operand) for operand in operands]
    if output is None:
        output = Outlet(naming.fresh_name(graph, op_type))
    node = Node._wired(op_type, ONNX_DOMAIN, "", inputs, [output], as_attributes(None, attributes))
    mutations.insert_node(graph, node, before)
    return output


def add_constant(graph: Graph, before: Node | None, tensor: Tensor) -> Outlet:
    """Add an initializer, or a Constant node where there can be none."""
    if graph._accepts_initializers:
        return graph.op._constant(tensor)
    return add_node(graph, before, "Constant", [], value=tensor)


def discard_if_unused(value: Outlet | None) -> None:
    """Remove a constant that has lost its last reader."""
    if value is None or value._graph is None or value.is_used or value.is_input:
        return
    if value.producer is None:
        edits.remove_value(value)
    elif value.producer.is_op("Constant"):
        edits.remove(value.producer)


def _outlet(graph: Graph, before: Node | None, operand: Operand) -> Outlet | None:
    if operand is None or isinstance(operand, Outlet):
        return operand
    array = np.array(operand, np.int64) if isinstance(operand, list | tuple) else operand
    return add_constant(graph, before, Tensor.copy_of(array))


@attrs.define
class Splice:
    """Edits one node, and adds nodes just before and after it."""

    node: Node

    def add(self, op_type: str, *operands: Operand, **attributes: Any) -> Outlet:
        """Add a node just before this one."""
        return add_node(self.node.graph, self.node, op_type, operands, **attributes)

    def rewire(self, *operands: Operand) -> None:
        """Replace all the inputs."""
        before = list(self.node.inputs)
        inputs = [_outlet(self.node.graph, self.node, operand) for operand in operands]
        while inputs and inputs[-1] is None:
            inputs.pop()
        mutations.set_inputs(self.node, inputs)
        for value in before:
            discard_if_unused(value)

    def set_input(self, index: int, operand: Operand) -> None:
        """Replace one input, which may be past the end."""
        operands = [self.node.input(i) for i in range(max(index + 1, len(self.node.inputs)))]
        operands[index] = operand
        self.rewire(*operands)

    def set(self, **changes: Any) -> None:
        """Set attributes; None unsets one."""
        kept = {k: v for k, v in self.node.attrs.stored.items() if changes.get(k, v) is not None}
        mutations.set_attributes(self.node, kept | as_attributes(None, changes))

    def become(self, op_type: str, *operands: Operand, **attributes: Any) -> None:
        """Turn the node into a call of another operator."""
        mutations.set_operator(self.node, op_type, ONNX_DOMAIN)
        mutations.set_attributes(self.node, as_attributes(None, attributes))
        self.rewire(*operands)

    def set_outputs(self, outputs: Sequence[Outlet | None]) -> None:
        """Replace the outputs. One that is dropped but still read needs a new producer."""
        node, graph, following = self.node, self.node.graph, self.node._next
        was_sorted = graph.nodes.is_sorted
        mutations.detach_node(node)
        graph._tree.set(node, "_outputs", list(outputs))
        node._stale = True
        mutations.insert_node(graph, node, following)
        graph._tree.set(graph.nodes, "is_sorted", was_sorted)

    def follow(self, op_type: str, *operands: Operand, index: int = 0, **attributes: Any) -> Outlet:
        """Pass an output through one more node, which takes over its outlet.

        Returns the new outlet between the two.
        """
        graph, outputs = self.node.graph, self.node.outputs
        result, inner = outputs[index], Outlet(naming.fresh_name(graph, self.node.op_type))
        outputs[index] = inner
        self.set_outputs(outputs)
        was_sorted = graph.nodes.is_sorted
        add_node(graph, self.node._next, op_type, [inner, *operands], result, **attributes)
        graph._tree.set(graph.nodes, "is_sorted", was_sorted)
        return inner

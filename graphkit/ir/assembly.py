"""Makes a graph from nodes whose facts are already known, with no checking or inference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphkit.ir import mutations, scopes
from graphkit.ir.graph import Graph
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet
from graphkit.schema import Fact, OpSchema


class Assembly:
    """A graph under construction."""

    def __init__(self, name: str, opsets: Mapping[str, int]) -> None:
        self._graph = Graph(name)
        self._graph._tree.opsets, self._graph._tree.provisional = dict(opsets), frozenset()
        self._inputs: list[Outlet] = []

    def source(self, name: str, fact: Fact) -> Outlet:
        """Add an initializer if the fact is a constant's, and an input otherwise."""
        value = self._value(name, fact)
        if fact.tensor is None:
            value._declared = fact.type
            self._inputs.append(value)
        else:
            mutations.set_initializer(value, fact.tensor)
        return value

    def node(
        self,
        label: str,
        operator: tuple[str, str],
        schema: OpSchema | None,
        attributes: dict[str, Any],
        inputs: list[Outlet | None],
        outputs: Sequence[tuple[str, Fact] | None],
    ) -> Node:
        """Add a node of a (domain, op_type), with a name and a fact for each output."""
        values = [None if output is None else self._value(*output) for output in outputs]
        node = Node._wired(operator[1], operator[0], label, inputs, values, attributes)
        node._pinned_schema, node._stale = schema, False
        mutations.insert_node(self._graph, node)
        return node

    def finish(self, outputs: Sequence[Outlet]) -> Graph:
        """The graph."""
        mutations.splice_inputs(self._graph, 0, 0, self._inputs)
        mutations.splice_outputs(self._graph, 0, 0, outputs)
        return self._graph

    def _value(self, name: str, fact: Fact) -> Outlet:
        value = Outlet(scopes.free_name(self._graph, name))
        value._inferred = value._fact = fact
        mutations.enter(self._graph, value)
        return value

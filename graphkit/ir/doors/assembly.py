"""Makes a graph from nodes whose facts are already known, with no checking or inference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphkit.ir.core import mutations, naming
from graphkit.ir.graph import Graph
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet
from graphkit.ops import Fact, OpSchema


class Assembly:
    """A flat graph under construction.

    A session makes one for each new shape. It has no journal, no stale node and no nested graph,
    so this sets directly what `mutations` would.
    """

    def __init__(self, name: str, opsets: Mapping[str, int]) -> None:
        self._graph = Graph(name)
        self._graph._tree.opsets, self._graph._tree.provisional = dict(opsets), frozenset()

    def source(self, name: str, fact: Fact) -> Outlet:
        """Add an initializer if the fact is a constant's, and an input otherwise."""
        value = self.value(name, fact)
        if fact.tensor is None:
            value._declared, value._is_input = fact.type, True
            self._graph._inputs.append(value)
        else:
            value._tensor = fact.tensor
            self._graph._initializers[value] = next(mutations.initializer_ranks)
        return value

    def value(self, name: str, fact: Fact) -> Outlet:
        """Add a value for a node to produce."""
        graph = self._graph
        if name in graph._names:
            name = naming.fresh_name(graph, name)
        value = graph._names[name] = Outlet(name)
        value._graph = graph
        value._inferred = value._fact = fact
        return value

    def node(
        self,
        label: str,
        operator: tuple[str, str],
        schema: OpSchema | None,
        attributes: dict[str, Any],
        inputs: list[Outlet | None],
        outputs: list[Outlet | None],
    ) -> Node:
        """Add a node of a (domain, op_type)."""
        node = Node._wired(operator[1], operator[0], label, inputs, outputs, attributes)
        node._pinned_schema, node._stale = schema, False
        mutations.insert_node(self._graph, node)
        return node

    def finish(self, outputs: Sequence[Outlet]) -> Graph:
        """The graph. No output may be listed twice."""
        self._graph._outputs += outputs
        for value in outputs:
            value._output_of = (self._graph,)
        return self._graph

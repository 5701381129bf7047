"""One place where a pattern was found."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from graphkit.errors import GraphError, suggest
from graphkit.ir.core.forward import Graph
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet


@attrs.frozen(eq=False, repr=False)
class Match:
    """One place where a pattern was found. `match["x"]` is what its argument `x` matched."""

    root: Node
    """The node that computes the first output."""
    nodes: list[Node]
    """The matched nodes in graph order, without constants."""
    outputs: list[Outlet]
    """The values that the pattern's results matched."""
    arguments: Mapping[str, Any]
    """An outlet for each argument, or a Python value for a captured attribute."""

    @property
    def graph(self) -> Graph:
        """The graph, subgraph or function that holds the root."""
        return self.root.graph

    @property
    def is_isolated(self) -> bool:
        """Whether only the outputs are read from outside, so that a rewrite removes every node."""
        return all(
            not value.is_output and all(reader in self.nodes for reader, _ in value._uses)
            for node in self.nodes
            for value in node.outputs
            if value is not None and value not in self.outputs
        )

    def __getitem__(self, name: str) -> Any:
        if name not in self.arguments:
            raise GraphError(
                f"The pattern has no argument {name!r}.{suggest(str(name), self.arguments)}"
            )
        return self.arguments[name]

    def __repr__(self) -> str:
        return f"Match({len(self.nodes)} nodes at {self.root.label!r}, {dict(self.arguments)})"

"""Shows ops to a provider as a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.assembly import Assembly
from graphkit.providers.control_flow import Subgraph
from graphkit.runtime.program import Op, Program, Slot
from graphkit.schema import Fact


@attrs.frozen
class Region:
    """A graph of some ops, with the slots behind its inputs and outputs."""

    graph: Graph
    ops: dict[Node, Op]
    inputs: list[Slot]
    outputs: list[Slot]


@attrs.define
class RegionMaker:
    """Cuts regions out of the ops of one plan."""

    ops: Sequence[Op]
    facts: Mapping[Slot, Fact]
    results: Sequence[Slot]
    opsets: Mapping[str, int]
    subgraph: Callable[[Program], Subgraph]
    _reads: Counter[Slot | None] = attrs.field(init=False)
    _latest: Region | None = None

    def __attrs_post_init__(self) -> None:
        self._reads = Counter([*self.results, *(slot for op in self.ops for slot in op.inputs)])

    def region(self, ops: Sequence[Op]) -> Region:
        """The graph of some ops. Its outputs are the values that anything else needs."""
        if self._latest is None or list(self._latest.ops.values()) != ops:
            self._latest = self._assemble(ops)
        return self._latest

    def _assemble(self, ops: Sequence[Op]) -> Region:
        assembly, facts = Assembly("region", self.opsets), self.facts
        outlets: dict[Slot | None, Outlet | None] = {None: None}
        inputs, nodes = [], {}
        for op in ops:
            for slot in op.inputs:
                if slot is not None and slot not in outlets:
                    outlets[slot] = assembly.source(slot.name, facts[slot])
                    if facts[slot].tensor is None:
                        inputs.append(slot)
            node = assembly.node(
                op.label,
                (op.domain, op.op_type),
                op.schema,
                self._attributes(op),
                [outlets[slot] for slot in op.inputs],
                [slot and (slot.name, facts[slot]) for slot in op.outputs],
            )
            outlets.update(zip(op.outputs, node.outputs, strict=True))
            nodes[node] = op
        inside = Counter(slot for op in ops for slot in op.inputs)
        outputs = [s for op in ops for s in filter(None, op.outputs) if self._reads[s] > inside[s]]
        graph = assembly.finish([value for slot in outputs if (value := outlets[slot]) is not None])
        return Region(graph, nodes, inputs, outputs)

    def _attributes(self, op: Op) -> dict[str, Any]:
        if not op.has_bodies:
            return op.attrs
        return {k: self.subgraph(v) if isinstance(v, Program) else v for k, v in op.attrs.items()}

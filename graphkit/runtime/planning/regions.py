"""Shows ops to a provider as a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.doors.assembly import Assembly
from graphkit.ops import Fact
from graphkit.providers.control_flow import Subgraph
from graphkit.runtime.snapshots.program import Op, Program, Slot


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
    _reads: Counter[Slot | None] | None = None
    _latest: Region | None = None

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
            for slot in op.outputs:
                if slot is not None:
                    outlets[slot] = assembly.value(slot.name, facts[slot])
            node = assembly.node(
                op.label,
                (op.domain, op.op_type),
                op.schema,
                self._with_subgraphs(op) if op.has_bodies else op.attrs,
                list(map(outlets.__getitem__, op.inputs)),
                list(map(outlets.__getitem__, op.outputs)),
            )
            nodes[node] = op
        outputs = self._read_outside(ops, [slot for op in ops for slot in op.outputs if slot])
        graph = assembly.finish([value for slot in outputs if (value := outlets[slot]) is not None])
        return Region(graph, nodes, inputs, outputs)

    def _read_outside(self, ops: Sequence[Op], slots: list[Slot]) -> list[Slot]:
        """Those of some values that are results, or that ops other than these read."""
        if len(ops) == len(self.ops):
            results = set(self.results)
            return [slot for slot in slots if slot in results]
        if self._reads is None:
            self._reads = Counter([*self.results, *(s for op in self.ops for s in op.inputs)])
        inside = Counter([slot for op in ops for slot in op.inputs])
        return [slot for slot in slots if self._reads[slot] > inside[slot]]

    def _with_subgraphs(self, op: Op) -> dict[str, Any]:
        return {k: self.subgraph(v) if isinstance(v, Program) else v for k, v in op.attrs.items()}

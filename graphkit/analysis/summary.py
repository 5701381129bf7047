"""Describes a model in a screenful: its interface, operators, parameters and arithmetic."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.analysis.plain_text import counted, scaled, table
from graphkit.analysis.scoping import common_scope, surrounding_scopes
from graphkit.edit.balancing import weights_read
from graphkit.edit.extraction import computed_from_constants
from graphkit.edit.values import dimension_names
from graphkit.edit.weights.table import stored as stored_in
from graphkit.errors import GraphError, expect, expect_integer
from graphkit.formats import ir_version_of
from graphkit.formats.binary.tensors import raw_size
from graphkit.ir import Graph, Module, Node, Outlet
from graphkit.ir.doors import looking
from graphkit.ops import estimate_flops
from graphkit.passes import inline_functions, set_dims
from graphkit.passes.conversions import whole_model
from graphkit.types import SparseTensor, Tensor, static_shape

__all__ = ["Summary", "summarize"]

_MAX_LISTED_VALUES = 20


@attrs.frozen(repr=False)
class Summary:
    """What `Model.summary` found. It prints as a few tables."""

    name: str
    producer: str
    ir_version: int
    opsets: Mapping[str, int]
    inputs: Mapping[str, str]
    """The types of the inputs that must be fed, by name."""
    optional_inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    open_dims: Sequence[str]
    """The inputs' named dimensions that have no size."""
    functions: int
    nodes: int
    """With those of subgraphs, and those of a function once for each call."""
    operators: Mapping[str, int]
    """The number of nodes of each operator, commonest first."""
    parameters: int
    """The elements stored in initializers and Constant nodes."""
    parameter_bytes: int
    flops: int
    """An estimate for one run, in which a multiply-add counts as two."""
    flops_by_operator: Mapping[str, int]
    uncounted_nodes: int
    """The nodes that `flops` leaves out, since their shapes or trip counts are not known."""
    scopes: Mapping[str, Mapping[str, int]] = attrs.Factory(dict)
    """If asked for, each scope's "nodes", "parameters" and "flops", with those inside it."""

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain data, fit for JSON."""
        return attrs.asdict(self)

    def __repr__(self) -> str:
        return self._tables("plain")

    def _repr_html_(self) -> str:
        return self._tables("html")

    def _tables(self, form: str) -> str:
        blocks = [(self._facts(), ()), (self._interface(), ()), (self._operator_rows(), (1, 2))]
        blocks.append((self._scope_rows(), (1, 2, 3)))
        return "\n\n".join(table(rows, right, form) for rows, right in blocks if rows)

    def _facts(self) -> list[list[str]]:
        opsets = [f"{domain or 'ai.onnx'} {version}" for domain, version in self.opsets.items()]
        calls = f", with {counted(self.functions, 'function')} inlined" if self.functions else ""
        rows = [
            ["Graph", self.name],
            ["Producer", self.producer],
            ["Opsets", f"{', '.join(opsets) or 'none'} (IR version {self.ir_version})"],
            ["Nodes", f"{self.nodes:,}{calls}"],
            ["Parameters", f"{self.parameters:,} ({scaled(self.parameter_bytes, 'B')})"],
            ["FLOPs", self._flops_text()],
        ]
        return [row for row in rows if row[1]]

    def _flops_text(self) -> str:
        if not self.uncounted_nodes:
            return scaled(self.flops)
        if self.open_dims:
            return f"unknown without sizes for {', '.join(self.open_dims)}"
        left_out = counted(self.uncounted_nodes, "node")
        return f"at least {scaled(self.flops)}, leaving out {left_out} of unknown size"

    def _interface(self) -> list[list[str]]:
        roles = {"Input": self.inputs, "Optional": self.optional_inputs, "Output": self.outputs}
        rows = []
        for role, types in roles.items():
            rows += [[role, *entry] for entry in list(types.items())[:_MAX_LISTED_VALUES]]
            if len(types) > _MAX_LISTED_VALUES:
                rows.append([role, f"... and {len(types) - _MAX_LISTED_VALUES:,} more", ""])
        return rows

    def _operator_rows(self) -> list[list[str]]:
        shows_flops = not (self.uncounted_nodes and self.open_dims)
        rows = [["Operator", "Nodes", "FLOPs"]] if self.operators else []
        for operator, count in self.operators.items():
            flops = self.flops_by_operator.get(operator)
            rows.append([operator, f"{count:,}", scaled(flops) if flops else "-"])
        return [row if shows_flops else row[:2] for row in rows]

    def _scope_rows(self) -> list[list[str]]:
        rows = [["Scope", "Nodes", "Parameters", "FLOPs"]] if self.scopes else []
        for scope, share in self.scopes.items():
            sizes = [scaled(share[key]) if share[key] else "-" for key in ("parameters", "flops")]
            rows.append([scope or "(all)", f"{share['nodes']:,}", *sizes])
        return [row[:3] if self.uncounted_nodes and self.open_dims else row for row in rows]


def summarize(
    module: Module,
    dims: Mapping[str, int] | None = None,
    depth: int | None = None,
    scope: str | None = None,
) -> Summary:
    """A model's interface, opsets, operator counts, parameters and FLOPs. It reads no weights.

    `dims` gives sizes to named dimensions, which the count of FLOPs needs. `depth` breaks the
    totals down by that many levels of scopes, and `scope` does so for that scope alone.
    """
    expect(dims, Mapping | None, "dims maps the names of dimensions to sizes")
    if depth is not None:
        depth = expect_integer(depth, "depth is a number of levels, from 1", 1)
    flat = module.copy()
    if dims:
        bind_dims(flat, dims)
    try:
        if flat.functions:
            inline_functions(flat)
        whole_model.settle(flat)
    except GraphError:
        pass  # A broken model is described as far as it can be.
    graph, stored = flat.graph, list(_stored_tensors(module))
    operators = Counter(operator_name(node) for node in graph.all_nodes())
    costs, uncounted = _count_flops(graph)
    flops, is_broken_down = +costs[graph], depth is not None or scope is not None
    return Summary(
        name=graph.name,
        producer=f"{module.producer_name} {module.producer_version}".strip(),
        ir_version=ir_version_of(module),
        opsets={opset.domain: opset.version for opset in module.opsets},
        inputs=_types([value for value in graph.inputs if value.initializer is None]),
        optional_inputs=_types([value for value in graph.inputs if value.initializer is not None]),
        outputs=_types(graph.outputs),
        open_dims=dimension_names(graph.inputs),
        functions=len(module.functions),
        nodes=operators.total(),
        operators=dict(sorted(operators.items(), key=lambda entry: (-entry[1], entry[0]))),
        parameters=sum(map(_elements, stored)),
        parameter_bytes=sum(raw_size(tensor.dtype, _elements(tensor)) for tensor in stored),
        flops=flops.total(),
        flops_by_operator=dict(flops.most_common()),
        uncounted_nodes=uncounted,
        scopes=_by_scope(graph, costs, depth or 1, scope) if is_broken_down else {},
    )


def bind_dims(module: Module, dims: Mapping[str, int]) -> None:
    """Give sizes to named dimensions, in place."""
    for name, size in dims.items():
        if not isinstance(size, int | np.integer) or size < 0:
            raise GraphError(f"Dimension {name!r} needs a size, not {size!r}.")
    set_dims(module, dims)


def operator_name(node: Node) -> str:
    """A node's operator, after its domain unless that is the standard one."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def _types(values: Sequence[Outlet]) -> dict[str, str]:
    return {value.name: str(value.type or "?") for value in values}


def _stored_tensors(module: Module) -> Iterator[Tensor | SparseTensor]:
    for graph in module.all_graphs():
        tensors = [value.initializer for value in graph.initializers]
        for node in graph.find("Constant", domain=""):
            tensors += [value.tensor for value in node.outputs if value is not None]
        yield from (tensor for tensor in tensors if tensor is not None)


def _elements(tensor: Tensor | SparseTensor) -> int:
    return tensor.values.size if isinstance(tensor, SparseTensor) else math.prod(tensor.shape)


def _count_flops(main: Graph) -> tuple[dict[Graph, Counter[str]], int]:
    """The operations of each operator in one run of each graph, and how many nodes are left out."""
    totals: dict[Graph, Counter[str]] = {}
    uncounted = 0
    for graph in reversed(list(main.all_graphs())):
        totals[graph] = Counter()
        for node in graph.nodes:
            cost = _cost_of_bodies(node, totals) if node.subgraphs else _cost(node)
            uncounted += cost is None
            totals[graph].update(cost)
    return totals, uncounted


def _by_scope(
    main: Graph, costs: Mapping[Graph, Counter[str]], depth: int, scope: str | None
) -> dict[str, dict[str, int]]:
    """The totals of the scopes down to some depth. A shared weight counts for its first reader."""
    nodes = list(main.all_nodes())
    fixed = {node for graph in main.all_graphs() for node in computed_from_constants(graph, True)}
    scopes = {node: node.scope for node in nodes}
    scopes |= surrounding_scopes([node for node in nodes if node not in fixed])
    if scope is not None:
        nodes = looking.require_scope(nodes, scope)
    top = common_scope(
        scopes[node] for node in nodes if node not in fixed and (scope is None or node.scope)
    )
    levels = len(looking.lineage(top))
    runs = {main: 1}
    for holder in (node for node in main.all_nodes() if node.subgraphs):
        costliest = max(holder.subgraphs, key=lambda graph: costs[graph].total())
        runs |= dict.fromkeys(holder.subgraphs, 0)
        runs[costliest] = runs[holder.graph] * (_trips(holder) or 0)
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    seen: set[Outlet] = set()
    for node in nodes:
        share = Counter(nodes=1)
        if not node.subgraphs:
            share["flops"] = (_cost(node) or Counter()).total() * runs[node.graph]
        if not node.subgraphs and node not in fixed:
            weights = weights_read(node, fixed).keys() - seen
            share["parameters"] = sum(_elements(stored_in(value)) for value in weights)
            seen |= weights
        inner = looking.lineage(scopes[node]) if looking.is_within(scopes[node], top) else []
        for each in (top, *inner[levels : levels + depth]):
            totals[each].update(share)
    return {
        name: {key: totals[name][key] for key in ("nodes", "parameters", "flops")}
        for name in _in_tree_order(list(totals))
    }


def _in_tree_order(scopes: Sequence[str]) -> list[str]:
    """Each scope followed by those inside it, and otherwise in the order given."""
    places = {scope: index for index, scope in enumerate(scopes)}
    return sorted(scopes, key=lambda scope: [places.get(s, -1) for s in looking.lineage(scope)])


def _cost(node: Node) -> Counter[str] | None:
    inputs = [None if value is None else value.type for value in node.inputs]
    outputs = [value.type for value in node.outputs if value is not None]
    if looking.failure(node):
        return None
    flops = estimate_flops(node.schema, node.attrs.stored, inputs, outputs)
    return None if flops is None else Counter({operator_name(node): flops})


def _cost_of_bodies(node: Node, totals: Mapping[Graph, Counter[str]]) -> Counter[str] | None:
    """The costlier branch of an If, or a body as many times as it may run."""
    body = max((totals[graph] for graph in node.subgraphs), key=Counter.total)
    trips = _trips(node)
    return None if trips is None else Counter({name: n * trips for name, n in body.items()})


def _trips(node: Node) -> int | None:
    if node.is_op("If"):
        return 1
    if node.is_op("Loop") and (limit := node.input(0)) is not None:
        count = limit.value
        # Exporters write a while loop with the largest limit that there is.
        if count is not None and count.size == 1 and count.item() < np.iinfo(np.int32).max:
            return max(int(count.item()), 0)
    if node.is_op("Scan") and node.inputs and (scanned := node.inputs[-1]) is not None:
        axis = (node.attrs.get("scan_input_axes") or [0])[-1]
        shape = static_shape(scanned.type) or ()
        return int(shape[axis]) if -len(shape) <= axis < len(shape) else None
    return None

"""Cuts a part out of a model, as a new model."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from graphkit.edit.balancing import weights_read
from graphkit.edit.calls import call_graph
from graphkit.edit.patch import with_nested
from graphkit.edit.values import results_of
from graphkit.edit.weights.table import stored
from graphkit.errors import GraphError, warn
from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.doors import editing, looking, unchecked
from graphkit.ir.doors.editing import AnyModule
from graphkit.ir.doors.unchecked import Cloner
from graphkit.ops import Trait, has_trait
from graphkit.types import is_float

_Item = TypeVar("_Item", Node, Outlet)
_FEW_BYTES = 256
"""More than a list of sizes or axes takes."""


def extract(
    module: AnyModule,
    inputs: Iterable[str | Outlet] | str | Outlet | None = None,
    outputs: Iterable[str | Outlet] | str | Outlet | None = None,
    *,
    nodes: Iterable[str | Node] | str | Node | None = None,
    scope: str | None = None,
) -> AnyModule:
    """A new model of what computes `outputs` from `inputs`, of some nodes, or of a name scope.

    Whatever else the part reads becomes a further input, in order of first use, unless it is
    computed from constants alone, which come along. Without `outputs`, they are what the rest of
    the model reads from the nodes, or else the model's outputs that depend on `inputs`.
    """
    if inputs is None and outputs is None and nodes is None and scope is None:
        raise GraphError("Say what to extract: inputs, outputs, nodes or scope.")
    graph = module.graph
    editing.settle(graph)
    cuts = resolve(graph, inputs, Outlet)
    chosen = _choose(graph, nodes, scope)
    fixed = set() if chosen is None else computed_from_constants(graph)
    if outputs is not None:
        results = resolve(graph, outputs, Outlet)
    else:
        results = _outputs_after(graph, cuts) if chosen is None else _outputs_of(chosen, fixed)
    if not results:
        raise GraphError("The part would have no outputs. Name some with outputs=[...].")
    allowed = graph.nodes if chosen is None else {*chosen, *fixed}
    kept = needed_nodes(graph, results, set(cuts), allowed)
    part = copy_part(module, kept, cuts, results)
    if chosen is None and cuts:
        _warn_of_repeats(graph, kept, cuts)
    return part


def _warn_of_repeats(graph: Graph, kept: Sequence[Node], cuts: Sequence[Outlet]) -> None:
    """A path around the cut, such as a residual, brings the layers before it into the part."""
    earlier = set(needed_nodes(graph, cuts, (), graph.nodes))
    fixed = computed_from_constants(graph, with_defaults=True)
    repeated = earlier.intersection(kept) - fixed
    weights = {
        value.name: size
        for node in kept
        if node in repeated
        for value, size in weights_read(node, fixed).items()
        if (is_float(stored(value).dtype) and size > stored(value).dtype.itemsize)
        or size > _FEW_BYTES
    }
    if weights:
        read = (v for node in kept if node not in earlier for v in node.reads if v not in cuts)
        around = list(dict.fromkeys(value.name for value in read if value.producer in repeated))
        largest = sorted(weights, key=weights.__getitem__, reverse=True)[:3]
        warn(
            f"The part repeats {len(repeated)} nodes from before its inputs, with "
            f"{sum(weights.values()):,} bytes of weights, such as {largest}. To leave them out, "
            f"add {around} to the inputs, or use split."
        )


def resolve(
    graph: Graph, given: Iterable[str | _Item] | str | _Item | None, kind: type[_Item]
) -> list[_Item]:
    """Values or nodes of the main graph, from themselves or their names."""
    listed = (
        given if isinstance(given, Iterable) and not isinstance(given, str | Outlet) else [given]
    )
    found: dict[_Item, None] = {}
    for described in [] if given is None else listed:
        item: object = described
        if isinstance(described, str):
            item = graph.node(described) if kind is Node else graph[described]
        if not isinstance(item, kind):
            raise GraphError(f"Expected a gk.{kind.__name__} or the name of one, not {item!r}.")
        if item.graph is not graph:
            raise GraphError(f"{item!r} is not in this model's main graph, so it cannot be cut at.")
        found[item] = None
    return list(found)


def _choose(
    graph: Graph, nodes: Iterable[str | Node] | str | Node | None, scope: str | None
) -> list[Node] | None:
    if nodes is None and scope is None:
        return None
    scoped = [] if scope is None else looking.require_scope(graph.nodes, scope)
    chosen = {*resolve(graph, nodes, Node), *scoped}
    return [node for node in graph.nodes if node in chosen]


def computed_from_constants(graph: Graph, with_defaults: bool = False) -> set[Node]:
    """Constant nodes, and such nodes as those that share, transpose or dequantise weights.

    `with_defaults` counts optional inputs as constants, since old files list every weight as one.
    """
    fixed: set[Node] = set()
    for node in graph.nodes:
        is_random = has_trait(node.schema, Trait.RANDOM | Trait.RANDOM_IN_TRAINING)
        from_constants = all(
            v.producer in fixed or (v.initializer if with_defaults else v.tensor) is not None
            for v in node.reads
        )
        if from_constants and node.is_op(node.op_type) and not is_random and not node.subgraphs:
            fixed.add(node)
    return fixed


def _outputs_of(chosen: Sequence[Node], fixed: Collection[Node]) -> list[Outlet]:
    """What the rest of the model reads from some nodes, and what they compute for no reader."""
    inside = set(with_nested(chosen))
    outputs: list[Outlet] = []
    for node in chosen:
        results = results_of(node)
        if not any(value.is_used for value in results):
            outputs += results
        outputs += [value for value in results if _escapes(value, inside)]
    # Exporters share one constant between scopes, which does not make it a result of the first.
    return [value for value in outputs if value.producer not in fixed] or outputs


def _escapes(value: Outlet, inside: Collection[Node]) -> bool:
    holders = [*value.consumers, *(graph.owner for graph in editing.graphs_returning(value))]
    return any(holder not in inside for holder in holders)


def _outputs_after(graph: Graph, inputs: Sequence[Outlet]) -> list[Outlet]:
    reached = set(inputs)
    for node in graph.nodes:
        if not reached.isdisjoint(node.reads):
            reached.update(results_of(node))
    return [value for value in graph.outputs if value in reached]


def needed_nodes(
    graph: Graph, outputs: Sequence[Outlet], cuts: Collection[Outlet], allowed: Collection[Node]
) -> list[Node]:
    """The `allowed` nodes that compute some values from the `cuts`, in order."""
    needed: set[Node] = set()
    pending = list(outputs)
    while pending:
        value = pending.pop()
        node = value.producer
        if node is not None and node in allowed and node not in needed and value not in cuts:
            needed.add(node)
            pending += node.reads
    return [node for node in graph.nodes if node in needed]


def live_nodes(graph: Graph) -> list[Node]:
    """The nodes that a graph's outputs need, in order."""
    return needed_nodes(graph, graph.outputs, (), graph.nodes)


def copy_part(
    module: AnyModule, nodes: Sequence[Node], cuts: Sequence[Outlet], outputs: Sequence[Outlet]
) -> AnyModule:
    """A new model of some nodes. Its inputs are the `cuts`, and then whatever else it reads."""
    called = call_graph(module, nodes)
    functions = [function for function in module.functions if function in called]
    part = editing.empty_model(module, editing.opsets(module.graph), functions, module.registry)
    graph, cloner, kept = part.graph, Cloner(), set(nodes)
    inputs = {value: _define_input(cloner, value, graph) for value in cuts}
    for value in [*(value for node in nodes for value in node.reads), *outputs]:
        if value in cloner.values or value.producer in kept:
            continue
        if value.tensor is not None and value.producer is None:
            cloner.define(value, graph)
        else:
            inputs[value] = _define_input(cloner, value, graph)
    unchecked.splice_inputs(graph, 0, 0, inputs.values())
    # Outputs claim their names before a value inside a subgraph can.
    results = [editing.define_once(cloner, value, graph) for value in outputs]
    for node in nodes:
        cloner.node(node, graph)
        # A node kept for one output may also compute one that was cut, which is fed instead.
        cloner.values |= {value: inputs[value] for value in results_of(node) if value in inputs}
    for value, result in zip(outputs, results, strict=True):
        unchecked.set_declared(result, value.type)
    unchecked.splice_outputs(graph, 0, 0, results)
    return part


def _define_input(cloner: Cloner, value: Outlet, graph: Graph) -> Outlet:
    if value.type is None and not value.is_input:
        raise GraphError(
            f"Value {value.name!r} would be an input, but its type is unknown. "
            f"State it first: graph[{value.name!r}].declared_type = 'float[N,3]'."
        )
    copy = cloner.define(value, graph)
    if not value.is_input:
        unchecked.set_initializer(copy, None)
    unchecked.set_declared(copy, value.type)
    return copy

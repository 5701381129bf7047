"""Replaces calls of local functions with the functions' bodies."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeAlias

from graphkit.edit.calls import call_graph
from graphkit.edit.patch import Patch, with_nested
from graphkit.edit.values import declare_shape, stated_shape
from graphkit.errors import GraphError
from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ir.doors import editing, looking, unchecked
from graphkit.ops import AttrRef, describe_domain

MAX_INLINED_NODES = 1_000_000
"""The most nodes that inlining may add. A few kilobytes of nested calls can ask for billions."""

_Size: TypeAlias = Counter[str | None]
"""A number of nodes, under None, and how often each attribute of the function is copied."""


def inline_functions(module: Module) -> None:
    """Replace every call with its function's body, and remove the functions.

    Raises GraphError, changing nothing, if that would add more than a million nodes.
    """
    check_expansion(module)
    graph = module.graph
    with module.edit():
        pending = [node for node in graph.all_nodes() if node.function is not None][::-1]
        while pending:
            call = pending.pop()
            # A call inside a graph attribute goes when the call that holds it is inlined.
            if editing.is_live(call):
                copies, _ = inline_call(call)
                pending += [node for node in reversed(copies) if node.function is not None]
        domains = {function.domain for function in module.functions}
        editing.set_functions(module, ())
        if unused := domains - {"", *(node.domain for node in graph.all_nodes())}:
            kept = {d: v for d, v in editing.opsets(graph).items() if d not in unused}
            unchecked.set_opsets(graph, kept)


def check_expansion(module: Module) -> int:
    """The number of nodes that inlining would make, calls counted too. Nothing is expanded.

    Raises GraphError if functions are recursive, or if the number is over the limit.
    """
    if not module.functions:
        return 0
    sizes: dict[Function, _Size] = {}
    for function in _callees_first(module):
        sizes[function] = _size(function, sizes)
    added = _size(module.graph, sizes)[None] - sum(1 for _ in module.graph.all_nodes())
    if added > MAX_INLINED_NODES:
        largest = max(sizes, key=lambda function: sizes[function][None])
        count = f"{added:,}" if added < 10**18 else "more than 10^18"
        raise GraphError(
            f"Inlining the functions would add {count} nodes, and the limit is "
            f"{MAX_INLINED_NODES:,}. The largest is {largest.name!r}."
        )
    return added


def _callees_first(module: Module) -> list[Function]:
    """The functions that the main graph reaches, each after those that it calls."""
    try:
        sorter = graphlib.TopologicalSorter(call_graph(module, module.graph.nodes))
        return list(sorter.static_order())
    except graphlib.CycleError as cycle:
        names = " -> ".join(function.name for function in reversed(cycle.args[1]))
        raise GraphError(f"Functions may not be recursive: {names}.") from None


def _size(graph: Graph, sizes: Mapping[Function, _Size]) -> _Size:
    total: _Size = Counter({None: len(graph.nodes)})
    for node in graph.nodes:
        given, function = node.attrs.stored, node.function
        copies: _Size = Counter()
        if function is not None:
            given, copies = looking.call_attributes(function, given), sizes.get(function, copies)
            total[None] += copies[None]
        for name, value in given.items():
            for key, count in _attribute_size(value, sizes).items():
                total[key] += count * max(copies[name], 1)
    return total


def _attribute_size(value: Any, sizes: Mapping[Function, _Size]) -> _Size:
    if isinstance(value, AttrRef):
        return Counter([value.name])
    items = value if isinstance(value, tuple) else [value]
    return sum((_size(item, sizes) for item in items if isinstance(item, Graph)), Counter())


def inline_call(call: Node) -> tuple[list[Node], list[Outlet | None]]:
    """Replace one call. Returns the nodes that replaced it, nested ones last, and its results."""
    function, patch = call.function, Patch(call)
    assert function is not None
    _import_domains(function, patch.graph)
    unchecked.resolve(function)
    results = patch.inline(function, looking.call_attributes(function, call.attrs.stored))
    copies = with_nested(patch.added)
    for node in copies:
        _loosen_declarations(node)
    for old, new in zip(call.outputs, results, strict=False):
        if old is not None and new is not None:
            patch.hand_over(old, new)
        elif old is not None and old.is_used:
            raise GraphError(f"Node {call.label!r} omits the input that its function returns.")
    call.remove()
    return copies, results


def _loosen_declarations(node: Node) -> None:
    """A function's declared shapes describe one call at best, and its symbols are its own."""
    formals = [value for subgraph in node.subgraphs for value in subgraph.inputs]
    for value in (*node.outputs, *formals):
        if value is not None and (shape := stated_shape(value)) is not None:
            sizes = tuple(dim if isinstance(dim, int) else None for dim in shape)
            # Other runtimes need the ranks of a subgraph's interface.
            declare_shape(value, sizes if value.is_input or value.is_output else None)


def _import_domains(function: Function, graph: Graph) -> None:
    """Import what a function's body needs, which must mean the same at the model's opsets."""
    own, opsets = editing.opsets(function), editing.opsets(graph)
    if missing := {domain: own[domain] for domain in own if domain not in opsets}:
        opsets = {**opsets, **missing}
        unchecked.set_opsets(graph, opsets)
    if own.items() <= opsets.items():
        return
    for node in function.all_nodes():
        schema = editing.find_schema(graph, node.op_type, node.domain)
        if node.function is None and node.schema is not schema:
            raise GraphError(
                f"Cannot inline {function.name!r}: it uses {node.op_type} from opset "
                f"{own[node.domain]} of {describe_domain(node.domain)}, which differs at the "
                f"model's opset {opsets[node.domain]}. Use convert_opset first."
            )

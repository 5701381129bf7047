"""Replaces calls of local functions with the functions' bodies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from graphkit.errors import GraphError
from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ir.building.clone import Cloner
from graphkit.ir.changes import edits, imports
from graphkit.ir.core import mutations, naming, ordering
from graphkit.ops import AttrRef, describe_domain
from graphkit.types import shape_of, with_shape

MAX_INLINED_NODES = 1_000_000
"""The most nodes that inlining may add. A few kilobytes of nested calls can ask for billions."""

_Size: TypeAlias = Counter[str | None]
"""A number of nodes, under None, and how often each attribute of the function is copied."""


def inline_functions(module: Module) -> None:
    """Replace every call with its function's body, and remove the functions.

    Raises GraphError, changing nothing, if that would add more than a million nodes.
    """
    check_expansion(module)
    tree = module.graph._tree
    with module.edit():
        pending = _calls_in(module.graph)[::-1]
        while pending:
            call = pending.pop()
            # A call inside a graph attribute goes when the call that holds it is inlined.
            if call.graph._engaged:
                pending += _inline(call)[::-1]
        domains = {function.domain for function in module.functions}
        tree.set(tree, "functions", {})
        unused = domains - {"", *(node.domain for node in module.graph.all_nodes())}
        tree.set(tree, "opsets", {d: v for d, v in tree.opsets.items() if d not in unused})


def check_expansion(module: Module) -> int:
    """The number of nodes that inlining would make, calls counted too. Nothing is expanded.

    Raises GraphError if functions are recursive, or if the number is over the limit.
    """
    if not module.functions:
        return 0
    sizes: dict[Function, _Size] = {}
    for function in _callees_first(module.graph):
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


def _calls_in(graph: Graph) -> list[Node]:
    return [node for node in graph.all_nodes() if node.function is not None]


def _callees(graph: Graph) -> Iterator[Function]:
    return (function for node in graph.all_nodes() if (function := node.function) is not None)


def _callees_first(main: Graph) -> list[Function]:
    """The functions that a graph reaches, each after those that it calls."""
    done: dict[Function, None] = {}
    path: dict[Graph, Iterator[Function]] = {main: _callees(main)}
    while path:
        caller = next(reversed(path))
        callee = next((each for each in path[caller] if each not in done), None)
        if callee is None:
            del path[caller]
            if isinstance(caller, Function):
                done[caller] = None
        elif callee in path:
            chain = [*list(path)[list(path).index(callee) :], callee]
            names = " -> ".join(function.name for function in chain)
            raise GraphError(f"Functions may not be recursive: {names}.")
        else:
            path[callee] = _callees(callee)
    return list(done)


def _size(graph: Graph, sizes: Mapping[Function, _Size]) -> _Size:
    total: _Size = Counter({None: len(graph.nodes)})
    for node in graph.nodes:
        given, function = node.attrs.stored, node.function
        copies: _Size = Counter()
        if function is not None:
            given, copies = function._with_defaults(given), sizes.get(function, copies)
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


def _inline(call: Node) -> list[Node]:
    """Replace one call, and return the calls in what replaced it."""
    function, graph = call.function, call.graph
    assert function is not None
    _import_domains(function, graph)
    arguments = {formal: call.input(index) for index, formal in enumerate(function.inputs)}
    cloner = Cloner(
        arguments,
        outside=lambda value: _captured(graph, value),
        bound=function._with_defaults(call.attrs.stored),
        prefix=f"{call.name or function.name}/",
    )
    ordering.sort(function)
    copies = [cloner.node(node, graph, before=call) for node in function.nodes]
    inner = [n for copy in copies for sub in copy.subgraphs for n in sub.all_nodes()]
    for node in (*copies, *inner):
        _loosen_declarations(node)
        for value in node.inputs:
            naming.unshadow(node.graph, value)
    for old, formal in zip(call.outputs, function.outputs, strict=False):
        if old is not None:
            _hand_over(call, old, cloner.value(formal), copies)
    edits.remove(call)
    return [node for node in (*copies, *inner) if node.function is not None]


def _captured(graph: Graph, value: Outlet) -> Outlet:
    """A value that a graph attribute of the call reads from around the call."""
    naming.check_visible(graph, value)
    return value


def _loosen_declarations(node: Node) -> None:
    """A function's declared shapes describe one call at best, and its symbols are its own."""
    formals = [value for subgraph in node.subgraphs for value in subgraph.inputs]
    for value in (*node.outputs, *formals):
        if value is None or value._declared is None:
            continue
        # Other runtimes need the ranks of a subgraph's interface.
        shape = shape_of(value._declared) if value.is_input or value.is_output else None
        sizes = shape and tuple(dim if isinstance(dim, int) else None for dim in shape)
        mutations.set_declared(value, with_shape(value._declared, sizes))


def _hand_over(call: Node, old: Outlet, new: Outlet | None, copies: list[Node]) -> None:
    """Give a call's output, with its name where that is free to take, to the inlined body."""
    if new is None:
        if old.is_used:
            raise GraphError(f"Node {call.label!r} omits the input that its function returns.")
        return
    name = old.name
    takes_name = not old.is_output and not new.is_output and new.producer in copies
    old.replace_with(new)
    if takes_name:
        mutations.set_name(old, naming.fresh_name(call.graph, name))
        if not naming.is_taken(call.graph, name):
            mutations.set_name(new, name)


def _import_domains(function: Function, graph: Graph) -> None:
    """Import what a function's body needs, which must mean the same at the model's opsets."""
    tree, own = graph._tree, function._tree.opsets
    if missing := {domain: own[domain] for domain in own if domain not in tree.opsets}:
        imports.require_opsets(tree, missing)
    if all(tree.opsets[domain] == version for domain, version in own.items()):
        return
    for node in function.all_nodes():
        if node.function is None and node.schema is not tree.find_schema(node.domain, node.op_type):
            raise GraphError(
                f"Cannot inline {function.name!r}: it uses {node.op_type} from opset "
                f"{own[node.domain]} of {describe_domain(node.domain)}, which differs at the "
                f"model's opset {tree.opsets[node.domain]}. Use convert_opset first."
            )

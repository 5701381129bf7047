"""What the conversions need to know of a whole model: its nodes, calls and faults."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Container, Iterator

from graphkit.ir import Function, Graph, Module, Node
from graphkit.ir.doors import editing, unchecked
from graphkit.ir.doors.editing import root_of
from graphkit.types import ValueType, widen


def roots(module: Module) -> list[Graph]:
    """The main graph and the functions."""
    return [module.graph, *module.functions]


def settle(module: Module) -> dict[Node, str]:
    """Resolve names, sort the nodes and infer every type. Returns the faulty nodes, in order."""
    return {node: why for root in roots(module) for node, why in editing.settle(root).items()}


def first_new_fault(module: Module, known: Container[Node]) -> tuple[Node, str] | None:
    """The first faulty node that is not among `known`, with what is wrong."""
    return next((fault for fault in settle(module).items() if fault[0] not in known), None)


def trust_declarations(module: Module) -> None:
    """Keep the declared types through the edits so far, which inference would take as outdating."""
    for node in module.all_nodes():
        editing.trust_declarations(node)


def calls_by_function(module: Module) -> dict[Function, list[Node]]:
    """The calls of each function, with every function after those that call it."""
    calls: dict[Function, list[Node]] = {function: [] for function in module.functions}
    for node in module.all_nodes() if calls else ():
        if node.function in calls:
            calls[node.function].append(node)
    ordered: dict[Function, list[Node]] = {}
    while calls:
        ready = [f for f, nodes in calls.items() if all(root_of(n) not in calls for n in nodes)]
        # None is ready only in a broken model, whose functions are recursive.
        ordered |= {function: calls.pop(function) for function in ready or list(calls)}
    return ordered


@contextlib.contextmanager
def typed_functions(module: Module) -> Iterator[None]:
    """Within the block, a function's untyped inputs have the types that all its calls agree on."""
    lent = []
    for function, calls in calls_by_function(module).items():
        for index, formal in enumerate(function.inputs):
            arguments = [value for call in calls if (value := call.input(index)) is not None]
            common = _common_type([value.type for value in arguments])
            if common is not None and formal.declared_type is None:
                unchecked.set_declared(formal, common)
                lent.append(formal)
        trust_declarations(module)
    yield
    for formal in lent:
        unchecked.set_declared(formal, None)
    if lent:
        trust_declarations(module)


def _common_type(types: list[ValueType | None]) -> ValueType | None:
    known = [type_ for type_ in types if type_ is not None]
    if len(known) < len(types) or len({type_.signature for type_ in known}) != 1:
        return None
    return functools.reduce(widen, known)

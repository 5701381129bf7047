"""The public edits of nodes and values. Each either succeeds whole or changes nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from graphkit.errors import GraphError, expect
from graphkit.ir.changes.transaction import checked_edit
from graphkit.ir.core import mutations, naming, ordering
from graphkit.ir.core.forward import Graph, Node, Outlet
from graphkit.ir.core.tree import Atomic
from graphkit.ir.inference import propagation
from graphkit.ops import as_attributes
from graphkit.types import SparseTensor, Tensor, ValueType, types_conflict


def rename(value: Outlet, name: str) -> None:
    """Give a value a free name."""
    naming.check_name(name)
    if value._graph is None:
        value._name = name
    elif name != value._name:
        naming.check_free(value._graph, name)
        with Atomic(value._graph._tree):
            mutations.set_name(value, name)


def rename_node(node: Node, name: str) -> None:
    """Give a node a name, which need not be free."""
    expect(name, str, "A node's name is a string")
    with Atomic(node._graph._tree) if node._graph else contextlib.nullcontext():
        mutations.set_node_name(node, name)


def declare(value: Outlet, declared: ValueType | None) -> None:
    """State a value's type."""
    if value._graph is None:
        value._declared = declared
        mutations.set_fact(value, value._inferred)
        return
    with checked_edit(value._graph, value.consumers):
        inferred = _inferred_type(value)
        if declared and inferred and types_conflict(declared, inferred) and not value._is_input:
            raise GraphError(f"Value {value._name!r} is {inferred}, so it cannot be {declared}.")
        _set_declared(value, declared)


def set_value(value: Outlet, data: Any) -> None:
    """Change what an initializer or a Constant node holds."""
    producer = value._producer
    if value._tensor is None and (producer is None or not producer.is_op("Constant")):
        raise GraphError(f"Value {value._name!r} is not a constant; use replace_with instead.")
    with checked_edit(value.graph, value.consumers):
        tensor = value.graph.op._tensor(data, value)
        if producer is not None:
            mutations.set_attributes(producer, {"value": tensor})
            return
        if value._declared is not None and types_conflict(value._declared, tensor.type):
            mutations.set_declared(value, tensor.type if value._is_input else None)
        mutations.set_initializer(value, tensor)


def set_inputs(node: Node, operands: Sequence[Any]) -> None:
    """Rewire a node to outlets, names of values, or arrays."""
    graph = node.graph
    with checked_edit(graph, [node]):
        named = [(graph[x] if x else None) if isinstance(x, str) else x for x in operands]
        values = graph.op._operands(node.schema, named)
        mutations.set_inputs(node, values)
        for value in values:
            _admit(graph, node, value)


def set_attributes(node: Node, changes: Mapping[str, Any]) -> None:
    """Set some attributes; None unsets one."""
    try:
        stored = as_attributes(node.schema, changes)
    except GraphError as error:
        raise GraphError(f"Node {node.label!r}: {error}") from None
    kept = {name: v for name, v in node._attrs.items() if name in stored or name not in changes}
    if node._graph is None:
        node._attrs = kept | stored
        return
    with checked_edit(node._graph, [node]):
        mutations.set_attributes(node, kept | node._graph.op._own_subgraphs(stored))
        for value in node.captures:
            ordering.keep_sorted(node, value)


def set_operator(node: Node, op_type: str, domain: str) -> None:
    """Make a node call another operator."""
    naming.check_operator(op_type)
    with checked_edit(node.graph, [node]):
        node.graph._tree.import_domain(domain, op_type)
        mutations.set_operator(node, op_type, domain)


def replace(old: Outlet, operand: Any) -> Outlet:
    """Point every reader of `old` at another value."""
    with checked_edit(old.graph, _readers(old)):
        new = old.graph.op._operand(operand, like=old)
        if (
            new._producer is not None
            and old in new._producer._inputs
            and not new.graph._tree.open_edits
        ):
            raise GraphError(
                f"Node {new._producer.label!r} would read its own output, which is a cycle. "
                f"To put it between {old._name!r} and its readers, use insert_after."
            )
        if new is not old:
            _redirect(old, new, list(old._uses), old._output_of)
    return new


def insert_after(old: Outlet, build: Callable[[Outlet], Outlet]) -> Outlet:
    """Point the present readers of `old` at a value built from it."""
    expect(build, Callable, "insert_after takes a function, as in `lambda v: v.relu()`")
    uses, output_of = list(old._uses), old._output_of
    with checked_edit(old.graph, _readers(old)):
        new = build(old)
        if not isinstance(new, type(old)):
            raise GraphError(f"insert_after needs a function that returns one outlet, not {new!r}.")
        if new is not old:
            _redirect(old, new, uses, output_of)
    return new


def bypass(node: Node, index: int) -> None:
    """Remove a node, joining one of its inputs to the readers of its first output."""
    source, result = node.input(index), node._outputs[0] if node._outputs else None
    if source is None or result is None:
        raise GraphError(f"Node {node.label!r} has no input {index} to pass on, or no output.")
    _refuse_if_used(node, node._outputs[1:])
    with checked_edit(node.graph, _readers(result)):
        _redirect(result, source, list(result._uses), result._output_of)
        remove(node)


def remove(node: Node) -> None:
    """Remove a node that nothing reads."""
    _refuse_if_used(node, node._outputs)
    mutations.detach_node(node)
    for value in node.reads:
        discard_if_dangling(value)


def remove_value(value: Outlet) -> None:
    """Remove an input or initializer that nothing reads."""
    if value._producer is not None:
        raise GraphError(f"Value {value._name!r} goes with its node, {value._producer.label!r}.")
    if value.is_used:
        raise GraphError(f"Cannot remove {value._name!r}: {describe_use(value)}.")
    if value._is_input:
        index = value.graph._inputs.index(value)
        mutations.splice_inputs(value.graph, index, index + 1, [])
    mutations.discard(value)


def fold(node: Node, tensors: Sequence[Tensor | SparseTensor | None]) -> None:
    """Remove a node and turn its outputs, with their names and readers, into initializers."""
    if not node.graph._accepts_initializers:
        raise GraphError(f"Node {node.label!r} is in a function, which cannot have initializers.")
    propagation.ensure_baseline(node.graph)
    mutations.detach_node(node)
    for value, tensor in zip(node._outputs, tensors, strict=True):
        if value is not None and value.is_used:
            mutations.set_initializer(value, tensor)


def discard_if_dangling(value: Outlet | None) -> None:
    """Forget a name that nothing defines and nothing refers to any more."""
    if value is not None and value._graph is not None and not (value.is_defined or value.is_used):
        mutations.discard(value)


def describe_use(value: Outlet) -> str:
    """Why a value counts as used."""
    if value._uses:
        return f"{value._name!r} is read by {', '.join(repr(n.label) for n in value.consumers[:5])}"
    return f"{value._name!r} is a graph output"


def _refuse_if_used(node: Node, outputs: Sequence[Outlet | None]) -> None:
    for value in outputs:
        if value is not None and value.is_used:
            raise GraphError(
                f"Cannot remove node {node.label!r}: {describe_use(value)}. "
                "Use replace_with on that value first."
            )


def _readers(value: Outlet) -> Iterator[Node]:
    """The nodes that read a value, or hold a subgraph that returns it."""
    yield from value.consumers
    yield from (graph._owner for graph in value._output_of if graph._owner is not None)


def _admit(graph: Graph, reader: Node | None, value: Outlet | None) -> None:
    """Keep names and order valid now that `reader`, in `graph`, reads a value."""
    if graph._parent is not None:
        naming.unshadow(graph, value)
    ordering.keep_sorted(reader, value)


def _redirect(
    old: Outlet, new: Outlet, uses: Sequence[tuple[Node, int]], output_of: Sequence[Graph]
) -> None:
    for node, index in sorted(uses, key=lambda use: mutations.position(use[0])):
        naming.check_visible(node.graph, new)
        mutations.set_input(node, index, new)
        _admit(node.graph, node, new)
    for graph in dict.fromkeys(output_of):
        _replace_output(graph, old, new)
    discard_if_dangling(old)


def _replace_output(graph: Graph, old: Outlet, new: Outlet) -> None:
    naming.check_visible(graph, new)
    keeps_name = old._graph is graph
    if keeps_name and old._is_input:
        if graph._parent is None:
            raise GraphError(
                f"Value {old._name!r} is both an input and an output, which cannot keep one name "
                "for two values. Give the output a name of its own first."
            )
        keeps_name = False
    if new._graph is not graph or new._producer is None or new._output_of:
        new = graph.op._emit("Identity", [new])
    # Equal inferred types mean that nothing has outdated what was declared.
    if old.declared_type is not None and _inferred_type(new) in (None, _inferred_type(old)):
        _set_declared(new, new._declared or old._declared)
    mutations.replace_output(graph, old, new)
    if keeps_name:
        name = old._name
        mutations.set_name(old, naming.fresh_name(graph, name))
        mutations.set_name(new, name)
        new.doc, new.metadata = new._doc or old._doc, {**old._metadata, **new._metadata}
        for node, _ in new._uses:
            naming.unshadow(node.graph, new)


def _set_declared(value: Outlet, declared: ValueType | None) -> None:
    mutations.set_declared(value, declared)
    producer = value._producer
    if producer is not None:
        value.graph._tree.set(producer, "_baseline", None)
        mutations.mark_stale(producer)
        propagation.refresh_value(value)


def _inferred_type(value: Outlet) -> ValueType | None:
    propagation.refresh_value(value)
    return value._inferred.type

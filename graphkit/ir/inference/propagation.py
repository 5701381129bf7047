"""Propagates types through a graph, lazily: only stale nodes are inferred, and only when asked."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import attrs

from graphkit.errors import GraphError
from graphkit.ir.core import mutations, ordering
from graphkit.ir.core.forward import Graph, Node, Outlet
from graphkit.ir.core.tree import Tree
from graphkit.ir.inference.node_facts import NodeInference, check_body_inputs, describe_failure
from graphkit.ops import UNKNOWN, Fact
from graphkit.types import ValueType, fill_gaps, refines, shape_of, types_conflict, with_shape

Types = Sequence[ValueType | None]


@attrs.frozen
class Baseline:
    """The types around a node when its declared types were last known to hold."""

    inputs: Types
    outputs: Types


def refresh_value(value: Outlet) -> None:
    """Bring one value's fact up to date."""
    if value._producer is not None:
        refresh(value.graph, value._producer)
    elif value.graph._parent is not None:
        refresh(value.graph._parent, value.graph._owner)


def refresh(graph: Graph, until: Node | None = None) -> None:
    """Infer the stale nodes of a graph, as far as `until` if given."""
    if graph._parent is not None:
        refresh(graph._parent, graph._owner)
    _drain(graph, until)


def ensure_baseline(graph: Graph) -> None:
    """Infer everything once before the first edit, to tell later what the edits outdate."""
    for tree in infer_unedited(graph):
        tree.set(tree, "has_baseline", True)


def infer_unedited(graph: Graph) -> list[Tree]:
    """Infer a graph's tree, and for a function its model's, if no edit has yet; return those."""
    unedited = [t for t in (graph._tree, graph._tree.host) if t and not t.has_baseline]
    for tree in unedited:
        refresh(tree.root)
    return unedited


def invalidate(graph: Graph) -> None:
    """Mark every node stale, after a change to what operators mean."""
    for nested in mutations.nested_graphs(graph):
        for node in nested._nodes._as_list():
            mutations.mark_stale(node)


def _drain(graph: Graph, until: Node | None = None) -> None:
    nodes = graph._nodes
    if not nodes._stale:
        return
    if not nodes.is_sorted:
        with contextlib.suppress(GraphError):
            ordering.sort(graph)
    if nodes.is_sorted:
        while (node := nodes._next_stale(graph._tree.journal, until)) is not None:
            _update(graph._tree, node)
        return
    # Types around a cycle need not settle, so make a single pass.
    for node in nodes._as_list():
        if node._stale:
            _update(graph._tree, node)


def _update(tree: Tree, node: Node) -> None:
    """Infer a node. It stays stale until the last step, so an interrupted update is done again."""
    inputs = [None if value is None else value._fact for value in node._inputs]
    if node._subgraphs and node._baseline is not None and _all_typed(inputs):
        _loosen_body_inputs(node, node._baseline, _types(inputs))
    facts: Sequence[Fact]
    try:
        facts = NodeInference(node).node(node, inputs, node._attrs, _infer_body)
        if tree.failed:
            tree.drop(tree.failed, node)
    except GraphError as error:
        facts = [UNKNOWN] * len(node._outputs)
        tree.put(tree.failed, node, describe_failure(node, inputs, error))
    else:
        _review_declarations(tree, node, inputs, facts)
    for subgraph in node._subgraphs:
        _drain(subgraph)
    for value, fact in zip(node._outputs, facts, strict=True):
        if value is not None:
            mutations.set_fact(value, fact)
    if journal := tree.journal:
        journal += setattr, node, "_stale", True
    node._stale = False


def _infer_body(body: Any, arguments: Sequence[Fact], trial: bool) -> Sequence[Fact]:
    if trial:
        return NodeInference(body._owner).body({}, None, body, arguments, trial)
    check_body_inputs(body, arguments)
    for value, fact in zip(body._inputs, arguments, strict=False):
        mutations.set_fact(value, fact)
    _drain(body)
    return [value._fact for value in body._outputs]


def _types(facts: Sequence[Fact | None]) -> Types:
    return [None if fact is None else fact.type for fact in facts]


def _review_declarations(
    tree: Tree, node: Node, inputs: Sequence[Fact | None], facts: Sequence[Fact]
) -> None:
    """Drop or refine the declared types of a node's outputs if an edit has outdated them."""
    before, now, has_declarations = node._baseline, None, bool(node._subgraphs)
    for value in node._outputs:
        has_declarations |= value is not None and value._declared is not None
    if has_declarations:
        now = Baseline(_types(inputs), _types(facts)) if _all_typed(inputs) else before
    if before is not None and now is not None and before != now:
        for index, value in enumerate(node._outputs):
            if value is not None and value._declared is not None:
                mutations.set_declared(value, _surviving(value._declared, index, before, now))
    if now is not before:
        tree.set(node, "_baseline", now)


def _surviving(
    declared: ValueType, index: int, before: Baseline, now: Baseline
) -> ValueType | None:
    old, new = before.outputs[index], now.outputs[index]
    if _all_refine(now.inputs, before.inputs) and refines(new, old):
        if new is None or new == old:
            return declared
        return None if types_conflict(new, declared) else fill_gaps(new, declared)
    if shape_of(new) is not None:
        return None
    # Nothing better is known, and other runtimes want a rank on a graph's outputs.
    same_ranks = shape_of(old) is None and _ranks(now.inputs) == _ranks(before.inputs)
    return _without_sizes(declared, new or declared, same_ranks)


def _loosen_body_inputs(node: Node, before: Baseline, inputs: Types) -> None:
    same_ranks = _ranks(inputs) == _ranks(before.inputs)
    for body in node._subgraphs:
        # Bodies take the node's inputs in order, counting from the end.
        pairs = zip(body._inputs[::-1], inputs[::-1], before.inputs[::-1], strict=False)
        for value, new, old in pairs:
            if value._declared is not None and new is not None and not refines(new, old):
                like = new if old is None or new.signature != old.signature else value._declared
                mutations.set_declared(value, _without_sizes(value._declared, like, same_ranks))


def _all_typed(facts: Sequence[Fact | None]) -> bool:
    return all(fact is None or fact.type is not None for fact in facts)


def _all_refine(new: Types, old: Types) -> bool:
    return len(new) == len(old) and all(map(refines, new, old))


def _ranks(types: Types) -> list[int | None]:
    return [None if (shape := shape_of(type_)) is None else len(shape) for type_ in types]


def _without_sizes(declared: ValueType, like: ValueType, keep_rank: bool) -> ValueType:
    shape = shape_of(declared)
    return with_shape(like, (None,) * len(shape) if keep_rank and shape is not None else None)

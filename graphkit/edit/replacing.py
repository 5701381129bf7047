"""Builds a replacement at one match, and splices it in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from graphkit.errors import GraphError
from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.changes import edits
from graphkit.ir.core import mutations, naming
from graphkit.ir.inference import propagation
from graphkit.ir.matching import Callback, Match
from graphkit.ir.matching.callbacks import building_in, main_graph_of, undone
from graphkit.ops import ONNX_DOMAIN, newest_version, standard_names
from graphkit.types import types_conflict


@attrs.frozen
class Built:
    """A replacement that is in the graph, but that nothing reads yet."""

    nodes: list[Node]
    results: list[Outlet]
    constants: list[Outlet]
    """Made for arguments that matched attributes."""


def build(replacement: Callback, found: Match) -> Built | None:
    """Run a replacement at the end of a match's graph. None if it declines by returning None."""
    graph = found.graph
    last = graph.nodes[-1]
    with building_in(graph, main_graph_of(graph)):
        constants = {
            name: graph.constant(value.value)
            for name, value in found.arguments.items()
            if isinstance(value, Outlet) and value._graph is None and value.tensor is not None
        }
        returned = replacement({**found.arguments, **constants, "match": found, "op": graph.op})
        if returned is None:
            return None
        results = _results(returned, found)
    nodes = []
    node = last._next
    while node is not None:
        nodes.append(node)
        node = node._next
    return Built(nodes, results, list(constants.values()))


def opset_needed(replacement: Callback, found: Match, builds_now: bool) -> int:
    """The lowest opset, from the graph's on, at which a replacement builds without decomposing.

    Raises if it builds at none. The graph is left as it was.
    """
    current = found.graph.opset
    versions = range(current, max(current, newest_version(ONNX_DOMAIN) or 0) + 1)
    errors = []
    for newest in reversed(versions):
        operators = _operators_at(newest, replacement, found)
        if isinstance(operators, list):
            break
        errors.append(operators)
    else:
        # That an operator is too new is not the fault, if the replacement fails later on too.
        raise next((e for e in reversed(errors) if "needs opset" not in str(e)), errors[-1])
    introduced = standard_names(ONNX_DOMAIN)
    # The builder adds CastLike to type literals, where the opset has it, without being asked.
    least = max([current, *(introduced[name] for name in operators if name != "CastLike")])
    if least == current and builds_now:
        return current
    for version in range(max(least, current + 1), newest):
        if isinstance(_operators_at(version, replacement, found), list):
            return version
    return newest


def splice(found: Match, built: Built) -> None:
    """Hand the readers of a match over to its replacement, and remove what is left unused."""
    graph = found.graph
    if len(found.outputs) == 1:
        for node in built.nodes:
            mutations.move_node(node, found.root)
    metadata = {key: text for node in found.nodes for key, text in node.metadata.items()}
    heirs = [
        (old.producer, old.name, old, new)
        for old, new in zip(found.outputs, built.results, strict=True)
        if new.producer in built.nodes and not new.is_output
    ]
    for old, new in zip(found.outputs, built.results, strict=True):
        edits.replace(old, new)
    leftovers = [value for node in built.nodes for value in node.outputs]
    remove_unused([*found.outputs, *leftovers, *built.results, *built.constants])
    for producer, name, old, new in heirs:
        if producer is not None and new._graph is not None:
            _inherit(producer, name, old, new)
    for node in built.nodes:
        if node in graph.nodes:
            _annotate(node, found.root.name, metadata)


def changes_nothing(found: Match, built: Built) -> bool:
    """Whether splicing would leave the graph as it is."""
    if built.results == found.outputs:
        return True
    old, new = found.outputs[0], built.results[0]
    needs_identity = new.producer is None or new.is_output or new.graph is not old.graph
    return (
        found.root.is_op("Identity")
        and new is found.root.input(0)
        and old.is_output
        and needs_identity
        and not old.consumers
    )


def remove_unused(values: Iterable[Outlet | None]) -> None:
    """Remove those of some values that nothing reads, and then whatever only they read."""
    pending = list(values)
    while pending:
        value = pending.pop()
        if value is None or value._graph is None or value.is_used or value.is_input:
            continue
        node = value.producer
        if node is None:
            edits.remove_value(value)
        elif not any(output is not None and output.is_used for output in node.outputs):
            pending += node.reads
            edits.remove(node)


def _results(returned: Any, found: Match) -> list[Outlet]:
    olds = found.outputs
    several = isinstance(returned, tuple | list) and (
        len(olds) > 1 or any(isinstance(item, Outlet) for item in returned)
    )
    operands: Sequence[Any] = returned if several else [returned]
    if len(operands) != len(olds):
        raise GraphError(f"it returns {len(operands)} values, and the pattern {len(olds)}.")
    results = [found.graph.op._operand(new, old) for old, new in zip(olds, operands, strict=True)]
    for old, new in zip(olds, results, strict=True):
        if old.type and new.type and types_conflict(old.type, new.type):
            raise GraphError(
                f"it gives {new.type} for {old.name!r}, which is {old.type}. "
                "To change a value's type, use replace_with."
            )
    return results


def _operators_at(version: int, replacement: Callback, found: Match) -> list[str] | GraphError:
    """The standard operators that a replacement would add at an opset, or why it fails there."""
    tree = found.graph._tree
    # With nothing left to infer, no old node is read by the wrong opset's rules.
    propagation.refresh(tree.root)
    with undone(tree, main_graph_of(found.graph)._tree):
        tree.set(tree, "opsets", {**tree.opsets, ONNX_DOMAIN: version})
        try:
            built = build(replacement, found)
        except GraphError as error:
            return error
        return [node.op_type for node in built.nodes if node.is_op(node.op_type)] if built else []


def _inherit(producer: Node, name: str, old: Outlet, new: Outlet) -> None:
    """Give a new value and its node the names and notes of those that they replace."""
    if old._graph is None and not new.is_output and not naming.is_taken(new.graph, name):
        new.rename(name)
    if old.doc or old.metadata:
        new.doc, new.metadata = new.doc or old.doc, {**old.metadata, **new.metadata}
    node = new.producer
    if node is not None and producer.doc and not node.doc:
        node.doc = producer.doc
    if node is not None and producer.name and not node.name:
        node.name = _free_node_name(node.graph, producer.name)


def _annotate(node: Node, root_name: str, metadata: dict[str, str]) -> None:
    if metadata:
        node.metadata = {**metadata, **node.metadata}
    # A replacement that names its nodes gives the same names at each match.
    if node.name and node.label != node.name:
        node.name = _free_node_name(node.graph, node.name)
    elif root_name and not node.name:
        node.name = _free_node_name(node.graph, f"{root_name}_{node.op_type}")


def _free_node_name(graph: Graph, name: str) -> str:
    tree, free = graph._tree, name
    while free in tree.labels:
        free = f"{name}_{tree.next_number()}"
    return free

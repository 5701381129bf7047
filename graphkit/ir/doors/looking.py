"""Questions about graphs that their public properties do not answer. Nothing here edits."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from graphkit.ir.changes.transaction import failure
from graphkit.ir.core.mutations import position
from graphkit.ir.core.ordering import ancestors, holder_in
from graphkit.ir.core.scopes import (
    all_scopes,
    dotted,
    in_scope,
    is_within,
    lineage,
    require_scope,
    stated_scope,
)
from graphkit.ir.fluent.literals import is_literal
from graphkit.ir.function import Function
from graphkit.ir.graph import Graph
from graphkit.ir.inference.node_facts import MAX_CALL_DEPTH, bind_references, describe_call
from graphkit.ir.inference.propagation import refresh as infer_all
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet, describe_interface
from graphkit.types import ValueType

__all__ = [
    "MAX_CALL_DEPTH", "all_scopes", "ancestors", "bind_references", "describe_call",
    "describe_interface", "dotted", "failure", "holder_in", "in_scope", "infer_all", "is_literal",
    "is_within", "lineage", "position", "require_scope", "stated_scope",
]  # fmt: skip


def uses(value: Outlet) -> Collection[tuple[Node, int]]:
    """Each node that reads a value, with the input's position. Copy this before rewiring them."""
    return value._uses


def inferred_type(value: Outlet) -> ValueType | None:
    """What inference last found for a value, before its declared type filled the gaps."""
    return value._inferred.type


def find_node(graph: Graph, label: str) -> Node | None:
    """Like `graph.node`, but None for a label that no node has."""
    return graph._tree.labels.get(label)


def domain_of(graph: Graph, op_type: str) -> str:
    """The domain that `g.op.<op_type>` means."""
    return graph.op._domain_of(op_type)


def call_attributes(function: Function, given: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that a function's body sees in a call: those given, over its defaults."""
    return function._with_defaults(given)

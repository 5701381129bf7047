"""The one way in which an argument such as `keep=` selects nodes."""

from __future__ import annotations

import fnmatch
from collections.abc import Callable, Iterable
from typing import TypeAlias

from graphkit.edit.calls import with_insides
from graphkit.errors import GraphError, suggest
from graphkit.ir import Module, Node
from graphkit.ir.doors import looking
from graphkit.ops import ONNX_DOMAIN, standard_names

Selection: TypeAlias = str | Node | Iterable[str | Node] | Callable[[Node], bool]
"""Nodes, operators, labels, shell patterns for names, scopes, or a function of a node."""


def selector(
    module: Module, selection: Selection, argument: str = "keep"
) -> Callable[[Node], bool]:
    """A test for the selected nodes, of those that the model and its functions have now.

    Raises GraphError, naming `argument`, for an item that selects nothing and is no standard
    operator.
    """
    if callable(selection):
        return selection
    nodes = list(module.all_nodes())
    is_list = isinstance(selection, Iterable) and not isinstance(selection, str)
    selected: set[Node] = set()
    for item in selection if is_list else [selection]:  # type: ignore[union-attr]
        found = [node for node in nodes if _names(item, node)]
        if not found and isinstance(item, str) and item.strip("/"):
            found = with_insides(looking.in_scope(nodes, item))
        if not found and not (isinstance(item, str) and item in standard_names(ONNX_DOMAIN)):
            names = [name for node in nodes for name in (node.op_type, node.label)]
            raise GraphError(
                f"{argument}= has {item!r}, which is no operator and no node of this model, "
                f"nor a scope.{suggest(str(item), [*names, *looking.all_scopes(nodes)])}"
            )
        selected.update(found)
    return selected.__contains__


def _names(item: object, node: Node) -> bool:
    if not isinstance(item, str):
        return item is node
    return item in (node.op_type, node.label) or fnmatch.fnmatchcase(node.name, item)

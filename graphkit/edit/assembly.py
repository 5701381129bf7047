"""Puts a new model together from parts of others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

from graphkit.ir import Function, Graph, Module, Outlet
from graphkit.ir.building.clone import Cloner
from graphkit.ir.changes import check, imports
from graphkit.ir.inference import propagation
from graphkit.ops import Registry

AnyModule = TypeVar("AnyModule", bound=Module)


def settle(module: Module) -> None:
    """Sort a model's nodes and bring its declared types up to date, so that they can be copied."""
    check.resolve(module.graph)
    propagation.refresh(module.graph)


def empty_model(
    like: AnyModule,
    opsets: Mapping[str, int],
    functions: Iterable[Function],
    registry: Registry | None,
) -> AnyModule:
    """A model with no nodes, the header of another, and copies of some functions."""
    graph = Graph(like.graph.name, registry=registry)
    graph.doc, graph.metadata = like.graph.doc, like.graph.metadata
    tree = graph._tree
    imports.set_opsets(tree, opsets)
    tree.functions = {function.key: function._copy_body() for function in functions}
    for function in tree.functions.values():
        function._tree.host, function._tree.functions = tree, {}
    module = type(like)._around(graph, like)
    # Such things as training information describe the old graph.
    module._extras = None
    return module


def define_once(cloner: Cloner, value: Outlet, graph: Graph) -> Outlet:
    """A value's copy in a graph, made now if there is none yet."""
    copy = cloner.values.get(value)
    return cloner.define(value, graph) if copy is None else copy

"""Changes that nothing judges: the caller sees to it that the model stays valid.

They keep a graph's tables right, and an `edit()` block around them undoes them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from graphkit.ir.building.clone import Cloner
from graphkit.ir.changes import imports
from graphkit.ir.changes.check import resolve
from graphkit.ir.core.blocks import guarded
from graphkit.ir.core.mutations import (
    set_declared,
    set_initializer,
    set_name,
    splice_inputs,
    splice_outputs,
)
from graphkit.ir.core.naming import fresh_name
from graphkit.ir.function import Function
from graphkit.ir.graph import Graph
from graphkit.ir.module import Module
from graphkit.ops import Registry

__all__ = [
    "Cloner", "fresh_name", "guarded", "resolve", "set_declared", "set_initializer", "set_name",
    "splice_inputs", "splice_outputs",
]  # fmt: skip

_Module = TypeVar("_Module", bound=Module)


def set_opsets(graph: Graph, opsets: Mapping[str, int]) -> None:
    """State the version of every domain of a main graph or function. No node is converted."""
    imports.set_opsets(graph._tree, opsets)


def set_registry(graph: Graph, registry: Registry | None) -> None:
    """Change the registry of a graph's model, or of a function that is in none yet."""
    imports.set_registry(graph._tree.host or graph._tree, registry)


def remove_function(graph: Graph, function: Function) -> None:
    """Unregister a function, whether or not a node still calls it."""
    imports.remove_function(graph._tree, function)


def set_defaults(function: Function, defaults: Mapping[str, Any]) -> None:
    """Replace a function's attributes, which are given in stored form."""
    function._assign("_attrs", dict(defaults))


def as_class(module: Module, kind: type[_Module]) -> _Module:
    """A module that was just read, as a subclass. Nothing else may hold it or any part of it."""
    return kind._around(module._graph, module, is_sole_holder=True)

"""Copies nodes and graphs. Tensors are immutable, so copies share them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs

from graphkit.errors import GraphError
from graphkit.ir.core import mutations, naming
from graphkit.ir.core.forward import Graph
from graphkit.ir.inference.node_facts import bind_references
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet
from graphkit.ops import AttrKind, AttrList, Body

_Graph = TypeVar("_Graph", bound="Graph")


def _refuse(value: Outlet) -> Outlet:
    raise GraphError(f"Cannot copy this on its own: it reads the outer value {value._name!r}.")


@attrs.define
class Cloner:
    """Copies nodes into other graphs, remembering in `values` what each value became.

    A copy takes another name only where its own would clash. Nodes must come in dependency
    order, unless a whole graph is copied with `fill`.
    """

    values: dict[Outlet, Outlet | None] = attrs.Factory(dict)
    outside: Callable[[Outlet], Outlet] = _refuse
    """Supplies a value that is read but was not copied."""
    bound: Mapping[str, Any] | None = None
    """When inlining a function, the attributes of the call."""
    prefix: str = ""
    """Put before the names of copied nodes and values."""
    exact: bool = False
    """Keep names, labels and inferred types as they are, for a copy of a whole tree."""

    def value(self, value: Outlet | None) -> Outlet | None:
        """What a value that the copies read has become."""
        if value is None:
            return None
        if value not in self.values:
            self.values[value] = self.outside(value)
        return self.values[value]

    def define(self, value: Outlet, target: Graph) -> Outlet:
        """Copy a value into a graph, with its contents if it is an initializer."""
        name = value._name if self.exact else naming.free_name(target, self.prefix + value._name)
        copy = self.values[value] = Outlet(name, value._declared)
        copy._annotate_like(value)
        mutations.enter(target, copy)
        if value._tensor is not None:
            mutations.set_initializer(copy, value._tensor)
        return copy

    def node(self, node: Node, target: Graph, before: Node | None = None) -> Node:
        """Copy a node, with its subgraphs, into a graph; at the end by default."""
        inputs = [self.value(value) for value in node._inputs]
        attributes = node._attrs if self.bound is None else bind_references(node._attrs, self.bound)
        if any(isinstance(value, Body | AttrList) for value in attributes.values()):
            attributes = self.attributes(attributes, target)
        outputs = [None if v is None else self._output(v, target) for v in node._outputs]
        name = node._name and self.prefix + node._name
        copy = Node._wired(node._op_type, node._domain, name, inputs, outputs, attributes)
        copy._overload, copy._pinned_schema = node._overload, node._pinned_schema
        copy._annotate_like(node)
        if node._graph is not None and node._op_type in node._graph._tree.plugins:
            target._tree.set(target._tree, "plugins", target._tree.plugins | {node._op_type})
        if not self.prefix:
            copy._label = node._label
        if self.exact:
            copy._baseline = node._baseline
            copy._stale = node._stale or node in node.graph._tree.failed or node.schema is None
        mutations.insert_node(target, copy, before)
        return copy

    def attributes(self, attributes: Mapping[str, Any], parent: Graph) -> dict[str, Any]:
        """Attributes with their graphs copied as subgraphs of `parent`."""

        def copied(value: Any) -> Any:
            if isinstance(value, AttrList) and value.kind == AttrKind.GRAPHS:
                return AttrList(map(copied, value), value.kind)
            if hasattr(value, "_nodes"):
                return self.fill(value, parent._new_subgraph(value.name))
            return value

        return {name: copied(value) for name, value in attributes.items()}

    def fill(self, source: Graph, target: _Graph) -> _Graph:
        """Copy the whole of a graph into an empty one."""
        target._annotate_like(source)
        own = [*source.initializers, *source._names.values(), *source._duplicates]
        for value in dict.fromkeys(own):
            if value.is_defined or self.exact:
                self.define(value, target)
        mutations.splice_inputs(target, 0, 0, [self._present(value) for value in source._inputs])
        if self.exact:
            self._keep_facts(source)
        for node in source._nodes._as_list():
            self.node(node, target)
        mutations.splice_outputs(target, 0, 0, [self._present(value) for value in source._outputs])
        return target

    def _output(self, value: Outlet, target: Graph) -> Outlet:
        copy = self.values.get(value)
        return copy if copy is not None and not copy.is_defined else self.define(value, target)

    def _present(self, value: Outlet) -> Outlet:
        copy = self.value(value)
        if copy is None:
            raise GraphError(f"Value {value._name!r} is an output, so it cannot be omitted.")
        return copy

    def _keep_facts(self, source: Graph) -> None:
        for value in (*source._names.values(), *source._duplicates):
            copy = self._present(value)
            copy._inferred, copy._fact = value._inferred, value._fact
            if value in source._tree.unresolved:
                copy.graph._tree.unresolved[copy] = None


def copy_tree(source: _Graph, target: _Graph) -> _Graph:
    """Make an empty graph an exact copy of a main graph or function, sharing its functions."""
    old, new = source._tree, target._tree
    new.opsets, new.provisional, new.registry = old.opsets, old.provisional, old.registry
    new.functions, new.host = old.functions, old.host
    Cloner(exact=True).fill(source, target)
    new.counter, new.has_baseline = old.counter, old.has_baseline
    return target

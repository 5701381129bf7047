"""Joins two models into a new one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from graphkit.edit import reconciling
from graphkit.edit.patch import Patch
from graphkit.errors import GraphError, suggest
from graphkit.ir import Graph, Module, Outlet
from graphkit.ir.doors import editing, stored, unchecked
from graphkit.ir.doors.editing import AnyModule, define_once
from graphkit.types import fill_gaps, types_conflict

Connections: TypeAlias = Mapping[Any, Any] | Iterable[tuple[Any, Any]]
"""Pairs of a value of the first model and one or more inputs of the second, or their names."""


def compose(
    first: AnyModule,
    second: Module,
    connect: Connections | None = None,
    *,
    upgrade: reconciling.Upgrade,
) -> AnyModule:
    """A new model that runs `first`, and `second` on the values that `connect` maps to its inputs.

    By default outputs feed the inputs of the same names, or else all the inputs in order. Other
    inputs and outputs stay, and inputs of one name and type become one. A named dimension of the
    second model is the first's only where such a link ties them, and is otherwise renamed. The
    older standard opset is raised by `upgrade(module, version)`. Neither model is changed.
    """
    head, tail = _checked_copy(first, "first"), _checked_copy(second, "second")
    names = _default_connections(head, tail) if connect is None else _named(connect)
    opsets = reconciling.common_opsets(head, tail, upgrade)
    reconciling.separate_functions(tail, head)
    reconciling.separate_functions(head, tail)
    reconciling.separate_node_names(tail, head)
    links = _links(head.graph, tail.graph, names)
    registry = reconciling.common_registry(head.registry, tail.registry)
    both = editing.empty_model(head, opsets, [*head.functions, *tail.functions], registry)
    _merge_headers(both, head, tail)
    editing.settle(head.graph)
    editing.settle(tail.graph)
    twins = _twins(head.graph, tail.graph, links)
    reconciling.separate_dimensions(tail.graph, head.graph, links | twins)
    _Joiner(head.graph, tail.graph, links, twins, both.graph).join()
    try:
        return both.check()
    except GraphError as error:
        raise GraphError(f"The second model cannot take what the first gives: {error}") from None


def _checked_copy(module: AnyModule, role: str) -> AnyModule:
    if not isinstance(module, Module):
        raise GraphError(f"compose takes two models, but the {role} is a {type(module).__name__}.")
    try:
        return module.copy().check()
    except GraphError as error:
        raise GraphError(f"In the {role} model: {error}") from None


def _default_connections(first: Module, second: Module) -> list[tuple[str, str]]:
    outputs = [value.name for value in first.graph.outputs]
    inputs = [value.name for value in second.graph.inputs if value.initializer is None]
    offered = set(outputs)
    if shared := [(v.name, v.name) for v in second.graph.inputs if v.name in offered]:
        return shared
    if len(outputs) != len(inputs):
        raise GraphError(
            f"Say which of the outputs {outputs} feeds which of the inputs {inputs}, "
            "with connect={'output': 'input'}."
        )
    return list(zip(outputs, inputs, strict=True))


def _named(connect: Connections) -> list[tuple[str, str]]:
    pairs = connect.items() if isinstance(connect, Mapping) else connect
    try:
        return [
            (_name(source), _name(target))
            for source, targets in pairs
            for target in (targets if isinstance(targets, list | tuple) else [targets])
        ]
    except (TypeError, ValueError):
        raise GraphError(
            f"connect maps the first model's outputs to the second's inputs, unlike {connect!r}."
        ) from None


def _name(value: object) -> str:
    if isinstance(value, Outlet):
        return value.name
    if not isinstance(value, str):
        raise TypeError
    return value


def _links(first: Graph, second: Graph, names: list[tuple[str, str]]) -> dict[Outlet, Outlet]:
    """The value that feeds each connected input."""
    links: dict[Outlet, Outlet] = {}
    for source_name, target_name in names:
        if source_name not in first:
            raise _unknown(source_name, "first model has no output", first.outputs)
        if target_name not in second or not second[target_name].is_input:
            raise _unknown(target_name, "second model has no input", second.inputs)
        source, target = first[source_name], second[target_name]
        if target in links:
            raise GraphError(f"Input {target_name!r} is connected twice.")
        if not _fit(source, target):
            raise GraphError(
                f"Cannot connect {source_name!r}, which is {source.type}, to {target_name!r}, "
                f"which takes {target.type}. Cast or reshape it at the end of the first model."
            )
        links[target] = source
    return links


def _twins(first: Graph, second: Graph, links: Mapping[Outlet, Outlet]) -> dict[Outlet, Outlet]:
    """For each unconnected input that both graphs have, the first graph's."""
    required = {value.name: value for value in first.inputs if value.initializer is None}
    free = [value for value in second.inputs if value.initializer is None and value not in links]
    return {
        value: twin
        for value in free
        if (twin := required.get(value.name)) is not None and _fit(twin, value)
    }


def _unknown(name: str, complaint: str, candidates: Iterable[Outlet]) -> GraphError:
    names = [value.name for value in candidates]
    return GraphError(f"The {complaint} {name!r}; it has {names}.{suggest(name, names)}")


def _fit(first: Outlet, second: Outlet) -> bool:
    return first.type is None or second.type is None or not types_conflict(first.type, second.type)


def _merge_headers(both: Module, first: Module, second: Module) -> None:
    both.metadata = {**second.metadata, **first.metadata}
    both.graph.metadata = {**second.graph.metadata, **first.graph.metadata}
    both.doc = "\n\n".join(dict.fromkeys(filter(None, (first.doc, second.doc))))
    stated = [version for each in (first, second) if (version := stored.stated_ir_version(each))]
    editing.state_ir_version(both, max(stated) if len(stated) == 2 else None)


class _Joiner:
    """Copies two graphs into one. The interface goes first, so that it keeps its names."""

    def __init__(
        self,
        first: Graph,
        second: Graph,
        links: Mapping[Outlet, Outlet],
        twins: Mapping[Outlet, Outlet],
        target: Graph,
    ) -> None:
        self._first, self._second = first, second
        self._links, self._twins, self._target = links, twins, target
        self._cloner = unchecked.Cloner()

    def join(self) -> None:
        """Fill the target graph."""
        target, cloner = self._target, self._cloner
        unchecked.splice_inputs(target, 0, 0, list(self._inputs()))
        connected = set(self._links.values())
        spare = [value for value in self._first.outputs if value not in connected]
        named = {value: self._define(value) for value in (*self._second.outputs, *spare)}
        self._copy_body(self._first)
        for value, source in self._links.items():
            self._connect(value, define_once(cloner, source, target), named.get(value))
        self._copy_body(self._second)
        outputs = dict.fromkeys(named[value] for value in (*spare, *self._second.outputs))
        unchecked.splice_outputs(target, 0, 0, outputs)

    def _inputs(self) -> Iterator[Outlet]:
        yield from map(self._define, self._first.inputs)
        for value in self._second.inputs:
            if (twin := self._twins.get(value)) is not None:
                shared = self._cloner.values[value] = self._define(twin)
                unchecked.set_declared(shared, fill_gaps(twin.type, value.type))
            elif value not in self._links:
                yield self._define(value)

    def _define(self, value: Outlet) -> Outlet:
        """A value of the interface, under its own name if that is still free."""
        if value not in self._cloner.values:
            name = value.name
            if name in self._target:
                graphs = self._first, self._second, self._target
                name = reconciling.numbered(name, *graphs)
            copy = self._cloner.define(value, self._target).rename(name)
            unchecked.set_declared(copy, value.type)
        return define_once(self._cloner, value, self._target)

    def _connect(self, value: Outlet, source: Outlet, output: Outlet | None) -> None:
        """Feed an input of the second graph, which may also be one of its outputs."""
        self._cloner.values[value] = source
        if output is not None:
            unchecked.set_initializer(output, None)
            Patch(self._target).add("Identity", source, into=output)

    def _copy_body(self, graph: Graph) -> None:
        for value in graph.initializers:
            define_once(self._cloner, value, self._target)
        for node in graph.nodes:
            self._cloner.node(node, self._target)

"""Copies a model's nodes into the graph, body, function or pattern that is being built."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Self

from graphkit.edit import reconciling
from graphkit.edit.parts import imports
from graphkit.edit.patch import with_nested
from graphkit.edit.values import all_values, defined_values
from graphkit.errors import GraphError, suggest
from graphkit.ir import Graph, Module, Outlet
from graphkit.ir.doors import editing, hosting, looking, unchecked
from graphkit.types import Dim, ValueType, dims, shape_of, types_conflict, with_shape


class Results(tuple[Outlet, ...]):
    """The outputs of a called model in order, which can also be indexed by the model's names."""

    names: tuple[str, ...]

    def __new__(cls, values: Sequence[Outlet], names: Sequence[str] = ()) -> Self:
        results = super().__new__(cls, values)
        results.names = tuple(names)
        return results

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise GraphError(f"The model has no output {key!r}.{suggest(key, self.names)}")
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)


def call_model(
    module: Module, inputs: Sequence[Any], named: Mapping[str, Any], *, convert: reconciling.Upgrade
) -> Outlet | Results:
    """Add a model's nodes where its arguments are, and return its outputs; bare if there is one.

    `convert(module, version)` takes a copy of the model to the graph's opset. The model is not
    changed, and a failure changes nothing.
    """
    graph, inputs = _place(inputs, named)
    part = module.copy()
    try:
        part.check()
        names = [value.name for value in part.graph.outputs]
        given = _bound(part.graph, inputs, named)
        with editing.attempt(graph):
            is_pattern = hosting.traces_pattern(graph)
            arguments = {
                name: _argument(graph, part.graph[name], operand, is_pattern)
                for name, operand in given.items()
            }
            imports.align_opsets(part, graph, convert)
            editing.settle(part.graph)
            values = {part.graph[name]: value for name, value in arguments.items()}
            results = (_replay if is_pattern else _copy)(part, graph, values)
    except GraphError as error:
        subject = f"the model {part.graph.name!r}" if part.graph.name else "the model"
        raise type(error)(f"Cannot call {subject}: {error}") from None
    return results[0] if len(results) == 1 else Results(results, names)


def _place(inputs: Sequence[Any], named: Mapping[str, Any]) -> tuple[Graph, Sequence[Any]]:
    """The graph that takes the nodes, and the inputs without the graph that may stand first."""
    if inputs and isinstance(inputs[0], Graph):
        return hosting.building_graph(inputs[0], []), inputs[1:]
    outlets = [value for value in (*inputs, *named.values()) if isinstance(value, Outlet)]
    if not outlets:
        raise GraphError(
            "Calling a model adds its nodes to a graph, so it needs an outlet among its inputs, or "
            "the graph first, as in model(g). To run it, use model.into_session().run(feeds)."
        )
    return hosting.building_graph(outlets[0].graph, outlets), inputs


def _bound(source: Graph, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """Each argument by its input's name. Inputs that have defaults come last in the order."""
    formals = sorted(source.inputs, key=lambda value: value.initializer is not None)
    names = [value.name for value in formals]
    if len(inputs) > len(names):
        raise GraphError(f"it has the inputs {names}, and is given {len(inputs)}.")
    given = dict(zip(names, inputs, strict=False))
    for name, operand in named.items():
        if name not in names:
            raise GraphError(f"it has no input {name!r}.{suggest(name, names)}")
        if name in given:
            raise GraphError(f"its input {name!r} is given twice.")
        given[name] = operand
    given = {name: operand for name, operand in given.items() if operand is not None}
    if missing := [v.name for v in formals if v.initializer is None and v.name not in given]:
        raise GraphError(f"it also needs the inputs {missing}.")
    return given


def _argument(graph: Graph, formal: Outlet, operand: Any, is_pattern: bool) -> Outlet:
    value = hosting.as_operand(graph, operand, formal if formal.dtype else None)
    if not is_pattern and value.type and formal.type and types_conflict(value.type, formal.type):
        raise GraphError(
            f"its input {formal.name!r} takes {formal.type}, but {value.name!r} is {value.type}. "
            "Cast or reshape the argument, or give the model other sizes with set_input_shapes."
        )
    return value


def _replay(part: Module, graph: Graph, arguments: Mapping[Outlet, Outlet]) -> list[Outlet]:
    """Build each node anew, which is how a pattern learns of it."""
    imports.import_operators(part, graph)
    values: dict[Outlet | None, Any] = {v: v.initializer for v in part.graph.initializers}
    values.update(arguments.items())
    for node in part.graph.nodes:
        if node.subgraphs:
            raise GraphError(f"A pattern cannot hold {node.op_type}, which has subgraphs.")
        if node.is_op("Constant"):
            values[node.outputs[0]] = node.outputs[0].tensor
        else:
            operands = [None if value is None else values[value] for value in node.inputs]
            values.update(zip(node.outputs, hosting.rebuild(node, graph, operands), strict=True))
    return [hosting.as_operand(graph, values[value], None) for value in part.graph.outputs]


def _copy(part: Module, graph: Graph, arguments: Mapping[Outlet, Outlet]) -> list[Outlet]:
    source = part.graph
    imports.gather_weights(part)
    editing.settle(source)
    declared = _declarations(source, arguments)
    imports.import_operators(part, graph)
    cloner = unchecked.Cloner(dict(arguments.items()))
    for value in source.initializers:
        if value.is_used and value not in arguments and value.initializer is not None:
            cloner.values[value] = imports.shared_weight(graph, value)
    _rename(source, graph)
    for value, type_ in declared.items():
        unchecked.set_declared(value, type_)
    before = hosting.insertion_point(graph)
    copies = with_nested(cloner.node(node, graph, before) for node in source.nodes)
    for copy in copies:
        editing.admit(copy, copy.inputs)
    if message := hosting.first_failure(graph, copies):
        raise GraphError(message)
    return [editing.define_once(cloner, value, graph) for value in source.outputs]


def _declarations(
    source: Graph, arguments: Mapping[Outlet, Outlet]
) -> dict[Outlet, ValueType | None]:
    """What to declare for each value at a call: what inference misses, in the caller's names."""
    sizes: dict[str, Dim] = {}
    fixed_sizes_hold = True
    for formal, value in arguments.items():
        own = formal.shape or ()
        for dim, given in zip(own, value.shape or [None] * len(own), strict=False):
            if isinstance(dim, int):
                fixed_sizes_hold &= dim == given
            elif dim is not None and dims.is_name(dim):
                sizes[dim] = given if sizes.get(dim, given) == given else None

    def respelled(dim: Dim) -> Dim:
        if not fixed_sizes_hold:
            return None
        return dims.substitute(dim, {name: sizes.get(name) for name in dims.names(dim)})

    declared: dict[Outlet, ValueType | None] = {}
    for graph in source.all_graphs():
        for value in defined_values(graph):
            if value.producer is None and not (value.is_input and graph is not source):
                continue
            stated, inferred = (
                editing.stated_type(value),
                shape_of(editing.last_inferred_type(value)),
            )
            is_interface = graph is not source and (value.is_input or value.is_output)
            if stated is None or not (is_interface or inferred is None or None in inferred):
                declared[value] = None
            else:
                shape = shape_of(stated)
                declared[value] = with_shape(stated, shape and tuple(map(respelled, shape)))
    return declared


def _rename(source: Graph, graph: Graph) -> None:
    """Name a model's nodes and values for their place. Nodes keep their names if all are free."""
    nodes, stem = list(source.all_nodes()), source.name.strip("/") or "model"
    scope = hosting.open_scope(graph)
    prefixes = itertools.chain([scope], (f"{scope}/{stem}_{n}" for n in itertools.count(2)))

    def placed(prefix: str, name: str) -> str:
        return f"{prefix}/{name.lstrip('/')}" if prefix else name

    prefix = next(
        prefix
        for prefix in prefixes
        if not any(looking.find_node(graph, placed(prefix, n.name)) for n in nodes if n.name)
    )
    counts: collections.Counter[str] = collections.Counter()
    for node in nodes:
        if node.name or scope:
            name = wanted = placed(prefix, node.name or node.op_type)
            while counts[name] or looking.find_node(graph, name):
                counts[wanted] += 1
                name = f"{wanted}_{counts[wanted]}"
            counts[name] += 1
            editing.set_node_name(node, name)
    # So the caller is free to use the names of the model's outputs.
    for value in all_values(source):
        if value.initializer is None:
            unchecked.set_name(value, placed(prefix or stem, value.name))

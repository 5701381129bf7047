"""Infers a node's outputs from given input facts, through function bodies, changing nothing."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import attrs

from graphkit.errors import GraphError, suggest
from graphkit.ir.core import mutations, ordering
from graphkit.ir.core.forward import Function, Graph, Node, Outlet
from graphkit.ir.core.tree import Tree
from graphkit.ops import (
    UNKNOWN,
    AttrRef,
    BodyInference,
    Fact,
    describe_domain,
    explain_unknown,
    infer_node,
    knows_every_operator,
    newest_version,
    signature_fault,
)
from graphkit.types import fill_gaps

MAX_CALL_DEPTH = 64


@attrs.define
class NodeInference:
    """The inference of one node, and of the functions that it calls."""

    origin: Node
    _calls: tuple[Function, ...] = ()
    _results: dict[object, list[Fact]] | None = None
    _is_trying: bool = False

    def node(
        self,
        node: Node,
        inputs: Sequence[Fact | None],
        attributes: Mapping[str, Any],
        infer_body: BodyInference,
    ) -> Sequence[Fact]:
        """A fact for each of a node's outputs. Raises GraphError if the node is wrong."""
        count = len(node._outputs)
        schema = node.schema
        if schema is not None:
            try:
                return infer_node(schema, inputs, attributes, count, infer_body)
            except GraphError:
                # A later version than onnx knows may have changed the operator.
                version = node.graph._tree.opsets.get(node._domain, 0)
                if schema.is_vendors and signature_fault(schema, inputs, attributes, count):
                    return [UNKNOWN] * count
                if schema.onnx is None or version <= (newest_version(node._domain) or 0):
                    raise
        elif (function := node.function) is not None:
            return self._call(function, inputs, attributes, count)
        else:
            check_may_be_unknown(node.graph._tree, node._domain, node._op_type)
        return [UNKNOWN] * count

    def _call(
        self,
        function: Function,
        inputs: Sequence[Fact | None],
        given: Mapping[str, Any],
        count: int,
    ) -> list[Fact]:
        mutations.note_caller(function._tree, self.origin)
        _check_call(function, self._calls, len(inputs), given, count)
        # Functions that each call the next several times would otherwise take exponential time.
        key = (function, tuple(inputs), tuple(given.items()))
        results = self._results = self._results or {}
        if key not in results:
            self._calls += (function,)
            try:
                arguments = [*inputs, *[None] * (len(function._inputs) - len(inputs))]
                for formal, fact in zip(function._inputs, inputs, strict=False):
                    _check_argument(formal, fact)
                facts = dict(zip(function._inputs, arguments, strict=True))
                results[key] = self._graph(function, facts, function._with_defaults(given))
            except GraphError as error:
                raise GraphError(f"in function {function.name!r}: {error}") from None
            finally:
                self._calls = self._calls[:-1]
        return [Fact(fact.type, None, fact.computed) for fact in results[key][:count]]

    def body(
        self,
        facts: MutableMapping[Outlet, Fact | None],
        bound: Mapping[str, Any] | None,
        body: Any,
        arguments: Sequence[Fact],
        trial: bool,
    ) -> list[Fact]:
        """A subgraph's results, given `facts` of outer values and its function's attributes."""
        if trial and self._is_trying:
            raise GraphError("trials of nested loops would take exponential time.")
        check_body_inputs(body, arguments)
        local: dict[Outlet, Fact | None] = {
            value: Fact(fill_gaps(fact.type, value._declared), None, fact.computed)
            for value, fact in zip(body._inputs, arguments, strict=False)
        }
        was_trying, self._is_trying = self._is_trying, self._is_trying or trial
        try:
            return self._graph(body, ChainMap(local, facts), bound)
        except GraphError:
            if not is_dead_branch(body, lambda value: facts.get(value) or value._fact):
                raise
            return [UNKNOWN] * len(body._outputs)
        finally:
            self._is_trying = was_trying

    def _graph(
        self,
        graph: Graph,
        facts: MutableMapping[Outlet, Fact | None],
        bound: Mapping[str, Any] | None,
    ) -> list[Fact]:
        infer_body = functools.partial(self.body, facts, bound)
        ordering.sort(graph)
        for node in graph._nodes._as_list():
            inputs = [None if v is None else facts.get(v, v._fact) for v in node._inputs]
            attributes = node._attrs if bound is None else bind_references(node._attrs, bound)
            try:
                results = self.node(node, inputs, attributes, infer_body)
            except GraphError as error:
                raise GraphError(describe_failure(node, inputs, error)) from None
            for value, fact in zip(node._outputs, results, strict=True):
                if value is not None:
                    facts[value] = fact if fact.type else Fact(value._declared)
        return [facts.get(value, value._fact) or UNKNOWN for value in graph._outputs]


def bind_references(attributes: Mapping[str, Any], bound: Mapping[str, Any]) -> dict[str, Any]:
    """A node's attributes at one call of its function. A reference to an unset one is unset."""
    resolved = {}
    for name, given in attributes.items():
        value = bound.get(given.name) if isinstance(given, AttrRef) else given
        if value is not None:
            resolved[name] = value
    return resolved


def is_dead_branch(graph: Graph, fact_of: Callable[[Outlet], Fact]) -> bool:
    """Whether a graph is the branch that its If is known not to take.

    Exporters branch on rank or size, and the other branch need not make sense for these shapes.
    """
    owner = graph._owner
    condition = owner.input(0) if owner is not None and owner.is_op("If") else None
    elements = condition is not None and fact_of(condition).elements
    if owner is None or not elements or not isinstance(elements[0], int):
        return False
    return graph is owner._attrs.get("else_branch" if elements[0] else "then_branch")


def check_body_inputs(body: Graph, types: Sequence[object]) -> None:
    """Raise unless a subgraph takes as many inputs as its node passes."""
    required = sum(value._tensor is None for value in body._inputs)
    if not required <= len(types) <= len(body._inputs):
        raise GraphError(f"it passes {len(types)} inputs to a subgraph that takes {required}.")


def check_may_be_unknown(tree: Tree, domain: str, op_type: str) -> None:
    """Raise unless an operator with no schema could be one that only other tools know."""
    version = tree.opsets.get(domain)
    if version is None:
        raise GraphError(f"the model imports no opset for {describe_domain(domain)}.")
    registry = tree.find_registry()
    if registry is not None and registry.find(domain, op_type, None) is not None:
        raise GraphError(f"{op_type} is registered, but not for version {version} of its domain.")
    if knows_every_operator(domain, version) and op_type not in tree.plugins:
        others = [name for owner, name, _ in tree.functions if owner == domain]
        others += registry.names(domain) if registry else []
        raise GraphError(explain_unknown(domain, op_type, version, others))


def describe_failure(node: Node, inputs: Sequence[Fact | None], error: GraphError) -> str:
    """An error that names a node and the types that it was given."""
    return f"Node {node.label!r}, {describe_call(node._op_type, inputs)}: {error}"


def describe_call(op_type: str, inputs: Sequence[Fact | None]) -> str:
    """An operator with its input types, such as `Add(float[3], float[4])`."""
    types = ["None" if fact is None else str(fact.type or "?") for fact in inputs[:8]]
    return f"{op_type}({', '.join(types)}{', ...' if len(inputs) > 8 else ''})"


def _check_argument(formal: Outlet, fact: Fact | None) -> None:
    wanted, given = formal._declared, fact and fact.type
    if wanted and given and wanted.signature != given.signature:
        raise GraphError(f"input {formal._name!r} is declared {wanted}, but is given {given}.")


def _check_call(
    function: Function,
    calls: tuple[Function, ...],
    num_inputs: int,
    given: Mapping[str, Any],
    num_outputs: int,
) -> None:
    if function in calls:
        chain = " -> ".join(call.name for call in (*calls[calls.index(function) :], function))
        raise GraphError(f"functions may not be recursive: {chain}.")
    if len(calls) >= MAX_CALL_DEPTH:
        raise GraphError(f"function calls nest more than {MAX_CALL_DEPTH} deep.")
    if num_inputs > len(function._inputs) or num_outputs > len(function._outputs):
        raise GraphError(
            f"function {function.name!r} has {len(function._inputs)} inputs and "
            f"{len(function._outputs)} outputs, not {num_inputs} and {num_outputs}."
        )
    for name in given:
        if name not in function._attrs:
            hint = suggest(name, function._attrs)
            raise GraphError(f"function {function.name!r} has no attribute {name!r}.{hint}")

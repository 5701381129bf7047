"""`g.op`: adds any operator to a graph, checked and typed at the call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import TYPE_CHECKING, Any

from graphkit.errors import ConstantNeededError, GraphError, OpsetTooOldError
from graphkit.ir.building import wiring
from graphkit.ir.building.clone import Cloner
from graphkit.ir.building.op_stubs import Operators
from graphkit.ir.changes import imports
from graphkit.ir.changes.transaction import failure
from graphkit.ir.core import mutations, naming, ordering, scopes
from graphkit.ir.core.forward import Graph
from graphkit.ir.core.tree import Atomic
from graphkit.ir.fluent import literals
from graphkit.ir.inference.node_facts import describe_call
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet
from graphkit.ops import (
    ONNX_DOMAIN,
    UNKNOWN,
    AttrKind,
    AttrRef,
    Fact,
    OpSchema,
    as_attributes,
    defined_domains,
    explain_unknown,
    infer_node,
    kind_of,
    normalize_domain,
    standard_names,
)
from graphkit.types import SparseTensor, Tensor

MAX_OUTPUTS = 1_000_000
"""The most that one call makes. A mistaken count would otherwise fill the memory."""

_NO_ATTRIBUTES: Mapping[str, Any] = {}
_LOOSE = (NoneType, AttrRef, *literals.LITERAL_TYPES)
"""Operands that are omitted, or take their dtype from the others."""


class OpBuilder(Operators):
    """Adds nodes: `g.op.Relu(x)`, or `g.op("Foo", x, domain="my.ops")` for any operator by name.

    Inputs go by position, with None for an omitted one, and attributes by keyword. A call returns
    the required outputs, bare if there is one; with `outputs=n` it always returns a tuple.
    """

    __slots__ = ("_graph",)
    _traces_pattern = False

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __call__(
        self,
        op_type: str,
        /,
        *inputs: Any,
        domain: str = ONNX_DOMAIN,
        name: str = "",
        outputs: int | None = None,
        **attributes: Any,
    ) -> Any:
        """Add one node. `name` names the node, and `outputs` says how many it has."""
        check_call(op_type, name, outputs)
        domain = normalize_domain(domain)
        results = self._target()._add(op_type, inputs, attributes, outputs, domain, name)
        return as_result(results, outputs)

    if not TYPE_CHECKING:

        def __getattr__(self, op_type: str) -> Callable[..., Any]:
            if op_type.startswith("_"):
                raise AttributeError(op_type)
            return functools.partial(self, op_type, domain=self._domain_of(op_type))

    def __dir__(self) -> list[str]:
        return [name for domain in defined_domains() for name in standard_names(domain)]

    def _domain_of(self, op_type: str) -> str:
        tree = self._graph._tree
        schema = tree.find_schema(ONNX_DOMAIN, op_type)
        # The user's own operators come before those that ONNX Runtime adds, such as Scale.
        if schema is not None and not schema.is_vendors:
            return ONNX_DOMAIN
        registry = tree.find_registry()
        domains = [domain for domain, name, _ in tree.functions if name == op_type]
        domains += registry.domains(op_type) if registry else []
        domains += [ONNX_DOMAIN] if schema else []
        domains += [domain for domain in defined_domains() if op_type in standard_names(domain)]
        return next(iter(domains), ONNX_DOMAIN)

    def _target(self) -> OpBuilder:
        """This builder, or that of the subgraph whose control-flow callable is running."""
        building = self._graph._tree.building
        return (
            building._op
            if building is not None and self._graph in naming.enclosing(building)
            else self
        )

    def _emit(
        self, op_type: str, operands: Sequence[Any], attributes: Mapping[str, Any] = _NO_ATTRIBUTES
    ) -> Outlet:
        """Add a standard node with one output to this very graph."""
        return self._add(op_type, operands, attributes, 1)[0]

    def _add(
        self,
        op_type: str,
        operands: Sequence[Any],
        attributes: Mapping[str, Any],
        count: int | None,
        domain: str = ONNX_DOMAIN,
        name: str = "",
        overload: str = "",
    ) -> list[Outlet]:
        graph = self._graph
        tree = graph._tree
        function = tree.find_function((domain, op_type, overload))
        schema = None if function else tree.find_schema(domain, op_type)
        node = Node._wired(op_type, domain, name or "", [], [], {})
        node._overload = overload
        with Atomic(tree):
            if ONNX_DOMAIN in tree.provisional and domain == ONNX_DOMAIN:
                tree.set(tree, "provisional", tree.provisional - {ONNX_DOMAIN})
            if domain not in tree.opsets:
                tree.import_domain(domain, op_type)
                schema = None if function else tree.find_schema(domain, op_type)
            if schema is not None and schema.is_vendors and not domain:
                _refuse_forerunner(op_type, tree.opsets[domain])
            try:
                node._inputs = self._operands(schema, operands)
                if function:
                    node._attrs = function._arguments(attributes)
                elif attributes:
                    node._attrs = as_attributes(schema, attributes)
            except GraphError as error:
                is_computed = any(isinstance(value, Outlet) for value in attributes.values())
                kind = ConstantNeededError if is_computed else type(error)
                raise kind(f"{_subject(node)}{op_type}: {error}") from None
            while node._inputs and node._inputs[-1] is None:
                node._inputs.pop()
            if schema is None or (attributes and any(map(_holds_graphs, node._attrs.values()))):
                usual = len(function._outputs) if function else _body_outputs(node)
                return self._insert_then_check(node, count or usual)
            return self._insert_checked(node, schema, count)

    def _insert_checked(self, node: Node, schema: OpSchema, count: int | None) -> list[Outlet]:
        inputs = [None if value is None else value.fact for value in node._inputs]
        try:
            if schema.deprecated:
                raise GraphError(f"it was withdrawn at opset {schema.since_version}.")
            count = count or _usual_output_count(node, schema, inputs)
            if count > MAX_OUTPUTS:
                raise GraphError(f"it would have {count} outputs; the limit is {MAX_OUTPUTS:,}.")
            facts = infer_node(schema, inputs, node._attrs, count)
        except GraphError as error:
            raise GraphError(
                f"{_subject(node)}{describe_call(node._op_type, inputs)}: {error}"
            ) from None
        node._stale = False
        return self._insert(node, facts)

    def _insert_then_check(self, node: Node, count: int) -> list[Outlet]:
        """For calls, subgraphs and unknown operators, which are inferred in place."""
        node._attrs = self._own_subgraphs(node._attrs)
        outputs = self._insert(node, [UNKNOWN] * count)
        inner = [n for graph in mutations.nested_graphs(*node._subgraphs) for n in graph._nodes]
        for member in (*inner, node):
            if message := failure(member):
                raise (OpsetTooOldError if _is_too_new(member) else GraphError)(message)
        return outputs

    def _insert(self, node: Node, facts: Sequence[Fact]) -> list[Outlet]:
        graph, outputs = self._graph, []
        for fact in facts:
            outputs.append(value := Outlet(naming.fresh_name(graph, node._op_type)))
            value._inferred = value._fact = fact
        node._outputs += outputs
        if graph._tree.scope:
            node._name = scopes.scoped_name(graph._tree, node._name, node._op_type)
        before = graph._tree.building_before
        if before is not None and before._graph is not graph:
            before = None
        mutations.insert_node(graph, node, before)
        if graph._owner is not None or before is not None:
            for value in node.reads:
                naming.unshadow(graph, value)
                ordering.keep_sorted(node, value)
        return outputs

    def _operands(self, schema: OpSchema | None, operands: Sequence[Any]) -> list[Outlet | None]:
        """Outlets for a node's operands. A literal takes the dtype that the operator needs."""
        values: list[Outlet | None] = []
        for operand in operands:
            if type(operand) is Outlet and operand._graph is self._graph:
                values.append(operand)
            else:
                values.append(None if isinstance(operand, _LOOSE) else self._operand(operand))
        if NoneType not in map(type, values):
            return values
        formals = [
            schema.input_at(i) if schema and schema.inputs else None for i in range(len(values))
        ]
        for index, operand in enumerate(operands):
            if values[index] is not None or operand is None:
                continue
            formal = formals[index]
            variable = formal and formal.variable
            peers = [i for i, f in enumerate(formals) if variable and f and f.variable == variable]
            outlets = [value for i in peers if (value := values[i]) is not None]
            if outlets:
                like = next((value for value in outlets if value.dtype is not None), outlets[0])
                values[index] = self._operand(operand, like)
            elif isinstance(operand, AttrRef):
                values[index] = self._operand(operand)
            else:
                group = [operands[i] for i in peers if literals.is_literal(operands[i])] or [
                    operand
                ]
                dtype = literals.natural_dtype(group, formal)
                values[index] = self._constant(literals.as_tensor(operand, dtype))
        return values

    def _operand(self, operand: Any, like: Outlet | None = None) -> Outlet:
        """An outlet for an outlet, array or literal; a literal takes the dtype of `like`."""
        if isinstance(operand, Outlet):
            naming.check_visible(self._graph, operand)
            return operand
        if isinstance(operand, AttrRef):
            return self._attribute_value(operand, like)
        constant = self._constant(self._tensor(operand, like))
        untyped = like is not None and like.type is None and literals.is_literal(operand)
        if untyped and self._graph._tree.find_schema(ONNX_DOMAIN, "CastLike") is not None:
            return self._emit("CastLike", [constant, like])
        return constant

    def _attribute_value(self, reference: AttrRef, like: Outlet | None) -> Outlet:
        kind = reference.kind or AttrKind.FLOAT
        key = "value" if kind == AttrKind.TENSOR else f"value_{kind.name.lower()}"
        value = self._emit("Constant", [], {key: reference})
        return value if like is None else self._emit("CastLike", [value, like])

    def _tensor(self, data: Any, like: Outlet | None) -> Tensor | SparseTensor:
        return literals.as_tensor(data, None if like is None else like.dtype)

    def _constant(self, tensor: Tensor | SparseTensor) -> Outlet:
        graph = self._graph
        if not graph._accepts_initializers:
            key = "value" if isinstance(tensor, Tensor) else "sparse_value"
            return self._emit("Constant", [], {key: tensor})
        value = Outlet(naming.fresh_name(graph, "const"))
        mutations.enter(graph, value)
        mutations.set_initializer(value, tensor)
        return value

    def _own_subgraphs(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Attributes whose graphs are subgraphs of this one: any other graph is copied in."""
        graph = self._graph
        cloner = Cloner(outside=lambda v: wiring.refer(graph, v if v.is_defined else v._name))
        owned = dict(attributes)
        for name, value in attributes.items():
            if isinstance(value, AttrRef) or not _holds_graphs(value):
                continue
            bodies = value if isinstance(value, tuple) else [value]
            if all(body._parent is graph and body._owner is None for body in bodies):
                continue
            for body in bodies:
                imports.absorb(graph._tree, body._tree)
            owned |= cloner.attributes({name: value}, graph)
        return owned


def check_call(op_type: object, name: object, outputs: object) -> None:
    """Raise for a call's operator, `name=` or `outputs=` that is not of the right kind."""
    naming.check_operator(op_type, name)
    if outputs is not None and not (isinstance(outputs, int) and 0 < outputs <= MAX_OUTPUTS):
        raise GraphError(f"outputs= is the number of outputs, not {outputs!r}.")


def as_result(outlets: list[Outlet], wanted: int | None = None) -> Any:
    """What a call returns: a tuple, or a lone outlet bare unless a number of them was asked for."""
    return outlets[0] if wanted is None and len(outlets) == 1 else tuple(outlets)


def _holds_graphs(attribute: object) -> bool:
    return kind_of(attribute) in (AttrKind.GRAPH, AttrKind.GRAPHS)


def _is_too_new(node: Node) -> bool:
    introduced = standard_names(node._domain).get(node._op_type, 0)
    return node.function is None and introduced > node.graph._tree.opsets.get(node._domain, 0)


def _refuse_forerunner(op_type: str, opset: int) -> None:
    """A file may hold ONNX Runtime's early form of an operator, but a new node means ONNX's."""
    if op_type in standard_names(ONNX_DOMAIN):
        raise OpsetTooOldError(explain_unknown(ONNX_DOMAIN, op_type, opset, []))


def _subject(node: Node) -> str:
    return f"Node {node._name!r}, " if node._name else ""


def _usual_output_count(node: Node, schema: OpSchema, inputs: Sequence[Fact | None]) -> int:
    if node._op_type == "Split" and schema.is_standard:
        sizes = inputs[1].shape if len(inputs) > 1 and inputs[1] is not None else None
        if sizes and isinstance(sizes[0], int):
            return sizes[0]
        # An attribute of the wrong kind is for inference to refuse.
        count, parts = node._attrs.get("num_outputs"), node._attrs.get("split")
        count = count if isinstance(count, int) else len(parts) if isinstance(parts, tuple) else 1
        return count or 1
    return max(schema.min_outputs, 1)


def _body_outputs(node: Node) -> int:
    body = node._attrs.get("body", node._attrs.get("then_branch"))
    return max(len(getattr(body, "_outputs", ())) - (node._op_type == "Loop"), 1)

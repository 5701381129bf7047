"""Runs a pattern's builder code on stand-in values, and records what it builds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphkit.errors import GraphError
from graphkit.ir.building.builder import OpBuilder
from graphkit.ir.core import naming
from graphkit.ir.fluent import literals
from graphkit.ir.matching.callbacks import Callback, building_in, undone
from graphkit.ir.matching.slots import read_slots
from graphkit.ir.matching.terms import (
    Argument,
    Capture,
    DtypeOf,
    Exactly,
    Form,
    Literal,
    Result,
    Step,
    Term,
    steps_of,
)
from graphkit.ir.outlet import Outlet
from graphkit.ops import ONNX_DOMAIN, AttrRef, newest_version, standard_schema

if TYPE_CHECKING:
    from graphkit.ir.graph import Graph
    from graphkit.ir.node import Node


def trace(
    pattern: Callback,
    formals: Sequence[Argument | Capture],
    main: Graph,
    opset: int,
    plain_casts: bool = False,
) -> Form:
    """A pattern as the builder writes it at an opset. `main` lends its functions and registry.

    With `plain_casts`, CastLike is written as the Cast that it is once dtypes are known.
    """
    sketch = type(main._new_subgraph(""))("pattern", {**main._tree.opsets, ONNX_DOMAIN: opset})
    sketch._tree.functions, sketch._tree.registry = main._tree.functions, main._tree.find_registry()
    tracer = sketch._op = _Tracer(sketch, plain_casts)
    with undone(main._tree, sketch._tree), building_in(sketch, main):
        arguments = {
            formal.name: AttrRef(formal.name)
            if isinstance(formal, Capture)
            else tracer.leaf(formal)
            for formal in formals
        }
        form = tracer.form(pattern({**arguments, "op": tracer}))
    _check_uses(form, formals)
    return form


class _Tracer(OpBuilder):
    """A builder that knows the term for each value, and takes an operator in any opset's form."""

    __slots__ = ("_plain_casts", "_terms")
    _traces_pattern = True

    def __init__(self, graph: Graph, plain_casts: bool) -> None:
        super().__init__(graph)
        self._plain_casts = plain_casts
        self._terms: dict[Outlet, Term] = {}

    def leaf(self, term: Term) -> Outlet:
        """A value that stands for a term."""
        name, guise = (term.name, term.guise) if isinstance(term, Argument) else ("operand", None)
        value = self._graph.input(naming.free_name(self._graph, name), guise)
        self._terms[value] = term
        return value

    def form(self, returned: Any) -> Form:
        """The terms for what a pattern returned."""
        values = returned if isinstance(returned, tuple | list) else [returned]
        terms = [self._terms.get(value) if isinstance(value, Outlet) else None for value in values]
        results = tuple(term for term in terms if isinstance(term, Result))
        if not results or len(set(results)) != len(values):
            raise GraphError(
                "A pattern returns the results of its operators, each once, "
                f"but this one returns {returned!r}."
            )
        return results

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
        tree, errors = self._graph._tree, []
        opsets = tree.opsets
        for version in [None] if domain else _versions_to_try(op_type, self._graph.opset):
            if version is not None:
                tree.opsets = {**opsets, ONNX_DOMAIN: version}
            try:
                outputs = super()._add(op_type, operands, attributes, count, domain, name, overload)
            except GraphError as error:
                errors.append(error)
            else:
                self._record(self._graph.nodes[-1])
                return outputs
            finally:
                tree.opsets = {**tree.opsets, ONNX_DOMAIN: opsets[ONNX_DOMAIN]}
        raise errors[0]

    def _operands(self, schema: Any, operands: Sequence[Any]) -> list[Outlet | None]:
        values = super()._operands(schema, operands)
        # Keep literals unrounded, since the model's dtype is not known yet.
        for value, operand in zip(values, operands, strict=True):
            if value is not None and literals.is_literal(operand):
                self._terms[value] = Literal(operand)
        return values

    def _operand(self, operand: Any, like: Outlet | None = None) -> Outlet:
        if isinstance(operand, Outlet):
            return operand if operand.graph is self._graph else self.leaf(Exactly(operand))
        if isinstance(operand, AttrRef):
            return self.leaf(Capture(operand.name))
        if like is not None and like.type is None and literals.is_literal(operand):
            return self.leaf(Literal(operand))
        return super()._operand(operand, like)

    def _record(self, node: Node) -> None:
        if node.subgraphs:
            raise GraphError(f"A pattern cannot hold {node.op_type}, which has subgraphs.")
        schema = node._pinned_schema = node.schema
        slots = {slot: self._term(value) for slot, value in read_slots(node, schema).items()}
        if node.is_op("CastLike") and isinstance(slots[0], Literal | Capture):
            self._terms[node.outputs[0]] = slots[0]
        elif node.is_op("CastLike") and self._plain_casts:
            slots["to"] = DtypeOf(slots.pop(1))
            cast = standard_schema(ONNX_DOMAIN, "Cast", self._graph.opset)
            self._terms[node.outputs[0]] = Result(Step(ONNX_DOMAIN, "Cast", "", cast, slots, 1), 0)
        elif not node.is_op("Constant"):
            # Operators are the quickest to compare, and tell best which operand order was meant.
            slots = dict(sorted(slots.items(), key=lambda item: not isinstance(item[1], Result)))
            step = Step(node.domain, node.op_type, node.overload, schema, slots, len(node.outputs))
            self._terms |= {value: Result(step, index) for index, value in enumerate(node.outputs)}

    def _term(self, value: Any) -> Term:
        if isinstance(value, Outlet):
            return self._terms.get(value) or Literal(value.value)
        return Capture(value.name) if isinstance(value, AttrRef) else Literal(value)


def _versions_to_try(op_type: str, opset: int) -> list[int]:
    """The opset being traced, then one for each other version of an operator, newest first."""
    versions = {standard_schema(ONNX_DOMAIN, op_type, opset): opset}
    version = newest_version(ONNX_DOMAIN) or opset
    while (schema := standard_schema(ONNX_DOMAIN, op_type, version)) is not None:
        versions.setdefault(schema, version)
        version = schema.since_version - 1
    return [version for schema, version in versions.items() if schema is not None] or [opset]


def _check_uses(form: Form, formals: Sequence[Argument | Capture]) -> None:
    terms = [term for step in steps_of(*form) for term in step.slots.values()]
    used = {term.name for term in terms if isinstance(term, Argument | Capture)}
    for formal in formals:
        if formal.name not in used:
            raise GraphError(
                f"The pattern's results do not depend on its argument {formal.name!r}, "
                "so there is nothing for that to match."
            )

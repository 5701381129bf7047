"""Runs a pattern's builder code on stand-in values, and records what it builds."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from graphkit.errors import GraphError
from graphkit.ir.building.builder import OpBuilder
from graphkit.ir.core import naming
from graphkit.ir.core.blocks import guarded
from graphkit.ir.core.forward import Graph
from graphkit.ir.core.tree import Atomic
from graphkit.ir.fluent import literals
from graphkit.ir.matching import terms
from graphkit.ir.matching.callbacks import Callback
from graphkit.ir.matching.operands import Operands
from graphkit.ir.matching.terms import Argument, Capture, Literal, Result, Spelling, Step, Term
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet
from graphkit.ops import ONNX_DOMAIN, AttrRef, newest_version, standard_schema
from graphkit.types import TensorType, ValueType


def either(*options: Outlet) -> Outlet:
    """In a pattern, a value computed in any one of these ways: `either(x * x, x**2)`.

    They are tried in order. `either(y + bias, y)` makes a step optional, and an argument that
    only another option reads is None in the match.
    """
    tracer = _tracer_of(options, "either")
    types = {option.type for option in options}
    if len(types) > 1:
        types = {None if x.dtype is None else TensorType(x.dtype) for x in options}
    term = terms.Either(map(tracer.term_of, options))
    return tracer.leaf(term, types.pop() if len(types) == 1 else None)


def product(number: float, *factors: Outlet) -> Outlet:
    """In a pattern, a number times some values, in any order and grouping, within rounding."""
    tracer = _tracer_of(factors, "product")
    return tracer.leaf(terms.Product(number, map(tracer.term_of, factors)))


def _tracer_of(values: Sequence[Outlet], name: str) -> _Tracer:
    if not values or not all(isinstance(value, Outlet) for value in values):
        raise GraphError(f"{name} takes one or more of a pattern's values, not {values!r}.")
    tracer = values[0].graph._op._target()
    if not isinstance(tracer, _Tracer):
        raise GraphError(f"{name} says what a pattern matches, so it cannot build nodes.")
    return tracer


def trace(
    pattern: Callback,
    formals: Sequence[Argument | Capture],
    main: Graph,
    opset: int,
    plain_casts: bool = False,
) -> Spelling:
    """A pattern as the builder writes it at an opset. `main` lends its functions and registry.

    With `plain_casts`, CastLike is written as the Cast that it is once dtypes are known.
    """
    sketch = type(main._new_subgraph(""))("pattern", {**main._tree.opsets, ONNX_DOMAIN: opset})
    sketch._tree.functions, sketch._tree.registry = main._tree.functions, main._tree.find_registry()
    tracer = sketch._op = _Tracer(sketch, plain_casts)
    with _diverted(main, tracer):
        arguments = {
            formal.name: AttrRef(formal.name)
            if isinstance(formal, Capture)
            else tracer.leaf(formal, formal.traced_type)
            for formal in formals
        }
        spelling = tracer.spelling(pattern({**arguments, "op": tracer}))
    _check_uses(spelling, formals)
    return spelling


class _UndoError(Exception):
    """Leaves an `Atomic` block in order to undo it."""


@guarded
def _diverted(main: Graph, tracer: _Tracer) -> Iterator[None]:
    """Code that closes over the model builds with the tracer, and changes nothing."""
    tree, stand_in = main._tree, main._new_subgraph("")
    stand_in._op = tracer
    with contextlib.suppress(_UndoError), Atomic(tree):
        tree.set(tree, "building", stand_in)
        yield
        raise _UndoError


class _Tracer(OpBuilder):
    """A builder that knows the term for each value, and takes an operator in any opset's form."""

    __slots__ = ("_plain_casts", "_terms")
    _traces_pattern = True

    def __init__(self, graph: Graph, plain_casts: bool) -> None:
        super().__init__(graph)
        self._plain_casts = plain_casts
        self._terms: dict[Outlet, Term] = {}

    def leaf(self, term: Term, type: ValueType | None = None) -> Outlet:
        """A value that stands for a term."""
        name = term.name if isinstance(term, Argument) else "operand"
        value = self._graph.input(naming.free_name(self._graph, name), type)
        self._terms[value] = term
        return value

    def term_of(self, value: Any) -> Term:
        """The term for an input or attribute."""
        if isinstance(value, Outlet):
            return self._terms.get(self._operand(value)) or Literal(value.value)
        return Capture(value.name) if isinstance(value, AttrRef) else Literal(value)

    def spelling(self, returned: Any) -> Spelling:
        """The terms for what a pattern returned."""
        values = returned if isinstance(returned, tuple | list) else [returned]
        results = tuple(term for term in map(self.term_of, values) if term.operators)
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
            return operand if operand.graph is self._graph else self.leaf(terms.Exactly(operand))
        if isinstance(operand, AttrRef):
            return self.leaf(Capture(operand.name))
        if like is not None and like.type is None and literals.is_literal(operand):
            return self.leaf(Literal(operand))
        return super()._operand(operand, like)

    def _record(self, node: Node) -> None:
        if node.subgraphs:
            raise GraphError(f"A pattern cannot hold {node.op_type}, which has subgraphs.")
        schema = node._pinned_schema = node.schema
        given = {key: self.term_of(value) for key, value in Operands(node).given().items()}
        if node.is_op("CastLike") and isinstance(given[0], Literal | Capture):
            self._terms[node.outputs[0]] = given[0]
        elif node.is_op("CastLike") and self._plain_casts:
            given["to"] = terms.DtypeOf(given.pop(1))
            cast = standard_schema(ONNX_DOMAIN, "Cast", self._graph.opset)
            self._terms[node.outputs[0]] = Result(Step(ONNX_DOMAIN, "Cast", "", cast, given, 1), 0)
        elif not node.is_op("Constant"):
            # Operators are the quickest to compare, and tell best which operand order was meant.
            given = dict(sorted(given.items(), key=lambda item: not item[1].operators))
            step = Step(node.domain, node.op_type, node.overload, schema, given, len(node.outputs))
            self._terms |= {value: Result(step, index) for index, value in enumerate(node.outputs)}


def _versions_to_try(op_type: str, opset: int) -> Iterator[int]:
    """The opset being traced, then one for each other version of an operator, newest first."""
    version = newest_version(ONNX_DOMAIN) or opset
    exists = standard_schema(ONNX_DOMAIN, op_type, opset) is not None
    if exists or standard_schema(ONNX_DOMAIN, op_type, version) is None:
        yield opset
    while (schema := standard_schema(ONNX_DOMAIN, op_type, version)) is not None:
        if not schema.since_version <= opset <= version:
            yield version
        version = schema.since_version - 1


def _check_uses(spelling: Spelling, formals: Sequence[Argument | Capture]) -> None:
    used = {term.name for term in terms.terms_in(spelling) if isinstance(term, Argument | Capture)}
    for formal in formals:
        if formal.name not in used:
            raise GraphError(
                f"The pattern's results do not depend on its argument {formal.name!r}, "
                "so there is nothing for that to match."
            )

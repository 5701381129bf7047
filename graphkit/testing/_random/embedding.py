"""Builds a pattern into a random model, exactly or as a near miss, and in several surroundings."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphkit.edit.patch import remove_unused
from graphkit.errors import GraphError
from graphkit.ir import Node, Outlet
from graphkit.ir.doors import editing, hosting, unchecked
from graphkit.ir.matching import Pattern, terms
from graphkit.ir.matching.terms import Argument, Capture, Key, Literal, Result, Term
from graphkit.ops import OpSchema
from graphkit.testing._random import operands
from graphkit.testing._random.draft import Draft
from graphkit.testing._random.operands import Site
from graphkit.types import BOOL, FLOAT32, DType, TensorType, ValueType, dtype_code, is_float

Choices: TypeAlias = Mapping[str, Sequence[Any]]
"""For some of a pattern's arguments, the types or the values to choose from."""

_TRIES_FOR_A_NODE = 4


def embed(
    draft: Draft, pattern: Pattern, choices: Choices, dtype: DType, is_miss: bool, may_nest: bool
) -> list[Outlet]:
    """Add a pattern, and return the values that must be outputs. Raises if a guess was wrong."""
    graph, count = draft.graph, len(draft.graph.nodes)
    spelling = draft.pick(pattern.spellings(graph))
    instance = _Instance(draft, choices, dtype)
    if is_miss:
        steps = [term.step for term in terms.terms_in(spelling) if isinstance(term, Result)]
        instance.missed = draft.pick(steps) if steps else None
    results = [instance.value(term) for term in spelling]
    root, nodes = results[0].producer, list(graph.nodes)[count:]
    if root is None or (next(pattern.matches_at(root), None) is None) != is_miss:
        raise GraphError("The pattern, with its condition, accepted none of the guesses.")
    inner = [v for node in nodes for v in node.outputs if v not in results and v.tensor is None]
    exposed = [draft.pick(inner)] if inner and draft.one_in(4) else []
    shared = [*inner, *(v for v in instance.bound.values() if isinstance(v, Outlet))]
    if shared and draft.one_in(3):
        value = draft.pick(shared)
        exposed.append(graph.op("Not" if value.dtype == BOOL else "Abs", value))
    results += exposed
    if may_nest and draft.one_in(6):
        return _in_branches(draft, list(graph.nodes)[count:], results)
    return results


def _in_branches(draft: Draft, nodes: Sequence[Node], results: Sequence[Outlet]) -> list[Outlet]:
    """Move some nodes into both branches of an If, so that every run reaches them."""
    graph = draft.graph

    def branch() -> list[Outlet]:
        inner, copies = hosting.building_graph(graph, []), dict[Outlet | None, Outlet]()
        for node in nodes:
            made = hosting.rebuild(node, inner, [copies.get(v, v) for v in node.inputs])
            copies.update(zip(node.outputs, made, strict=True))
        return [copies[value] for value in results]

    chosen = graph.if_(graph.input(_free_name(draft, "condition"), "bool"), branch, branch)
    remove_unused(results)
    return [chosen] if isinstance(chosen, Outlet) else list(chosen)


def operator_step(op_type: str, draft: Draft, x: Outlet, *_: object) -> Outlet | None:
    """A step that adds one node of an operator, with guessed operands, if any guess will do."""
    schema = editing.find_schema(draft.graph, op_type)
    for _try in range(_TRIES_FOR_A_NODE) if schema is not None else ():
        assert schema is not None
        try:
            with editing.attempt(draft.graph):
                result = _Instance(draft, {}, FLOAT32).any_node(schema, x)
        except GraphError:
            continue
        if result.dtype != FLOAT32 or result.shape is None:
            draft.others.append(result)
            return None
        return result
    return None


class _Instance:
    """One choice of everything that a pattern leaves open."""

    def __init__(self, draft: Draft, choices: Choices, dtype: DType) -> None:
        self._draft, self._choices, self._dtype = draft, choices, dtype
        self._has_weights = draft.one_in(2)
        """Whether every new operand beside the data is a constant, as a rule that folds needs."""
        self._built: dict[object, list[Outlet]] = {}
        self._chosen: dict[terms.Either, Term] = {}
        self.bound: dict[str, Any] = {}
        """What each of the pattern's arguments stands for."""
        self.missed: terms.Step | None = None
        """The step to build otherwise than the pattern has it."""

    def value(self, term: Term) -> Outlet:
        """The result of a term that stands for operators."""
        term = self._resolved(term)
        if isinstance(term, terms.Product):
            if term not in self._built:
                self._built[term] = [self._product(term)]
            return self._built[term][0]
        if not isinstance(term, Result):
            raise GraphError("The pattern's result is one of its arguments.")
        if term.step not in self._built:
            self._built[term.step] = self._step(term.step)
        return self._built[term.step][term.index]

    def any_node(self, schema: OpSchema, x: Outlet) -> Outlet:
        """A node that reads `x`, with what its operator requires and some of what it allows."""
        draft, site = self._draft, Site(self._draft, schema)
        wanted: dict[Key, Term] = {
            name: Capture(name)
            for name, spec in schema.attributes.items()
            if spec.required or (operands.can_guess(schema, name) and draft.one_in(2))
        }
        count = schema.min_inputs + draft.below(min(schema.max_inputs - schema.min_inputs, 2) + 1)
        wanted |= {index: Argument(site.role(index) + str(index)) for index in range(count)}
        for index in range(count):
            takes_floats = schema.input_at(index).accepts(TensorType(FLOAT32).signature)
            if takes_floats and not (index and site.role(index).endswith("scale")):
                site.inputs[index] = x
                del wanted[index]
                break
        self._fill(site, wanted)
        return draft.pick(site.build())

    def _resolved(self, term: Term) -> Term:
        while isinstance(term, terms.Either):
            term = self._chosen.setdefault(term, self._draft.pick(term.parts))
        if isinstance(term, terms.Exactly):
            raise GraphError(f"The pattern uses {term.value.name!r}, a value of another model.")
        return term

    def _product(self, product: terms.Product) -> Outlet:
        schema = editing.find_schema(self._draft.graph, "Mul")
        assert schema is not None
        first, *others = product.parts
        if product.number != 1:
            others.insert(self._draft.below(len(others) + 1), Literal(product.number))
        for factor in others:
            first = Result(terms.Step("", "Mul", "", schema, {0: first, 1: factor}, 1), 0)
        return self.value(first)

    def _step(self, step: terms.Step) -> list[Outlet]:
        draft = self._draft
        schema = editing.find_schema(draft.graph, step.op_type, step.domain)
        if schema is None:
            raise GraphError(f"There is no operator {step.op_type} at opset {draft.graph.opset}.")
        wanted = {key: self._resolved(term) for key, term in step.operands.items()}
        computed = {key: self.value(term) for key, term in wanted.items() if term.operators}
        wanted = {key: term for key, term in wanted.items() if key not in computed}
        bound, tries = dict(self.bound), _TRIES_FOR_A_NODE
        while True:
            site = Site(draft, schema)
            for key, value in computed.items():
                _put(site, key, value)
            try:
                with editing.attempt(draft.graph):
                    self._fill(site, wanted)
                    if step is self.missed:
                        draft.pick(self._misses(site))()
                    elif step.commutes and len(site.inputs) == 2 and draft.one_in(3):
                        _swap(site)
                    return site.build(step.num_outputs)
            except GraphError:
                self.bound, tries = dict(bound), tries - 1
                if not tries:
                    raise

    def _fill(self, site: Site, wanted: Mapping[Key, Term]) -> None:
        """Give a node its operands, with each guess after those that it depends on."""

        def turn(key: Key) -> tuple[int, str]:
            term = wanted[key]
            if isinstance(term, Literal) or getattr(term, "name", None) in self.bound:
                return 0, ""
            if key == 0:
                return 1, ""
            return (2, key) if isinstance(key, str) else (3, str(key))

        for key in sorted(wanted, key=turn):
            term = wanted[key]
            if isinstance(term, Argument | Capture):
                if term.name not in self.bound:
                    self.bound[term.name] = self._argument(site, key, term)
                is_setting = isinstance(key, int) and site.is_setting(key)
                _put(site, site.role(int(key)) if is_setting else key, self.bound[term.name])
            elif isinstance(term, Literal):
                _put(site, key, term.value)
            elif isinstance(term, terms.DtypeOf):
                source = self._resolved(term.source)
                like = self.value(source) if source.operators else None
                like = self.bound.get(source.name) if isinstance(source, Argument) else like
                _put(site, key, dtype_code(getattr(like, "dtype", self._dtype)))

    def _argument(self, site: Site, key: Key, term: Argument | Capture) -> Any:
        draft = self._draft
        if term.name in self._choices:
            choice = draft.pick(self._choices[term.name])
            if isinstance(term, Argument) and isinstance(choice, str | ValueType):
                return draft.graph.input(_free_name(draft, term.name), choice)
            is_tensor = isinstance(key, int) and isinstance(choice, np.ndarray)
            return (
                draft.graph.initializer(_free_name(draft, term.name), choice)
                if is_tensor
                else choice
            )
        if isinstance(term, Argument) and term.optional and draft.one_in(3):
            return None
        if isinstance(key, str) or site.is_setting(key):
            return operands.setting(site, key if isinstance(key, str) else site.role(key))
        return self._tensor(site, key, term)

    def _tensor(self, site: Site, index: int, term: Argument | Capture) -> Outlet:
        """A new input, a constant, a default that a run may override, or an earlier value."""
        draft, name = self._draft, _free_name(self._draft, term.name)
        dtype, shape = operands.dtype_at(site, index, self._dtype), operands.shape_at(site, index)
        is_first = not any(isinstance(v, Outlet) and v.tensor is None for v in site.inputs.values())
        if isinstance(term, Capture):
            shape = () if site.inputs and site.schema.min_inputs < 3 and draft.one_in(2) else shape
            return self._constant(name, operands.contents(site, index, dtype, shape))
        if not is_first and (self._has_weights or operands.is_parameter(site, index)):
            return self._constant(name, operands.contents(site, index, dtype, shape))
        earlier = [
            value
            for value in (*draft.values, *draft.others)
            if value.dtype == dtype and (value.shape == shape or not site.inputs)
        ]
        if earlier and not draft.one_in(3):
            return draft.pick(earlier)
        if is_first or draft.one_in(4):
            if not draft.depth:
                return draft.graph.input(name, dtype, shape)
        elif not draft.depth and draft.one_in(6):
            return draft.graph.initializer(name, operands.contents(site, index, dtype, shape), True)
        return self._constant(name, operands.contents(site, index, dtype, shape))

    def _constant(self, name: str, data: Any) -> Outlet:
        graph = self._draft.graph
        if self._draft.has_constant_nodes and self._draft.one_in(4):
            node: Outlet = graph.op.Constant(value=data)
            return node
        return graph.constant(data).rename(name)

    def _misses(self, site: Site) -> list[Callable[[], object]]:
        """Ways to make a node a little other than the pattern has it."""
        schema = site.schema
        names = [name for name in schema.attributes if operands.can_guess(schema, name)]

        def other_setting(name: str) -> None:
            site.settings[name] = operands.setting(site, name)

        def other_input(index: int) -> None:
            if site.is_setting(index):
                site.inputs[index] = operands.setting(site, site.role(index))
            else:
                site.inputs[index] = self._tensor(site, index, Argument("other"))

        def other_number(index: int) -> None:
            number = site.inputs[index]
            site.inputs[index] = self._draft.pick([number + 1, -number, number * 1.01])

        def step_between(index: int) -> None:
            site.inputs[index] = self._draft.graph.op.Neg(site.inputs[index])

        misses: list[Callable[[], object]] = [
            functools.partial(other_setting, name)
            for name in dict.fromkeys([*names, *site.settings])
        ]
        for index, given in site.inputs.items():
            misses.append(functools.partial(other_input, index))
            if isinstance(given, int | float):
                misses.append(functools.partial(other_number, index))
            elif isinstance(given, Outlet) and given.dtype is not None and is_float(given.dtype):
                misses.append(functools.partial(step_between, index))
        return [*misses, functools.partial(_swap, site)]


def _put(site: Site, key: Key, value: Any) -> None:
    if value is not None and isinstance(key, str):
        site.settings[key] = value
    elif value is not None and isinstance(key, int):
        site.inputs[key] = value


def _swap(site: Site) -> None:
    if {0, 1} <= site.inputs.keys():
        site.inputs[0], site.inputs[1] = site.inputs[1], site.inputs[0]


def _free_name(draft: Draft, name: str) -> str:
    is_taken = name in draft.graph or editing.is_named_inside(draft.graph, name) or draft.depth
    return unchecked.fresh_name(draft.graph, name) if is_taken else name

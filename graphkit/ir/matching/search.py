"""Matches one spelling of a pattern at one node, backtracking over orders and alternatives."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from graphkit.ir.core import mutations, ordering
from graphkit.ir.matching import misses, terms
from graphkit.ir.matching.match import Match
from graphkit.ir.matching.operands import Facts, Operands, contents, same_elements
from graphkit.ir.matching.products import factorings
from graphkit.ir.matching.terms import Argument, Either, Key, Literal, Product, Result, Step, Term
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet
from graphkit.ops import AttrRef
from graphkit.types import INT64, Tensor, dtype_code, is_integer

_MAX_PERMUTED_OPERANDS = 5
_MAX_COMPARED_ELEMENTS = 1024
"""Larger constants count as one argument only if they are one value."""

_Goal: TypeAlias = "tuple[Term, Node] | tuple[Either, Operands, Key, Any]"
"""To match a term at a node, or to choose the option that one operand of a node matches."""


@attrs.define
class _Attempt:
    """A partial match."""

    goals: list[_Goal]
    pairs: dict[tuple[Step | Product | None, Node], None]
    """A step may pair with several nodes, where the model computes one thing twice."""
    arguments: dict[str, Any]
    chosen: dict[Either, Term]
    casts: tuple[tuple[Node, Term], ...] = ()
    """Cast nodes, each with the term whose dtype it has to give. That may be matched later."""

    def branch(self, *goals: _Goal) -> _Attempt:
        copies = self.pairs.copy(), self.arguments.copy(), self.chosen.copy()
        return _Attempt([*self.goals, *goals], *copies, self.casts)

    def node_of(self, term: Term | None) -> Node | None:
        """The node whose result a term has matched, if any yet."""
        if isinstance(term, Either):
            return self.node_of(self.chosen.get(term))
        maker = term.step if isinstance(term, Result) else term
        return next((node for each, node in self.pairs if maker and each is maker), None)

    def value_of(self, term: Term | None) -> Outlet | None:
        """The value of the graph that a term has matched, if any yet."""
        if isinstance(term, Either):
            return self.value_of(self.chosen.get(term))
        if (node := self.node_of(term)) is not None:
            return _output(node, term.index if isinstance(term, Result) else 0)
        if isinstance(term, terms.Exactly):
            return term.value
        value = self.arguments.get(term.name) if isinstance(term, Argument) else None
        return value if isinstance(value, Outlet) and value._graph is not None else None


@attrs.define
class Search:
    """Iterates over the ways in which a spelling matches at a root."""

    spelling: terms.Spelling
    root: Node
    names: list[str]
    facts: Facts
    explains: bool = False
    """Whether to note the nearest miss, which takes time."""
    progress: tuple[int, int] = (-1, 0)
    """How many nodes had matched before the nearest miss, and how many more looked right."""
    reason: str = ""

    def __iter__(self) -> Iterator[Match]:
        attempts = [_Attempt([(self.spelling[0], self.root)], {}, {}, {})]
        while attempts:
            attempt = attempts.pop()
            if attempt.goals:
                attempts += reversed(self._pursue(attempt, attempt.goals.pop()))
            elif unplaced := [term for term in self.spelling[1:] if attempt.node_of(term) is None]:
                attempts += reversed(self._place(attempt, unplaced))
            elif (found := self._finish(attempt)) is not None:
                yield found

    def _miss(self, attempt: _Attempt, reason: str) -> list[_Attempt]:
        progress = len(attempt.pairs), len(attempt.goals)
        if progress > self.progress:
            self.progress, self.reason = progress, reason
        return []

    def _pursue(self, attempt: _Attempt, goal: _Goal) -> list[_Attempt]:
        """The ways to go on from one goal, the preferred first."""
        if len(goal) == 4:
            branches = self._choose(attempt, goal[0], _producer(goal[3]))
            return [branch for branch, term in branches if self._bind(branch, term, *goal[1:])]
        term, node = goal
        if node._op_type not in term.operators:
            return []
        if isinstance(term, Result):
            return self._pair(attempt, term.step, node)
        if isinstance(term, Product):
            return self._factorise(attempt, term, Operands(node, self.facts))
        branches = self._choose(attempt, term, node) if isinstance(term, Either) else []
        return [each for branch, term in branches for each in self._pursue(branch, (term, node))]

    def _choose(
        self, attempt: _Attempt, either: Either, node: Node | None
    ) -> list[tuple[_Attempt, Term]]:
        """Each option that is still open, with an attempt that has chosen it."""
        if either in attempt.chosen:
            return [(attempt, attempt.chosen[either])]
        branches = []
        for option in either.parts:
            if self.explains or resembles(option, node):
                branches.append((attempt.branch(), option))
                branches[-1][0].chosen[either] = option
        return branches

    def _pair(self, attempt: _Attempt, step: Step, node: Node) -> list[_Attempt]:
        """Match a step's terms against a node's operands, in each order that means the same."""
        if (step, node) in attempt.pairs:
            return [attempt]
        operands = Operands(node, self.facts)
        if problem := _operator_problem(attempt, step, operands):
            return self._miss(attempt, f"Node {node.label!r} {problem}.")
        attempt.pairs[step, node] = None
        given, branches = operands.given(), []
        wanted = operands.wanted_by(step, given)
        # Before opset 7 only the second operand could be broadcast.
        can_swap = step.commutes and not node._attrs and len(given) <= _MAX_PERMUTED_OPERANDS
        for order in _permutations(len(given) if can_swap else 0):
            branch = attempt.branch() if can_swap else attempt
            for key, term in wanted.items():
                position = order.get(key, key)
                found = given.get(position)
                if found is None and not (isinstance(term, Argument) and term.optional):
                    found = operands.unset(key, operands.schema, step.schema)
                if not self._bind(branch, term, operands, position, found):
                    break
            else:
                branches.append(branch)
        return branches

    def _factorise(self, attempt: _Attempt, product: Product, operands: Operands) -> list[_Attempt]:
        node, branches = operands.node, []
        for factors, nodes in factorings(product, node.outputs[0], self.facts):
            for order in dict.fromkeys(itertools.permutations(factors)):
                branch, pairs = attempt.branch(), zip(product.parts, order, strict=True)
                branch.pairs |= dict.fromkeys([(product, node), *((None, n) for n in nodes)])
                if all(self._bind(branch, term, operands, "a factor", x) for term, x in pairs):
                    branches.append(branch)
        return branches or self._miss(attempt, f"Node {node.label!r} gives another product.")

    def _bind(
        self, attempt: _Attempt, term: Term, operands: Operands, key: Key, found: Any
    ) -> bool:
        if not isinstance(found, AttrRef) and _binds(attempt, term, operands, key, found):
            return True
        if self.explains:
            problem = misses.mismatch(key, found, term, attempt.arguments)
            self._miss(attempt, f"At node {operands.node.label!r}, {problem}.")
        return False

    def _place(self, attempt: _Attempt, outputs: list[Term]) -> list[_Attempt]:
        """Look for a further output among the readers of what has matched so far."""
        for output in outputs:
            if (candidates := _candidates(output, attempt)) is not None:
                makers = {value._producer for value in candidates[1]}
                nodes = [node for node in makers if node and node.graph is self.root.graph]
                if not nodes:
                    wanted = " or ".join(output.operators)
                    return self._miss(attempt, f"No {wanted} reads the values that matched.")
                return [attempt.branch((output, n)) for n in sorted(nodes, key=mutations.position)]
        return self._miss(attempt, "The pattern's outputs share no argument or operator.")

    def _finish(self, attempt: _Attempt) -> Match | None:
        outputs = [value for value in map(attempt.value_of, self.spelling) if value is not None]
        if problem := _last_problem(attempt, outputs, len(self.spelling)):
            self._miss(attempt, problem)
            return None
        nodes = sorted({node for _, node in attempt.pairs}, key=mutations.position)
        arguments = {name: attempt.arguments.get(name) for name in self.names}
        return Match(self.root, nodes, outputs, arguments)


def _operator_problem(attempt: _Attempt, step: Step, operands: Operands) -> str | None:
    node, schema = operands.node, operands.schema
    if node._domain != step.domain or node._overload != step.overload:
        found, wanted = (".".join(filter(None, (x.domain, x.op_type))) for x in (node, step))
        return f"is {found}, where the pattern has {wanted}"
    if step.schema is not None and schema is not step.schema:
        if schema is None or schema.is_standard != step.schema.is_standard:
            return f"calls something else named {step.op_type}"
        if not operands.means_the_same(step.schema):
            return f"has opset {node.graph.opset}'s meaning of {step.op_type}, unlike the pattern"
    if step.op_type in ("Split", "BatchNormalization") and len(node._outputs) != step.num_outputs:
        return f"has {len(node._outputs)} outputs, where the pattern has {step.num_outputs}"
    may_differ = schema is None or step.is_random
    if may_differ and any(step is s or node is n for s, n in attempt.pairs):
        return "may give a new result each time, and the pattern calls it another number of times"
    return None


def _last_problem(attempt: _Attempt, outputs: list[Outlet], count: int) -> str | None:
    """What can be checked only once everything is paired."""
    if len(set(outputs)) < count:
        return "The nodes have fewer outputs than the pattern returns."
    if len(outputs) > 1 and _feeds_itself(outputs, attempt.arguments):
        return "One of the arguments is computed from one of the outputs."
    for node, source in attempt.casts:
        like = attempt.value_of(source)
        if like is None or like.dtype is None or dtype_code(like.dtype) != node.attrs["to"]:
            return f"Node {node.label!r} casts to another dtype than cast_like's."
    return None


@functools.cache
def _permutations(count: int) -> Sequence[Mapping[Key, Key]]:
    """For each order of so many inputs, where each of them then comes from."""
    return [dict(enumerate(order)) for order in itertools.permutations(range(count))]


def resembles(term: Term, node: Node | None) -> bool:
    """A quick test that a node could give what a term matches, by its operator and its inputs'."""
    if not term.operators or node is None or node._op_type not in term.operators:
        return not term.operators
    if isinstance(term, Either):
        return any(map(resembles, term.parts, itertools.repeat(node)))
    sources = {x._producer._op_type for x in node._inputs if x is not None and x._producer}
    return not isinstance(term, Result) or not any(map(sources.isdisjoint, term.sources))


def _binds(attempt: _Attempt, term: Term, operands: Operands, key: Key, found: Any) -> bool:
    """Whether an operand can match a term. What that leaves to do joins the attempt's goals."""
    if isinstance(term, (Result, Product, Either)):
        producer = _producer(found)
        if term.operators and (producer is None or producer._op_type not in term.operators):
            return False
        if isinstance(term, Either):
            attempt.goals.append((term, operands, key, found))
        elif producer is not None:
            attempt.goals.append((term, producer))
            return not isinstance(term, Result) or _output(producer, term.index) is found
        return True
    if isinstance(term, Argument):
        if (found is None and not term.optional) or not _has_traced_type(found, term):
            return False
        if found is not None and not isinstance(found, Outlet):
            found = operands.as_value(key, found)
        return _same_value(attempt.arguments.setdefault(term.name, found), found, operands.facts)
    if isinstance(term, terms.Exactly):
        return _same_value(term.value, found, operands.facts)
    if isinstance(term, terms.DtypeOf):
        attempt.casts += ((operands.node, term.source),)
        return found is not None
    if isinstance(found, Outlet):
        size = np.size(term.value) if isinstance(term, Literal) else None
        if (found := contents(operands.facts(found), size)) is None:
            return False
    if isinstance(term, Literal):
        return operands.holds(key, found, term.value)
    if term.name in attempt.arguments:
        return operands.holds(key, found, attempt.arguments[term.name])
    attempt.arguments[term.name] = operands.as_python(key, found)
    return True


def _has_traced_type(found: Any, argument: Argument) -> bool:
    traced = argument.traced_type
    if traced is None or not isinstance(found, Outlet):
        return True
    if traced.shape is not None and (found.shape is None or len(found.shape) != len(traced.shape)):
        return False
    if found.dtype is None:
        return False
    # The widest dtypes stand for all of their kind.
    if traced.dtype.itemsize < INT64.itemsize:
        return bool(found.dtype == traced.dtype)
    return is_integer(found.dtype) == is_integer(traced.dtype)


def _same_value(first: Any, second: Any, facts: Facts) -> bool:
    if first is second:
        return True
    if not isinstance(first, Outlet) or not isinstance(second, Outlet):
        return False
    one, other = facts(first), facts(second)
    if not isinstance(one.tensor, Tensor) or not isinstance(other.tensor, Tensor):
        return False
    is_alike = one.type == other.type == one.tensor.type == other.tensor.type
    is_small = one.tensor.size <= _MAX_COMPARED_ELEMENTS
    return is_alike and is_small and same_elements(one.tensor.numpy(), other.tensor.numpy())


def _producer(found: Any) -> Node | None:
    return found._producer if isinstance(found, Outlet) else None


def _output(node: Node, index: int) -> Outlet | None:
    return node._outputs[index] if index < len(node._outputs) else None


def _candidates(term: Term, attempt: _Attempt) -> tuple[int, Iterable[Outlet]] | None:
    """The cost of listing the values that a term could match, and those values, listed lazily.

    None if nothing that it reads has matched yet.
    """
    if (value := attempt.value_of(term)) is not None:
        return len(value._uses), [value]
    parts = [_candidates(part, attempt) for part in term.parts]
    known = [part for part in parts if part is not None]
    if not known or (isinstance(term, Either) and len(known) < len(parts)):
        return None
    if isinstance(term, Either):
        return sum(cost for cost, _ in known), itertools.chain(*(values for _, values in known))
    # A value that the whole model shares would make the search quadratic.
    cost, values = min(known, key=lambda part: part[0])
    operators = term.operators
    readers = (node for value in values for node, _ in value._uses if node._op_type in operators)
    return cost, (value for node in readers for value in node._outputs if value is not None)


def _feeds_itself(outputs: list[Outlet], arguments: Mapping[str, Any]) -> bool:
    """Whether replacing the outputs with something built from the arguments could be a cycle."""
    producers = [value._producer for value in outputs if value._producer is not None]
    sources = [
        value._producer
        for value in arguments.values()
        if isinstance(value, Outlet) and value._producer and value._graph is outputs[0]._graph
    ]
    upstream = ordering.ancestors(sources, after=min(node._order for node in producers))
    return any(node in producers for node in upstream)

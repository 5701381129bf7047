"""Matches one form of a pattern at one node, trying each order of commutative operands."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from graphkit.ir.core import mutations, ordering
from graphkit.ir.matching import slots
from graphkit.ir.matching.match import Match
from graphkit.ir.matching.terms import (
    Argument,
    Capture,
    DtypeOf,
    Exactly,
    Form,
    Literal,
    Result,
    Slot,
    Step,
    Term,
)
from graphkit.ir.outlet import Outlet
from graphkit.ops import RANDOM_OPS, AttrRef, constant_fact
from graphkit.types import INT64, Tensor, dtype_code, is_float, is_integer

if TYPE_CHECKING:
    from graphkit.ir.node import Node

_MAX_PERMUTED_OPERANDS = 5
_MAX_COMPARED_ELEMENTS = 1024
"""Larger constants count as one argument only if they are one value."""


@attrs.define
class _Attempt:
    """A partial match."""

    goals: list[tuple[Step, Node]]
    pairs: dict[tuple[Step, Node], None] = attrs.Factory(dict)
    """A step may pair with several nodes, where the model computes one thing twice."""
    arguments: dict[str, Any] = attrs.Factory(dict)
    casts: tuple[tuple[Node, Term], ...] = ()
    """Cast nodes, each with the term whose dtype it has to give. That may be matched later."""

    def branch(self) -> _Attempt:
        return _Attempt(list(self.goals), dict(self.pairs), dict(self.arguments), self.casts)

    def node_for(self, step: Step) -> Node | None:
        return next((node for paired, node in self.pairs if paired is step), None)


class Search:
    """Iterates over the ways in which a form matches at a root, noting the nearest miss."""

    def __init__(self, form: Form, root: Node) -> None:
        self._form, self._root = form, root
        self.progress = (-1, 0)
        """How many nodes had matched before the nearest miss, and how many more looked right."""
        self.reason = ""

    def __iter__(self) -> Iterator[Match]:
        attempts = [_Attempt([(self._form[0].step, self._root)])]
        while attempts:
            attempt = attempts.pop()
            if attempt.goals:
                attempts += self._pair(attempt, *attempt.goals.pop())[::-1]
            elif unplaced := [r.step for r in self._form if attempt.node_for(r.step) is None]:
                attempts += self._place(attempt, unplaced)[::-1]
            elif (found := self._finish(attempt)) is not None:
                yield found

    def _miss(self, attempt: _Attempt, reason: str) -> None:
        progress = len(attempt.pairs), len(attempt.goals)
        if progress > self.progress:
            self.progress, self.reason = progress, reason

    def _pair(self, attempt: _Attempt, step: Step, node: Node) -> list[_Attempt]:
        """The ways to go on once a step is paired with a node."""
        if (step, node) in attempt.pairs:
            return [attempt]
        if problem := _operator_problem(attempt, step, node):
            self._miss(attempt, f"Node {node.label!r} {problem}.")
            return []
        attempt.pairs[step, node] = None
        branches = []
        for found, positions in _operand_orders(node):
            branch = attempt.branch()
            if problem := _bind_slots(branch, step, node, found, positions):
                self._miss(branch, f"At node {node.label!r}, {problem}.")
            else:
                branches.append(branch)
        return branches

    def _place(self, attempt: _Attempt, steps: list[Step]) -> list[_Attempt]:
        """Look for a further output among the readers of what has matched so far."""
        for step in steps:
            candidates = _readers_like(step, attempt)
            if candidates is not None:
                break
        else:
            self._miss(attempt, "The pattern's outputs share no argument or operator.")
            return []
        branches = []
        for node in candidates:
            if node.graph is self._root.graph:
                branches.append(attempt.branch())
                branches[-1].goals.append((step, node))
        if not branches:
            self._miss(attempt, f"No {step.op_type} reads the values that matched.")
        return branches

    def _finish(self, attempt: _Attempt) -> Match | None:
        outputs = [_output(attempt.node_for(result.step), result.index) for result in self._form]
        present = [value for value in outputs if value is not None]
        if len(set(present)) < len(outputs):
            self._miss(attempt, "The nodes have fewer outputs than the pattern returns.")
            return None
        if len(present) > 1 and _feeds_itself(present, attempt.arguments):
            self._miss(attempt, "One of the arguments is computed from one of the outputs.")
            return None
        for node, source in attempt.casts:
            like = _known_value(source, attempt)
            if like is None or like.dtype is None or dtype_code(like.dtype) != node.attrs["to"]:
                self._miss(attempt, f"Node {node.label!r} casts to another dtype than cast_like's.")
                return None
        nodes = sorted(dict.fromkeys(node for _, node in attempt.pairs), key=mutations.position)
        return Match(self._root, nodes, present, attempt.arguments)


def _operator_problem(attempt: _Attempt, step: Step, node: Node) -> str | None:
    if (node._op_type, node._domain, node._overload) != (step.op_type, step.domain, step.overload):
        found, wanted = (".".join(filter(None, (x.domain, x.op_type))) for x in (node, step))
        return f"is {found}, where the pattern has {wanted}"
    schema = node.schema
    if step.schema is not None and schema is not step.schema:
        if schema is None or schema.is_standard != step.schema.is_standard:
            return f"calls something else named {step.op_type}"
        if not slots.means_the_same(node, step.schema):
            return f"has opset {node.graph.opset}'s meaning of {step.op_type}, unlike the pattern"
    if step.op_type in ("Split", "BatchNormalization") and len(node._outputs) != step.num_outputs:
        return f"has {len(node._outputs)} outputs, where the pattern has {step.num_outputs}"
    repeatable = schema is not None and step.op_type not in (*RANDOM_OPS, "Dropout")
    if not repeatable and any(step is s or node is n for s, n in attempt.pairs):
        return "may give a new result each time, and the pattern calls it another number of times"
    return None


def _operand_orders(node: Node) -> Iterator[tuple[dict[Slot, Any], Mapping[Slot, Slot]]]:
    """A node's slots in each order that means the same, with the position that each came from."""
    found = slots.read_slots(node, node.schema)
    yield found, {}
    inputs = node._inputs
    commutes = node._op_type in slots.COMMUTATIVE_OPS and node.is_op(node._op_type)
    # Before opset 7 only the second operand could be broadcast.
    if commutes and len(inputs) <= _MAX_PERMUTED_OPERANDS and not node._attrs:
        for order in itertools.islice(itertools.permutations(range(len(inputs))), 1, None):
            positions: dict[Slot, Slot] = dict(enumerate(order))
            yield {slot: found.get(position) for slot, position in positions.items()}, positions


def _bind_slots(
    attempt: _Attempt,
    step: Step,
    node: Node,
    found: dict[Slot, Any],
    positions: Mapping[Slot, Slot],
) -> str | None:
    """Match a step's terms against a node's slots, and say what differs if anything does."""
    schema = node.schema
    compared = [*step.slots, *found]
    if schema is not step.schema and schema is not None and step.schema is not None:
        compared += [*schema.defaults, *step.schema.defaults]
    for slot in dict.fromkeys(compared):
        term = step.slots.get(slot) or Literal(slots.unset_value(node, slot, step.schema, schema))
        value = found.get(slot)
        if value is None and not (isinstance(term, Argument) and term.optional):
            value = slots.unset_value(node, slot, schema, step.schema)
        position = positions.get(slot, slot)
        if isinstance(value, AttrRef) or not _bind(attempt, node, position, term, value):
            subject = position if isinstance(position, str) else f"input {position}"
            return f"{subject} is {_describe(value)}, where {_wish(attempt, term)}"
    return None


def _bind(attempt: _Attempt, node: Node, slot: Slot, term: Term, found: Any) -> bool:
    if isinstance(term, Result):
        producer = found._producer if isinstance(found, Outlet) else None
        if producer is None or producer._op_type != term.step.op_type:
            return False
        attempt.goals.append((term.step, producer))
        return _output(producer, term.index) is found
    if isinstance(term, Argument):
        if (found is None and not term.optional) or not _fits_guise(term, found):
            return False
        value = (
            found if found is None or isinstance(found, Outlet) else _as_value(node, slot, found)
        )
        return _same_value(attempt.arguments.setdefault(term.name, value), value)
    if isinstance(term, Exactly):
        return _same_value(term.value, found)
    if isinstance(term, DtypeOf):
        attempt.casts += ((node, term.source),)
        return found is not None
    if isinstance(found, Outlet):
        found = _contents(found, term)
        if found is None:
            return False
    if isinstance(term, Literal):
        return _same_dtype(node, found, term.value) and slots.holds(node, slot, found, term.value)
    if term.name in attempt.arguments:
        return slots.holds(node, slot, found, attempt.arguments[term.name])
    attempt.arguments[term.name] = _as_python(node, slot, found)
    return True


def _fits_guise(argument: Argument, found: Any) -> bool:
    guise = argument.guise
    if guise is None or not isinstance(found, Outlet):
        return True
    if guise.shape is not None and (found.shape is None or len(found.shape) != len(guise.shape)):
        return False
    if found.dtype is None:
        return False
    # The widest dtypes stand for all of their kind.
    if guise.dtype.itemsize < INT64.itemsize:
        return bool(found.dtype == guise.dtype)
    return is_integer(found.dtype) == is_integer(guise.dtype)


def _contents(value: Outlet, term: Literal | Capture) -> Any:
    """A constant's array, unless its size alone rules it out: weights are read lazily."""
    constant = slots.constant_of(value)
    if constant is None or constant.tensor is None:
        return None
    if isinstance(term, Literal) and math.prod(constant.tensor.shape) != np.size(term.value):
        return None
    return constant.value


def _same_dtype(node: Node, found: Any, wanted: Any) -> bool:
    """A tensor attribute's dtype is part of its meaning, unlike that of an operand."""
    if not isinstance(found, np.ndarray) or not isinstance(wanted, np.ndarray):
        return True
    return found.dtype == wanted.dtype or not node.is_op("ConstantOfShape")


def _same_value(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if not isinstance(first, Outlet) or not isinstance(second, Outlet):
        return False
    one, other = first.tensor, second.tensor
    if not isinstance(one, Tensor) or not isinstance(other, Tensor) or one.type != other.type:
        return False
    return one.size <= _MAX_COMPARED_ELEMENTS and slots.same_elements(one.numpy(), other.numpy())


def _as_value(node: Node, slot: Slot, attribute: Any) -> Outlet:
    """A constant in no graph, for an attribute or default that the pattern has as an input."""
    array, dtype = slots.as_array(attribute), node.inputs[0].dtype
    if slot in ("min", "max", "value") and dtype is not None and is_float(dtype):
        with np.errstate(over="ignore"):
            array = array.astype(dtype)
    value = Outlet(str(slot))
    value._tensor = Tensor.copy_of(array.reshape(1) if slot == "k" else array)
    value._fact = constant_fact(value._tensor)
    return value


def _as_python(node: Node, slot: Slot, found: Any) -> Any:
    """A captured value in one form, whether the model has it as an attribute or as an input."""
    if isinstance(found, tuple):
        return list(found)
    if not isinstance(found, np.ndarray) or slot in node._attrs:
        return found
    if slot == "k":
        return found.item()
    return found.tolist() if isinstance(slot, str) or not found.ndim else found


def _output(node: Node | None, index: int) -> Outlet | None:
    return node._outputs[index] if node is not None and index < len(node._outputs) else None


def _readers_like(step: Step, attempt: _Attempt) -> list[Node] | None:
    """The nodes that could pair with a step; None if nothing that it reads has matched yet."""
    paths, starts = [[step]], []
    for path in paths:
        for term in path[-1].slots.values():
            value = _known_value(term, attempt)
            if value is not None:
                starts.append((value, path[::-1]))
            elif isinstance(term, Result) and all(term.step is not other[-1] for other in paths):
                paths.append([*path, term.step])
    # A value that the whole model shares would make the search quadratic.
    return _follow_readers(*min(starts, key=lambda start: len(start[0]._uses))) if starts else None


def _known_value(term: Term, attempt: _Attempt) -> Outlet | None:
    if isinstance(term, Result):
        return _output(attempt.node_for(term.step), term.index)
    if isinstance(term, Exactly):
        return term.value
    value = attempt.arguments.get(term.name) if isinstance(term, Argument) else None
    return value if isinstance(value, Outlet) and value._graph is not None else None


def _follow_readers(start: Outlet, path: list[Step]) -> list[Node]:
    values, nodes = [start], list["Node"]()
    for step in path:
        readers = (node for value in values for node, _ in value._uses)
        nodes = list(dict.fromkeys(node for node in readers if node._op_type == step.op_type))
        values = [value for node in nodes for value in node._outputs if value is not None]
    return sorted(nodes, key=mutations.position)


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


def _describe(found: Any) -> str:
    if found is None:
        return "not set"
    if isinstance(found, AttrRef):
        return f"the function's attribute {found.name!r}"
    if isinstance(found, np.ndarray):
        return str(found.tolist()) if found.size <= 8 else f"an array of shape {list(found.shape)}"
    if not isinstance(found, Outlet):
        return repr(found)
    if isinstance(found.tensor, Tensor) and found.tensor.size <= 8:
        return f"the constant {_describe(found.value)}"
    if found.tensor is not None:
        return f"the constant {found.name!r}"
    source = f"from {found.producer.op_type}" if found.producer else "an input"
    return f"{found.name!r} ({source})"


def _wish(attempt: _Attempt, term: Term) -> str:
    if isinstance(term, Result):
        output = f"output {term.index} of " if term.step.num_outputs > 1 else ""
        return f"the pattern has {output}{term.step.op_type}"
    if isinstance(term, Literal | Exactly):
        unset = term.value is None
        return f"the pattern {'leaves it unset' if unset else f'has {_describe(term.value)}'}"
    if isinstance(term, DtypeOf):
        return "the pattern has the dtype of another value"
    if term.name in attempt.arguments:
        return f"the pattern's {term.name} is already {_describe(attempt.arguments[term.name])}"
    return (
        f"the pattern's {term.name} needs a {'value' if isinstance(term, Argument) else 'constant'}"
    )
